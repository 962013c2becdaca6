"""Whole fits on a GPU and on the CPU, and plain torch training the same ResNet-18. All the data is simulated.

Each cell is timed once, after a warm-up on small data. No cell is begun after six minutes.
"""

import argparse
import copy
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torchvision.models import resnet18

import pplcrowd
from experiments.records import markdown
from experiments.speed import hardware
from experiments.speed_command import crowd
from pplcrowd.data import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.em import vote_shares
from pplcrowd.inference.scope import resolve_device
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.training.placement import gains_from_gpu
from pplcrowd.inference.training.precision import half_dtype

BATCH = 128
_LAST_START = 360.0  # seconds


@dataclass(frozen=True)
class Work:
    name: str
    labels: Annotations
    truth: pd.Series
    X: Any = None
    settings: dict[str, Any] = field(default_factory=dict)
    on_cpu: bool = True

    def fit(self, device: torch.device | str) -> Any:
        estimator = pplcrowd.Aggregator if self.X is None else pplcrowd.CrowdClassifier
        arguments = (self.labels,) if self.X is None else (self.X, self.labels)
        return estimator(**self.settings, device=device, random_state=0).fit(*arguments)

    def plain_torch(self, device: torch.device) -> None:
        """The same network, epochs and precision, on the majority vote."""
        network, half = copy.deepcopy(self.settings["network"]), half_dtype(device)
        model = nn.Sequential(network, nn.Linear(512, self.labels.n_classes)).to(device)
        X, y = self.X.to(device), vote_shares(CrowdData(self.labels, device=device)).argmax(1)
        optimiser, mixed = torch.optim.AdamW(model.parameters(), fused=True), self.settings["mixed_precision"]
        scaler = torch.amp.GradScaler(device.type, enabled=mixed and half == torch.float16)
        for _ in range(self.settings["epochs"]):
            for rows in torch.randperm(len(X), device=device).tensor_split(-(-len(X) // BATCH)):
                with torch.autocast(device.type, half, enabled=mixed):
                    loss = nn.functional.cross_entropy(model(X[rows]), y[rows])
                optimiser.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimiser)
                scaler.update()


def features(truth: pd.Series, *shape: int) -> Tensor:
    """Each class has a centre, and noise hides most of it."""
    generator = torch.Generator().manual_seed(0)
    centres = 0.15 * torch.randn(truth.max() + 1, *shape, generator=generator)
    return centres[truth.tolist()] + torch.randn(len(truth), *shape, generator=generator)


def works(small: bool) -> list[Work]:
    n_vectors, n_items, n_images = (100, 300, 8) if small else (1_000, 2_000_000, 10_000)
    labels, truth, _ = crowd(n_vectors, 59, np.resize([2, 3], n_vectors), n_classes=8)
    X, brief = features(truth, 512).numpy(), {"epochs": 2} if small else {}
    listed = [
        Work(f"LabelMe's sizes, `{method}`", labels, truth, X, {"method": method, **brief})
        for method in ("lfcx", "auto")
    ]
    labels, truth, _ = crowd(n_items, max(10, n_items // 100), 5)
    listed += [
        Work(f"10M labels, `{method}`", labels, truth, None, {"method": method})
        for method in ("dawid-skene", "auto")
    ]
    labels, truth, _ = crowd(n_images, 5, 3)
    X, network = features(truth, 3, 32, 32), resnet18()
    network.fc = nn.Identity()
    for epochs, mixed in ((2, False), (12, False), (12, True)):
        name = f"`lfcx` with ResNet-18, 10,000 images, {epochs} epochs" + mixed * ", mixed precision"
        settings = {"method": "lfcx", "network": network, "batch_size": BATCH, "mixed_precision": mixed}
        listed.append(
            Work(name, labels, truth, X, settings | {"epochs": 1 if small else epochs}, epochs == 2)
        )
    return listed


def timed(function: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    start, result = time.perf_counter(), function()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - start, result


def on_device(work: Work, device: torch.device) -> dict[str, Any]:
    """The cells of one row that need no slow fit on the CPU."""
    seconds, fit = timed(partial(work.fit, device), device)
    print(f"{work.name}: {seconds:.2f} s", file=sys.stderr)
    large = gains_from_gpu(Settings(**work.settings), CrowdData(work.labels, work.X))
    row = {
        "GPU": seconds,
        '`device="auto"` takes': "GPU" if large else "CPU",
        "accuracy, %": f"{100 * np.mean(fit.items_['label'] == work.truth):.1f}",
    }
    if "network" in work.settings:
        row["plain torch"] = timed(partial(work.plain_torch, device), device)[0]
    return row


def on_cpu(work: Work, device: torch.device) -> dict[str, Any]:
    return {"CPU": timed(partial(work.fit, "cpu"), device)[0]} if work.on_cpu else {}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="the GPU (default: cuda)")
    parser.add_argument("--threads", type=int, default=4, help="the most CPU threads to use (default: 4)")
    parser.add_argument("--quick", action="store_true", help="a short trial on tiny data")
    args, began = parser.parse_args(argv), time.perf_counter()
    try:
        device = resolve_device(args.device)
    except pplcrowd.InputError as error:
        parser.error(
            f"{str(error).partition(' Try')[0]} To try this script without a GPU, add --quick --device cpu."
        )
    started = time.perf_counter() - began
    torch.set_num_threads(min(args.threads, torch.get_num_threads()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pplcrowd.CrowdWarning)
        for work in [] if args.quick else works(small=True):  # CUDA loads each kernel when it is first used.
            work.fit(device)
            if "network" in work.settings:
                work.plain_torch(device)
        listed = works(args.quick)
        rows: dict[str, dict[str, Any]] = {work.name: {} for work in listed}
        for measure in (on_device, on_cpu):
            for work in listed:
                if time.perf_counter() - began < _LAST_START:
                    rows[work.name] |= measure(work, device)
    order = [
        "CPU",
        "GPU",
        "plain torch",
        '`device="auto"` takes',
        "accuracy, %",
    ]
    print(markdown(pd.DataFrame(rows.values(), pd.Index(rows, name="seconds"), order), digits=2))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    print(
        f"\nThe GPU is {name}, which took {started:.1f} s to start. The CPU has {torch.get_num_threads()} threads."
    )
    print(f"{hardware()}. All of this took {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
