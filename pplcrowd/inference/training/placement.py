"""What `device="auto"` means: a GPU for large fits, and the CPU for those that a GPU would only slow down.

A GPU takes a second or two to start, and its steps have a fixed cost. The limits below lie between fits that were
timed on an H100 and on four CPU threads, which experiments/speed.md lists.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.problem import HIDDEN
from pplcrowd.inference.scope import asked_device, isolated, resolve_device, seed_torch
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.training.distributed import Processes

_LABEL_CELLS = 20_000_000  # labels × classes
_NETWORK_PRODUCTS = 5e10  # multiplications in all the forward passes of a fit
_ITEMS_SEEN = 400_000  # about what the default schedules come to
_PRODUCTS_PER_PIXEL = 4_000  # of the default convolutional network


def first_device(settings: Settings, processes: Processes, shape: Sequence[int] = ()) -> torch.device:
    """The device for encoding and predicting, for items of this `shape`.

    "auto" takes a GPU for an encoder, for images and for a network of the user's, and else does not start one.
    """
    heavy = settings.encoder is not None or len(shape) == 3 or (bool(shape) and settings.network is not None)
    asked = asked_device(settings.device)
    if asked == "auto" and processes.size == 1 and not heavy:
        return torch.device("cpu")
    return resolve_device(processes.own_device(asked))


@contextmanager
def on_faster_device(
    asked: Any, settings: Settings, data: CrowdData, processes: Processes
) -> Iterator[tuple[Settings, CrowdData]]:
    """The settings and the data on the device to train on, now that the size of the fit is known."""
    device = settings.device
    if asked_device(asked) == "auto" and processes.size == 1:
        device = resolve_device("auto" if gains_from_gpu(settings, data) else "cpu")
    if device == settings.device:
        yield settings, data
        return
    with isolated(device):
        seed_torch(settings.random_state, device)
        yield replace(settings, device=device), data.to(device)


def gains_from_gpu(settings: Settings, data: CrowdData) -> bool:
    cells, n_items = data.annotations.n_labels * max(1, data.sizes.n_classes), data.sizes.n_items
    takes_one_pass = settings.method in ("majority-vote", "mean")
    if cells >= _LABEL_CELLS and not takes_one_pass:
        return True
    if data.x is None:
        return False
    epochs = settings.epochs or float(np.clip(_ITEMS_SEEN / n_items, 10, 100))
    return epochs * n_items * _products(settings, data) >= _NETWORK_PRODUCTS


def _products(settings: Settings, data: CrowdData) -> float:
    """About how many multiplications the network needs for one item."""
    assert data.x is not None
    shape = data.x.shape
    pixels = math.prod(shape[1:]) if len(shape) == 3 else 0
    if settings.network is not None:
        weights = sum(p.numel() for p in settings.network.parameters() if not nn.parameter.is_lazy(p))
        # A convolution uses each weight at many places, and a network for token ids uses it for every token.
        has_tokens = data.x.tensor is not None and not data.x.tensor.is_floating_point()
        return weights * max(1, pixels / 256, shape[0] if has_tokens else 1)
    if pixels:
        return _PRODUCTS_PER_PIXEL * pixels
    inputs = (
        data.x.sparse.nnz / len(data.x) if data.x.sparse is not None and data.sparse else math.prod(shape)
    )
    widths = [inputs, *(HIDDEN if settings.hidden is None else settings.hidden), max(1, data.sizes.n_classes)]
    return float(np.dot(widths[:-1], widths[1:]))
