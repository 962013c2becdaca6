"""A device that computes on the CPU, and keeps CUDA's rules: it refuses mix-ups and notes every host sync."""

import traceback

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from pplcrowd.data.sparse import SparseRows

DEVICE = torch.device("meta")  # only the name is borrowed
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount"}
_CHECKED = {"linalg_cholesky", "linalg_solve", "linalg_inv", "linalg_eigh", "linalg_svd", "inverse"}
_WAITS = _READS | _SIZED_BY_VALUES | _CHECKED | {"new_tensor"}
_MIXES = {"_has_compatible_shallow_copy_type", "__set__", "_parse_to", "expand_as", "view_as", "backward"}


def _storage(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_there(tensor):
    """Sparse tensors have no storage to mark, and are taken to be there."""
    if isinstance(tensor, SparseRows) or tensor.layout != torch.strided:
        return True
    return getattr(_storage(tensor), "is_there", False)


def _tensors(value):
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []


def _names_it(value):
    return isinstance(value, str | torch.device) and str(value) == "meta"


class PretendGPU(TorchFunctionMode):
    """`syncs` lists the lines of pplcrowd at which the host would have waited for the device."""

    def __init__(self):
        super().__init__()
        self.syncs = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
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
                    self._sync()
                return self._mark(func(*args, **kwargs).clone(), there)
        elif there:
            self._check(name, args, kwargs, tensors, places)
            there = places[0] if name in ("copy_", "__setitem__") else True
        return self._mark(func(*args, **kwargs), there)

    def _check(self, name, args, kwargs, tensors, places):
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the device cannot become a numpy array.")
        on_host = any(not place and t.dim() > 0 for t, place in zip(tensors, places, strict=True))
        if name in ("__getitem__", "__setitem__"):
            indices = _tensors(args[1])
            if not places[0] and any(map(_is_there, indices)):
                raise RuntimeError("A tensor on the host is indexed by one on the device.")
            masked = any(index.dtype == torch.bool or index.dim() == 0 for index in indices)
            if masked or on_host or isinstance(args[1], list):
                self._sync()
        elif name == "copy_":
            if places[0] != places[1] and not kwargs.get("non_blocking"):
                self._sync()
        elif on_host:
            raise RuntimeError(f"{name} was given tensors on the device and on the host.")
        elif name in _WAITS or (name == "repeat_interleave" and tensors[1:] and "output_size" not in kwargs):
            self._sync()

    def _move(self, name, args, kwargs):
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
            self._sync()
        layout = kwargs.get("memory_format", torch.preserve_format)
        copy = there != was_there or kwargs.get("copy", False)
        return self._mark(tensor.to(dtype, copy=copy, memory_format=layout), there)

    def _mark(self, result, there):
        for tensor in _tensors(result) if there else ():
            if not _is_there(tensor):
                _storage(tensor).is_there = True
        return result

    def _sync(self):
        frames = (frame for frame, _ in traceback.walk_stack(None))
        ours = next((f for f in frames if f.f_globals["__name__"].startswith("pplcrowd")), None)
        self.syncs.append(ours and f"{ours.f_globals['__name__']}:{ours.f_lineno}")
