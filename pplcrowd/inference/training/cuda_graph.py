"""Capturing a function as a CUDA graph, which launches all of its kernels with one call."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from pplcrowd.inference.training.tape import Function, screen


class CudaGraphs:
    """The graphs of one stage. They share their memory, so a replay overwrites the outputs of the last one."""

    def __init__(self) -> None:
        self.pool = torch.cuda.graph_pool_handle()

    def record(self, function: Function, device: torch.device) -> Function:
        """Run `function`, and give one that launches its kernels again.

        A graph holds only the addresses of the tensors that it reads, so the caller must keep them alive.
        """
        with torch.cuda.device(device), _on_side_stream(device) as stream:
            # A capture that fails halfway can leave CUDA in a bad state, so the known causes are ruled out first.
            screen(function, device)
            with _waiting_is_an_error():
                function()
            graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[stream.device_index]
            spare = generator.clone_state()
            try:
                # Other threads, such as a data loader's, may go on using CUDA.
                with torch.cuda.graph(graph, self.pool, stream, capture_error_mode="thread_local"):
                    outputs = function()
            except BaseException:
                generator.graphsafe_set_state(spare)  # Its own state would take itself to be still capturing.
                raise

        def replay() -> Sequence[Tensor | None]:
            graph.replay()
            return outputs

        return replay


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
