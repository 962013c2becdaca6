"""The parts of the report that only some runs have: groups, judges and batches."""

from functools import partial

import numpy as np

from pplcrowd.analysis.annotators import DRIFT
from pplcrowd.analysis.drift import batch_losses
from pplcrowd.analysis.estimate import Estimate
from pplcrowd.analysis.images import plot_uri
from pplcrowd.analysis.judges import EPSILON, review_judges
from pplcrowd.analysis.overview import Overview
from pplcrowd.analysis.plots import draw_batches, draw_forest
from pplcrowd.data.notes import count
from pplcrowd.tasks.review import Section, Table
from pplcrowd.wording import named, ranged, short, spec_for

_MOST_PLOTS, _MOST_GROUPS, _MOST_COLUMNS, _MOST_LINES = 4, 60, 12, 8


def sections(overview: Overview) -> list[Section]:
    groups = None if overview.estimate is None else _groups(overview, overview.estimate)
    return list(filter(None, [groups, *overview.review.sections(), _judges(overview), _batches(overview)]))


def _groups(overview: Overview, found: Estimate) -> Section:
    classes, pictures = found.shown_classes, []
    is_share = classes != ["mean"] and overview.review.facts.bounds[1] == 1
    spec = ".1%" if is_share else spec_for((found.groups["high"] - found.groups["low"]).median())
    groups, differences = (each[each["class"].isin(classes)] for each in (found.groups, found.in_general))
    groups = groups.sort_values(["class", "estimate"], ascending=[True, False])
    for name in classes[:_MOST_PLOTS]:
        rows = groups[groups["class"] == name][:_MOST_GROUPS]
        plot = plot_uri(partial(draw_forest, rows, spec), (5.2, 0.6 + 0.24 * len(rows)))
        pictures.append((plot, f"The share of “{name}”" if is_share else str(name).capitalize()))
    of, ends = {} if classes == ["mean"] else {"Class": "{class}"}, ranged("estimate", spec)
    columns = {"Group": "{group}", **of, "Estimate": ends, "Rank": "{rank_low} to {rank_high}"}
    columns |= {"Items": "{n_items:,}", "Random gold": "{n_gold:,}"}
    tables = [Table("Every range is a 90% interval.", groups, columns)]

    differences = differences.sort_values(["real", "estimate"], key=abs, ascending=False)
    columns = {"First": "{first}", "Second": "{second}", **of, "First less second": ends, "Real": "{real}"}
    about = "The differences allow for the luck of having these items and not others."
    tables.append(Table(about, differences.assign(real=np.where(differences["real"], "yes", "")), columns))

    people, names = found.annotators, groups["group"].unique()[:_MOST_COLUMNS].tolist()
    column, spec = ("accuracy", ".0%") if "accuracy" in people else ("mae", overview.review.measure.spec)
    people = people.assign(cell=list(map(ranged(column, spec).format_map, people.to_dict("records"))))
    cells = people.pivot(index="annotator", columns="group", values="cell").reindex(columns=names)
    columns = {"Annotator": "{annotator}"} | {str(name): f"{{_{at}}}" for at, name in enumerate(names)}
    cells = cells.fillna("").set_axis(range(len(names)), axis=1).add_prefix("_").reset_index()
    tables.append(Table(f"Each annotator's {column.replace('mae', 'mean error')} by group.", cells, columns))
    title = f"By {short(overview.result.details['estimate']['by'], 30)}"
    return Section("groups", title, found.summary(), pictures, tables)


def _judges(overview: Overview) -> Section | None:
    if (table := review_judges(overview.result)).empty:
        return None
    labels, measure, panel = overview.review.labels, overview.review.measure, table.index[table["in_panel"]]
    title, scores = "agreement" if measure.is_share else "mean error", table.attrs["panel_loss"]
    text = f"Each judge is held against the {'experts' if labels.experts else 'gold'}."
    if len(table) > 1:
        few, every = (measure.text(measure.of_loss(scores[at])) for at in (len(panel) - 1, -1))
        text += (
            f" The smallest panel that does as well as any has {count(len(panel), 'judge')}: {named(panel, 10)}. In "
            f"cross-validation the {title} is {few} for a panel of that size, and {every} for all {len(table)}."
        )
    if not (labels.origin.random_experts if labels.experts else overview.review.gold.is_sample):
        text += " These cases are not stated to be a random draw, so the figures may not hold for the others."
    table = table.assign(loss=measure.of_loss(table["loss"]), in_panel=np.where(table["in_panel"], "yes", ""))
    columns = {"Judge": "{annotator}", "Cases": "{n:,}", title.capitalize(): f"{{loss:{measure.spec}}}"}
    tables = [Table("", table.reset_index(), columns | {"In the panel": "{in_panel}"})]
    if "winning_rate" in table:
        table = table.dropna().assign(passes=lambda rows: np.where(rows["winning_rate"] >= 0.5, "yes", "no"))
        about = (
            "The alternative annotator test (Calderon, Reichart and Dror 2025) leaves out each expert in turn, and "
            f"asks if the judge is as near to the other experts, with an allowance of {EPSILON} for being cheaper."
        )
        columns = {"Judge": "{annotator}", "At least as near as an expert": "{advantage_probability:.0%}"}
        columns |= {"Wins against": "{winning_rate:.0%} of the experts", "Can replace one": "{passes}"}
        tables.append(Table(about, table.reset_index(), columns))
    return Section("judges", "Judges", text, tables=tables)


def _batches(overview: Overview) -> Section | None:
    if (losses := batch_losses(overview.review)) is None:
        return None
    measure, work = overview.review.measure, overview.result.annotators["n_labels"]
    worse = overview.flagged.index[overview.flagged["flag"] == DRIFT]
    losses = losses.assign(loss=measure.of_loss(losses["loss"]), annotator=work.index[losses["annotator"]])
    names = worse.union(work.nlargest(_MOST_LINES).index, sort=False)[:_MOST_LINES]
    plot = plot_uri(partial(draw_batches, losses, names, worse, measure), (7.5, 3))
    text = f"{named(worse, 10) if len(worse) else 'Nobody'} did clearly worse in the newest batch"
    text += ", beyond what its classes and the others' record on it explain."
    caption = "The busiest annotators and any who got worse, against the inferred labels."
    return Section("batches", "By batch", text, [(plot, caption)])
