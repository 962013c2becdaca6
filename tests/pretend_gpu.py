"""A device that computes on the CPU and keeps CUDA's rules, so that code can be checked for a GPU without one."""

import inspect
import traceback
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from pplcrowd.data.sparse import SparseRows
from pplcrowd.models import priors

DEVICE = torch.device("meta")  # Only the name is borrowed.
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount"}
_CHECKED = {"linalg_cholesky", "linalg_solve", "linalg_inv", "linalg_eigh", "linalg_svd", "inverse"}
_WAITS = _READS | _SIZED_BY_VALUES | _CHECKED | {"new_tensor"}
# The backward passes of these count zeros or a mask's entries.
_GRADIENT_WAITS = {"prod", "cumprod", "masked_scatter"}
_TAKES_A_NUMBER = {"masked_fill", "masked_fill_", "index_fill", "index_fill_"}
_MIXES = {"_has_compatible_shallow_copy_type", "__set__", "_parse_to", "expand_as", "view_as", "backward"}
_LIBRARIES = ("torch", "pyro", "contextlib", "functools", __name__)


class WrongDevice(RuntimeError):
    """What a GPU would refuse."""


class PretendGPU(TorchFunctionMode):
    """Inside it, tensors can be put on `DEVICE`. Mixing them with the host's raises `WrongDevice`.

    `syncs` lists the lines at which the host would have waited for the device, then or in the backward pass.
    """

    def __init__(self) -> None:
        super().__init__()
        self.syncs: list[str] = []
        priors._made_once.cache_clear()  # it may hold tensors of the real device "meta"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = _tensors([*args, *kwargs.values()])
        places = [_is_there(tensor) for tensor in tensors]
        there = any(places)
        if name == "__get__" and there and func.__self__ in (Tensor.device, Tensor.is_cpu):
            return DEVICE if func.__self__ is Tensor.device else False
        if name in _MIXES:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "type_as"):
            return self._move(name, args, kwargs)
        if func in _device._device_constructors() and kwargs.get("device") is None:
            kwargs["device"] = _device.CURRENT_DEVICE
        if kwargs.get("device") is not None:
            there, kwargs["device"] = _names_it(kwargs["device"]), "cpu"
            if name in ("tensor", "as_tensor", "asarray"):
                if there != any(places):
                    self.syncs.append(_calling_line())
                return self._mark(func(*args, **kwargs).clone(), there)
        elif there:
            if _waits(name, args, kwargs, tensors, places):
                self.syncs.append(_calling_line())
            there = places[0] if name in ("copy_", "__setitem__") else True
        return self._mark(func(*args, **kwargs), there)

    def _move(self, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        tensor, was_there = args[0], _is_there(args[0])
        there, dtype = was_there and name != "cpu", tensor.dtype
        for value in (*args[1:], *kwargs.values()):
            if isinstance(value, Tensor):
                there, dtype = _is_there(value), value.dtype
            elif isinstance(value, str | torch.device):
                there = _names_it(value)
            elif isinstance(value, torch.dtype):
                dtype = value
        if there != was_there and not (there and (kwargs.get("non_blocking") or args[-1] is True)):
            self.syncs.append(_calling_line())
        layout = kwargs.get("memory_format", torch.preserve_format)
        copy = there != was_there or kwargs.get("copy", False)
        return self._mark(tensor.to(dtype, copy=copy, memory_format=layout), there)

    def _mark(self, result: Any, there: bool) -> Any:
        for tensor in _tensors(result) if there else ():
            if not _is_there(tensor):
                _storage(tensor).is_there = True
        return result


def _waits(name: str, args: Any, kwargs: dict[str, Any], tensors: list[Tensor], places: list[bool]) -> bool:
    """Whether this call, which has a tensor on the device, would wait for it. Raises if it would fail."""
    if name in ("numpy", "__array__"):
        raise WrongDevice(f"{_calling_line()} makes a numpy array of a tensor on the device.")
    on_host = any(not place and t.dim() > 0 for t, place in zip(tensors, places, strict=True))
    if name in ("__getitem__", "__setitem__"):
        indices = _tensors(args[1])
        if not places[0] and any(map(_is_there, indices)):
            raise WrongDevice(f"{_calling_line()} indexes a tensor on the CPU by one on the device.")
        masked = any(index.dtype == torch.bool or index.dim() == 0 for index in indices)
        # A number that is assigned through index tensors is first copied to the device.
        copied = name == "__setitem__" and bool(indices) and not any(map(_is_there, _tensors(args[2])))
        return masked or copied or on_host or isinstance(args[1], list)
    if name == "copy_":
        return places[0] != places[1] and not kwargs.get("non_blocking")
    if on_host:
        raise WrongDevice(f"{_calling_line()} mixes a tensor on the CPU with one on the device.")
    if name in _GRADIENT_WAITS:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if name in _TAKES_A_NUMBER:
        return len(places) > 2 and places[2]
    if name == "repeat_interleave":
        return len(tensors) > 1 and "output_size" not in kwargs
    return name in _WAITS or (name == "where" and len(args) + len(kwargs) == 1)


def _calling_line() -> str:
    """The innermost line of the stack that is not torch's or Pyro's."""
    for frame, number in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if module not in _LIBRARIES and module.partition(".")[0] not in _LIBRARIES:
            return f"line {number} of {frame.f_code.co_filename}"
    return "an unknown line"


def _storage(tensor: Tensor) -> Any:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_there(tensor: Tensor) -> bool:
    """Sparse tensors have no storage to mark, and are taken to be there."""
    if isinstance(tensor, SparseRows) or tensor.layout != torch.strided:
        return True
    return getattr(_storage(tensor), "is_there", False)


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []


def _names_it(value: Any) -> bool:
    return isinstance(value, str | torch.device) and str(value) == "meta"


class PretendMPS(PretendGPU):
    """Apple's GPUs also have no float64."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__self__", None) is Tensor.is_mps:
            return _is_there(args[0])
        result = super().__torch_function__(func, types, args, kwargs)
        if any(tensor.dtype == torch.float64 and _is_there(tensor) for tensor in _tensors(result)):
            raise TypeError("The device has no float64.")
        return result
