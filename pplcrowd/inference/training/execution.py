"""Where a fit runs: on which processes, and with which checkpoints."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pplcrowd import __version__
from pplcrowd.data.batch import CrowdData
from pplcrowd.data.features.sources import FeatureSource
from pplcrowd.errors import InputError, TrainingError
from pplcrowd.inference.checking import DEVICE_ADVICE
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.scope import isolated, seed_torch
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.training.distributed import Processes
from pplcrowd.inference.training.resume import Checkpoints
from pplcrowd.results.checkpoint import CheckpointFolder, described_fit, discard

_MAY_DIFFER = ("device", "verbose", "checkpoint")
_MIXED_DEVICES = re.compile("on the same device|one on the device")  # torch's words, and the pretend device's


def join(processes: Processes, settings: Settings, asked_seed: Any) -> Settings:
    """Meet the other processes, and take rank 0's seed: that of its checkpoints, where none was fixed."""
    processes.connect(settings.device)

    def seed() -> int:
        if settings.checkpoint is None or isinstance(asked_seed, Integral):
            return settings.random_state
        return (described_fit(Path(settings.checkpoint)) or {}).get("random_state", settings.random_state)

    return replace(settings, random_state=_on_first(processes, seed))


@contextmanager
def training(problem: Problem, keep_checkpoint: bool) -> Iterator[None]:
    """Around a method's fit: its progress bar, and checkpoints that are removed once they are of no more use."""
    settings, processes = problem.settings, problem.trainer.world
    if processes.size > 1:
        processes.agree(_labels(problem.data), "their labels")
        processes.agree(_digest(problem.data.labels.gold), "their gold labels")
        processes.agree(str(_inputs(problem)), "their features")
        processes.agree(str(_settings(settings)), "their settings")
    path = None if settings.checkpoint is None else Path(settings.checkpoint)
    if path is not None:
        folder = CheckpointFolder(path, lambda: _describe(problem))
        _on_first(processes, folder.open)
        problem.trainer.checkpoints = Checkpoints(folder, processes)
    spent = False
    try:
        with problem.trainer.showing(f"Fitting {problem.method.name}"):
            yield
        processes.agree("the end", "the stage that they have come to")
        spent = not keep_checkpoint
    except TrainingError:  # resuming would meet it again
        spent = True
        raise
    except RuntimeError as error:
        if isinstance(settings.method, nn.Module) and _MIXED_DEVICES.search(str(error)):
            raise InputError(
                f"{type(settings.method).__name__} mixes a tensor on the CPU with those on {settings.device}. "
                f"{DEVICE_ADVICE} check_annotator_model names the line, and device='cpu' fits the model as it is."
            ) from error
        raise
    finally:
        if spent and path is not None and processes.rank == 0:
            discard(path)


def _on_first(processes: Processes, function: Callable[[], Any]) -> Any:
    """Call it on rank 0 alone. Every process gets its JSON value or its InputError."""
    try:
        outcome = {"value": function() if processes.rank == 0 else None}
    except InputError as error:
        outcome = {"error": str(error)}
    outcome = json.loads(processes.from_first(json.dumps(outcome).encode()))
    if "error" in outcome:
        raise InputError(outcome["error"])
    return outcome["value"]


def _describe(problem: Problem) -> dict[str, Any]:
    """All that decides the course of a fit."""
    settings, data, earlier = problem.settings, problem.data, problem.earlier
    own = {name: getattr(settings, name) for name in ("method", "network")}
    return {
        "pplcrowd version": __version__,
        "labels": _labels(data),
        "gold": _digest(data.labels.gold),
        "features": _inputs(problem),
        "the run to start from": None if earlier is None else _digest(earlier.items),
        **_settings(settings),
        **{name: _module(module) for name, module in own.items() if isinstance(module, nn.Module)},
    }


def _settings(settings: Settings) -> dict[str, Any]:
    stated = {name: value for name, value in settings.to_json().items() if name not in _MAY_DIFFER}
    return json.loads(json.dumps(stated, default=lambda number: number.item()))


def _labels(data: CrowdData) -> str:
    labels = data.annotations
    return _digest(labels.subject, labels.annotator, labels.label, labels.annotator_ids, data.lengths)


def _inputs(problem: Problem) -> str | None:
    # An encoder's rounding depends on the device and the threads, so its input stands for its output.
    content = problem.data.annotations.content
    encoded = problem.settings.encoder is not None and content is not None
    return _digest(content) if encoded else _features(problem.data.x)


def _features(source: FeatureSource | None) -> str | None:
    if source is None:
        return None
    if source.sparse is not None:
        return _digest(source.sparse.indptr, source.sparse.indices, source.sparse.data)
    if source.tensor is not None:
        return _digest(source.tensor)
    # A stream is too long to read, so some rows stand for it, unless it is augmented beyond torch's seed.
    rows, samples = np.linspace(0, len(source) - 1, 16).astype(np.int64), set()
    for _ in range(2):
        with isolated():
            seed_torch(0, torch.device("cpu"))
            samples.add(_digest(source.take(rows)))
    return samples.pop() if len(samples) == 1 else str(source.shape)


def _module(module: nn.Module) -> str:
    """Its layout and arguments. Not its weights, which a script that is run again may draw anew."""
    arguments = [
        (name, value)
        for part in module.modules()
        for name, value in vars(part).items()
        if isinstance(value, str | int | float) and not name.startswith("_") and name != "training"
    ]
    shapes = [(name, tuple(parameter.shape)) for name, parameter in _made(module)]
    return f"{type(module).__name__} {_digest(str([arguments, shapes]))}"


def _made(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    return ((name, p) for name, p in module.named_parameters() if not nn.parameter.is_lazy(p))


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.Index | pd.Series | pd.DataFrame):
            part = pd.util.hash_pandas_object(part).to_numpy()
        if isinstance(part, Tensor):
            part = part.detach().cpu().numpy()
        digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else str(part).encode())
    return digest.hexdigest()[:16]
