"""Fitting any `LabelModel` with a problem's settings, and the draws that its inference asks for."""

from collections.abc import Mapping
from typing import Any

import torch

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.guide import Draws, Guide, GuideDraws
from pplcrowd.inference.nuts import check_size, sample_nuts
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.two_stage import Schedule, Stages
from pplcrowd.models.label_model import LabelModel

_BATCH_CELLS = 2_000_000  # labels × the model's cost in one step
_FEWEST_EPOCHS = 3
_WEIGHTS_RATE = 0.03


def guide_inference(problem: Problem, model: LabelModel, data: CrowdData | None = None) -> str:
    """How to fit the guide: NUTS starts from SVI's. A model that is too large for NUTS is refused before any work."""
    if problem.inference == "nuts":
        check_size(model, data or problem.data)
    return "map" if problem.inference in ("map", "em") else "svi"


def fit_latents(
    problem: Problem,
    model: LabelModel,
    data: CrowdData,
    *,
    name: str = "annotators",
    steps: int = 300,
    rate: float = 0.1,
    start: Mapping[str, tuple[Any, Any]] | None = None,
    batch_cells: int = _BATCH_CELLS,
) -> Guide:
    """Fit a model that has no network by MAP or SVI. It is built first, if it has not been.

    The user's epochs, batch size and learning rate apply, unless the fit has features, whose network takes them.

    Args:
        problem: gives the inference, the settings and the trainer.
        model, data: what to fit, and to which labels.
        name: of the stage, in the history.
        steps, rate: about how many steps to take, and their learning rate.
        start: by site, a latent's starting value and its standard deviation in unconstrained space.
        batch_cells: the labels in one step, times the model's cost.
    """
    if model.sizes is None:
        model.build(data.sizes, data.device)
    setting = (lambda _, default: default) if problem.has_network else problem.blueprint.setting
    size = setting("batch_size", max(1, len(data) * batch_cells // (data.annotations.n_labels * model.cost)))
    epochs = setting("epochs", max(_FEWEST_EPOCHS, -(-steps // len(data.split(size)))))
    schedule = Schedule(epochs, size, _WEIGHTS_RATE, latent_rate=setting("learning_rate", rate))
    stages = Stages(model, data, guide_inference(problem, model, data), schedule, problem.trainer, name=name)
    with torch.no_grad():
        for site, (value, sd) in (start or {}).items():
            if site in stages.guide.names:
                stages.guide.move(site, value, sd)
    stages.run(None)
    return stages.guide


def posterior_draws(
    problem: Problem, model: LabelModel, guide: Guide, data: CrowdData | None = None, n_draws: int = 1000
) -> Draws:
    """One point after MAP, the guide's draws after SVI, or those of NUTS, which starts from the guide.

    By default `data` is the problem's own. `n_draws` is how many a guide gives where the user has not said.
    """
    setting = problem.blueprint.setting
    problem.trainer.announce("summing up")
    if problem.inference != "nuts":
        return GuideDraws(guide, max(2, setting("draws", n_draws)), problem.trainer.next_seed())
    draws = setting("draws", 500)
    warmup = min(draws, max(200, draws // 3))
    return sample_nuts(
        model,
        data or problem.data,
        guide,
        chains=setting("chains", 4),
        draws=draws,
        warmup=warmup,
        trainer=problem.trainer,
    )
