"""What a network is told about each token: its spelling, its neighbours', and a frozen encoder's vector."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from pplcrowd.data.features.encoders import PROBE_TEXT, check_fingerprint
from pplcrowd.data.features.sources import TensorSource
from pplcrowd.data.features.token_encoders import TokenEncoder
from pplcrowd.data.sequences import as_sentences, lengths_of
from pplcrowd.errors import InputError

REACH = 2
"""How many neighbours on each side a token sees."""
N_TRAITS = 5
N_IDS = (2 * REACH + 1) * N_TRAITS
UNKNOWN, EDGE = 0, 1
_RESERVED = 2
_MOST_TRAITS = 50_000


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
        self.encoder = None if encoder is None else str(encoder)
        if self.encoder and Path(self.encoder).is_dir():
            self.encoder = str(Path(self.encoder).resolve())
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
        self.scaling = {}
        return self.transform(sentences)

    def transform(self, X: Any) -> TensorSource:
        sentences = as_sentences(X)
        rows = self._ids(sentences).astype(np.float32)
        if self.encoder is not None:
            self._model = self._model or TokenEncoder(self.encoder, device=self.device)
            fingerprint = self._model([PROBE_TEXT.split()])
            check_fingerprint(self.encoder, self.scaling.get("fingerprint"), fingerprint)
            vectors = self.encode(sentences)
            if not self.scaling:
                spread, mean = torch.std_mean(torch.from_numpy(vectors), 0, correction=0)
                self.scaling = {
                    "mean": mean.numpy(),
                    "spread": spread.numpy() + 1e-6,
                    "fingerprint": fingerprint,
                }
            if vectors.shape[1] != len(self.scaling["mean"]):  # all that a run with no fingerprint can check
                raise InputError(
                    f"The encoder {self.encoder!r} is no longer the one that the run was fitted with."
                )
            rows = np.concatenate([rows, vectors], axis=1)
            rows[:, N_IDS:] -= self.scaling["mean"]
            rows[:, N_IDS:] /= self.scaling["spread"]
        return TensorSource(torch.from_numpy(rows))

    def encode(self, sentences: list[list[str]]) -> np.ndarray:
        assert self._model is not None
        return self._model(sentences, self.progress)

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
