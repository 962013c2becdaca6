"""Where SVI starts on comparisons, and draws of the scores that keep their correlations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from pplcrowd.data.batch import CrowdData, to_device, to_host
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.scope import isolated
from pplcrowd.models.label_model import Given, Values
from pplcrowd.tasks.pairwise.model import LEAST_CHANCE, LOG_NORMAL_PRIORS, ComparisonModel, Judges, Latents
from pplcrowd.tasks.pairwise.pairs import Pairs, centred, runs_against

_NEWTON_STEPS = 6
_SOLVED_VALUES = 4_000_000  # noise values in one block of draws


@dataclass(frozen=True)
class ComparisonFit:
    """A model of comparisons with its fitted guide. `data` holds `pairs.labels`."""

    model: ComparisonModel
    guide: Guide
    pairs: Pairs
    data: CrowdData

    def latents(self, values: Values | None = None) -> Latents:
        """What one draw of the sites amounts to; by default, the guide's centre."""
        with isolated(self.data.device), torch.no_grad(), Given(values or self.guide.median()):
            return self.model.latents()

    def evidence(self, scores: Sequence[Tensor], judges: Judges) -> tuple[np.ndarray, np.ndarray]:
        """(P,) the log likelihood's slope in each pair's difference, and its Fisher information, over `scores`."""
        batch, found = self.data.labels, []
        assert batch.label is not None
        each = judges.of(batch.annotator)
        for score in scores:
            difference = self.model.difference(score, batch)
            slopes = each.slopes(difference)
            relative = slopes / (each.probabilities(difference) + LEAST_CHANCE)
            both = torch.stack(
                [relative.gather(1, batch.label[:, None])[:, 0], (relative * slopes).sum(1)], 1
            )
            found.append(to_host(batch.per_item(both)))
        slope, information = np.mean(found, 0).T
        return slope, information

    def start(self, gold: np.ndarray | None) -> None:
        """Move the guide to Bradley-Terry's scores, turned round if `gold` shows the crowd to have them backwards."""
        pairs, latents, device = self.pairs, self.latents(), self.data.device
        predicted, prior = to_host(latents.predicted), LOG_NORMAL_PRIORS["spread"][0] ** -2
        plain = Judges.alike(0 * self.model.share, latents.judges.margin)
        score = np.zeros(pairs.n_items)
        for _ in range(_NEWTON_STEPS):
            slope, information = self.evidence([to_device(score, device)], plain)
            precision = _precision(pairs, information, prior)
            score += solve(precision, pairs.difference.T @ slope - prior * (score - predicted))
        sign = -1 if self.model.pooled and runs_against(score, gold) else 1
        n_given = np.bincount(pairs.labels.annotator)
        doubt = (10 + n_given / 5) ** -0.5
        starts = {
            "score": (sign * score, precision.diagonal() ** -0.5),
            "own_sharpness": (sign + 0 * doubt, doubt),
            "own_bias": (0 * doubt, doubt),
        }
        starts |= {
            name: (np.log([median]), np.full(1, 0.1)) for name, (median, _) in LOG_NORMAL_PRIORS.items()
        }
        with torch.no_grad():
            for name, loc, log_scale in zip(
                self.guide.names, self.guide.locs, self.guide.log_scales, strict=True
            ):
                if name in starts:
                    loc.copy_(to_device(starts[name][0], device).reshape(loc.shape))
                    log_scale.copy_(to_device(np.log(starts[name][1]), device).reshape(loc.shape))

    def score_errors(
        self, scores: Sequence[Tensor], group: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """(N, n_draws) draws of how far the scores lie from the guide's centre, each group's mean taken off.

        The guide takes each score's neighbours as known, which is far too sure of a chain of comparisons. The normal
        whose precision H is the Fisher information at the draws `scores` is not. H⁻¹ε with ε ~ N(0, H) is a draw.
        """
        pairs, latents = self.pairs, self.latents()
        information, prior = self.evidence(scores, latents.judges)[1], float(latents.spread) ** -2
        precision, root = _precision(pairs, information, prior), np.sqrt(information)[:, None]
        width = max(1, _SOLVED_VALUES // (len(pairs) + pairs.n_items))
        errors, squares = np.empty((pairs.n_items, n_draws), np.float32), np.zeros(pairs.n_items)
        for first in range(0, n_draws, width):
            n = min(width, n_draws - first)
            noise = pairs.difference.T @ (root * rng.standard_normal((len(pairs), n)))
            noise = centred(noise + prior**0.5 * rng.standard_normal(noise.shape), group)
            errors[:, first : first + n] = solve(precision, noise)
            squares += (noise**2).sum(1)
        # The noise's variance is known, and holding each item to it takes most of the luck out of its sd.
        expected = precision.diagonal() - prior / np.bincount(group)[group]
        return errors * np.sqrt(n_draws * expected / squares).astype(np.float32)[:, None]


def _precision(pairs: Pairs, information: np.ndarray, prior: float) -> sparse.csr_array:
    return pairs.laplacian(information) + prior * sparse.eye_array(pairs.n_items)


def solve(matrix: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """matrix⁻¹ columns, for a positive definite matrix, by conjugate gradients on all the columns at once."""
    shape, diagonal = (columns.size,) * 2, np.repeat(matrix.diagonal(), columns.size // len(columns))
    product = LinearOperator(shape, lambda flat: (matrix @ flat.reshape(columns.shape)).ravel(), dtype=float)
    scaling = LinearOperator(shape, lambda flat: flat / diagonal, dtype=float)
    return cg(product, columns.ravel(), rtol=1e-4, maxiter=300, M=scaling)[0].reshape(columns.shape)
