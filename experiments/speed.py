"""The table of speed.md: pplcrowd against its peers, hand-written baselines and itself at other sizes.

Both sides of a ratio are timed in turns in one run, on the same threads, and the best turn of each counts.
A row that was measured with the same clock and threads is not run again, unless you pass --again.
"""

import argparse
import os
import platform
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import pplcrowd
from experiments import datasets, speed_steps
from experiments.records import Store, arguments, markdown, parse, publish
from experiments.speed_command import crowd, measure_fit, shuffled_table, time_command
from pplcrowd.data import Annotations
from pplcrowd.errors import CrowdWarning

Line = tuple[str, str, str]
"""The work, what it is compared with, and what was measured."""
STAGE_STEPS = 200
"""As many as a stage of `lfcx` takes on LabelMe."""


def race(
    args: argparse.Namespace, contenders: Sequence[Callable[[], Any]], turns: int
) -> tuple[list[float], list]:
    """Each one's best time in seconds, and what it returned."""
    clock = time.perf_counter if args.clock == "wall" else time.process_time
    best, returned = [np.inf] * len(contenders), [None] * len(contenders)
    for _ in range(1 if args.quick else turns):
        for position, contender in enumerate(contenders):
            start = clock()
            returned[position] = contender()
            best[position] = min(best[position], clock() - start)
    return best, returned


def step_times(
    args: argparse.Namespace, trainers: list[speed_steps.Train], n_items: int, steps: int = STAGE_STEPS
) -> list[float]:
    """Milliseconds a step, over turns of about `steps` steps."""
    per_epoch = -(-n_items // speed_steps.BATCH)
    epochs = 1 if args.quick else max(1, steps // per_epoch)
    seconds, _ = race(args, [partial(train, epochs) for train in trainers], turns=5)
    return [1000 * each / (epochs * per_epoch) for each in seconds]


def faster(ours: float, theirs: float, unit: str = "s") -> str:
    ratio = f"{theirs / ours:.1f}× as fast" if ours <= theirs else f"{ours / theirs:.2f}× the time"
    return f"**{ratio}**: {ours:.3g} {unit} against {theirs:.3g} {unit}"


def longer(large: float, small: float, unit: str = "s") -> str:
    return f"**{large / small:.2f}× the time**: {large:.3g} {unit} against {small:.3g} {unit}"


def aggregate(method: str, labels: Any) -> pd.Series:
    return pplcrowd.Aggregator(method, device="cpu", random_state=0).fit_predict(labels)


def labelme(args: argparse.Namespace) -> tuple[Annotations, np.ndarray, np.ndarray, np.ndarray]:
    """The labels, standardised training and test features, and the test items' class numbers."""
    data = datasets.get(args, "labelme")
    X, X_test = data.X_train.loc[data.labels.item_ids].to_numpy(np.float32), data.X_test.to_numpy(np.float32)
    X, X_test = (np.ascontiguousarray((each - X.mean(0)) / (X.std(0) + 1e-6)) for each in (X, X_test))
    return data.labels, X, X_test, pd.Index(data.labels.classes).get_indexer(data.gold_test)


def million(args: argparse.Namespace) -> list[Line]:
    from experiments import speed_peers as peers

    labels, truth, _ = crowd(*((200, 10) if args.quick else (200_000, 2_000)), per_item=5)
    long = shuffled_table(labels, text_ids=True).astype(str)  # crowd-kit cannot take Arrow's strings
    methods = ("dawid-skene", "auto")
    contenders = [partial(aggregate, method, long) for method in methods]
    peer = partial(peers.crowd_kit_dawid_skene, long, n_iter=20, tol=-np.inf)
    seconds, found = race(args, [*contenders, peer], turns=2)
    truth = ("label-" + truth.astype(str)).set_axis("item-" + truth.index.astype(str))
    right = [np.mean(each[truth.index].to_numpy() == truth.to_numpy()) for each in found]
    return [
        (
            f"`{method}` to convergence on 1M labels with text ids",
            "20 iterations of crowd-kit's Dawid-Skene",
            f"{faster(taken, seconds[-1])}; accuracy {own:.1%} against {right[-1]:.1%}",
        )
        for method, taken, own in zip(methods, seconds, right, strict=False)
    ]


def small_crowds(args: argparse.Namespace) -> list[Line]:
    from experiments import speed_peers as peers

    lines = []
    for name in ("rte", "web"):
        long = datasets.get(args, name).labels.to_long()[["item", "annotator", "label"]]
        contenders = [partial(aggregate, "auto", long), partial(peers.crowd_kit_dawid_skene, long)]
        lines.append((f"`auto` on {name}", "crowd-kit's Dawid-Skene", faster(*race(args, contenders, 5)[0])))
    return lines


def classes(args: argparse.Namespace) -> list[Line]:
    n_items, n_annotators, sizes = (60, 5, (9, 3)) if args.quick else (10_000, 100, (1_000, 100))
    crowds = [crowd(n_items, n_annotators, 3, n_classes)[0] for n_classes in sizes]
    seconds, _ = race(args, [partial(aggregate, "auto", labels) for labels in crowds], turns=2)
    return [("`auto` on 30,000 labels by 100 annotators, 1,000 classes", "100 classes", longer(*seconds))]


def features(args: argparse.Namespace) -> list[Line]:
    data, methods = datasets.get(args, "labelme"), ("auto", "lfcx")
    fits = [pplcrowd.CrowdClassifier(method, device="cpu", random_state=0).fit for method in methods]
    seconds, _ = race(args, [partial(fit, data.X_train, data.labels) for fit in fits], turns=2)
    return [
        (f"`{method}` with LabelMe's features", "", f"**{taken:.3g} s**")
        for method, taken in zip(methods, seconds, strict=True)
    ]


def crowd_layer(args: argparse.Namespace) -> list[Line]:
    from experiments import speed_peers as peers

    labels, X, X_test, truth = labelme(args)
    fits = (peers.our_crowd_layer, peers.crowd_kit_crowd_layer, peers.activeml_crowd_layer)
    seconds, models = race(args, [partial(fit, labels, X, 1 if args.quick else 100) for fit in fits], turns=5)
    ours, *others = (
        f"{taken:.2f} s ({np.mean(predict(X_test) == truth):.1%})"
        for taken, predict in zip(seconds, models, strict=True)
    )
    measured = f"**{min(seconds[1:]) / seconds[0]:.1f}× as fast**: {ours} against {' and '.join(others)}"
    work = "`crowd-layer` on LabelMe, 100 epochs (test accuracy)"
    return [(work, "the faster of crowd-kit and scikit-activeml", measured)]


def step(args: argparse.Namespace) -> list[Line]:
    labels, X, _, _ = labelme(args)
    features, lines = torch.tensor(X), []
    for stage in (1, 2):
        trainers = [make(labels, features, stage) for make in (speed_steps.ours, speed_steps.plain_torch)]
        ours, plain = step_times(args, trainers, len(X))
        lines.append((f"an `lfcx` step on LabelMe, stage {stage}", "plain torch", longer(ours, plain, "ms")))
    (textbook,) = step_times(args, [speed_steps.textbook(labels, features)], len(X), steps=12)
    return [*lines, (lines[-1][0], "the textbook Pyro model", faster(ours, textbook, "ms"))]


def annotators(args: argparse.Namespace) -> list[Line]:
    n_items, sizes = (100, (50, 5)) if args.quick else (20_480, (5_000, 50))
    X, crowds = torch.randn(n_items, 512), [crowd(n_items, size, 3, n_classes=8)[0] for size in sizes]
    lines = []
    for stage in (1, 2):
        times = step_times(args, [speed_steps.ours(labels, X, stage) for labels in crowds], n_items)
        lines.append(
            (f"an `lfcx` step with 5,000 annotators, stage {stage}", "50 annotators", longer(*times, "ms"))
        )
    return lines


def _growth(small: dict[str, float], large: dict[str, float]) -> str:
    slower, larger = (large[name] / max(small[name], 1e-3) for name in ("work_seconds", "work_gb"))
    return f"**{slower:.1f}× the time** (from {small['work_seconds']:.1f} s), {larger:.1f}× the memory"


def ten_million(args: argparse.Namespace) -> list[Line]:
    n_items, n_annotators = (300, 60) if args.quick else (2_000_000, 20_000)
    large = measure_fit(n_items, n_annotators, 5, args.clock)
    small = large if args.quick else measure_fit(n_items // 10, n_annotators // 10, 5, args.clock)
    work = "`pplcrowd fit` on a CSV of 10M labels: 2M items, 20k annotators, 10 classes, text ids"
    accuracy = f"**{large['accuracy']:.2%}** against {large['best_accuracy']:.2%}"
    return [
        (work, "", f"**{large['seconds']:.0f} s, {large['gb']:.1f} GB**"),
        ("the accuracy of that fit", "a vote weighted by the true skills", accuracy),
        ("that fit", "a tenth of the labels, items and annotators", _growth(small, large)),
    ]


def growth(args: argparse.Namespace) -> list[Line]:
    n_items, n_annotators = (30, 50) if args.quick else (20_000, 200)
    small = measure_fit(n_items, n_annotators, 5, args.clock)
    larger = {
        "labels per item": (n_items, n_annotators, 50),
        "items": (10 * n_items, n_annotators, 5),
        "annotators": (n_items, 10 * n_annotators, 5),
    }
    base = "100k labels, 20k items and 200 annotators"
    return [
        (f"`pplcrowd fit` with ten times the {name}", base, _growth(small, measure_fit(*sizes, args.clock)))
        for name, sizes in larger.items()
    ]


def help_time(args: argparse.Namespace) -> list[Line]:
    def best(word: str) -> float:
        return min(time_command(["-m", "pplcrowd", word], args.clock) for _ in range(1 if args.quick else 5))

    return [(f"`pplcrowd {word}`", "", f"**{best(word):.2f} s**") for word in ("--help", "methods")]


WITH_PEERS = {"million": million, "small-crowds": small_crowds, "crowd-layer": crowd_layer}
ROWS = WITH_PEERS | {
    "features": features,
    "classes": classes,
    "step": step,
    "annotators": annotators,
    "ten-million": ten_million,
    "growth": growth,
    "help": help_time,
}


def hardware() -> str:
    listing = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    name = next(
        (line.partition(":")[2].strip() for line in listing if "model name" in line), platform.machine()
    )
    return f"{name}, {os.cpu_count()} logical CPUs, torch {torch.__version__}"


def table(store: Store) -> str:
    """The latest measurement of each row, and under it how each was made."""
    latest = {record["row"]: record for record in store.records()}
    lines, methods = [], {}
    for record in (latest[row] for row in ROWS if row in latest):
        lines += record["lines"]
        clock = "Wall time" if record["clock"] == "wall" else "CPU time"
        threads = f"{record['threads']} thread{'s' * (record['threads'] > 1)}"
        methods.setdefault(f"{clock} with {threads} ({record['hardware']})", []).append(record["row"])
    notes = [
        f"{method}{': ' + ', '.join(rows) if len(methods) > 1 else ''}." for method, rows in methods.items()
    ]
    frame = pd.DataFrame(lines, columns=["work", "compared with", "measured"])
    return "\n\n".join([markdown(frame, index=False), *notes])


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")
    parser.add_argument("--again", action="store_true", help="measure these rows anew")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="default: torch's")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu is for a busy machine")
    args = parse(parser, argv)
    store = Store(args.out, "speed")
    os.environ.update(
        dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(args.threads))
    )  # for subprocesses
    torch.set_num_threads(args.threads)
    with threadpool_limits(args.threads), warnings.catch_warnings():
        warnings.simplefilter("ignore", CrowdWarning)
        for row in args.rows:
            cell = {"row": row, "clock": args.clock, "threads": args.threads, "hardware": hardware()}
            if args.again or store.get(cell) is None:
                torch.manual_seed(0)
                lines = ROWS[row](args)
                store.drop(row=row)
                store.add(cell, {"lines": lines})
                print(row, *(line[2] for line in lines), sep="\n  ", flush=True)
    publish(args, "speed.md", "speed", table(store))


if __name__ == "__main__":
    main()
