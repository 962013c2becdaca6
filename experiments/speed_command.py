"""Large simulated crowds, and `pplcrowd fit` on them in a process of its own, for its time and memory."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pplcrowd.data import Annotations, simulate_confusions


def crowd(
    n_items: int, n_annotators: int, per_item: int, n_classes: int = 10
) -> tuple[Annotations, pd.Series, np.ndarray]:
    """Labels, the truth, and each annotator's accuracy, which is uniform between 0.3 and 0.9."""
    rng = np.random.default_rng(0)
    truth, skill = pd.Series(rng.integers(n_classes, size=n_items)), rng.uniform(0.3, 0.9, n_annotators)
    right = skill[:, None, None]
    confusions = np.where(np.eye(n_classes, dtype=bool), right, (1 - right) / (n_classes - 1))
    labels = simulate_confusions(truth, confusions, per_item, random_state=rng)
    return labels, truth[labels.item_ids], skill[labels.annotator_ids]


def shuffled_table(labels: Annotations, text_ids: bool) -> pd.DataFrame:
    order = np.random.default_rng(0).permutation(labels.n_labels)
    columns = {}
    for name, ids in (
        ("item", labels.item_ids),
        ("annotator", labels.annotator_ids),
        ("label", labels.classes),
    ):
        ids = pd.Index(ids)
        columns[name] = (f"{name}-" + ids.astype("string[pyarrow]") if text_ids else ids).take(
            getattr(labels, name)[order]
        )
    return pd.DataFrame(columns)


def weighted_vote(labels: Annotations, skill: np.ndarray) -> np.ndarray:
    """The best labels that anyone could infer, from the true skills."""
    weight = np.log(skill * (labels.n_classes - 1) / (1 - skill))[labels.annotator]
    cells = labels.item * labels.n_classes + labels.label
    return np.bincount(cells, weight, labels.n_items * labels.n_classes).reshape(labels.n_items, -1).argmax(1)


def measure_fit(n_items: int, n_annotators: int, per_item: int, clock: str) -> dict[str, float]:
    """Seconds and GB of the whole command and of its work after the imports, and the accuracies."""
    labels, truth, skill = crowd(n_items, n_annotators, per_item)
    with tempfile.TemporaryDirectory(prefix="pplcrowd-speed-") as name:
        folder = Path(name)
        shuffled_table(labels, text_ids=True).to_csv(folder / "labels.csv", index=False)
        seconds = time_command(["-m", __name__, name], clock)
        used = json.loads((folder / "used.json").read_text())
        found = pd.read_csv(folder / "run" / "labels.csv", usecols=["item", "label"], engine="pyarrow")
    item, label = (found[column].str.removeprefix(f"{column}-").astype(int) for column in ("item", "label"))
    return {
        "seconds": seconds,
        "gb": used["peak"],
        "work_seconds": used[clock],
        "work_gb": used["peak"] - used["imports"],
        "accuracy": np.mean(truth[item].to_numpy() == label.to_numpy()),
        "best_accuracy": np.mean(weighted_vote(labels, skill) == truth.to_numpy()),
    }


def time_command(arguments: list[str], clock: str) -> float:
    def now() -> float:
        return (
            time.perf_counter() if clock == "wall" else sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        )

    start = now()
    subprocess.run(
        [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, cwd=Path(__file__).parents[1]
    )
    return now() - start


def _peak_gb() -> float:
    if sys.platform == "linux":  # ru_maxrss would start at the parent's
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _fit_in(folder: Path) -> None:
    import pplcrowd.cli.fit

    imports, wall, cpu = _peak_gb(), time.perf_counter(), time.process_time()
    try:
        pplcrowd.cli.main(
            ["fit", str(folder / "labels.csv"), "--out", str(folder / "run"), "--device=cpu", "--quiet"]
        )
    finally:
        used = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        (folder / "used.json").write_text(json.dumps(used | {"imports": imports, "peak": _peak_gb()}))


if __name__ == "__main__":
    _fit_in(Path(sys.argv[1]))
