"""h(x) for a token: a network on its spelling, its neighbours', and a frozen encoder's vector."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.features.encoders import PROBE_TEXT, check_fingerprint
from pplcrowd.data.features.sources import TensorSource
from pplcrowd.data.shards import item_noise
from pplcrowd.data.sparse import sum_rows
from pplcrowd.errors import InputError
from pplcrowd.models.predictors.networks import _Dropout, mlp
from pplcrowd.tasks.tagging.encoder import TokenEncoder
from pplcrowd.tasks.tagging.sentences import as_sentences, lengths_of

REACH = 2
"""How many neighbours on each side a token sees."""
N_TRAITS = 5
N_IDS = (2 * REACH + 1) * N_TRAITS
UNKNOWN, EDGE = 0, 1
_RESERVED = 2
_MOST_TRAITS = 50_000
_WIDTH = 48  # of a trait's embedding
_FORGET = 0.15  # the share of traits that pass as unknown in training
_VECTOR_DROPOUT = 0.2


def traits(token: str) -> tuple[str, ...]:
    """The word, its start, two of its endings, and its shape: Xxx for Paris, 00-00 for 1996-08."""
    word = re.sub(r"\d", "0", token.lower())
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else "0" if c.isdigit() else c for c in token)
    shape = re.sub(r"(.)\1+", r"\1\1", shape)
    return f"w:{word}", f"p:{word[:3]}", f"s:{word[-3:]}", f"e:{word[-2:]}", f"h:{shape}"


class TokenFeatures:
    """Turns sentences into one row per token: `N_IDS` trait numbers, then the encoder's standardised vector.

    A row holds all that the network needs, so tokens can be batched like any other items. Traits seen only
    once count as unknown, which teaches the network what to make of new words.
    """

    def __init__(self, encoder: str | Path | None = None, device: Any = "cpu", progress: bool = False):
        self.encoder = encoder and str(Path(encoder).resolve() if Path(encoder).is_dir() else encoder)
        self.device, self.progress = device, progress
        self.vocabulary: list[str] = []
        self.scaling: dict[str, np.ndarray] = {}
        self._model: TokenEncoder | None = None

    def fit_transform(self, sentences: list[list[str]]) -> TensorSource:
        seen = Counter[str]()
        for token, times in Counter(token for sentence in sentences for token in sentence).items():
            seen.update(dict.fromkeys(traits(token), times))
        ranked = sorted(seen, key=lambda trait: (-seen[trait], trait))
        self.vocabulary = [trait for trait in ranked[:_MOST_TRAITS] if seen[trait] > 1]
        return self.transform(sentences)

    def transform(self, X: Any) -> TensorSource:
        sentences = as_sentences(X)
        rows = self._ids(sentences).astype(np.float32)
        if self.encoder is not None:
            self._model = self._model or TokenEncoder(self.encoder, device=self.device)
            fingerprint = self._model([PROBE_TEXT.split()])
            check_fingerprint(str(self.encoder), self.scaling.get("fingerprint"), fingerprint)
            vectors = self._model(sentences, self.progress)
            if not self.scaling:
                spread, mean = (each.numpy() for each in torch.std_mean(torch.from_numpy(vectors), 0, False))
                self.scaling = {"mean": mean, "spread": spread + 1e-6, "fingerprint": fingerprint}
            if vectors.shape[1] != len(self.scaling["mean"]):  # all that a run with no fingerprint can check
                raise InputError(f"The encoder {self.encoder!r} is not the one that the run was fitted with.")
            rows = np.concatenate([rows, vectors], axis=1)
            rows[:, N_IDS:] -= self.scaling["mean"]
            rows[:, N_IDS:] /= self.scaling["spread"]
        return TensorSource(torch.from_numpy(rows))

    def get_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"kind": "tokens", "encoder": self.encoder, "vocabulary": self.vocabulary}, self.scaling

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], device: Any) -> Self:
        features = cls(meta["encoder"], device)
        features.vocabulary, features.scaling = meta["vocabulary"], arrays
        return features

    def _ids(self, sentences: list[list[str]]) -> np.ndarray:
        number = {trait: at for at, trait in enumerate(self.vocabulary, start=_RESERVED)}
        words: dict[str, int] = {}
        word = np.array([words.setdefault(token, len(words)) for sentence in sentences for token in sentence])
        by_word = [[number.get(trait, UNKNOWN) for trait in traits(token)] for token in words]
        # With a margin of edge marks after each sentence, a neighbour is a fixed offset away.
        at = np.arange(len(word)) + REACH * (1 + np.repeat(np.arange(len(sentences)), lengths_of(sentences)))
        padded = np.full((at[-1] + REACH + 1, N_TRAITS), EDGE, dtype=np.int32)
        padded[at] = np.array(by_word)[word]
        return padded[at[:, None] + np.arange(-REACH, REACH + 1)].reshape(len(word), N_IDS)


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
        on_vectors: nn.Module | None,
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
