"""LFC-x (Li, Sun and Li 2022): confusion matrices that the item's features shift.

    Eq. 7   p(t | x) = softmax(W h(x))                                     the classifier
    Eq. 8   f_r(x) = V_r h(x)                                              the instance impact, C × C
    Eq. 9   p(y = j | t = i, x, r) = softmax_j(log π_r[i, j] + f_r(x)[i, j])   `LFCX` in models/annotators
    Eq. 6   log likelihood = Σ_r log Σ_t p(t | x) p(y_r | t, x, r)          the per-label likelihood
    Eq. 10  π_r starts with a heavy diagonal, and V_r at 0                 the mean of π's prior

The start is what tells the fit which class is which. `prior_accuracy` sets its diagonal.
"""

from torch import Tensor

from pplcrowd.inference.two_stage import Stages
from pplcrowd.methods.shared.likelihood import Likelihood
from pplcrowd.models.annotators.confusion import ConfusionMatrix
from pplcrowd.models.annotators.lfcx import LFCX, LFCXDot


class TwoStages(Likelihood):
    """The paper's training (its section 4.2). Each stage gets half of the epochs."""

    def train(self, stages: Stages, start: Tensor | None) -> None:
        impact, epochs = list(stages.model.annotators.second_stage()), stages.schedule.epochs
        # Stage 1 holds V at 0 and fits the classifier and π. On its own it is LFC-0.
        stages.first(epochs - epochs // 2, start, held=impact)
        # Stage 2 freezes π, and goes on with the classifier and V.
        stages.second(epochs // 2, released=impact)


class OneStage(Likelihood):
    """Table 4's ablation, in which π and V are trained together."""

    def train(self, stages: Stages, start: Tensor | None) -> None:
        stages.first(stages.schedule.epochs, start)


METHODS = [
    TwoStages(LFCX, "per-label").method("lfcx", "confusion matrices that the item's features shift"),
    OneStage(ConfusionMatrix, "per-label").method("lfc0", "LFC-x's first stage: a confusion matrix each"),
    OneStage(LFCX, "per-label").method("lfcx-one-stage", "LFC-x with π and V trained together"),
    TwoStages(LFCXDot, "per-label").method("lfcx-dot", "LFC-x with a matrix product in place of the sum"),
]
