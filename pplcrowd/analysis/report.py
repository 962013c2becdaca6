"""The report: one page that needs no network and no other file."""

import base64
import hashlib
import os
from collections import Counter
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd import __version__
from pplcrowd.analysis import plots
from pplcrowd.analysis.annotators import Measure, has_intervals
from pplcrowd.analysis.images import plot_uri, thumbnail_uri
from pplcrowd.analysis.items import SURE, doubt_of
from pplcrowd.analysis.overview import Overview
from pplcrowd.analysis.runs import as_result, label_codes, vote_counts
from pplcrowd.analysis.wording import percent, short
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError
from pplcrowd.results.result import Result

# What keeps the page small whatever the size of the run.
_MOST_ANNOTATORS, _MOST_ITEMS, _MOST_CLASSES, _MOST_HEAT_MAPS, _MOST_STAGES = 2000, 50, 200, 6, 6
_MOST_NOTES, _TEXT = 100, 240


def write_report(run: Any, path: str | os.PathLike[str]) -> None:
    """Write the report on a fitted estimator or a run folder to the file `path`, whole or not at all."""
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so its file must end in .html, and {path} does not.")
    page = render(Overview.of(as_result(run)))
    draft = path.with_name(f".{path.name[:100]}.{os.getpid()}.tmp")
    try:
        draft.write_text(page, encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        if draft.is_file():
            draft.unlink()
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def render(overview: Overview) -> str:
    from jinja2 import Environment, StrictUndefined

    result, assets = overview.result, files("pplcrowd.analysis") / "page"
    template, style, script = (
        (assets / name).read_text(encoding="utf-8") for name in ("report.html.j2", "report.css", "report.js")
    )
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"short": short, "percent": percent, "figure": overview.measure.text, "n": "{:,}".format}
    items, ratings = overview.items, result.task == "regression"
    doubt = doubt_of(items)
    surprise = (items["label"] - items["mean"]).abs().to_numpy() if ratings else -doubt
    return jinja.from_string(template).render(
        overview=overview,
        result=result,
        labels=result.annotations,
        ratings=ratings,
        version=__version__,
        sure=SURE,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        notes=[note for note in dict.fromkeys(result.notes) if note not in result.warnings][:_MOST_NOTES],
        warnings=list(dict.fromkeys(result.warnings))[:_MOST_NOTES],
        agreement=_agreement(result),
        annotators=_annotators(overview),
        doubtful=_item_rows(overview, doubt, doubt >= (1e-12 if ratings else 0.005)),
        overruled=_item_rows(overview, surprise, items["overruled"].to_numpy()),
        confidence_plot=plot_uri(partial(plots.plot_confidence, result), (4.8, 2.5)),
        confusions=None if result.confusions is None else _confusions(overview),
        curves=_curves(result),
    )


def _agreement(result: Result) -> dict[str, Any]:
    labels = result.annotations
    n = np.bincount(labels.item, minlength=labels.n_items)
    facts = {"fewest": n.min(), "most": n.max(), "single": np.mean(n <= 1), "pairs": None, "unanimous": None}
    if labels.classes is not None and n.max() > 1:
        same, pairs = vote_counts(labels).astype(np.int64).power(2).sum(axis=1) - n, n * (n - 1)
        facts |= {"pairs": np.mean(same[n > 1] / pairs[n > 1]), "unanimous": np.mean((same == pairs)[n > 1])}
    return facts


def _annotators(overview: Overview) -> dict[str, Any]:
    result, table, measure = overview.result, overview.annotators, overview.measure
    size = (9.6, 0.9 + 0.21 * len(table) if len(table) <= plots.MOST_NAMED else 3.0)
    listed = table.assign(rank=np.arange(1, len(table) + 1))
    listed = listed.iloc[np.lexsort((-listed["n_labels"], listed["flag"] == ""))[:_MOST_ANNOTATORS]]
    listed = listed.iloc[np.argsort(listed["rank"].where(listed["flag"] == "", -listed["rank"]).to_numpy())]
    mistakes = {} if result.confusions is None else _usual_mistakes(result)
    rows = []
    for name, row in zip(listed.index, listed.to_dict("records"), strict=True):
        value, low, high = (row[column] for column in measure.columns)
        note = mistakes.get(name, "") if measure.is_share else _bias(row, measure)
        note = row["reason"] or ("Too few labels to tell." if row["n_labels"] < 10 else note)
        rows.append(row | {"name": name, "value": value, "low": low, "high": high, "note": note})
    return {
        "plot": plot_uri(partial(plots.draw_annotators, table, measure), size),
        "rows": rows,
        "approximate": not has_intervals(result),
    }


def _usual_mistakes(result: Result) -> dict[Any, str]:
    """By annotator, their commonest mistake among those made 4 times and on a fifth of a class."""
    labels = result.annotations
    classes, n_classes, inferred = (
        np.asarray(labels.classes),
        labels.n_classes,
        label_codes(result)[labels.item],
    )
    row, wrong = labels.annotator * n_classes + inferred, labels.label != inferred
    cells, times = np.unique(row[wrong] * n_classes + labels.label[wrong], return_counts=True)
    out_of = np.bincount(row)[cells // n_classes]
    often = np.flatnonzero((times >= 4) & (5 * times >= out_of))
    often = often[np.argsort(times[often], kind="stable")]
    commonest = dict(zip((cells[often] // n_classes**2).tolist(), often.tolist(), strict=True))
    mistakes = {}
    for annotator, at in commonest.items():
        true, given = (short(classes[code], 30) for code in divmod(cells[at] % n_classes**2, n_classes))
        mistakes[labels.annotator_ids[annotator]] = (
            f"Took “{true}” for “{given}” {times[at]:,} times out of {out_of[at]:,}."
        )
    return mistakes


def _bias(row: dict[str, Any], measure: Measure) -> str:
    if abs(row["bias"]) <= row["noise_sd"] * max(0.5, 2 / np.sqrt(row["n_labels"])):
        return ""
    return f"Rates about {measure.text(abs(row['bias']))} too {'high' if row['bias'] > 0 else 'low'}."


def _item_rows(overview: Overview, priority: np.ndarray, among: np.ndarray) -> list[dict[str, Any]]:
    labels = overview.result.annotations
    places = np.flatnonzero(among)
    places = places[np.argsort(-priority[places], kind="stable")[:_MOST_ITEMS]]
    table = overview.items.iloc[places]
    contents: list[Any] = [None] * len(places)
    if labels.content is not None and len(places):
        contents = [
            None if at < 0 else labels.content.iloc[at] for at in match_ids(table.index, labels.content.index)
        ]
    rows = []
    for place, name, row, content in zip(
        places, table.index, table.to_dict("records"), contents, strict=True
    ):
        given = labels.label[slice(*np.searchsorted(labels.item, [place, place + 1]))]
        if labels.classes is None:
            votes = [(f"{value:g}", n) for value, n in sorted(Counter(given.tolist()).items())]
        else:
            votes = [(labels.classes[label], n) for label, n in Counter(given.tolist()).most_common()]
        if len(votes) > 8:
            votes = [*votes[:5], ("…", 0), *(votes[-2:] if labels.classes is None else [])]
        text = "" if pd.isna(content) else str(content)
        picture = thumbnail_uri(text)
        text = short(text if len(text) <= _TEXT else text[: _TEXT - 1] + "…", _TEXT)
        rows.append(row | {"name": name, "votes": votes, "picture": picture, "text": text})
    return rows


def _confusions(overview: Overview) -> dict[str, Any]:
    result, table = overview.result, overview.annotators
    labels, matrix = result.annotations, plots.crowd_confusion(result)
    assert labels.classes is not None
    n_items = np.bincount(label_codes(result), minlength=labels.n_classes)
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
