"""Writing a served model as an ONNX file. It needs the `onnx` extra."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pplcrowd.data.io.writing import write_whole
from pplcrowd.errors import InputError

_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph
_LANDMARKS_AT_ONCE = 64  # bounds the memory of the differences to items × 64 × features


def write_onnx(
    module: nn.Module, example: Tensor, path: Path, output: str, metadata: Mapping[str, Any]
) -> None:
    """The input is called `features`, and takes any number of items. `metadata` is stored as JSON, by key."""
    if find_spec("onnxscript") is None:
        raise InputError(
            "Export to ONNX needs further packages. Install them with: pip install 'pplcrowd[onnx]'."
        )
    if (size := sum(each.nbytes for each in (*module.parameters(), *module.buffers()))) > _MOST_BYTES:
        raise InputError(
            f"The model takes {size / 2**30:.1f} GiB, and one ONNX file holds less than 2 GiB. Fit a smaller network, "
            "or in Python pass to_module() to torch.onnx.export, which puts the weights in a file of their own."
        )
    with _quietly():
        try:
            with _PlainDistances():
                traced = torch.export.export(
                    module, (example,), dynamic_shapes=({0: torch.export.Dim("items")},)
                )
            program: Any = torch.onnx.export(
                traced, input_names=["features"], output_names=[output], verbose=False
            )
        except Exception as error:  # a user's own network can fail in any way
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"torch cannot export this network to ONNX: {reason}") from error
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph:  # these hold the paths of the source files
        node.metadata_props.clear()
    write_whole(path, program.model_proto.SerializeToString())


class _PlainDistances(TorchFunctionMode):
    """Writes out `torch.cdist`, which ONNX lacks."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_distances if func is torch.cdist else func)(*args, **(kwargs or {}))


def _distances(x: Tensor, landmarks: Tensor, p: float = 2, **_: Any) -> Tensor:
    if p == 1:
        return torch.cat(
            [(x[:, None] - part).abs().sum(-1) for part in landmarks.split(_LANDMARKS_AT_ONCE)], 1
        )
    squares = x.square().sum(1, keepdim=True) - 2 * x @ landmarks.T + landmarks.square().sum(1)
    return squares.clamp(min=0).sqrt()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
