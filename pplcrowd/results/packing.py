"""An `Export` as a recipe of JSON values and arrays, and back. A user's own model has none, as a run stores no code."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, Sizes, to_device
from pplcrowd.data.ids import as_text
from pplcrowd.errors import InputError
from pplcrowd.inference.guide import Draws, Guide, GuideDraws
from pplcrowd.inference.scope import isolated, seed_torch
from pplcrowd.inference.stored_draws import StoredDraws
from pplcrowd.models import annotators as annotator_models
from pplcrowd.models.annotators.base import AnnotatorModel
from pplcrowd.models.crowd import CrowdModel
from pplcrowd.models.predictors.assigned import Assigned
from pplcrowd.models.predictors.base import FixedPredictor, Predictor, Prevalence
from pplcrowd.results.export import Annotators, Export
from pplcrowd.results.folder import under
from pplcrowd.results.posterior import GROUP_VALUES
from pplcrowd.results.recipe import SUMMARY, Posterior, Recipe

_CPU = torch.device("cpu")


def posterior_of(export: Export, kind: str, found: Annotators | None = None) -> Mapping[str, xr.Dataset]:
    """The groups: made when they are read if the model can be rebuilt, and else now. `found` saves a later walk."""
    seed, model = int(torch.randint(2**31, ())), export.model
    described = _describe(model.annotators)
    is_guide = type(export.draws) is GuideDraws and type(export.draws.guide) is Guide
    if (
        described is None
        or type(model.predictor) not in (Prevalence, Assigned, FixedPredictor)
        or not (is_guide or len(export.draws) * sum(export.sizes.values()) <= GROUP_VALUES)
    ):
        return all_groups(export)
    labels, averaged = export.data.labels, model.annotators.varies_by_item or export.data.lengths is not None
    tensors = {f"annotators/{name}": value for name, value in model.annotators.state_dict().items()}
    tensors |= {f"predictor/{name}": value for name, value in model.predictor.named_buffers()}
    tensors |= {f"data/{name}": getattr(labels, name) for name in ("gold", "weight", "previous", "lengths")}
    tensors["probabilities"] = (
        export.probabilities if averaged else export.probabilities.mean(0, keepdim=True)
    )
    draws_meta, draws_arrays = _pack_draws(export.draws, is_guide)
    arrays = {
        name: value.detach().cpu().numpy().copy() if isinstance(value, Tensor) else value
        for name, value in (tensors | draws_arrays).items()
        if value is not None
    }
    meta = {"annotators": described, "inference": export.inference, "seed": seed, "draws": draws_meta}
    kept = {} if found is None else {"posterior": export.summary(found)}
    if "sample_stats" in export.makers:
        kept["sample_stats"] = export.makers["sample_stats"]()
    names = [name for name in export.makers if name != "sample_stats"]
    return Posterior(
        Recipe(kind, names, export.n_values, export.note, meta, arrays), export.data.annotations, kept
    )


def all_groups(export: Export) -> dict[str, xr.Dataset]:
    groups = {name: make() for name, make in export.makers.items()}
    if export.note:
        groups["posterior"] = groups["posterior"].assign_attrs(note=export.note)
    return groups


def unpacked_group(
    recipe: Recipe,
    labels: Annotations,
    name: str,
    kind: type[Export],
    make_model: Callable[[Predictor, AnnotatorModel], CrowdModel],
) -> xr.Dataset:
    """One group, made on the CPU. The same recipe gives the same numbers each time."""
    meta, arrays = recipe.meta, recipe.arrays
    with isolated(), torch.no_grad():
        data = CrowdData(labels, **under("data/", arrays))
        predictor = _predictor(
            {key: to_device(array, _CPU) for key, array in under("predictor/", arrays).items()}, data.sizes
        )
        model = make_model(
            predictor, _built_in(meta["annotators"]["class"])(**meta["annotators"]["arguments"])
        )
        model.build(data.sizes).eval()
        model.annotators.load_state_dict(
            {key: torch.tensor(array) for key, array in under("annotators/", arrays).items()}
        )
        probabilities = to_device(arrays["probabilities"], _CPU).expand(labels.n_items, -1)
        export = kind(model, data, _unpack_draws(recipe, model, data), meta["inference"], probabilities)
        if name == SUMMARY:
            return export.summary()
        seed_torch(meta["seed"] + recipe.groups.index(name), _CPU)
        return export.makers[name]()


def _predictor(buffers: dict[str, Tensor], sizes: Sizes) -> Predictor:
    if "log_probs" in buffers:
        return FixedPredictor(**buffers)
    shares = Assigned(sizes) if "lean" in buffers else Prevalence(sizes.n_classes)
    shares.load_state_dict(buffers)
    return shares


def _describe(annotators: AnnotatorModel) -> dict[str, Any] | None:
    """Its class and the arguments that make it again; None unless it is one of pplcrowd's own."""
    kind = type(annotators)
    if not kind.__module__.startswith(f"{annotator_models.__name__}."):
        return None
    named = [name for name in inspect.signature(kind).parameters if name in vars(annotators)]
    arguments = {name: _plain(vars(annotators)[name]) for name in named}
    try:
        inspect.signature(kind).bind(**arguments)
    except TypeError:
        return None
    if any(value is ... for value in arguments.values()):
        return None
    return {"class": kind.__name__, "arguments": arguments}


def _plain(value: Any) -> Any:
    """A JSON value that does for `value`, or `...` if there is none."""
    if isinstance(value, Mapping | pd.Series):  # a prior by annotator
        return {as_text(name): float(number) for name, number in value.items()}
    if isinstance(value, list | tuple) and all(isinstance(each, str | int | float) for each in value):
        return list(value)
    value = value.item() if isinstance(value, np.generic) else value
    return value if value is None or isinstance(value, str | int | float) else ...


def _built_in(name: str) -> type[AnnotatorModel]:
    for file in pkgutil.iter_modules(annotator_models.__path__):
        kind = getattr(import_module(f"{annotator_models.__name__}.{file.name}"), name, None)
        if isinstance(kind, type) and issubclass(kind, AnnotatorModel):
            return kind
    raise InputError(
        f"The run's posterior is of the annotator model {name!r}, which this pplcrowd lacks. Upgrade it."
    )


def _pack_draws(draws: Any, is_guide: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """A guide's draws follow from its centre, its widths and a seed. A sampler's must be kept."""
    if not is_guide:
        stored = StoredDraws.of(draws)
        return {}, {"kept": stored.kept, **{f"draws/{name}": value for name, value in stored.values.items()}}
    guide = draws.guide
    arrays = {f"loc/{name}": loc for name, loc in zip(guide.names, guide.locs, strict=True)}
    arrays |= {f"log_scale/{name}": scale for name, scale in zip(guide.names, guide.log_scales, strict=True)}
    return {"n_draws": draws.n_draws, "seed": draws.seed}, arrays


def _unpack_draws(recipe: Recipe, model: CrowdModel, data: CrowdData) -> Draws:
    arrays = recipe.arrays
    if not recipe.meta["draws"]:
        return StoredDraws(
            {name: to_device(array, _CPU) for name, array in under("draws/", arrays).items()}, arrays["kept"]
        )
    guide = Guide(model, data.batch(np.flatnonzero(data.counts)[:2]) if data.lengths is None else data.labels)
    for name, loc, log_scale in zip(guide.names, guide.locs, guide.log_scales, strict=True):
        loc.copy_(torch.tensor(arrays[f"loc/{name}"]))
        log_scale.copy_(torch.tensor(arrays[f"log_scale/{name}"]))
    return GuideDraws(guide, recipe.meta["draws"]["n_draws"], recipe.meta["draws"]["seed"])
