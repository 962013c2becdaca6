"""Boxes: F1 against gold on two real crowds, the model's constants, coverage on simulated crowds, and speed.

    python -m experiments.boxes --data DIR

DIR/boxes/NAME holds labels.csv and gold.csv. The gold only scores a finished fit.
"""

import resource
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pandas as pd

import pplcrowd
from experiments.records import markdown, one_row, parse_parts, publish
from pplcrowd.tasks import find_task
from simulators.boxes import simulate_boxes

SETS = ("braylan", "asthma_cells")
VARIANTS = {
    "majority-vote": None,
    "auto": None,
    "auto, matched at an IoU of 0.2": ("objects.SAME_OBJECT", 0.2),
    "auto, matched at an IoU of 0.4": ("objects.SAME_OBJECT", 0.4),
}
RATES = ("precision", "recall", "mean_iou")
PAGE = "boxes.md"


def fit_and_score(labels: pd.DataFrame, gold: pd.DataFrame, variant: str) -> tuple[pplcrowd.Aggregator, dict]:
    constant = VARIANTS[variant]
    with mock.patch(f"pplcrowd.tasks.boxes.{constant[0]}", constant[1]) if constant else nullcontext():
        fit = pplcrowd.Aggregator(variant.split(",")[0], task="boxes", random_state=0).fit(labels)
    with tempfile.TemporaryDirectory() as folder:
        fit.save(run := Path(folder, "run"))
        gold.to_csv(Path(folder, "gold.csv"), index=False)
        scores = find_task("boxes").score_file(run / "labels.csv", Path(folder, "gold.csv"))
    counts = {"objects": fit.shares_["share"].sum(), "true objects": len(gold.dropna()) / scores["n_items"]}
    return fit, scores | counts | {"confidence": fit.items_["confidence"].mean()}


def real(folder: Path, variant: str) -> dict:
    return fit_and_score(pd.read_csv(folder / "labels.csv"), pd.read_csv(folder / "gold.csv"), variant)[1]


def simulated(n_images: int, per_image: int, seed: int) -> dict:
    crowd = simulate_boxes(n_images, 10, per_image, seed=seed)
    (fit, ours), (_, vote) = (
        fit_and_score(crowd.labels, crowd.gold, name) for name in ("auto", "majority-vote")
    )
    found, counts = fit.annotators_, crowd.gold["label"].value_counts().sort_index() / n_images
    covered = {
        f"{rate} covered": crowd.annotators[rate].between(found[f"{rate}_low"], found[f"{rate}_high"]).mean()
        for rate in RATES
    }
    covered["counts covered"] = counts.between(fit.shares_["share_low"], fit.shares_["share_high"]).mean()
    return {
        "F1": ours["f1"],
        "F1 of the vote": vote["f1"],
        "F1 at 0.75": ours["f1_75"],
        "at 0.75, the vote": vote["f1_75"],
        **covered,
    }


def large(n_images: int) -> dict:
    """Run it alone, as the peak of memory is the whole process's."""
    labels = simulate_boxes(n_images, 50, 10, n_objects=20).labels
    with tempfile.TemporaryDirectory() as folder:
        labels.to_csv(path := Path(folder, "labels.csv"), index=False)
        before = resource.getrusage(resource.RUSAGE_SELF)
        fit = pplcrowd.Aggregator(task="boxes").fit(pplcrowd.read_annotations(path, task="boxes"))
        fit.save(Path(folder, "run"), report=True)
    after = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "boxes": len(labels.dropna()),
        "most in an image": int(labels["item"].value_counts().max()),
        "CPU seconds": sum(after[:2]) - sum(before[:2]),
        "peak GB": after.ru_maxrss / 2**20,
    }


def main(argv: Sequence[str] | None = None) -> None:
    args, stores = parse_parts(__doc__, argv, "boxes", ("large", "real", "simulated"), ("simulated",))
    if store := stores.get("large"):
        publish(args, PAGE, "boxes-large", one_row(store.run({}, large, 620)))
    if store := stores.get("real"):
        for variant in VARIANTS:
            for name in SETS:
                store.run({"method": variant, "set": name}, real, args.data / "boxes" / name, variant)
        frame = store.frame()
        frame["F1"] = frame["f1"].map("{:.3f}".format) + " / " + frame["f1_75"].map("{:.3f}".format)
        publish(
            args,
            PAGE,
            "boxes-real",
            markdown(frame.pivot(index="method", columns="set", values="F1").loc[list(VARIANTS)]),
        )
        ours = frame[frame["method"] == "auto"].set_index("set")
        publish(
            args,
            PAGE,
            "boxes-sure",
            markdown(ours[["confidence", "precision", "recall", "objects", "true objects"]]),
        )
    if store := stores.get("simulated"):
        for per_image in (3,) if args.quick else (2, 3, 5):
            for seed in range(1 if args.quick else 3):
                store.run(
                    {"annotators an image": per_image, "seed": seed},
                    simulated,
                    20 if args.quick else 150,
                    per_image,
                    seed,
                )
        publish(args, PAGE, "boxes-simulated", markdown(store.means("annotators an image"), 2))


if __name__ == "__main__":
    main()
