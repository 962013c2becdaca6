"""The tables and figures of Li, Sun and Li (2022), "Beyond confusion matrix".

python -m experiments.li2022 --data DIR [PART ...]
python -m experiments.li2022 fig4 --full      all of CIFAR-10 for 120 epochs, on a GPU if there is one
"""

import argparse
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import crowd_protocol, datasets
from experiments.crowd_plots import PAGE, SET_TITLES, confusion_grid, save, spread
from experiments.crowd_protocol import DRAWN, Cell, arguments, percent, results
from experiments.li2022_published import METHODS, ROBUST, TABLE_4, published
from experiments.records import markdown, publish
from pplcrowd import Aggregator, CrowdWarning

REAL, MULTI_CLASS, BINARY = ("labelme", "sentiment"), ("statlog", "waveform"), ("parkinson", "qsar")
CROWDS = {"uniform": "uniform", "clustering": "clustered"}
COMPARED = (*METHODS, "lfcx-authors")
TITLES = METHODS | {
    "lfcx-authors": "LFC-x, authors' program",
    "lfcx": "LFC-x, with pseudo-labels",
    "lfcx-one-stage": "LFC-x in one stage",
    "lfcx-dot": "LFC-x with the dot product",
    "lfcx-continued": "LFC-x without the restart",
}


def table2(args: argparse.Namespace) -> None:
    for part, crowd in zip("cba", ("real", "clustering", "uniform"), strict=True):
        names = _sets(args, REAL if crowd == "real" else MULTI_CLASS)
        methods = (*COMPARED, "lfcx") if crowd == "clustering" else COMPARED
        _publish(args, f"table2{part}", _last_and_best(args, names, crowd, methods))
    _publish(args, "two-classes", _on_two_classes(args, COMPARED))


def table3(args: argparse.Namespace) -> None:
    columns = {}
    for name in _sets(args, (*REAL, *MULTI_CLASS, *(BINARY if args.full else ()))):
        cells = [Cell(name, "real" if name in REAL else "uniform", *pair) for pair in ROBUST]
        columns[SET_TITLES[name]] = _column(args, cells, "last")
    _publish(args, "table3", columns)


def table4(args: argparse.Namespace) -> None:
    _publish(args, "table4", _last_and_best(args, ["labelme"], "real", (*TABLE_4, "lfcx-continued")))


def misprint(args: argparse.Namespace) -> None:
    """LFC-x from the authors' start and from the printed one, on two classes."""
    columns = {}
    for name, crowd, title in (("sentiment", "real", "Sentiment"), ("qsar", "clustering", "QSAR, clustered")):
        if _sets(args, [name]):
            columns[title] = {
                start: _score(results(args, [Cell(name, crowd, method)], 1), "last")
                for start, method in (("0.54", "lfcx-restart"), ("0.46, as printed", "lfcx-misprint"))
            }
    _publish(args, "misprint", columns, "diagonal at the start")


def crowds(args: argparse.Namespace) -> None:
    """How much the simulated crowds say of the training items, without the features."""
    rows = {}
    for name, crowd in ((name, crowd) for name in _sets(args, datasets.UCI) for crowd in CROWDS):
        runs = pd.DataFrame([_aggregated(args, Cell(name, crowd, "", seed=s)) for s in range(args.seeds)])
        rows[f"{SET_TITLES[name]}, {CROWDS[crowd]}"] = runs.apply(spread)
    _publish(args, "crowds", pd.DataFrame(rows).T, "crowd")


def redrawn(args: argparse.Namespace) -> None:
    """Another reading of section 5.1, under which the two-class crowds are better than chance."""
    _publish(args, "redrawn", _on_two_classes(args, METHODS, "-redrawn"))


def fig4(args: argparse.Namespace) -> None:
    figure, columns = Figure(figsize=(9, 3.4), layout="constrained"), {}
    axes = figure.subplots(1, 2)
    methods = ["majority-vote", "dawid-skene", "crowd-layer", "lfcx-restart"]
    if args.full:
        methods.append("lfcx-authors")
    for axis, (crowd, title) in zip(axes, CROWDS.items(), strict=True):
        cells = [Cell("cifar10", crowd, method) for method in methods]
        by_method = results(args, cells).groupby("method", sort=False)
        for method, runs in by_method:
            curve = np.mean(runs["curve"].tolist(), axis=0)
            axis.plot(np.arange(len(curve)) + 1, curve, label=TITLES[str(method)])
        for epoch in ("last", "best"):
            columns[f"{title}, {epoch}"] = by_method[epoch].apply(spread).rename(TITLES)
        axis.set(title=f"{title} noise", xlabel="epoch", ylabel="test accuracy (%)")
        axis.locator_params(axis="x", integer=True)
    axes[0].legend()
    save(args, figure, "li2022-fig4")
    _publish(args, "fig4", columns)


def fig5(args: argparse.Namespace) -> None:
    runs = {METHODS[m]: results(args, [Cell("labelme", "real", m)]) for m in DRAWN}
    first = runs["LFC-x"].iloc[0]
    matrices = {"true": first["true"]} | {name: each["learned"][0] for name, each in runs.items()}
    save(args, confusion_grid(first, matrices, 4), "li2022-fig5")
    _publish(
        args, "fig5", {"distance": {name: spread(each["row_distance"], 3) for name, each in runs.items()}}
    )


def fig6(args: argparse.Namespace) -> None:
    levels = np.linspace(0.1, 0.6, 26 if args.full else 2 if args.quick else 6).round(2).tolist()
    figure, rows = Figure(figsize=(5.5, 3.4), layout="constrained"), {}
    axis = figure.subplots()
    methods = {"majority-vote": "Noisy Classifier", "lfc0": "LFC-0", "lfcx-restart": "LFC-x"}
    for method, title in methods.items():
        cells = [Cell("cifar10", "pairs", method, noise=level) for level in levels]
        last = results(args, cells, _seeds(args, cells[0])).groupby("noise")["last"]
        axis.plot(last.mean(), marker="o", label=title)
        rows[title] = {f"p = {level}": spread(values) for level, values in last}
    axis.set(xlabel="chance of airplane → bird and of deer → horse", ylabel="test accuracy (%), last epoch")
    axis.legend()
    save(args, figure, "li2022-fig6")
    _publish(args, "fig6", pd.DataFrame(rows).T)


def _aggregated(args: argparse.Namespace, cell: Cell) -> dict[str, float]:
    data = datasets.get(args, cell.set, cell.seed)
    labels = crowd_protocol.crowd(data, cell)
    truth = data.gold_train.loc[labels.item_ids]
    right = {"a single label": percent(labels.classes[labels.label], truth.iloc[labels.item])}
    with warnings.catch_warnings(action="ignore", category=CrowdWarning):
        for method, title in (("majority-vote", "majority vote"), ("dawid-skene", "Dawid-Skene")):
            right[title] = percent(Aggregator(method).fit_predict(labels), truth)
    return right


def _sets(args: argparse.Namespace, names: Iterable[str]) -> list[str]:
    """A quick run takes one set of each kind, as their stand-ins are alike."""
    return [name for name in names if not args.quick or name in ("qsar", "labelme")]


def _seeds(args: argparse.Namespace, cell: Cell) -> int:
    """Unless --seeds or --full is given, only the main results have several seeds."""
    main = cell.loss == "ce" and (
        cell.crowd == "real" or (cell.set, cell.crowd) == ("waveform", "clustering")
    )
    return args.seeds if main or args.all_seeds else 1


def _last_and_best(
    args: argparse.Namespace, names: Iterable[str], crowd: str, methods: Sequence[str]
) -> dict:
    return {
        f"{SET_TITLES[name]}, {epoch}": _column(
            args, [Cell(name, crowd, method) for method in methods], epoch
        )
        for name in names
        for epoch in ("last", "best")
    }


def _on_two_classes(args: argparse.Namespace, methods: Iterable[str], reading: str = "") -> dict:
    """The last epoch alone, as the best epoch of a flipped run is merely its least trained."""
    return {
        f"{SET_TITLES[name]}, {title}": _column(
            args, [Cell(name, crowd + reading, m) for m in methods], "last"
        )
        for name in _sets(args, BINARY)
        for crowd, title in CROWDS.items()
    }


def _column(args: argparse.Namespace, cells: list[Cell], epoch: str) -> dict[str, str]:
    """By each cell's title, its accuracy at the "best" or the "last" epoch."""
    return {
        _title(cell): _score(results(args, [cell], _seeds(args, cell)), epoch, published(cell).get(epoch))
        for cell in cells
    }


def _score(runs: pd.DataFrame, epoch: str, in_the_paper: float | None = None) -> str:
    """Such as "45.0 ± 35.4† (81.0)", with a dagger for each run that flipped."""
    brackets = "" if in_the_paper is None else f" ({in_the_paper:.1f})"
    return spread(runs[epoch]) + "†" * int(runs["flipped"].sum()) + brackets


def _title(cell: Cell) -> str:
    return TITLES[cell.method] + ("" if cell.loss == "ce" else f" ({cell.loss.upper()})")


def _publish(args: argparse.Namespace, name: str, columns: dict | pd.DataFrame, rows: str = "method") -> None:
    publish(args, PAGE, name, markdown(pd.DataFrame(columns).rename_axis(rows)))


PARTS = {
    part.__name__: part for part in (table2, table4, fig5, misprint, table3, crowds, redrawn, fig4, fig6)
}


def main(argv: Sequence[str] | None = None) -> None:
    args = arguments(__doc__, PARTS, argv)
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
