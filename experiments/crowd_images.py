"""The papers' image sets, in the forms that their experiments take."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from experiments import datasets
from pplcrowd.data.features.containers import Keyed

RESNET = "timm/resnet18.a1_in1k"
CIFAR_IMAGES = 50_000
_IMAGENET = (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225]))


def whole_cifar10(folder: Path | None) -> datasets.Dataset:
    """All of CIFAR-10: the folder's `cifar10` if that is whole, or else torchvision's copy there or in the cache."""
    from torchvision.datasets import CIFAR10

    if folder is not None and (folder / "cifar10" / "gold.csv").exists():
        data = datasets.load(folder, "cifar10")
        if len(data.gold_train) >= CIFAR_IMAGES:
            return data
    root = folder if folder is not None and (folder / CIFAR10.base_folder).is_dir() else datasets.CACHE
    images, gold = [], []
    for split in ("train", "test"):
        part = CIFAR10(root, train=split == "train", download=True)
        ids = pd.Index([f"{split}{row:05}" for row in range(len(part.data))], name="item")
        images.append(Keyed(part.data, ids))
        gold.append(pd.Series(np.array(part.classes)[part.targets], ids, name="label"))
    return datasets.Dataset("cifar10", None, *images, *gold)


def as_pixels(data: datasets.Dataset, size: int) -> datasets.Dataset:
    """The set with its images as (n, 3, size, size) floats of about unit spread."""
    train, test = (pixels(X, size, 120, 64) for X in (data.X_train, data.X_test))
    return replace(data, X_train=train, X_test=test)


def pixels(X: Any, size: int, mean: Any = _IMAGENET[0], sd: Any = _IMAGENET[1]) -> Keyed:
    """Image files or arrays as standardised (n, 3, size, size) floats."""
    from PIL import Image

    def resized(item: Any) -> np.ndarray:
        with Image.fromarray(item) if isinstance(item, np.ndarray) else Image.open(item) as image:
            return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BOX))

    stacked = np.stack([resized(item) for item in X.values]).astype(np.float32)
    return Keyed(((stacked - np.float32(mean)) / np.float32(sd)).transpose(0, 3, 1, 2), X.ids)


def pretrained_resnet() -> nn.Module:
    """ResNet-18 with ImageNet's weights and without its last layer."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision.models import resnet18

    network = resnet18()
    network.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    network.fc = nn.Identity()
    return network


def as_resnet_features(data: datasets.Dataset, size: int) -> datasets.Dataset:
    """The set with each image replaced by the 512 features of `pretrained_resnet`, which are cached."""

    def embedded(X: Any, split: str) -> pd.DataFrame:
        def compute() -> np.ndarray:
            network, images = pretrained_resnet().eval(), torch.from_numpy(pixels(X, size).values)
            with torch.no_grad():
                return torch.cat([network(batch) for batch in images.split(32)]).numpy()

        return datasets.cached(f"{data.name}-{split}-resnet18-{size}", X, compute)

    return replace(data, X_train=embedded(data.X_train, "train"), X_test=embedded(data.X_test, "test"))
