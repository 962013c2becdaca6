"""The draws that a fit's inference asks for."""

from pplcrowd.errors import InputError
from pplcrowd.inference.fit import posterior_draws as posterior_draws
from pplcrowd.inference.problem import Problem

N_DRAWS = 1000


FEWER_DRAWS = 400


_NUTS_LABELS = 50_000


def check_nuts_size(problem: Problem, noun: str) -> None:
    """Refuse NUTS on too many labels, which the message calls `noun`, for a model that is not a `CrowdModel`."""
    n_labels = problem.data.annotations.n_labels
    if problem.inference == "nuts" and n_labels > _NUTS_LABELS:
        raise InputError(
            f"NUTS takes at most {_NUTS_LABELS:,} {noun}, and there are {n_labels:,}. "
            "Use the inference svi, which also gives intervals."
        )
