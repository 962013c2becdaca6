"""One fit on several processes, as `torchrun` starts them.

Every process holds all the data and runs the whole fit. Only the training steps are shared: each process takes
a part of each batch, and DistributedDataParallel averages the gradients. An objective is a mean per item in
which the prior has the weight 1/N, and the parts' weights average to 1, so the prior counts once.
"""

import atexit
import inspect
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from pplcrowd.data.batch import Batch, CrowdData
from pplcrowd.data.shards import Shard
from pplcrowd.errors import InputError


@dataclass(frozen=True)
class Processes:
    """The processes of a fit. With one, nothing is sent anywhere."""

    rank: int = 0
    size: int = 1

    @classmethod
    def find(cls) -> "Processes":
        """The user's own process group, else the one that torchrun's variables describe. Connects to nothing."""
        if not dist.is_available():
            return cls()
        if dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
            rank, size = os.environ["RANK"], os.environ["WORLD_SIZE"]
            if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
                raise InputError(
                    f"RANK is {rank!r} and WORLD_SIZE is {size!r}, but they must be whole numbers with RANK the "
                    "smaller. Start the processes with torchrun. To fit in one process, unset WORLD_SIZE."
                )
            return cls(int(rank), int(size))
        return cls()

    def own_device(self, name: Any) -> Any:
        """For "auto" and "cuda", this process's GPU."""
        if self.size == 1 or str(name) not in ("auto", "cuda") or not torch.cuda.is_available():
            return name
        return f"cuda:{os.environ.get('LOCAL_RANK', torch.cuda.current_device())}"

    def connect(self, device: torch.device) -> None:
        if self.size > 1 and device.type == "cuda":
            torch.cuda.set_device(device)
        if self.size > 1 and not dist.is_initialized():
            port = os.environ.get("MASTER_PORT", "")
            if not (port.isdecimal() and int(port) < 2**16):
                fault = f"MASTER_PORT is {port!r}, which is not a port" if port else "MASTER_PORT is not set"
                raise InputError(
                    f"RANK, WORLD_SIZE and MASTER_ADDR say that this is one of {self.size} processes, but {fault}. "
                    "Start them with torchrun, or give them all the same free port, such as 29500. To fit in one "
                    "process, unset WORLD_SIZE."
                )
            dist.init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
            atexit.register(_disconnect)

    def from_first(self, message: bytes) -> bytes:
        """Rank 0's message, on every process."""
        if self.size == 1:
            return message
        length = torch.tensor([len(message)])
        dist.broadcast(length, 0, _host_group())
        content = (
            np.frombuffer(message, np.uint8).copy() if self.rank == 0 else np.empty(int(length), np.uint8)
        )
        if len(content):
            dist.broadcast(torch.from_numpy(content), 0, _host_group())
        return content.tobytes()

    def gather(self, values: Tensor) -> Tensor:
        """(size, ...) every process's `values`, in host memory."""
        values = values.cpu()
        parts = [values] if self.size == 1 else [torch.empty_like(values) for _ in range(self.size)]
        if self.size > 1:
            dist.all_gather(parts, values, _host_group())
        return torch.stack(parts)

    def agree(self, text: str, what: str) -> None:
        """Stop where the processes are not doing the same, which would otherwise hang or give nonsense."""
        if self.size > 1 and len(self.gather(torch.tensor([zlib.crc32(text.encode())])).unique()) > 1:
            raise InputError(
                f"The {self.size} processes differ in {what}. Under torchrun each must make the same call "
                "with all of the data; the fit shares the items out itself."
            )

    def shard(self, data: CrowdData, rows: np.ndarray, among: int) -> tuple[Batch, Shard]:
        """This process's part of `data.batch(rows, among)`."""
        before = np.r_[0, np.cumsum(np.ones_like(rows) if data.lengths is None else data.lengths[rows])]
        first, last = (len(rows) * rank // self.size for rank in (self.rank, self.rank + 1))
        counts = last > first  # with fewer rows than processes, some repeat another's at no weight
        last = max(last, first + 1)
        size, total = int(before[last] - before[first]), int(before[-1])
        batch = replace(data.batch(rows[first:last]), scale=among / len(rows) * total / size)
        return batch, Shard(int(before[first]), size, total, counts * self.size * size / total)

    def parallel(self, objective: nn.Module, trained: Sequence[nn.Parameter]) -> nn.Module:
        """`objective` with its gradients averaged, starting from rank 0's weights."""
        if self.size == 1:
            return objective
        wrapper = nn.parallel.DistributedDataParallel
        renamed = "forward_sync_buffers" in inspect.signature(wrapper).parameters
        return wrapper(
            _Whole(objective, trained),
            process_group=_host_group() if trained[0].is_cpu else None,
            **{"forward_sync_buffers" if renamed else "broadcast_buffers": False},  # type: ignore[arg-type]
        )

    def share_buffers(self, objective: nn.Module) -> None:
        """Give everyone rank 0's running statistics, such as those of batch normalisation."""
        if self.size > 1:
            stored = objective.state_dict().keys()
            for name, buffer in objective.named_buffers():
                if name in stored:
                    on_host = buffer.cpu().contiguous()
                    dist.broadcast(on_host, 0, _host_group())
                    buffer.copy_(on_host)


class _Whole(nn.Module):
    """An objective with all that its stage trains, which need not be among its own parameters."""

    def __init__(self, objective: nn.Module, trained: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.objective, self.trained = objective, nn.ParameterList(trained)

    def forward(self, batch: Batch) -> Tensor:
        # DDP waits for a gradient for every parameter. Its own search for unused ones reads from the device.
        loss = self.objective(batch)
        used = _leaves(loss)
        return sum((0 * parameter.sum() for parameter in self.trained if id(parameter) not in used), loss)


def _leaves(loss: Tensor) -> set[int]:
    """The ids of the tensors that `loss.backward()` would give a gradient."""
    nodes: set[Any] = set()
    waiting = [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in nodes if hasattr(node, "variable")}


def _host_group() -> Any:
    """A group for tensors in host memory, which NCCL does not carry."""
    return None if dist.get_backend() == "gloo" else _beside(dist.group.WORLD)


@cache
def _beside(default_group: Any) -> Any:
    return dist.new_group(backend="gloo")


def _disconnect() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
