"""Capturing a function as a CUDA graph, which launches all of its kernels with one call."""

import gc
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from pplcrowd.inference.training.tape import Function, screen


class CudaGraphs:
    """The graphs of one stage. They share their memory, so a replay overwrites the outputs of the last one."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.trained = [parameter for parameter in parameters if parameter.requires_grad]
        self.pool = torch.cuda.graph_pool_handle()

    def record(self, function: Function, device: torch.device) -> Function:
        """Run `function`, and give one that launches its kernels again.

        A graph holds only the addresses of the tensors that it reads, so the caller must keep them alive.
        """
        _free_autograd_graphs(self.trained)
        with torch.cuda.device(device), _on_side_stream(device) as stream:
            # A capture that fails halfway can leave CUDA in a bad state, so the known causes are ruled out first.
            screen(function, device)
            with _waiting_is_an_error():
                function()
            graph = torch.cuda.CUDAGraph()
            # In this error mode other threads, such as a data loader's, may go on using CUDA.
            with (
                self._undone_if_it_fails(graph, stream.device_index),
                _no_garbage_collection(),
                torch.cuda.graph(graph, self.pool, stream, capture_error_mode="thread_local"),
            ):
                outputs = function()
        _free_autograd_graphs(self.trained)

        def replay() -> Sequence[Tensor | None]:
            graph.replay()
            return outputs

        return replay

    @contextmanager
    def _undone_if_it_fails(self, graph: torch.cuda.CUDAGraph, device_index: int) -> Iterator[None]:
        """Some versions of torch leave the generator and the allocator capturing, which breaks eager steps."""
        generator = torch.cuda.default_generators[device_index]
        spare = generator.clone_state()
        try:
            yield
        except BaseException:
            generator.graphsafe_set_state(spare)
            with suppress(RuntimeError):
                graph.reset()
            with suppress(RuntimeError):  # It raises where torch has already done this.
                torch._C._cuda_endAllocateToPool(device_index, self.pool)
            raise


def in_autograd_graph(parameter: Tensor) -> bool:
    """Whether an earlier step's graph is alive. If none is, the parameter's node is made anew at each request."""
    get_gradient_edge(parameter).node.metadata["seen"] = True  # type: ignore[index]
    return bool(get_gradient_edge(parameter).node.metadata)


def _free_autograd_graphs(parameters: list[Tensor]) -> None:
    """A live autograd graph ties its parameters to the stream that made it, and a capture on another then fails.

    Torch's transformed distributions, such as `LogNormal`, keep theirs alive in a reference cycle.
    """
    if any(map(in_autograd_graph, parameters)):  # Collecting takes as long as hundreds of captured steps.
        gc.collect()


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector might destroy an earlier CUDA graph, and CUDA forbids that during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """CUDA cannot capture its default stream."""
    main, side = torch.cuda.current_stream(), _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield side
    finally:
        main.wait_stream(side)


@cache  # Each stream gets a cuBLAS workspace, which is never freed.
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _waiting_is_an_error() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
