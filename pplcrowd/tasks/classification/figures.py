"""Classes, as shares and estimates see them: an item's numbers are 1 for its class and 0 for the others."""

from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.facts import EVERY, Facts
from pplcrowd.results.figures import Qualities, mean_losses
from pplcrowd.results.tables import most_likely, prediction_table


class ClassFacts(Facts):
    sum_to_one = True

    @property
    def names(self) -> pd.Index:
        return pd.Index(self.labels.classes, name="class")

    def values(self, label: np.ndarray) -> np.ndarray:
        return (label[:, None] == np.arange(self.labels.n_classes)).astype(float)

    def mean_label(self, item: np.ndarray, label: np.ndarray) -> np.ndarray:
        votes = np.zeros((self.labels.n_items, self.labels.n_classes), dtype=np.float32)
        np.add.at(votes, (item, label), 1)
        return votes / votes.sum(1, keepdims=True).clip(min=1)

    def decide(self, beliefs: np.ndarray) -> np.ndarray:
        return self.result.label_codes if beliefs is self.expected else most_likely(beliefs)

    def loss(self, answers: np.ndarray, beliefs: np.ndarray, rows: Any = EVERY) -> np.ndarray:
        return 1 - beliefs[..., np.arange(beliefs.shape[-2])[rows], answers].astype(float)

    def table(self, ids: pd.Index, beliefs: np.ndarray) -> pd.DataFrame:
        return prediction_table(ids, np.asarray(self.labels.classes), beliefs)

    def qualities(self) -> Qualities:
        ours, new = mean_losses(self)
        wrong = ours.scaled("wrong labels", self.labels.n_items)
        return ours.scaled("accuracy", -1, 1), new and new.scaled("accuracy", -1, 1), wrong

    def stand_ins(self) -> list[np.ndarray]:
        """Also Dawid and Skene's EM, which most of the published methods are near to."""
        # Imported here so that reading a run does not wait for torch.
        import torch

        from pplcrowd.data.batch import CrowdData
        from pplcrowd.inference.em import dawid_skene
        from pplcrowd.inference.relabel import order_by_gold

        found = dawid_skene(CrowdData(self.labels)).probabilities
        order = order_by_gold(found, torch.as_tensor(np.where(self.gold.random, self.gold.value, -1)))
        return [*super().stand_ins(), found[:, order].numpy()]

    @classmethod
    def consensus(cls, experts: Annotations) -> pd.Series:
        """The class that most of them gave."""
        votes = pd.Series(cls.say(experts)).groupby([experts.item, experts.label]).sum().sort_values()
        best = votes.index.to_frame().groupby(level=0).last()[1].to_numpy()
        return pd.Series(np.asarray(experts.classes)[best], experts.item_ids)


FACTS = ClassFacts
