"""The report: one page that needs no network and no other file."""

import base64
import hashlib
import os
import warnings
from datetime import datetime
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd import __version__
from pplcrowd.analysis import plots
from pplcrowd.analysis.annotators import has_intervals
from pplcrowd.analysis.images import plot_uri, thumbnail_uri
from pplcrowd.analysis.overview import Overview
from pplcrowd.analysis.sections import sections
from pplcrowd.analysis.steps import Step, command, next_steps, without_flagged
from pplcrowd.data.ids import match_ids
from pplcrowd.data.io.writing import write_whole
from pplcrowd.data.origin import Origin
from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.results.folder import is_run
from pplcrowd.results.recipe import note_on
from pplcrowd.results.result import Result
from pplcrowd.wording import named, percent, short

REPORT, _ASSETS = "report.html", ("html.j2", "css", "js")

# What keeps the page small whatever the size of the run.
_MOST_ANNOTATORS, _MOST_ITEMS, _MOST_CLASSES, _MOST_HEAT_MAPS, _MOST_STAGES = 2000, 50, 200, 6, 6
_MOST_NOTES, _MOST_FILES = 100, 200


def write_report(run: Any, path: str | os.PathLike[str]) -> None:
    """Write the report as one HTML page, whole or not at all.

    Args:
        run: a fitted estimator or a run folder.
        path: the file to write, which must end in .html.
    """
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so its file must end in .html, and {path} does not.")
    folder = Path(run) if isinstance(run, str | os.PathLike) else path.parent
    is_saved = is_run(folder)
    page = render(Overview(run), folder if is_saved else path.with_name(f"{path.stem}-run"), is_saved)
    write_whole(path, page.encode())


def render(overview: Overview, run: Path, is_saved: bool = True) -> str:
    """The page. Its commands name the folder `run` in full, so that they work wherever they are pasted."""
    from jinja2 import Environment, StrictUndefined

    result, assets = overview.result, files("pplcrowd.analysis") / "page"
    template, style, script = ((assets / f"report.{end}").read_text("utf-8") for end in _ASSETS)
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"short": short, "percent": percent, "n": "{:,}".format}
    items, review, people = overview.items, overview.review, overview.annotators
    run = Path(os.path.abspath(run))
    saving = Step("The commands need a run folder, so first save the fit.", f"fit.save({str(run)!r})")
    size = (9.6, 0.9 + 0.21 * len(people) if len(people) <= plots.MOST_NAMED else 3.0)
    arviz_note = None if result.posterior is None else note_on(result.posterior)
    said = (*result.warnings, arviz_note)
    return jinja.from_string(template).render(
        overview=overview,
        version=__version__,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        run=str(run) if is_saved else None,
        sources=_sources(result.annotations.origin),
        steps=([] if is_saved else [saving]) + next_steps(overview, run),
        exclusion=without_flagged(overview, run),
        arviz_note=arviz_note,
        notes=[note for note in dict.fromkeys(result.notes) if note not in said][:_MOST_NOTES],
        warnings=list(dict.fromkeys(result.warnings))[:_MOST_NOTES],
        sections=sections(overview),
        annotators=_annotators(overview),
        has_intervals=has_intervals(review),
        annotators_plot=plot_uri(partial(plots.draw_annotators, people, review.measure), size),
        doubtful=_item_rows(overview, "doubt", items["doubt"] >= review.least_doubt),
        overruled=_item_rows(overview, "surprise", items["overruled"]),
        confidence_plot=plot_uri(partial(plots.plot_confidence, result), (4.8, 2.5)),
        confusions=None if result.confusions is None else _confusions(overview),
        curves=_curves(result),
    )


def _sources(origin: Origin) -> list[dict[str, str]]:
    """Each file that was read: what for, its path and name, and when."""
    read = [*(("labels", file) for file in origin.files[-_MOST_FILES:]), *origin.beside.items()]
    return [
        {"role": role, "path": file.path, "name": Path(file.path).name or file.path}
        | {"at": datetime.fromisoformat(file.read_at).strftime("%Y-%m-%d at %H:%M UTC")}
        for role, file in read
    ]


def _annotators(overview: Overview) -> pd.DataFrame:
    """The flagged, worst first, and then the busiest of the others, best first. Each has a `rank` and a `note`."""
    table, habits = overview.annotators, overview.review.habits()
    table = table.assign(rank=range(1, len(table) + 1))
    table = table.iloc[np.lexsort((-table["n_labels"], table["flag"] == ""))[:_MOST_ANNOTATORS]]
    notes = pd.Series([habits.get(name, "") for name in table.index], table.index)
    notes = table["reason"].mask(table["reason"] == "", notes.mask(table["n_labels"] < 10, "Too few labels."))
    for group in overview.result.details.get("annotator_groups", ()):
        notes[match_ids(table.index, pd.Index(group)) >= 0] += f" {named(group, 4)} count as one."
    return table.assign(note=notes).iloc[np.argsort(table["rank"] * np.where(table["flag"] == "", 1, -1))]


def _item_rows(overview: Overview, priority: str, among: pd.Series) -> list[dict[str, Any]]:
    review, items, content = overview.review, overview.items, overview.result.annotations.content
    order = np.argsort(-items.get(priority, -items["doubt"]).to_numpy(), kind="stable")
    places = order[among.to_numpy()[order]][:_MOST_ITEMS]
    ids, rows = items.index[places], []
    found = np.full(len(ids), -1) if content is None else match_ids(ids, content.index)
    for place, name, row, at in zip(places, ids, items.iloc[places].to_dict("records"), found, strict=True):
        text = "" if content is None or at < 0 or pd.isna(content.iloc[at]) else str(content.iloc[at])
        shown = {"name": row.get(review.words.unit, name), "gold": row["gold"], "cells": review.cells(row)}
        rows.append(shown | {"votes": review.votes(place), "picture": thumbnail_uri(text), "text": text})
    return rows


def _confusions(overview: Overview) -> dict[str, Any]:
    result, table = overview.result, overview.annotators
    labels, matrix = result.annotations, plots.crowd_confusion(result)
    wrong, names = matrix - np.diag(np.diag(matrix)), pd.Index(labels.classes)
    classes = pd.DataFrame({"recall": np.diag(matrix), "rival": names[wrong.argmax(1)]}, names)
    classes = classes.assign(rate=wrong.max(1), n_items=overview.review.facts.expected.sum(0))
    others = table["n_labels"][table["flag"] == ""].nlargest(_MOST_HEAT_MAPS).index
    flagged = overview.flagged.index[: _MOST_HEAT_MAPS - min(2, len(others))]
    chosen = [*flagged, *others][:_MOST_HEAT_MAPS] if len(table) > 1 else []
    draw, side = partial(plots.plot_confusion, result), min(5.4, 2.9 + 0.17 * len(names))
    most = 8 if len(names) > 12 else 12
    return {
        "plot": plot_uri(draw, (side, side)),
        "classes": classes.nsmallest(_MOST_CLASSES, "recall"),
        "people": {name: plot_uri(partial(draw, name, max_classes=most), (3.3, 3.3)) for name in chosen},
    }


def _curves(result: Result) -> list[str]:
    """The last stages, each on its own scale, as their losses need not be comparable."""
    stages = result.history["stage"].unique()[-_MOST_STAGES:]
    return [plot_uri(partial(plots.plot_history, result, stage), (3.3, 2.2)) for stage in stages]


def report_file(result: Result, run: Path) -> dict[str, str]:
    """The report as a file of the folder `run`, by name. Empty, with a warning, if it fails."""
    try:
        return {REPORT: render(Overview(result), run)}
    except Exception as error:  # a fit may have taken hours, and must not be lost for the sake of a page
        message = f"The run is saved without its report, which failed with {error!r}."
        warnings.warn(f"{message} To try again: {command('report', run)}", CrowdWarning, stacklevel=2)
        return {}
