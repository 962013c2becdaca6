"""The draws that a fit's inference asks for."""

from typing import Any

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import InputError
from pplcrowd.inference.guide import Draws, Guide, GuideDraws
from pplcrowd.inference.nuts import sample_nuts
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


def posterior_draws(
    problem: Problem, model: Any, guide: Guide, data: CrowdData | None = None, n_draws: int = N_DRAWS
) -> Draws:
    """The draws that the problem's inference asks for, once `guide` is fitted to `data`.

    By default `data` is the problem's own. `n_draws` is how many a guide gives where the user has not said.
    """
    setting = problem.blueprint.setting
    problem.trainer.announce("summing up")
    if problem.inference != "nuts":
        return GuideDraws(guide, max(2, setting("draws", n_draws)), problem.trainer.next_seed())
    draws = setting("draws", 500)
    return sample_nuts(
        model,
        problem.data if data is None else data,
        guide,
        chains=setting("chains", 4),
        draws=draws,
        warmup=min(draws, max(200, draws // 3)),
        trainer=problem.trainer,
    )
