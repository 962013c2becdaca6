"""Boxes matched into candidate objects, and the tables of the objects that were found."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.tables import most_likely, winners
from pplcrowd.tasks.boxes.labels import CORNERS, KIND

SAME_OBJECT = 0.3
"""The mean IoU above which two groups of boxes are taken for one object."""
_OTHER_CLASS = 0.8  # times the IoU, so that a rider is told from the bicycle
_HALF = 0.5 - 1e-9
_APART = 1e9  # a distance that no average over the boxes of an image brings under 1
COLUMNS = ["item", "label", *CORNERS, "confidence", "n_labels", "exists", "overruled"]
"""Of the array of candidates that a run keeps as `extras["candidates"]`. Items and classes are positions."""


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(m, n) the intersection over union of each of (m, 4) boxes with each of (n, 4)."""
    shared = np.ones((len(first), len(second)))
    for low, high in ((0, 2), (1, 3)):
        side = np.minimum.outer(first[:, high], second[:, high]) - np.maximum.outer(
            first[:, low], second[:, low]
        )
        shared *= side.clip(min=0)
    areas = ((each[:, 2:] - each[:, :2]).prod(1) for each in (first, second))
    return shared / (np.add.outer(*areas) - shared)


def pair_off(first: np.ndarray, second: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows of as many pairs as can be made with an IoU of at least `least`, each box in at most one."""
    overlap = iou(first, second)
    worth = np.where(overlap >= least, 1 + overlap / (overlap.size + 1), 0)
    rows, columns = linear_sum_assignment(worth, maximize=True)
    paired = worth[rows, columns] > 0
    return rows[paired], columns[paired]


def n_paired(found: np.ndarray, true: np.ndarray, least: float = 0.5) -> int:
    return len(pair_off(found, true, least)[0])


def n_right(found: pd.DataFrame, true: pd.DataFrame, by: list[str]) -> dict[tuple[int, ...], int]:
    """By group, how many of the `found` boxes pair off at an IoU of 0.5 with true ones of their image and class."""
    ours, theirs, right = found[CORNERS].to_numpy(), true[CORNERS].to_numpy(), Counter[tuple[int, ...]]()
    wanted = true.groupby(["item", "label"]).indices
    for (*group, label), rows in found.groupby([*by, "label"]).indices.items():
        if (group[0], label) in wanted:
            right[tuple(group)] += n_paired(ours[rows], theirs[wanted[group[0], label]])
    return right


def _cluster(corners: np.ndarray, annotator: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Average linkage on IoU, in which no two boxes by one person come together."""
    if len(corners) == 1:
        return np.ones(1, dtype=int)
    distance = 1 - iou(corners, corners) * np.where(label[:, None] == label, 1, _OTHER_CLASS)
    distance[annotator[:, None] == annotator] = _APART
    tree = linkage(squareform(distance.clip(min=0), checks=False), "average")
    return fcluster(tree, 1 - SAME_OBJECT, "distance")


@dataclass(frozen=True)
class Candidates:
    """The M candidate objects of some labels. They do not depend on the order of the input's rows."""

    labels: Annotations
    boxes: pd.DataFrame
    """The drawn boxes, each with the number of its `candidate`."""

    @classmethod
    def of(cls, labels: Annotations) -> "Candidates":
        boxes = KIND.table(labels).sort_values(["item", *CORNERS, "label", "annotator"], ignore_index=True)
        columns = [boxes[name].to_numpy() for name in (CORNERS, "annotator", "label")]
        cluster = np.zeros(len(boxes))
        for rows in boxes.groupby("item").indices.values():
            cluster[rows] = _cluster(*(column[rows] for column in columns))
        return cls(labels, boxes.assign(candidate=boxes.groupby(["item", cluster], sort=False).ngroup()))

    @cached_property
    def item(self) -> np.ndarray:
        """(M,) each candidate's image."""
        return self.boxes.groupby("candidate")["item"].first().to_numpy()

    @cached_property
    def median(self) -> np.ndarray:
        """(M, 4) the median of the drawn corners."""
        return self.boxes.groupby("candidate")[CORNERS].median().to_numpy()

    @property
    def size(self) -> np.ndarray:
        """(M, 4) the median box's width, height, width and height."""
        return np.tile(self.median[:, 2:] - self.median[:, :2], 2)

    @cached_property
    def answers(self) -> pd.DataFrame:
        """A row for each candidate and each person who saw its image, with their box, or with NaN."""
        saw = pd.DataFrame({"item": self.labels.item, "annotator": self.labels.annotator}).drop_duplicates()
        asked = pd.DataFrame({"item": self.item}).reset_index(names="candidate").merge(saw)
        return asked.merge(self.boxes, how="left").sort_values(["candidate", "annotator"], ignore_index=True)

    @cached_property
    def offsets(self) -> np.ndarray:
        """(answers, 4) how far each box's corners are from the median's, in units of its size."""
        candidate = self.answers["candidate"]
        return (self.answers[CORNERS].to_numpy() - self.median[candidate]) / self.size[candidate]

    @cached_property
    def votes(self) -> np.ndarray:
        """(M, C) the share of those who saw the image who drew each candidate as each class."""
        votes = np.zeros((len(self.item), self.labels.n_classes))
        np.add.at(votes, (self.boxes["candidate"], self.boxes["label"]), 1)
        return votes / np.bincount(self.answers["candidate"])[:, None]

    def gold_states(self, usable: np.ndarray) -> np.ndarray:
        """(M,) the class of each candidate's gold box, C if it has none, and -1 outside the `usable` images (N,)."""
        states, gold = np.where(usable[self.item], self.labels.n_classes, -1), KIND.gold_table(self.labels)
        for item, true in gold[usable[gold["item"]]].groupby("item"):
            mine = np.arange(*np.searchsorted(self.item, [item, item + 1]))
            rows, columns = pair_off(self.median[mine], true[CORNERS].to_numpy(), SAME_OBJECT)
            states[mine[rows]] = true["label"].to_numpy()[columns]
        return states

    def found(self, probabilities: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """(M, 10) the `COLUMNS`, from each candidate's probability (M, C) of being a real object of each class."""
        drawn, best = np.bincount(self.boxes["candidate"]), most_likely(probabilities)
        exists, voted = probabilities.sum(1), self.votes.sum(1) >= _HALF
        against = ((exists >= _HALF) != voted) | (voted & ~winners(self.votes)[np.arange(len(best)), best])
        return np.column_stack([self.item, best, corners, probabilities.max(1), drawn, exists, against])


def candidate_table(candidates: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(candidates, columns=COLUMNS).astype({"item": int, "label": int, "n_labels": int})


def with_gold(labels: Annotations, candidates: np.ndarray) -> pd.DataFrame:
    """The candidates as a table. An image that has gold has the gold's boxes in their place."""
    table = candidate_table(candidates)
    parts = [table if labels.gold is None else table[~labels.item_ids.isin(labels.gold.index)[table["item"]]]]
    for item, true in KIND.gold_table(labels).groupby("item"):
        crowd, n_labels = table[table["item"] == item], np.zeros(len(true), dtype=int)
        rows, columns = pair_off(crowd[CORNERS].to_numpy(), true[CORNERS].to_numpy(), SAME_OBJECT)
        n_labels[columns] = crowd["n_labels"].to_numpy()[rows]
        parts.append(true.assign(confidence=1.0, n_labels=n_labels, exists=1.0))
    return pd.concat(parts).sort_values(["item", *CORNERS], ignore_index=True)


def probable(table: pd.DataFrame) -> pd.Series:
    """Whether each candidate is more likely to exist than not. A tie of votes keeps it."""
    return table["exists"] >= _HALF


def object_table(labels: Annotations, candidates: np.ndarray) -> pd.DataFrame:
    """labels.csv: a row for each object that probably exists."""
    table = with_gold(labels, candidates)
    table = table[probable(table)].drop(columns=["exists", "overruled"])
    named = table.assign(
        item=labels.item_ids[table["item"]], label=np.asarray(labels.classes)[table["label"]]
    )
    return named.set_index("item")


def image_table(labels: Annotations, candidates: np.ndarray) -> pd.DataFrame:
    """A row for each image. Its confidence is that of its least certain candidate, whether kept or dropped."""
    table, images = with_gold(labels, candidates), np.arange(labels.n_items)
    kept, names = table[probable(table)], np.asarray(labels.classes)
    sure = table["confidence"].where(probable(table), 1 - table["exists"]).groupby(table["item"]).min()
    counts = kept.groupby(["item", "label"]).size()
    words: Any = pd.Series(
        [f"{n} {names[label]}" for (_, label), n in counts.items()], counts.index, dtype=object
    )
    columns = {
        "label": words.groupby(level=0).agg(", ".join).reindex(images, fill_value="nothing"),
        "confidence": sure.reindex(images, fill_value=1.0),
        "n_labels": pd.Series(labels.annotator).groupby(labels.item).nunique(),
        "n_objects": np.bincount(kept["item"], minlength=labels.n_items),
    }
    return pd.DataFrame(columns).set_axis(labels.item_ids.rename("item"))
