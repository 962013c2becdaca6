"""TF-IDF of words and word pairs, and plain word counts: text features that need no download."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from pplcrowd.errors import InputError

MOST_TERMS = 30_000
MOST_COUNTED_WORDS = 5_000
FEW_TEXTS = 200  # below this, no term is left out for being rare or everywhere

# Scripts written without spaces (Thai, Lao, Burmese, Khmer, kana, Han) and emoji: a token per character.
_ALONE = (
    "!?\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0003ffff"
)
# Words are told by what ends them, because \w would cut Indic words at their vowel signs.
_BREAKS = r"\s\x00-/:-@\[-`{-¿" + "\u060c\u0964\u2000-\u206f\u3000-\u3003\u3008-\u301f\ufe0f"
WORD = re.compile(f"[{_ALONE}]|[^{_BREAKS}{_ALONE}]+")


def words_of(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def terms_of(text: str) -> list[str]:
    words = words_of(text)
    return words + [f"{first} {second}" for first, second in pairwise(words)]


@dataclass
class Vocabulary:
    """Makes rows of (1 + log count) × idf, of unit length; with no `idf`, rows of counts."""

    terms: list[str]
    idf: np.ndarray | None

    @classmethod
    def fit_transform(cls, texts: Sequence[str], counts: bool = False) -> tuple["Vocabulary", csr_matrix]:
        """With `counts`, for a topic model: single words, without those that most texts have."""
        if not any(map(words_of, texts)):
            raise InputError("The texts hold no words. Check that --texts has the columns item,text.")
        counter = CountVectorizer(analyzer=words_of if counts else terms_of, dtype=np.float32)
        matrix = counter.fit_transform(texts)
        n_texts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        common = np.argsort(-n_texts, kind="stable")
        useful = (n_texts > 1) & (n_texts <= len(texts) / (2 if counts else 1))
        if len(texts) >= FEW_TEXTS and useful.any():
            common = common[useful[common]]
        common = np.sort(common[: MOST_COUNTED_WORDS if counts else MOST_TERMS])
        idf = None if counts else (1 + np.log((1 + len(texts)) / (1 + n_texts[common]))).astype(np.float32)
        fitted = cls(counter.get_feature_names_out()[common].tolist(), idf)
        return fitted, fitted._weigh(matrix[:, common])

    def __call__(self, texts: Sequence[str]) -> csr_matrix:
        counter = CountVectorizer(analyzer=terms_of, vocabulary=self.terms, dtype=np.float32)
        return self._weigh(counter.transform(texts))

    def _weigh(self, counts: csr_matrix) -> csr_matrix:
        counts.sort_indices()
        if self.idf is None:
            return counts
        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return normalize(counts, copy=False)

    def to_arrays(self) -> dict[str, np.ndarray]:
        text = "\n".join(self.terms).encode(errors="surrogatepass")
        terms = {"terms": np.frombuffer(text, dtype=np.uint8).copy()}
        return terms if self.idf is None else terms | {"idf": self.idf}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Vocabulary":
        return cls(arrays["terms"].tobytes().decode(errors="surrogatepass").split("\n"), arrays.get("idf"))
