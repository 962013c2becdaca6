"""Recording the tensor operations of a function, so that they can be run again without its Python.

A small model's step is mostly Python: Pyro's handlers, module calls and autograd. A tape holds the operations of
the forward and the backward pass alone. It reads the same tensors each time, so new input is copied into them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Function = Callable[[], Sequence[Tensor | None]]

_MOST_VALUES = 8_000_000  # A step that computes more spends its time on arithmetic, and not in Python.
_aten = torch.ops.aten
_COPIES = (_aten._to_copy.default, _aten.copy_.default)
_HOST_READS = (Tensor.numpy, Tensor.__array__, Tensor.tolist)


class NotRepeatable(Exception):
    """A recording of this function would not do what the function does, or would gain nothing."""


def screen(function: Function, device: torch.device) -> None:
    """Run `function`, and raise `NotRepeatable` if its work depends on anything but tensors on `device`."""
    with _NoHostReads(), _Screen(device):
        function()


def record(function: Function, device: torch.device) -> Function:
    """Run `function` as `screen` does, and give a function that repeats its tensor operations."""
    with _NoHostReads(), _Tape(device) as tape:
        outputs = function()
    return tape.compiled(outputs)


class _NoHostReads(TorchFunctionMode):
    """These reads bypass torch's dispatcher, so `_Screen` cannot see them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _HOST_READS:
            raise NotRepeatable(f"it reads a tensor with {func.__name__}")
        return func(*args, **kwargs or {})


class _Screen(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = _tensors([*args, *kwargs.values()])
        if _depends_on_values(func, inputs):
            raise NotRepeatable(f"{func} makes its course depend on a tensor's values")
        if set(types) - {Tensor} or kwargs.get("generator") is not None:
            raise NotRepeatable(f"{func} is given a tensor subclass or a generator of its own")
        result = func(*args, **kwargs)
        # A single number on the host is a constant, unless it is drawn at random or copied. A CUDA graph would
        # repeat the copy from the number's address, which by then holds something else.
        varies = torch.Tag.nondeterministic_seeded in func.tags or func in _COPIES
        for tensor in (*inputs, *_tensors(result)):
            on_host = tensor.device.type != self.device.type or func is _aten.lift_fresh.default
            if on_host and (varies or (tensor.dim() and tensor.numel())):
                raise NotRepeatable(f"{func} takes values from the host")
        self.note(func, args, kwargs, result)
        return result

    def note(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        pass


class _Tape(_Screen):
    """Writes a line of Python for each operation. Whatever it did not compute is a constant in `scope`."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        self.last_use: dict[str, int] = {}
        self.alive: list[Tensor] = []  # While they live, no other tensor can get their ids.
        self.n_values = 0

    def note(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        outputs = _tensors(result)
        self.alive += outputs
        if func is _aten.lift_fresh.default:  # The function may go on to change this new tensor in place.
            func, args = _aten.clone.default, [args[0].clone()]
        elif func.is_view and id(args[0]) not in self.names:
            return  # A view of a constant follows its values, so it is a constant too.
        elif func is _aten.detach.default:
            self.names[id(result)] = self.names[id(args[0])]
            return
        self.n_values += 0 if func.is_view else sum(tensor.numel() for tensor in outputs)
        if self.n_values > _MOST_VALUES:
            raise NotRepeatable("it is too large to gain from a tape")
        arguments = [*map(self._read, args), *(f"{key}={self._read(value)}" for key, value in kwargs.items())]
        self.lines.append(f"{self._written(result)} = {self._read(func.op)}({', '.join(arguments)})")

    def compiled(self, outputs: Sequence[Tensor | None]) -> Function:
        self.lines.append(f"return {self._read(list(outputs))}")
        for name, line in self.last_use.items():
            if line < len(self.lines) - 1:  # Memory that is used again at once is still in the cache.
                self.lines[line] += f"; del {name}"
        exec("\n    ".join(["def replay():", *self.lines]), self.scope)
        operations = self.scope.pop("replay")

        def replay() -> Sequence[Tensor | None]:
            # Even with no gradients, autograd's bookkeeping would take a tenth of a small step.
            with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
                return operations()

        return replay

    def _read(self, value: Any) -> str:
        if isinstance(value, list | tuple) and _tensors(value):
            return f"[{', '.join(map(self._read, value))}]"
        if id(value) in self.names:
            name = self.names[id(value)]
            self.last_use[name] = len(self.lines)
        else:
            name = f"constant_{len(self.scope)}"
            self.scope[name] = value
        return name

    def _written(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._written, value))}]"
        if not isinstance(value, Tensor):
            return "_"
        name = self.names[id(value)] = f"value_{len(self.last_use)}"
        self.last_use[name] = len(self.lines)
        return name


def _depends_on_values(func: Any, inputs: list[Tensor]) -> bool:
    if func is _aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in inputs[1:])
    return torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []
