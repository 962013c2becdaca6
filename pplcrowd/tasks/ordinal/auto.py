"""`auto` for levels on a scale: two models of how annotators read the scale, calibrated together with the vote."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from torch import nn

from pplcrowd.data.annotations import Annotations
from pplcrowd.inference.calibration import Prior, Terms
from pplcrowd.inference.cross_fit import build_blend
from pplcrowd.inference.problem import Blueprint
from pplcrowd.models.predictors.scored import LevelPredictor
from pplcrowd.results.export import Summed
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import annotator_table, confusion_array, item_table
from pplcrowd.tasks.averaged import FLOOR, Averaged
from pplcrowd.tasks.ordinal.estimates import with_habits, with_mean
from pplcrowd.tasks.ordinal.model import CutScale, DistinctLevels


class Levels(Averaged):
    models, steps, vote_share = (DistinctLevels, CutScale), 200, 0.2
    # The second prior is for a crowd that is wrong as a whole, such as one that grades everything a level too high.
    priors = (
        Prior(mean=(1.25, 1.2, 0, 0, 0), sd=(0.25, 0.5, 0.5, 0.1, 0.1), offset=0.4, chance=0.9),
        Prior(mean=(0.5, 0.6, 0, 0, 0), sd=(0.5, 1, 1.5, 0.5, 0.5), offset=1, chance=0.1),
    )

    def terms(
        self, average: np.ndarray, plain: np.ndarray, skilled: np.ndarray, n_labels: np.ndarray
    ) -> Terms:
        """A level's terms: the average's log, both votes, and the logs for the levels below and above it."""
        logs = np.log(np.pad(average, ((0, 0), (1, 1))) + FLOOR)
        return Terms(
            np.stack(
                [
                    logs[:, 1:-1],
                    skilled * (n_labels - 1).clip(max=1) / np.sqrt(n_labels),
                    plain,
                    logs[:, :-2],
                    logs[:, 2:],
                ],
                2,
            )
        )

    def truth(self, labels: Annotations, gold: np.ndarray) -> np.ndarray:
        return np.eye(labels.n_classes, dtype=np.float32)[gold]

    def votes(self, labels: Annotations, weight: np.ndarray, skill: np.ndarray | None = None) -> np.ndarray:
        weight = weight if skill is None else weight * skill[labels.annotator]
        cells = labels.item.astype(np.int64) * labels.n_classes + labels.label
        votes = np.bincount(cells, weight, labels.n_items * labels.n_classes).reshape(labels.n_items, -1)
        return votes / votes.sum(1, keepdims=True)

    def skill(self, summary: Mapping[str, np.ndarray], shares: np.ndarray) -> np.ndarray:
        """r² / (1 − r²), where r correlates an annotator's level with the true one. It lies between 0.01 and 100."""
        joint, levels = shares[:, None] * summary["confusion"], np.arange(len(shares))
        true, given = levels - shares @ levels, levels - (joint.sum(1) @ levels)[:, None]
        variances = (shares @ true**2) * (joint.sum(1) * given**2).sum(1)
        r2 = np.einsum("rij,i,rj->r", joint, true, given).clip(min=0) ** 2 / (variances + 1e-12)
        return (r2 / np.maximum(1 - r2, 0.01)).clip(0.01, 100)

    def target(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities @ np.arange(probabilities.shape[1])

    def predictor(self, blueprint: Blueprint, network: nn.Module | None = None) -> LevelPredictor:
        return LevelPredictor(
            build_blend(blueprint) if network is None else network, blueprint.sizes.n_classes
        )

    def table(self, labels: Annotations, probabilities: np.ndarray) -> pd.DataFrame:
        return with_mean(item_table(labels, probabilities), np.asarray(labels.classes))

    def estimates(self, labels: Annotations, summed: Summed, forms: dict[str, float]) -> Estimates:
        means, draws, levels = summed.means, summed.draws, np.asarray(labels.classes)
        annotators = annotator_table(labels, means["confusion"], draws["accuracy"])
        summary = (
            "Each annotator has their own thresholds and noise. Two models were weighed by how well they explain the "
            f"labels: one in which the levels are distinct ({forms['distinct']:.0%}), and one in which they are "
            f"stretches of a continuous scale ({forms['continuous']:.0%})."
        )
        return Estimates(
            self.table(labels, summed.true_values.cpu().numpy()),
            with_habits(annotators, levels, draws["bias"], draws["noise_sd"], means["threshold"]),
            confusion_array(labels, means["confusion"]),
            summed.posterior,
            {"summary": [summary], "forms": forms},
            latents=summed.latents,
        )


AUTO = Levels()
