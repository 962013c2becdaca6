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
from pplcrowd.analysis.runs import as_result
from pplcrowd.analysis.sections import sections
from pplcrowd.analysis.steps import Step, command, next_steps, without_flagged
from pplcrowd.data.ids import match_ids
from pplcrowd.data.io.atomic import write_whole
from pplcrowd.data.origin import Origin
from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.results.folder import is_run
from pplcrowd.results.recipe import note_on
from pplcrowd.results.result import Result
from pplcrowd.tasks import find_task
from pplcrowd.wording import named, percent, short

REPORT = "report.html"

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
    overview = Overview.of(as_result(run))
    if isinstance(run, str | os.PathLike):
        page = render(overview, Path(run))
    elif is_run(path.parent):
        page = render(overview, path.parent)
    else:
        page = render(overview, path.with_name(f"{path.stem}-run"), is_saved=False)
    write_whole(path, page.encode())


def render(overview: Overview, run: Path, is_saved: bool = True) -> str:
    """The page. Its commands name the folder `run` in full, so that they work wherever they are pasted."""
    from jinja2 import Environment, StrictUndefined

    result, assets = overview.result, files("pplcrowd.analysis") / "page"
    template, style, script = (
        (assets / name).read_text(encoding="utf-8") for name in ("report.html.j2", "report.css", "report.js")
    )
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"short": short, "percent": percent, "n": "{:,}".format}
    items, review = overview.items, overview.review
    run = Path(os.path.abspath(run))
    saving = Step(
        "The commands need a run folder, so first save the estimator, here called fit.",
        f"fit.save({str(run)!r})",
    )
    arviz_note = None if result.posterior is None else note_on(result.posterior)
    said = (*result.warnings, arviz_note)
    return jinja.from_string(template).render(
        overview=overview,
        result=result,
        labels=result.annotations,
        words=review.words,
        review=review,
        labels_file=find_task(result.task).labels_file,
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


def _annotators(overview: Overview) -> dict[str, Any]:
    review, table, measure = overview.review, overview.annotators, overview.review.measure
    size = (9.6, 0.9 + 0.21 * len(table) if len(table) <= plots.MOST_NAMED else 3.0)
    listed = table.assign(rank=np.arange(1, len(table) + 1))
    listed = listed.iloc[np.lexsort((-listed["n_labels"], listed["flag"] == ""))[:_MOST_ANNOTATORS]]
    listed = listed.iloc[np.argsort(listed["rank"].where(listed["flag"] == "", -listed["rank"]).to_numpy())]
    habits, rows = review.habits(), []
    group_of = {
        str(name): group for group in overview.result.details.get("annotator_groups", ()) for name in group
    }
    for name, row in zip(listed.index, listed.to_dict("records"), strict=True):
        value, low, high = (row[column] for column in measure.columns)
        note = row["reason"] or ("Too few labels to tell." if row["n_labels"] < 10 else habits.get(name, ""))
        if group := group_of.get(str(name)):
            note = (
                f"Counts as one with {named([each for each in group if str(each) != str(name)], 3)}. {note}"
            )
        rows.append(row | {"name": name, "value": value, "low": low, "high": high, "note": note})
    return {
        "plot": plot_uri(partial(plots.draw_annotators, table, measure), size),
        "rows": rows,
        "approximate": not has_intervals(review),
    }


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
    assert labels.classes is not None
    n_items = np.bincount(result.label_codes, minlength=labels.n_classes)
    wrong = matrix - np.diag(np.diag(matrix))
    classes = [
        {"name": labels.classes[at], "n_items": n_items[at], "recall": matrix[at, at]}
        | {"rival": labels.classes[wrong[at].argmax()], "rate": wrong[at].max()}
        for at in np.argsort(np.diag(matrix), kind="stable")[:_MOST_CLASSES]
    ]
    busiest = table.sort_values("n_labels", ascending=False, kind="stable")
    flagged, others = busiest[busiest["flag"] != ""], busiest[busiest["flag"] == ""]
    chosen = pd.concat([flagged[: max(_MOST_HEAT_MAPS - 2, _MOST_HEAT_MAPS - len(others))], others])
    side = min(5.4, 2.9 + 0.17 * labels.n_classes)
    small = partial(plots.plot_confusion, result, max_classes=8 if labels.n_classes > 12 else 12)
    people = [
        {"name": name, "flag": row["flag"], "n_labels": row["n_labels"]}
        | {"plot": plot_uri(partial(small, name), (3.3, 3.3))}
        for name, row in chosen[:_MOST_HEAT_MAPS].iterrows()
        if labels.n_annotators > 1
    ]
    return {
        "plot": plot_uri(partial(plots.plot_confusion, result), (side, side)),
        "classes": classes,
        "people": people,
    }


def _curves(result: Result) -> list[str]:
    """The last stages, each on its own scale, as their losses need not be comparable."""
    stages = result.history["stage"].unique()[-_MOST_STAGES:]
    return [plot_uri(partial(plots.plot_history, result, stage), (3.3, 2.2)) for stage in stages]


def report_file(result: Result, run: Path) -> dict[str, str]:
    """The report as a file of the folder `run`, by name. Empty, with a warning, if it fails."""
    try:
        return {REPORT: render(Overview.of(result), run)}
    except Exception as error:  # a fit may have taken hours, and must not be lost for the sake of a page
        warnings.warn(
            f"The run is saved without its report, which failed with {error!r}. To try again: {command('report', run)}",
            CrowdWarning,
            stacklevel=2,
        )
        return {}
