"""A made-up language with named entities, and a simulated crowd that tags it."""

import numpy as np

from pplcrowd import TaggedSentences

_CUES = {"LOC": ["in", "near", "towards"], "ORG": ["joined", "at", "sued"], "PER": ["met", "asked", "with"]}
_ENDINGS = {"LOC": ["ton", "ville"], "ORG": ["corp", "tex"], "PER": ["son", "ez"]}
_SYLLABLES = ["ba", "ke", "li", "mo", "nu", "ra", "si", "to"]


def simulate_tags(
    n_sentences: int = 300, n_annotators: int = 8, per_sentence: int = 3, seed: int = 0
) -> tuple[TaggedSentences, list[list[str]]]:
    """The crowd's tags and the true ones.

    Annotators work independently, and get worse with their number. They miss whole entities, as real
    crowds mostly do, and sometimes give the wrong kind, stop short or mark an ordinary word.
    """
    rng = np.random.default_rng(seed)
    misses = np.linspace(0.1, 0.7, n_annotators)
    sentences, truth, tags = [], [], []
    for _ in range(n_sentences):
        chunks = [chunk for _ in range(rng.integers(1, 4)) for chunk in _phrase(rng)]
        sentences.append([token for tokens, _ in chunks for token in tokens])
        truth.append([tag for tokens, kind in chunks for tag in _tags(len(tokens), kind)])
        who = rng.choice(n_annotators, min(per_sentence, n_annotators), replace=False).tolist()
        tags.append(
            {
                r: [tag for tokens, kind in chunks for tag in _answer(rng, len(tokens), kind, misses[r])]
                for r in who
            }
        )
    return TaggedSentences.from_lists(sentences, tags), truth


def _phrase(rng: np.random.Generator) -> list[tuple[list[str], str | None]]:
    """Some ordinary words, then a cue and a name, neither of which always gives the kind away."""

    def pick(options: list[str]) -> str:
        return options[rng.integers(len(options))]

    def hint(table: dict[str, list[str]]) -> str:
        return pick(table[kind if rng.random() < 0.9 else pick(list(table))])

    kind = pick(list(_CUES))
    words = [pick(_SYLLABLES) + pick(_SYLLABLES) for _ in range(rng.integers(1, 4))] + [hint(_CUES)]
    name = [pick(_SYLLABLES).title() + hint(_ENDINGS) for _ in range(rng.integers(1, 3))]
    return [*(([word], None) for word in words), (name, kind)]


def _answer(rng: np.random.Generator, length: int, kind: str | None, miss: float) -> list[str]:
    any_kind = list(_CUES)[rng.integers(len(_CUES))]
    if kind is None:
        return _tags(length, any_kind if rng.random() < 0.03 * miss else None)
    if rng.random() < miss:
        return _tags(length, None)
    kept = 1 if rng.random() < 0.2 * miss else length
    return _tags(kept, any_kind if rng.random() < 0.4 * miss else kind) + _tags(length - kept, None)


def _tags(length: int, kind: str | None) -> list[str]:
    return ["O" if kind is None else f"{'I' if at else 'B'}-{kind}" for at in range(length)]
