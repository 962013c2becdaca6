"""Pyro's NUTS on a `LabelModel`, with the true label summed out and any weights held fixed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro.infer import NUTS
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from pplcrowd.data.batch import CrowdData
from pplcrowd.errors import InputError, TrainingError
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.scope import LogJoint, isolated, seed_torch
from pplcrowd.inference.stored_draws import StoredDraws
from pplcrowd.inference.summary import fixed_classifier
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.models.label_model import LabelModel, Values

MOST_LATENTS = 200_000
MOST_CELLS = 10_000_000
"""Labels × the model's cost, which is usually the number of classes, in one gradient."""
_KEPT_VALUES = 50_000_000  # over all chains; past this the draws are thinned as they are made
_START_SPREAD = 2.0  # in the guide's standard deviations, so that R-hat has something to detect
_TARGET_ACCEPTANCE = 0.85

Potential = Callable[[Tensor], Tensor]


def check_size(model: LabelModel, data: CrowdData, n_latents: int = 0) -> None:
    """Refuse a problem that would take NUTS days."""
    cells = data.annotations.n_labels * model.cost
    for size, most, what in (
        (cells, MOST_CELLS, "labels times classes"),
        (n_latents, MOST_LATENTS, "latents"),
    ):
        if size > most:
            raise InputError(
                f"NUTS takes at most {most:,} {what}, and this fit has {size:,}. Use the inference svi, "
                "which also gives intervals."
            )


def sample_nuts(
    model: LabelModel,
    data: CrowdData,
    guide: Guide,
    *,
    chains: int = 4,
    draws: int = 500,
    warmup: int = 200,
    trainer: Trainer | None = None,
) -> StoredDraws:
    """Sample the latents by NUTS, with the weights held as `fit_model` left them.

    The likelihood is the same under any renaming of the classes, so chains started anywhere would each
    pick their own. These start at different, overdispersed draws from the guide, and so share its
    naming, which gold has settled if there is any. They also move in units of the guide's standard
    deviations, which leaves little for warm-up to learn.

    Args:
        model, data: as they were given to `fit_model`.
        guide: what `fit_model` gave, with the inference "svi".
        chains: the number of chains, which run one after the other.
        draws: the draws to keep of each chain.
        warmup: the iterations of each chain before those.
        trainer: the seed, the progress bar and the history.

    Returns:
        The draws, for `to_arviz` or `true_label_posterior`. Iterating over them gives a dict of latents for each.
    """
    if chains < 1 or draws < 2 or warmup < 0:
        raise InputError(f"NUTS needs at least 1 chain and 2 draws, not {chains} and {draws}.")
    if not guide.names:
        raise InputError("This model has weights but no latents (PyroSample), so there is nothing to sample.")
    trainer, space = trainer or Trainer(), _Whitened(guide)
    if isinstance(model, LabelModel):
        check_size(model, data, space.size)
    kept = np.arange(0, draws, -(-chains * draws * space.size // _KEPT_VALUES))
    with isolated(data.device), fixed_classifier(model, data) as labels, _held(model):

        def potential(point: Tensor) -> Tensor:
            values, log_jacobian = space.constrain(point)
            with LogJoint(values) as log_joint:
                model(labels.full())
            return -(log_joint.total + log_jacobian)

        seed_torch(trainer.next_seed(), data.device)
        starts = _START_SPREAD * torch.randn(chains, space.size, dtype=space.loc.dtype, device=data.device)
        compiled, runs = _compiled(potential, starts), []
        for chain, start in enumerate(starts):
            seed_torch(trainer.next_seed(), data.device)
            with trainer.bar(f"NUTS chain {chain + 1} of {chains}", warmup + draws) as advance:
                runs.append(_run_chain(compiled, start, warmup, draws, set(kept.tolist()), advance))
            trainer.record(f"NUTS chain {chain + 1}", -runs[-1][1]["lp"].mean().item() / len(data))
    stats = {name: np.stack([run[1][name] for run in runs]) for name in runs[0][1]}
    drawn = [space.constrain(point)[0] for points, _ in runs for point in points]
    values = {
        name: torch.stack([each[name] for each in drawn]).unflatten(0, (chains, -1)) for name in guide.names
    }
    return StoredDraws(values, kept, stats)


class _Whitened:
    """All latents as one unconstrained vector, on which the guide is a standard normal."""

    def __init__(self, guide: Guide) -> None:
        self.guide = guide
        self.shapes = [loc.shape for loc in guide.locs]
        self.loc = torch.cat([loc.detach().flatten() for loc in guide.locs])
        self.size = len(self.loc)
        self.scale = torch.full_like(self.loc, 0.3)  # a point guide has no widths
        if not guide.point:
            self.scale = torch.cat([log_scale.detach().flatten() for log_scale in guide.log_scales]).exp()

    def constrain(self, point: Tensor) -> tuple[Values, Any]:
        parts = torch.addcmul(self.loc, self.scale, point).split([shape.numel() for shape in self.shapes])
        values: dict[str, Tensor] = {}
        log_jacobian: Any = 0.0
        for name, shape, part in zip(self.guide.names, self.shapes, parts, strict=True):
            values[name] = free = part.view(shape)
            if (transform := self.guide.transforms.get(name)) is not None:
                values[name] = transform(free)
                log_jacobian = log_jacobian + transform.log_abs_det_jacobian(free, values[name]).sum()
        return values, log_jacobian


@contextmanager
def _held(model: LabelModel) -> Iterator[None]:
    """The collapsed form, with every weight a constant."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    collapsed, model.collapsed = getattr(model, "collapsed", True), True
    model.eval().requires_grad_(False)
    try:
        yield
    finally:
        model.collapsed = collapsed
        for parameter in trained:
            parameter.requires_grad_(True)


def _compiled(potential: Potential, points: Tensor) -> Potential:
    """The potential with its gradient as one TorchScript graph, if that gives the same numbers.

    Pyro's `jit_compile` traces only the value, and autograd then takes three times as long as this does.
    """
    probes = [*points, -points[0], 0 * points[0]]
    expected = torch.stack([potential(point) for point in probes])
    if not expected.isfinite().all():
        raise TrainingError("The model's log density is not finite where NUTS starts. Check its log_prob.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about sizes that become constants, which they are
            operations = make_fx(torch.func.grad_and_value(potential))(points[0])
            operations.graph.eliminate_dead_code()
            operations.recompile()
            graph = torch.jit.freeze(torch.jit.trace(operations, points[0], check_trace=False).eval())
        compiled = partial(_Precomputed.apply, graph)
        return compiled if torch.allclose(torch.stack([compiled(p) for p in probes]), expected) else potential
    except Exception:  # whatever a model does that cannot be traced still runs as it is
        return potential


class _Precomputed(torch.autograd.Function):
    """Hands autograd the gradient that a graph gives along with the value."""

    @staticmethod
    def forward(ctx: Any, graph: Any, point: Tensor) -> Tensor:
        with torch.jit.optimized_execution(False):
            ctx.gradient, value = graph(point.detach())
        return value

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[None, Tensor]:  # type: ignore[override]
        return None, outer * ctx.gradient


class _Kernel(NUTS):
    """Stock NUTS that also keeps what ArviZ's `sample_stats` wants."""

    def __init__(self, potential: Potential) -> None:
        self.evaluations, self.kinetic = 0, 0.0

        def counted(latents: dict[str, Tensor]) -> Tensor:
            self.evaluations += 1
            return potential(latents["point"])

        super().__init__(potential_fn=counted, step_size=0.3, target_accept_prob=_TARGET_ACCEPTANCE)

    def _sample_r(self, name: str) -> Any:
        momentum, unscaled = super()._sample_r(name)
        self.kinetic = float(self._kinetic_energy(unscaled))
        return momentum, unscaled

    @property
    def log_density(self) -> float:
        return -float(self._fetch_from_cache()[1])


def _run_chain(
    potential: Potential, start: Tensor, warmup: int, draws: int, kept: set[int], advance: Callable[[], None]
) -> tuple[Tensor, dict[str, np.ndarray]]:
    kernel = _Kernel(potential)
    state = kernel.initial_params = {"point": start.clone()}
    kernel.setup(warmup)
    points, rows = [], []
    for draw in range(-warmup, draws):
        kernel.evaluations, before = 0, kernel.log_density
        state = kernel.sample(state)
        if draw >= 0:
            rows.append((kernel.log_density, kernel.kinetic - before, kernel.step_size, kernel.evaluations))
        if draw in kept:
            points.append(state["point"].detach())
        advance()
    columns = map(np.array, zip(*rows, strict=True))
    stats = dict(zip(("lp", "energy", "step_size", "n_steps"), columns, strict=True))
    stats["diverging"] = np.isin(np.arange(draws), kernel.diagnostics()["divergences"])
    return torch.stack(points), stats
