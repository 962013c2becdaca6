"""The parts of the report that only some runs have: groups, judges and batches."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.annotators import DRIFT
from pplcrowd.analysis.drift import batch_losses
from pplcrowd.analysis.estimate import Estimate
from pplcrowd.analysis.images import plot_uri
from pplcrowd.analysis.judges import EPSILON, review_judges
from pplcrowd.analysis.overview import Overview
from pplcrowd.analysis.plots import draw_batches, draw_forest
from pplcrowd.data.notes import count
from pplcrowd.tasks.review import Section, share_text
from pplcrowd.wording import named, short

_MOST_PLOTS, _MOST_GROUPS, _MOST_COLUMNS, _MOST_LINES = 4, 60, 12, 8


def sections(overview: Overview) -> list[Section]:
    groups = overview.estimate and _groups(overview, overview.estimate)
    return list(filter(None, [groups, *overview.review.sections(), _judges(overview), _batches(overview)]))


def _ranges(table: pd.DataFrame, text: Any, value: str = "estimate") -> pd.Series:
    return (
        table[value].map(text)
        + table["low"].map(lambda low: f" ({text(low)} to ")
        + table["high"].map(text)
        + ")"
    )


def _groups(overview: Overview, found: Estimate) -> Section:
    by, classes = short(overview.result.details["estimate"]["by"], 30), found.shown_classes
    text = (
        "{:z,.3g}".format
        if classes == ["mean"] or overview.result.annotations.classes is None
        else share_text
    )
    groups, differences = (each[each["class"].isin(classes)] for each in (found.groups, found.in_general))
    groups = pd.concat(
        each.sort_values("estimate", ascending=False) for _, each in groups.groupby("class", sort=False)
    )
    pictures = []
    for name in classes[:_MOST_PLOTS]:
        rows = groups[groups["class"] == name][:_MOST_GROUPS]
        plot = plot_uri(partial(draw_forest, rows, text), (5.2, 0.6 + 0.24 * len(rows)))
        pictures.append((plot, "The mean" if name == "mean" else f"The share of “{short(name, 40)}”"))
    ranks = groups["rank_low"].map("{} to ".format) + groups["rank_high"].astype(str)
    shown = {by: groups["group"], "Class": groups["class"], "Estimate": _ranges(groups, text), "Rank": ranks}
    shown |= {"Items": groups["n_items"], "Random gold": groups["n_gold"]}
    tables = [("Every range is a 90% interval.", pd.DataFrame(shown))]
    if len(differences := differences.sort_values("estimate", key=abs, ascending=False)):
        shown = {name.title(): differences[name] for name in ("first", "second", "class")}
        shown |= {
            "First less second": _ranges(differences, text),
            "Real": differences["real"].map({True: "yes"}).fillna(""),
        }
        tables.append(
            ("The differences allow for the luck of having these items and not others.", pd.DataFrame(shown))
        )
    if len(people := found.annotators):
        is_share, cells = (
            "accuracy" in people,
            people[people["group"].isin(groups["group"].unique()[:_MOST_COLUMNS])],
        )
        cells = cells.assign(
            cell=_ranges(cells, overview.review.measure.text, "accuracy" if is_share else "mae")
        )
        table = (
            cells.pivot(index="annotator", columns="group", values="cell").fillna("").rename_axis("Annotator")
        )
        what = f"Each annotator's {'accuracy' if is_share else 'mean error'} in each group, of up to {_MOST_COLUMNS}."
        tables.append((what, table.reset_index(allow_duplicates=True)))
    return Section("groups", f"By {by}", found.summary(), pictures, tables)


def _judges(overview: Overview) -> Section | None:
    if (table := review_judges(overview.result)).empty:
        return None
    labels, measure, losses = overview.result.annotations, overview.review.measure, table.attrs["panel_loss"]
    is_random = labels.origin.random_experts if labels.experts else overview.review.gold.is_sample
    title, panel = "Agreement" if measure.is_share else "Mean error", table.index[table["in_panel"]]
    scores = [measure.text(measure.of_loss(loss)) for loss in (losses[len(panel) - 1], losses[-1])]
    text = f"Each judge is held against the {'experts' if labels.experts else 'gold'}."
    if len(table) > 1:
        text += (
            f" The smallest panel that does as well as any has {count(len(panel), 'judge')}: {named(panel, 10)}. In "
            f"cross-validation a panel of that size has {'an' if measure.is_share else 'a'} {title.lower()} of "
            f"{scores[0]}, and all {len(table)} have {scores[1]}."
        )
    if not is_random:
        text += " These cases are not stated to be a random draw, so the figures may not hold for the others."
    shown = {
        "Judge": table.index,
        "Cases": table["n"],
        title: measure.of_loss(table["loss"]).map(measure.text),
    }
    shown["In the panel"], about = np.where(table["in_panel"], "yes", ""), ""
    if "winning_rate" in table:
        rate, tested = table["winning_rate"], table["winning_rate"].notna()
        shown |= {"Winning rate": rate.map(share_text).where(tested, "")}
        shown |= {"As near as an expert": table["advantage_probability"].map(share_text).where(tested, "")}
        shown["Can replace one"] = np.select([rate >= 0.5, tested], ["yes", "no"], "too few cases")
        about = (
            "The alternative annotator test (Calderon, Reichart and Dror 2025) leaves out each expert in turn, and "
            f"asks if the judge is as near to the other experts, with an allowance of {EPSILON} for being cheaper. A "
            "judge who wins against half of the experts can replace one."
        )
    return Section("judges", "Which judges are needed", text, tables=[(about, pd.DataFrame(shown))])


def _batches(overview: Overview) -> Section | None:
    if (losses := batch_losses(overview.review)) is None:
        return None
    review, table = overview.review, overview.result.annotators
    worse = overview.flagged.index[overview.flagged["flag"] == DRIFT]
    names = worse.union(table["n_labels"].nlargest(_MOST_LINES).index, sort=False)[:_MOST_LINES]
    each = losses.pivot_table("loss", "batch", "annotator").rename(columns=dict(enumerate(table.index)))
    lines = (
        review.measure.of_loss(each.reindex(columns=names)),
        review.measure.of_loss(losses.groupby("batch")["loss"].mean()),
    )
    plot = plot_uri(partial(draw_batches, *lines, worse, review.measure), (7.5, 3))
    text = f"{named(worse, 10)} did clearly worse" if len(worse) else "Nobody did clearly worse"
    text += " in the newest batch, beyond what its classes and the others' record on it explain."
    return Section(
        "batches",
        "By batch",
        text,
        [(plot, "The busiest annotators and any who got worse, against the inferred labels.")],
    )
