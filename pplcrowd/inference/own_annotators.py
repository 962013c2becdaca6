"""A user's own annotator model, in the tasks whose f(x) is a number that is fitted before the annotators are."""

import copy

from torch import nn

from pplcrowd.errors import InputError
from pplcrowd.inference.cross_fit import build_blend
from pplcrowd.inference.problem import Blueprint
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.predictors.regressors import Regressor


def own_annotators(blueprint: Blueprint) -> AnnotatorModel | None:
    """A copy of the user's model; None for a method that was given by name."""
    method = blueprint.settings.method
    if not isinstance(method, AnnotatorModel):
        return None
    if method.needs_features:
        raise InputError(
            f"{type(method).__name__} reads h(x), which this task does not have. Name the columns that it needs in "
            "label_features=, and read them from context.label_features."
        )
    return copy.deepcopy(method)


def kept_model(predictor: nn.Module | None, annotators: AnnotatorModel | None) -> nn.Module | None:
    """What a run stores of a fit: the model for new items and the user's own annotator model, if there are any."""
    parts = {"predictor": predictor, "annotators": annotators}
    return nn.ModuleDict({name: part for name, part in parts.items() if part is not None}) or None


def build_kept(blueprint: Blueprint) -> nn.Module | None:
    """The untrained `kept_model`, where the predictor is a blend."""
    if (annotators := own_annotators(blueprint)) is not None:
        annotators.sizes = blueprint.sizes
        annotators.build(blueprint.sizes)
    return kept_model(None if blueprint.example is None else Regressor(build_blend(blueprint)), annotators)
