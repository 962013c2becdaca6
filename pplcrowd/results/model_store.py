"""A fitted model as the arrays of a run folder, and back."""

import re
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Sizes
from pplcrowd.errors import InputError
from pplcrowd.inference.problem import Blueprint
from pplcrowd.inference.scope import isolated
from pplcrowd.inference.settings import Settings, from_json
from pplcrowd.inference.warm_start import FeatureState
from pplcrowd.models.label_model import Values
from pplcrowd.results.folder import StoredModel, under
from pplcrowd.results.result import Result
from pplcrowd.tasks import find_task
from pplcrowd.tasks.method import Method


def store_model(
    model: nn.Module | None, latents: Values, preprocessor: Any, meta: dict[str, Any]
) -> StoredModel:
    tensors = {f"latents/{name}": value for name, value in latents.items()}
    if model is not None:
        tensors |= {f"weights/{name}": value for name, value in model.state_dict().items()}
    arrays = {name: _to_numpy(tensor) for name, tensor in tensors.items()}
    meta = meta | {"preprocessing": None}
    if preprocessor is not None:
        meta["preprocessing"], learned = preprocessor.get_state()
        arrays |= {f"preprocessing/{name}": array for name, array in learned.items()}
    return StoredModel(meta, arrays)


def feature_state(preprocessor: Any) -> FeatureState:
    return None if preprocessor is None else preprocessor.get_state()


def stored_feature_state(stored: StoredModel) -> FeatureState:
    meta = stored.meta["preprocessing"]
    return None if meta is None else (meta, under("preprocessing/", stored.arrays))


class _Converted(Method):
    @property
    def procedure(self) -> Any:
        return resolve_name(self.code)


def fitted_method(result: Result, method: Any) -> Method:
    """The method that can use the fit's weights. For a converted run that may be one which `migrate` has named."""
    row, code = find_task(result.task).find_method(method), result.details.get("procedure", "")
    is_converted = re.fullmatch(r"pplcrowd\.results\.migrate\w*:\w+", code)
    return _Converted(**vars(row) | {"code": code}) if is_converted else row


def rebuild_model(result: Result, stored: StoredModel, device: torch.device, **own: Any) -> nn.Module | None:
    """From the settings as the run resolved them. `own` gives the user's `method` and `network` again."""
    settings = Settings.of(from_json(result.settings) | own | {"device": device})
    described, example = stored.meta["example"], None
    if described is not None:
        dtype = torch.int64 if described["dtype"] == "int64" else torch.get_default_dtype()
        example = torch.zeros(2, *described["shape"], dtype=dtype, device=settings.device)
    blueprint = Blueprint(
        Sizes.of(result.annotations, settings.label_features), settings, example, stored.meta["choices"]
    )
    with isolated(settings.device):
        model = fitted_method(result, settings.method).procedure.build(blueprint)
    if model is None:
        return None
    try:
        model.load_state_dict(
            {name: torch.tensor(array) for name, array in under("weights/", stored.arrays).items()}
        )
    except RuntimeError as error:
        raise InputError(
            f"The run's weights do not fit the network or method that it was opened with. {error}"
        ) from None
    return model.to(settings.device)


def describe_example(example: Tensor | None) -> dict[str, Any] | None:
    if example is None:
        return None
    return {"shape": list(example.shape[1:]), "dtype": str(example.dtype).removeprefix("torch.")}


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()
