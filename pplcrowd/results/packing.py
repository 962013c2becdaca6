"""A built-in model with its data and draws as JSON values and arrays, and back. A run stores no code.

A class is stored by its place in the package and its arguments, so moving or renaming one needs a migration.
"""

import inspect
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, to_device
from pplcrowd.data.ids import as_text
from pplcrowd.errors import InputError
from pplcrowd.inference.guide import Draws, Guide, GuideDraws
from pplcrowd.inference.stored_draws import StoredDraws
from pplcrowd.models.label_model import LabelModel
from pplcrowd.results.posterior import GROUP_VALUES
from pplcrowd.results.recipe import same_labels
from pplcrowd.results.table_store import under

Arrays = dict[str, np.ndarray]


class CannotPack(Exception):
    """The model has a part that is not pplcrowd's own, or its draws are too many to keep."""


def pack(
    model: LabelModel, data: CrowdData, draws: Any, labels: Annotations
) -> tuple[dict[str, Any], Arrays]:
    """`labels` are the run's, which are stored anyway."""
    found: dict[str, Any] = {}
    meta = {"model": _describe(model, "arguments", found, data.annotations, labels), "draws": {}}
    found |= {f"state/{name}": value for name, value in model.state_dict().items()}
    found |= {f"data/{name}": value for name, value in data.arrays().items()}
    meta["feature_names"] = {axis: list(names) for axis, names in data.sizes.feature_names.items()}
    if not same_labels(own := data.annotations, labels):
        found |= {f"labels/{name}": getattr(own, name) for name in ("item", "annotator", "label")}
        found |= {f"further/{role}": items for role, items in own.further.items()}
        meta["n_items"] = own.n_items
    if type(draws) is GuideDraws and type(guide := draws.guide) is Guide:  # its draws follow from a seed
        found |= {f"loc/{name}": loc for name, loc in zip(guide.names, guide.locs, strict=True)}
        found |= {f"log_scale/{name}": sd for name, sd in zip(guide.names, guide.log_scales, strict=True)}
        meta["draws"] = {"n_draws": draws.n_draws, "seed": draws.seed}
    elif is_dataclass(draws) and not isinstance(draws, StoredDraws):  # they follow from its fields
        meta["draws"] = _describe(draws, "own_draws", found, own, labels)
    elif len(draws) * sum(value.numel() for value in next(iter(draws)).values()) <= 2 * GROUP_VALUES:
        stored = StoredDraws.of(draws)
        found |= {"kept": stored.kept} | {f"draws/{name}": value for name, value in stored.values.items()}
    else:
        raise CannotPack
    return meta, {
        name: value.detach().cpu().numpy().copy() if isinstance(value, Tensor) else value
        for name, value in found.items()
    }


def unpack(
    meta: Mapping[str, Any], arrays: Arrays, labels: Annotations
) -> tuple[LabelModel, CrowdData, Draws]:
    """On the CPU. Call it inside `isolated` and `no_grad`."""
    own = labels
    if "n_items" in meta:
        ids = labels.item_ids if meta["n_items"] == labels.n_items else pd.RangeIndex(meta["n_items"])
        own = replace(labels, **under("labels/", arrays), further=under("further/", arrays), item_ids=ids)
    data = CrowdData(own, **under("data/", arrays))
    model = (
        _make(meta["model"], arrays, own, labels)
        .build(replace(data.sizes, feature_names=meta.get("feature_names", {})))
        .eval()
    )
    model.load_state_dict({name: torch.tensor(array) for name, array in under("state/", arrays).items()})
    if "class" in meta["draws"]:
        return model, data, _make(meta["draws"], arrays, own, labels)
    if not meta["draws"]:
        values = {name: to_device(array, data.device) for name, array in under("draws/", arrays).items()}
        return model, data, StoredDraws(values, arrays["kept"])
    guide = Guide(model, data.sample())
    for name, loc, log_scale in zip(guide.names, guide.locs, guide.log_scales, strict=True):
        loc.copy_(torch.tensor(arrays[f"loc/{name}"]))
        log_scale.copy_(torch.tensor(arrays[f"log_scale/{name}"]))
    return model, data, GuideDraws(guide, meta["draws"]["n_draws"], meta["draws"]["seed"])


def _describe(value: Any, path: str, arrays: dict[str, Any], own: Annotations, labels: Annotations) -> Any:
    """A JSON value that does for `value`. Its numeric arrays are added to `arrays`."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Annotations) and (value is own or same_labels(value, labels)):
        return {"labels": "data" if value is own else "run"}
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        arrays[path] = value
        return {"tensor" if isinstance(value, Tensor) else "array": path}

    def parts(named: Any) -> dict[str, Any]:
        return {as_text(key): _describe(each, f"{path}/{key}", arrays, own, labels) for key, each in named}

    if isinstance(value, Mapping | pd.Series):
        return {"mapping": parts(value.items())}
    if type(value) in (list, tuple):
        return list(parts(enumerate(value)).values())
    kind = type(value)
    if not (kind.__module__.startswith("pplcrowd.") and _is_storable(kind)):
        raise CannotPack
    names = [
        name
        for name, each in inspect.signature(kind).parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if not all(hasattr(value, name) for name in names):
        raise CannotPack
    return {
        "class": f"{kind.__module__}:{kind.__name__}",
        "arguments": parts((name, getattr(value, name)) for name in names),
    }


def _make(described: Any, arrays: Arrays, own: Annotations, labels: Annotations) -> Any:
    def parts(named: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _make(each, arrays, own, labels) for key, each in named.items()}

    match described:
        case {"labels": which}:
            return own if which == "data" else labels
        case {"tensor": path}:
            return to_device(arrays[path].copy(), torch.device("cpu")).view(arrays[path].shape)
        case {"array": path}:
            return arrays[path]
        case {"mapping": named}:
            return parts(named)
        case {"class": name, "arguments": named}:
            return _built_in(name)(**parts(named))
        case list():
            return [_make(each, arrays, own, labels) for each in described]
    return described


def _is_storable(kind: Any) -> bool:
    return isinstance(kind, type) and (issubclass(kind, nn.Module) or is_dataclass(kind))


def _built_in(name: str) -> Any:
    try:
        kind = resolve_name(name) if name.startswith("pplcrowd.") else None
    except (ImportError, AttributeError):
        kind = None
    if not (_is_storable(kind) and kind.__module__.startswith("pplcrowd.")):
        raise InputError(
            f"The run's posterior is of the model {name!r}, which this pplcrowd lacks. Upgrade it."
        )
    return kind
