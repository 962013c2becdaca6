"""The tables and figures of Li, Sun and Li (2022), "Beyond confusion matrix".

python -m experiments.li2022 --data DIR [PART ...]
"""

import argparse
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.crowd_plots import PAGE, confusion_grid, save, spread
from experiments.crowd_protocol import DRAWN, Cell, arguments, as_printed, results
from experiments.li2022_published import METHODS, ROBUST, TABLE_2, TABLE_3, TABLE_4
from experiments.records import markdown, publish

BINARY = ("parkinson", "qsar")
CROWDS = ("uniform", "clustering")


def table2(args: argparse.Namespace) -> None:
    for part, crowd in zip("cab", ("real", *CROWDS), strict=True):
        rows = []
        for name in _sets(args, (name for kind, name in TABLE_2 if kind == crowd)):
            cells = [as_printed(Cell(name, crowd, method)) for method in METHODS]
            rows += _beside(args, cells, TABLE_2[crowd, name])
        _publish(args, f"table2{part}", rows)


def table3(args: argparse.Namespace) -> None:
    rows = []
    for (crowd, name), published in TABLE_3.items():
        if name in _sets(args, [name]):
            rows += _beside(args, [as_printed(Cell(name, crowd, *pair)) for pair in ROBUST], published)
    _publish(args, "table3", rows)


def table4(args: argparse.Namespace) -> None:
    cells = [as_printed(Cell("labelme", "real", method)) for method in TABLE_4]
    _publish(args, "table4", _beside(args, cells, list(zip(*TABLE_4.values(), strict=True))))


def checks(args: argparse.Namespace) -> None:
    """Two checks on the rows of Table 2 that are near chance: the library's own start, and another reading of §5.1."""
    rows = []
    for name, crowd in [*((name, crowd) for name in BINARY for crowd in CROWDS), ("sentiment", "real")]:
        if name in _sets(args, [name]):
            cell = Cell(name, crowd, "lfcx")
            row = {"set": name, "crowd": crowd}
            for title, start in (("Eq. 10 as printed", as_printed(cell)), ("the default start", cell)):
                runs = results(args, [start])
                row["labels right (%)"] = spread(runs["crowd_accuracy"])
                row |= {f"{title}: last": spread(runs["last"]), f"{title}: flipped": _flipped(runs)}
            rows.append(row)
    _publish(args, "starts", rows)
    rows = []
    for name in _sets(args, (*BINARY, "waveform")):
        for crowd in CROWDS:
            cells = [Cell(name, f"{crowd}-redrawn", method) for method in METHODS]
            rows += [
                {"crowd": crowd} | row for row in _beside(args, cells, TABLE_2[crowd, name], _fewer(args))
            ]
    _publish(args, "redrawn", rows)


def fig4(args: argparse.Namespace) -> None:
    figure, rows = Figure(figsize=(9, 3.4), layout="constrained"), []
    axes = figure.subplots(1, 2)
    for axis, crowd in zip(axes, CROWDS, strict=True):
        cells = [as_printed(Cell("cifar10", crowd, m)) for m in ("majority-vote", "dawid-skene", *DRAWN)]
        rows.append({"crowd": crowd})
        for method, runs in results(args, cells).groupby("method", sort=False):
            curve = np.mean(runs["curve"].tolist(), axis=0)
            axis.plot(np.arange(len(curve)) + 1, curve, label=METHODS[method])
            rows[-1][METHODS[method]] = f"{spread(runs['best'])} / {spread(runs['last'])}"
        axis.set(title=f"{crowd} labels", xlabel="epoch", ylabel="test accuracy (%)")
        axis.locator_params(axis="x", integer=True)
    axes[0].legend()
    save(args, figure, "li2022-fig4")
    _publish(args, "fig4", rows)


def fig5(args: argparse.Namespace) -> None:
    runs = {METHODS[m]: results(args, [as_printed(Cell("labelme", "real", m))]) for m in DRAWN}
    first = runs["LFC-x"].iloc[0]
    matrices = {"true": first["true"]} | {name: each["learned"][0] for name, each in runs.items()}
    save(args, confusion_grid(first, matrices, 4), "li2022-fig5")
    rows = [{"method": name, "distance": spread(each["row_distance"], 3)} for name, each in runs.items()]
    _publish(args, "fig5", rows)


def fig6(args: argparse.Namespace) -> None:
    levels = np.linspace(0.1, 0.6, 26 if args.full else 2 if args.quick else 6).round(2).tolist()
    figure, rows = Figure(figsize=(5.5, 3.4), layout="constrained"), []
    axis = figure.subplots()
    for method, title in (("majority-vote", "Noisy Classifier"), ("lfc0", "LFC-0"), ("lfcx", "LFC-x")):
        cells = [as_printed(Cell("cifar10", "pairs", method, noise=level)) for level in levels]
        last = results(args, cells, _fewer(args)).groupby("noise")["last"]
        axis.plot(last.mean(), marker="o", label=title)
        rows.append({"method": title} | {f"p = {level}": spread(values) for level, values in last})
    axis.set(xlabel="chance of airplane → bird and of deer → horse", ylabel="test accuracy (%), last epoch")
    axis.legend()
    save(args, figure, "li2022-fig6")
    plot = "![Test accuracy by the chance of a flip](images/li2022-fig6.png)"
    publish(args, PAGE, "fig6", f"{plot}\n\n{markdown(pd.DataFrame(rows), index=False)}")


def _sets(args: argparse.Namespace, names: Iterable[str]) -> list[str]:
    """A quick run takes one set of each kind, as their stand-ins are alike."""
    return [name for name in names if not args.quick or name in ("qsar", "labelme")]


def _fewer(args: argparse.Namespace) -> int:
    """The seeds of Fig. 6, whose many runs on images are dear, or of a check that is not in the paper."""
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
    return METHODS.get(cell.method, cell.method) + ("" if cell.loss == "ce" else f" ({cell.loss.upper()})")


def _flipped(runs: pd.DataFrame) -> str:
    return f"{runs['flipped'].sum()} of {len(runs)}"


def _publish(args: argparse.Namespace, name: str, rows: list[dict]) -> None:
    publish(args, PAGE, name, markdown(pd.DataFrame(rows), index=False))


PARTS = {part.__name__: part for part in (table2, table3, table4, fig5, fig4, fig6, checks)}


def main(argv: Sequence[str] | None = None) -> None:
    args = arguments(__doc__, PARTS, argv)
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
