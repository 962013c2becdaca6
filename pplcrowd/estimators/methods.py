"""The table of named methods."""

from difflib import get_close_matches
from typing import Any

from pplcrowd.errors import InputError
from pplcrowd.estimators import (
    baseline_methods,
    regression_methods,
    tagging_methods,
    topic_methods,
    variant_methods,
)
from pplcrowd.estimators.auto import Auto
from pplcrowd.estimators.problem import Method
from pplcrowd.estimators.recipes import AggregateThenTrain, Likelihood, fit_dawid_skene, majority_vote
from pplcrowd.estimators.settings import Settings
from pplcrowd.models import LFCX, AnnotatorModel, ConfusionMatrix

_VOTE = AggregateThenTrain(majority_vote)
_DAWID_SKENE = AggregateThenTrain(fit_dawid_skene)
_DAWID_SKENE_INFERENCE = ("em", "map", "svi", "nuts")

_CLASSIFICATION = [
    Auto().method(),
    Likelihood(LFCX, "per-label").method("lfcx", "confusion matrices that the item's features shift"),
    Likelihood(ConfusionMatrix, "per-label").method("lfc0", "LFC-x's first stage: a confusion matrix each"),
    Method(
        "dawid-skene",
        "a confusion matrix each, from the labels alone",
        _DAWID_SKENE.fit,
        _DAWID_SKENE.build,
        _DAWID_SKENE_INFERENCE,
        _DAWID_SKENE_INFERENCE,
        ("prior",),
    ),
    Method("majority-vote", "the most common answer", _VOTE.fit, _VOTE.build, ("map",), ("map",)),
    *baseline_methods.METHODS,
    *variant_methods.METHODS,
    *topic_methods.METHODS,
]

METHODS: dict[str, dict[str, Method]] = {
    task: {method.name: method for method in rows}
    for task, rows in (
        ("classification", _CLASSIFICATION),
        ("regression", regression_methods.METHODS),
        ("tagging", tagging_methods.METHODS),
    )
}


def find_method(task: str, method: Any) -> Method:
    """The row for a name, or one made for the user's own annotator model."""
    if task not in METHODS:
        raise InputError(f"The task must be classification, regression or tagging, not {task!r}.")
    if isinstance(method, AnnotatorModel) and task == "classification":
        return Likelihood(method).method(type(method).__name__, "your own annotator model", default="svi")
    if isinstance(method, AnnotatorModel) and task == "tagging":
        return tagging_methods.own_model(method)
    if isinstance(method, type) and issubclass(method, AnnotatorModel):
        raise InputError(f"method takes an annotator model, not its class: write {method.__name__}().")
    if isinstance(method, str) and method in METHODS[task]:
        return METHODS[task][method]
    tasks = [other for other, rows in METHODS.items() if isinstance(method, str) and method in rows]
    close = get_close_matches(str(method).lower().replace("_", "-"), METHODS[task], 1)
    hint = (
        f"It is a method for --task {tasks[0]}. " if tasks else f"Did you mean {close[0]}? " if close else ""
    )
    raise InputError(
        f"There is no {task} method {method!r}. {hint}The methods are {', '.join(METHODS[task])}."
    )


def check_call(method: Method, settings: Settings, has_features: bool) -> str:
    """Refuse what the method cannot do or would ignore. Gives the kind of inference to run."""
    kinds = method.with_features if has_features else method.without_features
    if not kinds and has_features:
        raise InputError(f"{method.name} takes no features. Leave them out, or use the method auto.")
    if not kinds:
        raise InputError(
            f"{method.name} needs the items' features (--features, --texts or --images; X in Python). "
            "Without them use the method auto."
        )
    if settings.inference not in (None, *kinds):
        raise InputError(
            f"{method.name} cannot be fitted by {settings.inference} {'with' if has_features else 'without'} "
            f"features. It takes the inference {' or '.join(kinds)}."
        )
    for option, argument, is_set in (
        ("likelihood", "likelihood", settings.likelihood is not None),
        ("loss", "loss", settings.loss != "ce"),
        ("prior", "prior_accuracy", settings.prior_accuracy is not None),
        ("prior", "prior_strength", settings.prior_strength is not None),
    ):
        if is_set and option not in method.options:
            raise InputError(
                f"{method.name} has no use for {argument}=. Leave it out, or choose another method."
            )
    return settings.inference or kinds[0]
