"""Feature extractors h(x)."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pplcrowd.data.shards import item_noise
from pplcrowd.errors import InputError

_WIDE = 2048  # inputs; more than this are usually sparse
_BACKBONE = "_pplcrowd_backbone"  # the attribute that marks a copy of the user's network


class _Dropout(nn.Dropout):
    """Dropout from one uniform draw per unit, which on a CPU is several times faster than Bernoulli's."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        return input * item_noise(torch.rand, input).ge_(self.p).div_(1 - self.p)


def mlp(n_inputs: int, hidden: Sequence[int] = (128,), dropout: float = 0.5) -> nn.Sequential:
    """Dense ReLU layers, each followed by dropout. With no layers the classifier is logistic regression.

    Args:
        n_inputs: the number of features of an item.
        hidden: the widths of the layers.
        dropout: the share of units that is dropped in training.

    Returns:
        A module from (B, `n_inputs`) to (B, the last width).
    """
    layers: list[nn.Module] = [nn.Flatten()]
    for width in hidden:
        linear = nn.Linear(n_inputs, width)
        if n_inputs > _WIDE:  # keep each input's weights together in memory, as a sparse product reads them
            linear.weight = nn.Parameter(linear.weight.detach().T.contiguous().T)
        layers += [linear, nn.ReLU(), _Dropout(dropout)]
        n_inputs = width
    return nn.Sequential(*layers)


def cnn(
    n_channels: int = 3,
    filters: Sequence[int] = (16, 32, 32, 64, 64),
    hidden: Sequence[int] = (128,),
    dropout: float = 0.5,
) -> nn.Sequential:
    """The paper's five convolutions with ReLU and max-pooling, then dense layers; for images of any size.

    The paper gives no widths. These train on a CPU; pass wider `filters` on a GPU.

    Args:
        n_channels: 3 for colour images, and 1 for grey ones.
        filters: the number of filters in each convolution.
        hidden, dropout: the dense layers, as for `mlp`.

    Returns:
        A module from (B, `n_channels`, height, width) to (B, the last width).
    """
    layers: list[nn.Module] = []
    for depth, width in enumerate(filters):
        layers += [nn.Conv2d(n_channels, width, 3, padding=1, bias=False)]
        if depth % 2 == 0:  # pooling first leaves a quarter of the work for the next two layers
            layers += [nn.MaxPool2d(2, ceil_mode=True)]
        layers += [nn.BatchNorm2d(width), nn.ReLU()]
        n_channels = width
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), *mlp(n_channels * 16, hidden, dropout))
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def feature_extractor(
    network: nn.Module | None, example: Tensor, hidden: Sequence[int], dropout: float
) -> tuple[nn.Module, int]:
    """A copy of the user's network, or the default for inputs like `example` (a batch), and its width."""
    shape = example.shape[1:]
    if network is not None:
        network = _as_backbone(network)
    elif len(shape) == 3:
        network = cnn(shape[0], hidden=hidden, dropout=dropout)
    else:
        network = mlp(math.prod(shape), hidden, dropout)
    network.to(example.device).eval()
    try:
        with torch.no_grad():
            output = network(example)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"The network cannot take items of shape {tuple(shape)}: {error}") from error
    if not isinstance(output, Tensor) or output.dim() < 2:
        raise InputError("The network must return one tensor with a row of features for each item.")
    return network.train(), math.prod(output.shape[1:])


def backbones(model: nn.Module) -> list[nn.Module]:
    """The copies of the user's network within a model."""
    return [module for module in model.modules() if _BACKBONE in vars(module)]


def is_pretrained(network: nn.Module) -> bool:
    """Whether the network is wholly frozen, or its normalisation layers show that it has been trained.

    Their gains, the only weights that are vectors, start out all equal.
    """
    made = {name: p for name, p in network.named_parameters() if not nn.parameter.is_lazy(p)}
    gains = [p for name, p in made.items() if name.endswith("weight") and p.dim() == 1]
    frozen = bool(made) and not any(p.requires_grad for p in network.parameters())
    return frozen or any(bool(gain.min() < gain.max()) for gain in gains)


def _as_backbone(network: nn.Module) -> nn.Module:
    """A marked copy, whose normalisation layers keep their running statistics if they are frozen or pretrained.

    The later layers were trained for those statistics. A batch of the new items has other ones, and normalising by
    them loses much of what the network knew.
    """
    network, pretrained = copy.deepcopy(network), is_pretrained(network)
    vars(network)[_BACKBONE] = True
    for layer in network.modules():
        if not getattr(layer, "track_running_stats", False):
            continue
        # A layer with no weights of its own is frozen when the whole network is.
        weights = list(layer.parameters()) or list(network.parameters())
        frozen = bool(weights) and not any(weight.requires_grad for weight in weights)
        if frozen or (pretrained and _has_statistics(layer)):
            layer.register_forward_pre_hook(_evaluate)
    return network


def _has_statistics(layer: Any) -> bool:
    """A new layer's variances are all 1."""
    return not nn.parameter.is_lazy(layer.running_var) and bool((layer.running_var != 1).any())


def _evaluate(layer: nn.Module, inputs: Any) -> None:
    layer.training = False
