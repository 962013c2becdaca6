"""LFC-x (Li, Sun and Li 2022): confusion matrices that the item's features shift.

The model (section 4.1), which is `CrowdModel(Classifier, LFCX, "per-label")`:

    Eq. 6   log p(labels | x) = Σ_r log Σ_t p(t | x) p(y_r | t, x, r)
    Eq. 7   p(t | x) = softmax(W h(x) + b)                                   the classifier
    Eq. 8   f_r(x) = V_r h(x)                                                the instance impact, C × C
    Eq. 9   p(y = j | t = i, x, r) = softmax_j(log π_r[i, j] + f_r(x)[i, j])

Eq. 8 and 9 are computed in `models/annotators/lfcx.py`. The training (section 4.2) and the variants (section 5.5)
follow here, and `lfcx_authors.py` has the authors' own program.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from torch import Tensor, nn

from pplcrowd.inference.anchor import class_anchor
from pplcrowd.inference.two_stage import Stages
from pplcrowd.models.annotators.confusion import ConfusionMatrix
from pplcrowd.models.annotators.lfcx import LFCX, LFCXDot
from pplcrowd.tasks.classification.likelihood import Likelihood


@dataclass(frozen=True)
class TwoStages(Likelihood):
    likelihood: str = "per-label"
    diagonal: float = 0.54
    """Eq. 10's ε. The paper prints 0.46, which in the authors' program is the share of mistakes."""
    restart: bool = False
    """Whether stage 2 trains the classifier anew, and so each stage gets all of the epochs and not half."""
    anchored: bool = False
    """Whether stage 1 holds π near its diagonal, so that the classes keep their names. The paper does not."""
    unswap: bool = True
    """Whether stage 1 is repeated if it ends with two classes under each other's names."""

    def train(self, stages: Stages, start: Tensor | None) -> None:
        # Eq. 10: every π_r starts with a heavy diagonal, which tells the fit which class is which. V starts at 0.
        stages.start_from_accuracy(self.diagonal)
        classifier, impact = stages.model.predictor, list(stages.model.annotators.second_stage())
        untrained = deepcopy(classifier.state_dict()) if self.restart else None
        epochs = stages.schedule.epochs
        first, second = (epochs, epochs) if self.restart else (epochs - epochs // 2, epochs // 2)

        # Stage 1 holds V at 0, and trains the classifier and π.
        self.stage_1(stages, first, start, held=impact)

        # Stage 2 freezes π, and trains the classifier and V.
        if untrained is not None:
            classifier.load_state_dict(untrained)
        stages.second(second, self.released(stages))

    def stage_1(
        self, stages: Stages, epochs: int, start: Tensor | None, held: Sequence[nn.Parameter] = ()
    ) -> None:
        anchor = class_anchor(stages.data) if self.anchored else None
        stages.first(epochs, start, held, anchor)
        # Section 4.2 assumes that no annotator is malicious. An earlier run or a stated accuracy may know better.
        assumed = start is None and getattr(stages.model.annotators, "prior_accuracy", None) is None
        if self.unswap and assumed and (start := stages.unswapped()) is not None:
            stages.first(epochs, start, held, anchor)

    def released(self, stages: Stages) -> list[nn.Parameter]:
        """What stage 2 trains beside the classifier."""
        return list(stages.model.annotators.second_stage())


class OneStage(TwoStages):
    """Everything is trained at once. Without V this is LFC-0, and with it Table 4's ablation."""

    def train(self, stages: Stages, start: Tensor | None) -> None:
        stages.start_from_accuracy(self.diagonal)
        self.stage_1(stages, stages.schedule.epochs, start)


DEFAULT = TwoStages(LFCX, anchored=True)
RESTART = TwoStages(LFCX, restart=True)
LFC0 = OneStage(ConfusionMatrix)
ONE_STAGE = OneStage(LFCX)
DOT = TwoStages(LFCXDot)
