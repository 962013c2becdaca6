"""Classes, as they are read."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold import check_gold_classes, gold_classes
from pplcrowd.data.ids import match_classes
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.label_values import encode_classes
from pplcrowd.data.notes import count, warn
from pplcrowd.errors import InputError, some
from pplcrowd.tasks.classification.scores import with_verdicts
from pplcrowd.tasks.labels import LabelKind


class Classes(LabelKind):
    name = "classification"

    def build(self, answers: Answers, rules: ReadOptions) -> Annotations:
        return super().build(*(with_verdicts(answers, rules) if rules.scores else (answers, rules)))

    def encode(self, column: Answers, rules: ReadOptions) -> tuple[np.ndarray, np.ndarray | None]:
        return encode_classes(column, rules)

    def encode_gold(self, column: Answers, from_file: bool) -> tuple[pd.Index, np.ndarray]:
        return gold_classes(column, from_file)

    def check(self, labels: Annotations) -> None:
        if labels.classes is not None and len(labels.classes) < 2:
            raise InputError(
                f"Every label is {str(labels.classes[0])!r}: with only one class there is nothing to learn. "
                "Check the label column, or name the other classes with --classes (classes=)."
            )

    def describe_values(self, labels: Annotations) -> str:
        return f", {count(labels.n_classes, 'class', 'classes')} ({some(np.asarray(labels.classes), 10)})"

    def pair_distances(
        self, labels: Annotations, group: np.ndarray, label: np.ndarray, n_groups: int
    ) -> np.ndarray:
        if n_groups * labels.n_classes <= 4 * len(label):  # A dense table is then several times faster.
            votes = np.bincount(group * labels.n_classes + label, minlength=n_groups * labels.n_classes)
            votes = votes.reshape(n_groups, -1)
            return np.bincount(group, minlength=n_groups) ** 2.0 - np.einsum("gc,gc->g", votes, votes)
        votes = sparse.csr_array((np.ones(len(label)), (group, label)), shape=(n_groups, labels.n_classes))
        return votes.sum(axis=1) ** 2 - votes.power(2).sum(axis=1)

    def admit_gold(
        self, labels: Annotations, given: pd.Series | None, sources: list[pd.Series]
    ) -> Annotations:
        if given is not None:
            check_gold_classes(given, labels.classes)
        admitted = labels.with_classes(np.concatenate([series.to_numpy(object) for series in sources]))
        if given is None or not len(new := given[match_classes(given, np.asarray(labels.classes)) < 0]):
            return admitted
        notes = list(admitted.notes)
        warn(
            notes,
            f"No annotator gave the gold label {some(new.unique())} (of the item {some(new.index)}), so it was added "
            f"to the classes ({some(np.asarray(labels.classes), 10)}). If it is a typing error, correct the gold. "
            "If it is a class, list it in --classes (classes=).",
        )
        return replace(admitted, notes=tuple(notes))

    def gold_values(self, gold: pd.Series, labels: Annotations) -> np.ndarray:
        codes = match_classes(gold, np.asarray(labels.classes))
        if (codes < 0).any():
            raise InputError(f"The gold labels {some(gold[codes < 0])} match several of the classes.")
        return codes


KIND = Classes()
