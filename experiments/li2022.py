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
from experiments.crowd_plots import PAGE, confusion_grid, save, spread
from experiments.crowd_protocol import DRAWN, Cell, arguments, percent, results
from experiments.li2022_published import METHODS, ROBUST, TABLE_2, TABLE_3, TABLE_4
from experiments.records import markdown, publish
from pplcrowd import Aggregator, CrowdWarning

BINARY = ("parkinson", "qsar")
CROWDS = ("uniform", "clustering")
TITLES = METHODS | {
    "lfcx": "LFC-x",
    "lfcx-authors": "authors' program",
    "lfcx-one-stage": "one stage",
    "lfcx-dot": "dot product",
}


def table2(args: argparse.Namespace) -> None:
    for part, crowd in zip("cba", ("real", "clustering", "uniform"), strict=True):
        rows = []
        for name in _sets(args, (name for kind, name in TABLE_2 if kind == crowd)):
            cells = [Cell(name, crowd, method) for method in (*METHODS, "lfcx-authors")]
            rows += _beside(args, cells, [(*figures, figures[-1]) for figures in TABLE_2[crowd, name]])
        _publish(args, f"table2{part}", rows)


def table3(args: argparse.Namespace) -> None:
    rows = []
    for (crowd, name), published in TABLE_3.items():
        if name in _sets(args, [name]):
            cells = [Cell(name, crowd, *pair) for pair in ROBUST]
            rows += _beside(args, cells, published, None if name == "labelme" else _fewer(args))
    _publish(args, "table3", rows)


def table4(args: argparse.Namespace) -> None:
    cells = [Cell("labelme", "real", method) for method in TABLE_4]
    _publish(args, "table4", _beside(args, cells, list(zip(*TABLE_4.values(), strict=True))))


def training(args: argparse.Namespace) -> None:
    """The ways to train LFC-x, all with the paper's network and epochs."""
    ways = {
        "lfcx-restart": "`lfcx-restart`",
        "lfcx-continued": "stage 2 goes on",
        "lfcx": "`lfcx`: it goes on, with the anchor",
        "lfcx-authors": "`lfcx-authors`",
    }
    rows = []
    for name, crowd in (("labelme", "real"), ("waveform", "clustering")):
        if name in _sets(args, [name]):
            runs = {title: results(args, [Cell(name, crowd, method)]) for method, title in ways.items()}
            for figure, score in (
                ("test items, last epoch", "last"),
                ("inferred training labels", "inferred"),
            ):
                scores = {title: spread(each[score]) for title, each in runs.items()}
                rows.append({"set": name, "accuracy on": figure} | scores)
    _publish(args, "training", rows)


def misprint(args: argparse.Namespace) -> None:
    """LFC-x from the authors' start and from the printed one, on two classes."""
    rows = []
    for name, crowd in (("sentiment", "real"), ("qsar", "clustering")):
        if name in _sets(args, [name]):
            rows.append({"set": name, "crowd": crowd})
            for start, method in ((0.54, "lfcx-restart"), (0.46, "lfcx-misprint")):
                runs = results(args, [Cell(name, crowd, method)])
                rows[-1] |= {f"{start}: last": spread(runs["last"]), f"{start}: flipped": _flipped(runs)}
    _publish(args, "misprint", rows)


def crowds(args: argparse.Namespace) -> None:
    """How much the simulated crowds say of the training items, without the features."""
    rows = []
    for name, kind in ((name, kind) for name in _sets(args, datasets.UCI) for kind in CROWDS):
        runs = pd.DataFrame([_aggregated(args, Cell(name, kind, "", seed=s)) for s in range(args.seeds)])
        rows.append({"set": name, "crowd": kind} | {title: spread(runs[title]) for title in runs})
    _publish(args, "crowds", rows)


def redrawn(args: argparse.Namespace) -> None:
    """Another reading of section 5.1, under which the two-class crowds are better than chance."""
    rows = []
    for name, kind in ((name, kind) for name in _sets(args, BINARY) for kind in CROWDS):
        cells = [Cell(name, f"{kind}-redrawn", method) for method in METHODS]
        rows += [{"crowd": kind} | row for row in _beside(args, cells, TABLE_2[kind, name], _fewer(args))]
    _publish(args, "redrawn", rows)


def fig4(args: argparse.Namespace) -> None:
    figure, rows = Figure(figsize=(9, 3.4), layout="constrained"), []
    axes = figure.subplots(1, 2)
    methods = ("majority-vote", "dawid-skene", "crowd-layer")
    methods += ("lfcx-restart", "lfcx-authors") if args.full else ("lfcx",)
    for axis, crowd in zip(axes, CROWDS, strict=True):
        cells = [_on_cifar(args, crowd, method) for method in methods]
        rows.append({"crowd": crowd})
        for method, runs in results(args, cells).groupby("method", sort=False):
            curve = np.mean(runs["curve"].tolist(), axis=0)
            axis.plot(np.arange(len(curve)) + 1, curve, label=TITLES[method])
            rows[-1][TITLES[method]] = f"{spread(runs['best'])} / {spread(runs['last'])}"
        axis.set(title=f"{crowd} labels", xlabel="epoch", ylabel="test accuracy (%)")
        axis.locator_params(axis="x", integer=True)
    axes[0].legend()
    save(args, figure, "li2022-fig4")
    _publish(args, "fig4", rows)


def fig5(args: argparse.Namespace) -> None:
    runs = {METHODS[m]: results(args, [Cell("labelme", "real", m)]) for m in DRAWN}
    first = runs["LFC-x"].iloc[0]
    matrices = {"true": first["true"]} | {name: each["learned"][0] for name, each in runs.items()}
    save(args, confusion_grid(first, matrices, 4), "li2022-fig5")
    rows = [{"method": name, "distance": spread(each["row_distance"], 3)} for name, each in runs.items()]
    _publish(args, "fig5", rows)


def fig6(args: argparse.Namespace) -> None:
    levels = np.linspace(0.1, 0.6, 26 if args.full else 2 if args.quick else 6).round(2).tolist()
    figure, rows = Figure(figsize=(5.5, 3.4), layout="constrained"), []
    axis = figure.subplots()
    lfcx = "lfcx-restart" if args.full else "lfcx"
    for method, title in (("majority-vote", "Noisy Classifier"), ("lfc0", "LFC-0"), (lfcx, "LFC-x")):
        cells = [_on_cifar(args, "pairs", method, level) for level in levels]
        last = results(args, cells, _fewer(args)).groupby("noise")["last"]
        axis.plot(last.mean(), marker="o", label=title)
        rows.append({"method": title} | {f"p = {level}": spread(values) for level, values in last})
    axis.set(xlabel="chance of airplane → bird and of deer → horse", ylabel="test accuracy (%), last epoch")
    axis.legend()
    save(args, figure, "li2022-fig6")
    plot = "![Test accuracy by the chance of a flip](images/li2022-fig6.png)"
    publish(args, PAGE, "fig6", f"{plot}\n\n{markdown(pd.DataFrame(rows), index=False)}")


def _on_cifar(args: argparse.Namespace, crowd: str, method: str, noise: float | None = None) -> Cell:
    """The cut runs state a prior accuracy, which is above chance for ten classes and turns the anchor off."""
    prior = 0.46 if method.startswith("lfc") and not args.full else None
    return Cell("cifar10", crowd, method, prior_accuracy=prior, noise=noise)


def _aggregated(args: argparse.Namespace, cell: Cell) -> dict[str, float]:
    data = datasets.get(args, cell.set, cell.seed)
    labels = crowd_protocol.crowd(data, cell)
    truth = data.gold_train.loc[labels.item_ids]
    right = {
        "a guess": 100 / labels.n_classes,
        "a label": percent(labels.classes[labels.label], truth.iloc[labels.item]),
    }
    with warnings.catch_warnings(action="ignore", category=CrowdWarning):
        for method in ("majority-vote", "dawid-skene"):
            right[f"`{method}`"] = percent(Aggregator(method).fit_predict(labels), truth)
    return right


def _sets(args: argparse.Namespace, names: Iterable[str]) -> list[str]:
    """A quick run takes one set of each kind, as their stand-ins are alike."""
    return [name for name in names if not args.quick or name in ("qsar", "labelme")]


def _fewer(args: argparse.Namespace) -> int:
    """The seeds of Fig. 6 and Table 3, which have many long runs, or of a check that is not in the paper."""
    return max(1, args.seeds // 3)


def _beside(
    args: argparse.Namespace,
    cells: list[Cell],
    published: Sequence[Sequence[float]],
    seeds: int | None = None,
) -> list[dict]:
    """One set's rows: ours with the published mean in brackets, and where runs flipped, how many did."""
    runs = {_title(cell): results(args, [cell], seeds) for cell in cells}
    rows = {
        epoch: {
            title: f"{spread(each[epoch])} ({figure:.1f})"
            for (title, each), figure in zip(runs.items(), figures, strict=True)
        }
        for epoch, figures in zip(("best", "last"), published, strict=True)
    }
    if any(each["flipped"].any() for each in runs.values()):
        rows["flipped runs"] = {title: _flipped(each) for title, each in runs.items()}
        rows["last, unflipped"] = {
            title: spread(each["last"].where(~each["flipped"], 100 - each["last"]))
            for title, each in runs.items()
        }
    return [{"set": cells[0].set, "epoch": name} | row for name, row in rows.items()]


def _title(cell: Cell) -> str:
    return TITLES.get(cell.method, cell.method) + ("" if cell.loss == "ce" else f" ({cell.loss.upper()})")


def _flipped(runs: pd.DataFrame) -> str:
    return f"{runs['flipped'].sum()} of {len(runs)}"


def _publish(args: argparse.Namespace, name: str, rows: list[dict]) -> None:
    publish(args, PAGE, name, markdown(pd.DataFrame(rows), index=False))


PARTS = {
    part.__name__: part
    for part in (table2, training, table4, fig5, misprint, table3, crowds, redrawn, fig4, fig6)
}


def main(argv: Sequence[str] | None = None) -> None:
    args = arguments(__doc__, PARTS, argv)
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
