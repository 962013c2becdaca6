"""LFC-x with a product in place of the sum (Li, Sun and Li 2022, Table 4)."""

from torch import Tensor, nn

from pplcrowd.data.batch import Sizes
from pplcrowd.models.annotator import Context
from pplcrowd.models.confusion import ConfusionMatrix, log_softmax_last
from pplcrowd.models.impact import LFCX

_START_SD = 0.01


class LFCXDot(LFCX):
    """p(y = j | t = i, x, r) = softmax_j((V_r h(x) · log π_r)[i, j]), a matrix product; V starts normal."""

    def build(self, sizes: Sizes) -> None:
        super().build(sizes)
        nn.init.normal_(self.impact.weight, std=_START_SD)

    def log_transition(self, context: Context) -> Tensor:
        log_confusion = ConfusionMatrix.log_transition(self, context)
        return log_confusion if self.first_stage else log_softmax_last(self.impact(context) @ log_confusion)
