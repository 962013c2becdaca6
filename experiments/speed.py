"""The table of docs/speed.md: pplcrowd against its peers, hand-written baselines and itself at other sizes.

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

from experiments import datasets, speed_steps
from experiments.records import Store, arguments, markdown, parse, publish
from experiments.speed_command import crowd, measure_fit, shuffled_table, time_command
from pplcrowd.data import Annotations
from pplcrowd.errors import CrowdWarning

Line = tuple[str, str, str, bool]
"""The work, the target, what was measured, and whether that meets the target."""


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
    args: argparse.Namespace, trainers: list[speed_steps.Train], n_items: int, steps: int
) -> list[float]:
    """Milliseconds a step, over turns of about `steps` steps."""
    per_epoch = -(-n_items // speed_steps.BATCH)
    epochs = 1 if args.quick else max(1, steps // per_epoch)
    seconds, _ = race(args, [partial(train, epochs) for train in trainers], turns=15)
    return [1000 * each / (epochs * per_epoch) for each in seconds]


def labelme(args: argparse.Namespace) -> tuple[Annotations, np.ndarray, np.ndarray, np.ndarray]:
    """The labels, standardised training and test features, and the test items' class numbers."""
    data = datasets.get(args, "labelme")
    X, X_test = data.X_train.loc[data.labels.item_ids].to_numpy(np.float32), data.X_test.to_numpy(np.float32)
    X, X_test = (np.ascontiguousarray((each - X.mean(0)) / (X.std(0) + 1e-6)) for each in (X, X_test))
    return data.labels, X, X_test, pd.Index(data.labels.classes).get_indexer(data.gold_test)


def dawid_skene(args: argparse.Namespace) -> list[Line]:
    from experiments import speed_peers as peers

    labels, _, _ = crowd(*((200, 10) if args.quick else (200_000, 2_000)), per_item=5)
    long = shuffled_table(labels, text_ids=False)
    contenders = [partial(peers.our_dawid_skene, long), partial(peers.crowd_kit_dawid_skene, long)]
    (ours, theirs), (our_labels, their_labels) = race(args, contenders, turns=2)
    same = (our_labels == their_labels[our_labels.index]).mean()
    work = "`dawid-skene`: 1M labels, 200k items, 2k annotators, 10 classes, 20 iterations, from a DataFrame"
    measured = f"**{theirs / ours:.1f}×**: {ours:.2f} s against {theirs:.1f} s; {same:.1%} of labels the same"
    return [(work, "20× faster than crowd-kit", measured, theirs >= 20 * ours)]


def crowd_layer(args: argparse.Namespace) -> list[Line]:
    from experiments import speed_peers as peers

    labels, X, X_test, truth = labelme(args)
    fits = (peers.our_crowd_layer, peers.crowd_kit_crowd_layer, peers.activeml_crowd_layer)
    seconds, models = race(args, [partial(fit, labels, X, 1 if args.quick else 100) for fit in fits], turns=7)
    each = [
        f"{name} {taken:.2f} s ({np.mean(predict(X_test) == truth):.1%})"
        for name, taken, predict in zip(
            ("ours", "crowd-kit", "scikit-activeml"), seconds, models, strict=True
        )
    ]
    work = "`crowd-layer` on LabelMe, 100 epochs (test accuracy)"
    ratio = min(seconds[1:]) / seconds[0]
    return [(work, "2× faster than the faster peer", f"**{ratio:.1f}×**: {', '.join(each)}", ratio >= 2)]


def step(args: argparse.Namespace) -> list[Line]:
    labels, X, _, _ = labelme(args)
    features, lines = torch.tensor(X), []
    for stage in (1, 2):
        trainers = [make(labels, features, stage) for make in (speed_steps.ours, speed_steps.plain_torch)]
        trainers += [speed_steps.textbook(labels, features)] if stage == 2 else []
        ours, plain, *textbook = step_times(args, trainers, len(X), steps=100 if stage == 1 else 40)
        measured = f"**{ours / plain:.2f}×**: {ours:.1f} ms against {plain:.1f} ms"
        work = f"an `lfcx` step on LabelMe, stage {stage}"
        lines.append((work, "at most 1.3× the time of plain torch", measured, ours <= 1.3 * plain))
    measured = f"**{textbook[0] / ours:.1f}×**: {ours:.1f} ms against {textbook[0]:.0f} ms"
    return [*lines, (work, "6× faster than the textbook Pyro model", measured, textbook[0] >= 6 * ours)]


def annotators(args: argparse.Namespace) -> list[Line]:
    n_items, sizes = (100, (5, 50)) if args.quick else (20_480, (50, 5_000))
    X, crowds = torch.randn(n_items, 512), [crowd(n_items, size, 3, n_classes=8)[0] for size in sizes]
    lines = []
    for stage in (1, 2):
        few, many = step_times(
            args, [speed_steps.ours(labels, X, stage) for labels in crowds], n_items, steps=80
        )
        work, measured = (
            f"an `lfcx` step with 5,000 annotators, stage {stage}",
            f"{many:.1f} ms against {few:.1f} ms",
        )
        lines.append(
            (work, "at most 3× the time with 50", f"**{many / few:.1f}×**: {measured}", many <= 3 * few)
        )
    return lines


def _growth(small: dict[str, float], large: dict[str, float], work: str) -> Line:
    slower, larger = (large[name] / max(small[name], 1e-3) for name in ("work_seconds", "work_gb"))
    measured = (
        f"**{slower:.1f}×** the time (from {small['work_seconds']:.0f} s), **{larger:.1f}×** the memory"
    )
    return (work, "at most 12× the time and memory", measured, max(slower, larger) <= 12)


def ten_million(args: argparse.Namespace) -> list[Line]:
    n_items, n_annotators = (300, 60) if args.quick else (2_000_000, 20_000)
    large = measure_fit(n_items, n_annotators, 5, args.clock)
    small = large if args.quick else measure_fit(n_items // 10, n_annotators // 10, 5, args.clock)
    work = (
        "`pplcrowd fit` on a CSV of 10M labels: 2M items, 20k annotators, 10 classes, text ids, all outputs"
    )
    cost, fits = (
        f"**{large['seconds']:.0f} s, {large['gb']:.1f} GB**",
        large["seconds"] < 300 and large["gb"] < 4,
    )
    ours, best = 100 * large["accuracy"], 100 * large["best_accuracy"]
    target = "within 0.5 points of a vote weighted by the true skills"
    return [
        (work, "under 300 s and 4 GB", cost, fits),
        ("its accuracy", target, f"**{ours:.2f}** against {best:.2f}", ours >= best - 0.5),
        _growth(small, large, "the same, against a tenth of the labels, items and annotators"),
    ]


def growth(args: argparse.Namespace) -> list[Line]:
    n_items, n_annotators = (30, 50) if args.quick else (20_000, 200)
    small = measure_fit(n_items, n_annotators, 5, args.clock)
    larger = {
        "labels per item": (n_items, n_annotators, 50),
        "items": (10 * n_items, n_annotators, 5),
        "annotators": (n_items, 10 * n_annotators, 5),
    }
    work = "`pplcrowd fit` with ten times the {}, from 100k labels, 20k items and 200 annotators"
    return [
        _growth(small, measure_fit(*sizes, args.clock), work.format(name)) for name, sizes in larger.items()
    ]


def help_time(args: argparse.Namespace) -> list[Line]:
    seconds = min(
        time_command(["-m", "pplcrowd", "--help"], args.clock) for _ in range(1 if args.quick else 5)
    )
    return [("`pplcrowd --help`", "under 0.5 s", f"**{seconds:.2f} s**", seconds < 0.5)]


ROWS = {
    "dawid-skene": dawid_skene,
    "crowd-layer": crowd_layer,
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
        lines += [(*line[:3], "yes" if line[3] else "**no**") for line in record["lines"]]
        clock = (
            "Wall time"
            if record["clock"] == "wall"
            else "CPU time, best of the turns, on a machine that was busy with other work,"
        )
        threads = f"{record['threads']} thread{'s' * (record['threads'] > 1)}"
        methods.setdefault(f"{clock} with {threads} ({record['hardware']})", []).append(record["row"])
    notes = [
        f"{method}{': ' + ', '.join(rows) if len(methods) > 1 else ''}." for method, rows in methods.items()
    ]
    frame = pd.DataFrame(lines, columns=["work", "target", "measured", "met"])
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
