"""The pretend devices of the tests."""

import torch
from torch import Tensor

from pplcrowd.inference.pretend_gpu import DEVICE, PretendGPU, _is_there, _tensors

__all__ = ["DEVICE", "PretendGPU", "PretendMPS"]


class PretendMPS(PretendGPU):
    """Apple's GPUs also have no float64."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__self__", None) is Tensor.is_mps:
            return _is_there(args[0])
        result = super().__torch_function__(func, types, args, kwargs)
        if any(tensor.dtype == torch.float64 and _is_there(tensor) for tensor in _tensors(result)):
            raise TypeError("The device has no float64.")
        return result
