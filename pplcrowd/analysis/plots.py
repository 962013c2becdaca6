"""The report's plots. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pplcrowd.analysis.annotators import DRIFT, ONE_ANSWER, POOR, review_annotators
from pplcrowd.analysis.runs import annotator_places, as_result, review_of
from pplcrowd.errors import InputError, some
from pplcrowd.results.result import Result
from pplcrowd.tasks.review import SURE, Measure
from pplcrowd.wording import short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, RED, AMBER, GREY, _GRID = "#1f6fb2", "#c0392b", "#c77700", "#6b7280", "#e5e7eb"
_MARKS = {"": (BLUE, "o"), POOR: (RED, "X"), ONE_ANSWER: (AMBER, "s"), DRIFT: (RED, "v")}
MOST_NAMED = 30
_MOST_POINTS = 500
_WIDE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic"),
)


def plot_annotators(run: Any, ax: Axes | None = None) -> Axes:
    """The annotators from best to worst, with their 90% intervals and flags. Up to 30 are named.

    Args:
        run: a fitted estimator or a run folder.
        ax: the matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    review = review_of(run)
    return draw_annotators(review_annotators(review.result), review.measure, ax)


def draw_annotators(table: pd.DataFrame, measure: Measure, ax: Axes | None) -> Axes:
    named = len(table) <= MOST_NAMED
    ax = _axes(ax, (7, 1.1 + 0.22 * len(table) if named else 3.2))
    value, low, high = (table[name].to_numpy() for name in measure.columns)
    rank, many = np.arange(1, len(table) + 1), len(table) > _MOST_POINTS
    for flag in sorted(set(table["flag"])):
        rows, (colour, marker) = (table["flag"] == flag).to_numpy(), _MARKS[flag]
        style: dict[str, Any] = {"color": colour, "rasterized": many}
        dots = {"marker": marker, "linestyle": "", "label": flag or None, **style}
        if named:
            ax.hlines(rank[rows], low[rows], high[rows], alpha=0.45, linewidth=2.5, **style)
            ax.plot(value[rows], rank[rows], markersize=6, **dots)
        else:
            width = float(np.clip(300 / len(table), 0.3, 2.5))
            ax.vlines(rank[rows], low[rows], high[rows], alpha=0.35, linewidth=width, **style)
            ax.plot(rank[rows], value[rows], markersize=2.5 if many else 4, markeredgewidth=0, **dots)
    axis = ax.xaxis if named else ax.yaxis
    axis.set_label_text(f"{measure.title}, with its 90% interval")
    axis.grid(color=_GRID)
    line = ax.axvline if named else ax.axhline
    line(np.nanmedian(value), color=GREY, ls=":", lw=1, label="median")
    top = 1.02 if measure.is_share else 1.05 * min(np.nanmax(high), 2.5 * np.nanmax(value)) or 1
    (ax.set_xlim if named else ax.set_ylim)(0, top)
    if measure.is_share:
        axis.set_major_formatter("{x:.0%}")
    if named:
        ax.set_yticks(rank, **_names(table.index, 26))
        ax.set_ylim(len(table) + 0.6, 0.4)
    else:
        ax.set_xlabel(f"{len(table):,} annotators, best first")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, markerscale=1 + many)
    return ax


def plot_confusion(run: Any, annotator: Any = None, ax: Axes | None = None, max_classes: int = 20) -> Axes:
    """How often each true class gets each answer.

    Args:
        run: a fitted estimator or a run folder.
        annotator: the id of one annotator. By default, the whole crowd.
        ax: the matplotlib axes to draw on. By default, those of a new figure.
        max_classes: where there are more classes than this, those that are most confused with each other are shown.

    Returns:
        The axes.
    """
    from matplotlib.colors import PowerNorm

    result = as_result(run)
    if result.confusions is None:
        raise InputError(f"A {result.task} run has no confusion matrices. Use plot_annotators.")
    if max_classes < 2:
        raise InputError(f"max_classes must be 2 or more, not {max_classes}.")
    labels = result.annotations
    if annotator is None:
        matrix, title = crowd_confusion(result), "All annotators"
    else:
        place = annotator_places([annotator], labels.annotator_ids)[0]
        matrix, title = result.confusions.to_numpy()[place], short(annotator, 22)
        title = f"Annotator {title}" if title.isdigit() and len(title) < 10 else title
    shown = _most_confused(matrix, max_classes)
    part = f"\n({len(shown)} most confused of {len(matrix)})" if len(shown) < len(matrix) else ""
    ax = _axes(ax, (min(8, 3.2 + 0.3 * len(shown)),) * 2)
    matrix, names = matrix[np.ix_(shown, shown)], _names(np.asarray(labels.classes)[shown], 16)
    # The square root makes a mistake of a few percent visible.
    ax.imshow(matrix, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="none")
    upright = max(map(len, names["labels"])) * len(shown) <= 28
    slant: dict[str, Any] = {} if upright else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(shown)), **names, **slant)
    ax.set_yticks(range(len(shown)), **names)
    ax.set(xlabel="Answer given, %", ylabel=f"True class{part}")
    ax.set_title(title, **_verbatim(title))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    least, size = 0 if len(shown) <= 4 else 0.05, "medium" if len(shown) <= 6 else "small"
    for row, column in np.argwhere(matrix >= least) if len(shown) <= 30 else ():
        text, ink = f"{100 * matrix[row, column]:.0f}", "white" if matrix[row, column] > 0.36 else "#111827"
        ax.text(column, row, text, ha="center", va="center", in_layout=False, color=ink, size=size)
    return ax


def plot_confidence(run: Any, ax: Axes | None = None) -> Axes:
    """How sure the inferred labels are: a histogram of `confidence`, or for ratings of `sd`.

    Args:
        run: a fitted estimator or a run folder.
        ax: the matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    review = review_of(run)
    items, ax = review.items, _axes(ax, (6, 2.8))
    if "confidence" in items:
        confidence = (items["confidence"] + 1e-6).clip(upper=1)
        edges = np.linspace(0, 1, 21)[int(20 * min(0.5, confidence.min())) :]
        colours = np.where(edges[:-1] < SURE - 1e-6, AMBER, BLUE)
        ax.bar(edges[:-1], np.histogram(confidence, edges)[0], 0.046, align="edge", color=colours)
        ax.set(xlabel=f"Confidence in the inferred {review.words.label}", xlim=(edges[0], 1))
        ax.xaxis.set_major_formatter("{x:.0%}")
    else:
        ax.hist(items["sd"].dropna(), 20, rwidth=0.92, color=BLUE)
        ax.set_xlabel(f"Likely error of the inferred {review.words.label} (sd)")
    ax.set_ylabel(f"{review.words.item.capitalize()}s")
    ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.yaxis.set_major_formatter("{x:,.0f}")
    return ax


def plot_history(run: Any, stage: str | None = None, ax: Axes | None = None) -> Axes:
    """The training loss by epoch.

    Args:
        run: a fitted estimator or a run folder.
        stage: one stage of `history_`. By default, all of them, one after the other.
        ax: the matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    result = as_result(run)
    history = result.history
    if not len(history):
        raise InputError(f"{result.method} was worked out in one step, so it has no training curve.")
    if stage is not None:
        if stage not in (stages := history["stage"].unique().tolist()):
            raise InputError(f"There is no stage {stage!r}. The run has {some(stages, 20)}.")
        history = history[history["stage"] == stage]
    ax = _axes(ax, (6, 2.8))
    for name, part in history.reset_index(drop=True).groupby("stage", sort=False):
        colour: dict[str, Any] = {"color": BLUE} if stage is not None else {}
        ax.plot(part.index + 1, part["loss"], label=name, marker="." if len(part) < 30 else "", **colour)
    ax.set(xlabel="Epoch", ylabel="Loss")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if stage is None:
        ax.legend(frameon=False)
    else:
        ax.set_title(short(stage, 40), **_verbatim(stage))
    return ax


def draw_forest(groups: pd.DataFrame, spec: str, ax: Axes) -> None:
    """Rows of `Estimate.groups`, from the top down."""
    ax, rows = _axes(ax, ()), np.arange(len(groups))
    ax.hlines(rows, groups["low"], groups["high"], color=BLUE, alpha=0.45, linewidth=3)
    ax.plot(groups["estimate"], rows, "o", color=BLUE)
    ax.set_yticks(rows, **_names(groups["group"], 26))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.xaxis.set_major_formatter(f"{{x:{spec}}}")
    ax.xaxis.grid(color=_GRID)


def draw_batches(table: pd.DataFrame, shown: pd.Index, worse: pd.Index, measure: Measure, ax: Axes) -> None:
    """The mean `loss` by `batch`, of everyone and of each `annotator` who is shown. The `worse` stand out."""
    ax, each = _axes(ax, ()), table.pivot_table("loss", "batch", "annotator").reindex(columns=shown)
    lines = [ax.plot(each[name].dropna(), "o-", ms=4, lw=3 if name in worse else 1)[0] for name in shown]
    lines += ax.plot(table.groupby("batch")["loss"].mean(), "--", color="black")
    names = _names([*shown, "everyone"], 24)
    legend = ax.legend(lines, names.pop("labels"), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for text in legend.get_texts():
        text.set(**names)
    ax.set(xlabel="Batch, from 0", ylabel="Accuracy" if measure.is_share else "Mean error")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.yaxis.set_major_formatter(f"{{x:{measure.spec}}}")


def crowd_confusion(result: Result) -> np.ndarray:
    """(C, C) the annotators' matrices, each weighted by their number of labels."""
    assert result.confusions is not None
    confusions, weights = result.confusions.to_numpy(), result.annotators["n_labels"].to_numpy()
    return np.tensordot((weights / weights.sum()).astype(confusions.dtype), confusions, 1)


def _most_confused(matrix: np.ndarray, most: int) -> np.ndarray:
    """Both classes of each of the largest mistakes."""
    if len(matrix) <= most:
        return np.arange(len(matrix))
    order = np.argsort(np.diag(np.diag(matrix)) - matrix, axis=None, kind="stable")
    return np.sort(pd.unique(np.column_stack(np.divmod(order, len(matrix))).ravel())[:most])


def _axes(ax: Axes | None, size: tuple[float, ...]) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def _names(names: Iterable[Any], most: int) -> dict[str, Any]:
    """Arguments for tick labels."""
    texts = [short(name, most) for name in names]
    return {"labels": texts, **_verbatim("".join(texts))}


def _verbatim(text: str) -> dict[str, Any]:
    """The style that shows the user's text as it is, `$` and CJK included."""
    from matplotlib import font_manager, rcParams

    style: dict[str, Any] = {"parse_math": False, "usetex": False}
    if not text.isascii():
        installed = {font.name for font in font_manager.fontManager.ttflist}
        style["fontfamily"] = [*rcParams["font.family"], *(name for name in _WIDE_FONTS if name in installed)]
    return style
