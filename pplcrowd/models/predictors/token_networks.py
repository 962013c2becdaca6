"""h(x) for tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pplcrowd.data.features.tokens import N_IDS, N_TRAITS, UNKNOWN
from pplcrowd.data.shards import item_noise
from pplcrowd.data.sparse import sum_rows
from pplcrowd.models.predictors.networks import _Dropout, mlp

_WIDTH = 48  # of a trait's embedding
_FORGET = 0.15  # the share of traits that pass as unknown in training
_VECTOR_DROPOUT = 0.2


class TokenNetwork(nn.Module):
    """Dense layers on the embedded traits of a token and its neighbours, and on its encoder vector if any.

    Takes the rows of `TokenFeatures`. The first layer is a convolution of width 5 over the sentence.
    `on_vectors` is the user's own module for the encoder's vectors, and `n_vector` the width that it gives.
    """

    def __init__(
        self,
        n_traits: int,
        n_vector: int,
        hidden: Sequence[int],
        dropout: float,
        on_vectors: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.traits = nn.Parameter(0.1 * torch.randn(n_traits, _WIDTH))
        self.on_vectors = on_vectors
        n_inputs = _WIDTH * N_IDS // N_TRAITS + n_vector
        self.layers = mlp(n_inputs, hidden, dropout) if hidden else _Dropout(dropout)
        self.n_hidden = hidden[-1] if hidden else n_inputs

    def forward(self, x: Tensor) -> Tensor:
        ids, vectors = x[:, :N_IDS].long(), x[:, N_IDS:]
        if self.training:
            ids = ids.masked_fill(item_noise(torch.rand, x[:, :N_IDS]) < _FORGET, UNKNOWN)
        word = torch.arange(ids.numel(), device=x.device) // N_TRAITS
        embedded = sum_rows(self.traits, ids.flatten(), word, len(word) // N_TRAITS)
        if self.on_vectors is not None:
            vectors = self.on_vectors(vectors).flatten(1)
        elif self.training and vectors.shape[1]:  # one mask for the whole batch costs next to nothing
            vectors = vectors * nn.functional.dropout(vectors.new_ones(vectors.shape[1]), _VECTOR_DROPOUT)
        # Shrunk, so that one learning rate suits both the embeddings and the many standardised inputs.
        return self.layers(torch.cat([embedded.reshape(len(x), -1), vectors / 3], dim=1))
