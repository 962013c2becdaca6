"""The one table of methods. A method is a file with a list `METHODS`, and a line here."""

from difflib import get_close_matches
from importlib import import_module
from typing import Any

from pplcrowd.errors import InputError
from pplcrowd.methods.shared.problem import Method
from pplcrowd.methods.shared.settings import Settings

FILES = (
    "auto.classification.fit",
    "auto.regression",
    "auto.tagging",
    "auto.ordinal",
    "auto.multi_label",
    "auto.pairwise",
    "lfcx",
    "lfcx_authors",
    "dawid_skene",
    "majority_vote",
    "mace",
    "ibcc",
    "ebcc",
    "bwa",
    "mean",
    "raykar",
    "crowd_layer",
    "doctor_net",
    "max_mig",
    "one_coin",
    "hierarchical",
    "glad",
    "conal",
    "ma_slda",
    "crf_ma",
    "vote_on_levels",
    "vote_on_sets",
    "bradley_terry",
    "win_rate",
)

METHODS: dict[str, dict[str, Method]] = {}
"""By task, and then by name."""
for _file in FILES:
    for _method in import_module(f"pplcrowd.methods.{_file}").METHODS:
        METHODS.setdefault(_method.task, {})[_method.name] = _method


def named_method(task: str, name: Any) -> Method:
    if isinstance(name, str) and name in METHODS[task]:
        return METHODS[task][name]
    tasks = [other for other, rows in METHODS.items() if isinstance(name, str) and name in rows]
    close = get_close_matches(str(name).lower().replace("_", "-"), METHODS[task], 1)
    hint = (
        f"It is a method for --task {tasks[0]}. " if tasks else f"Did you mean {close[0]}? " if close else ""
    )
    raise InputError(f"There is no {task} method {name!r}. {hint}The methods are {', '.join(METHODS[task])}.")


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
        ("groups", "annotator_groups", settings.annotator_groups is not None),
    ):
        if is_set and option not in method.options:
            raise InputError(
                f"{method.name} has no use for {argument}=. Leave it out, or choose another method."
            )
    return settings.inference or kinds[0]
