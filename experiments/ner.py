"""Named entities from the MTurk crowd on CoNLL-2003: Table 3 of Rodrigues and Pereira's slides, and `auto`.

    python -m experiments.ner --data DIR

DIR/conll_ner holds answers.txt (the crowd), ground_truth.txt (its true tags) and testset.txt. The true
tags only score a finished fit, except in the row that is trained on them.
"""

import argparse
import hashlib
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.datasets import CACHE
from experiments.records import Store, arguments, markdown, parse, publish, summary
from pplcrowd import CrowdTagger, CrowdWarning, TaggedSentences, read_conll
from pplcrowd.tasks.tagging.bio import tag_scores
from pplcrowd.tasks.tagging.encoder import TokenEncoder
from pplcrowd.tasks.tagging.features import TokenFeatures
from simulators.tagging import simulate_tags

ENCODER = "google-bert/bert-base-cased"
WITH_ENCODER, ON_GOLD = "auto, bert-base-cased", "trained on the true tags"
PUBLISHED = {  # the slides' name, and their precision, recall and F1 on the test set
    "crf-ma": ("CRF-MA", 49.4, 85.6, 62.6),
    "majority-vote": ("DL-MV", 66.4, 46.4, 54.6),
    "em": ("DL-EM", 67.9, 49.9, 57.5),
    "doctor-net": ("DL-DN", 72.3, 45.9, 56.2),
    "weighted-doctor-net": ("DL-WDN", 61.1, 48.0, 53.4),
    "crowd-layer-vw": ("DL-CL (VW)", 70.9, 47.2, 56.6),
    "crowd-layer-vwb": ("DL-CL (VW+B)", 60.3, 60.9, 60.6),
    "crowd-layer": ("DL-CL (MW)", 66.0, 59.3, 62.4),
    ON_GOLD: ("DL-TRUE", 71.1, 74.0, 72.5),
}
ROWS = [WITH_ENCODER, "auto", *PUBLISHED]
_TIMED_SHARE = 20  # the encoder is timed on one sentence in this many


@dataclass(frozen=True)
class Corpus:
    crowd: TaggedSentences
    truth: list[list[str]]
    test_tokens: list[list[str]]
    test_truth: list[list[str]]


def load(folder: Path) -> Corpus:
    crowd, truth, test = (
        read_conll(folder / "conll_ner" / f"{name}.txt") for name in ("answers", "ground_truth", "testset")
    )
    assert crowd.tokens == truth.tokens
    return Corpus(crowd, [tags[1] for tags in truth.tags], test.tokens, [tags[1] for tags in test.tags])


def generated() -> Corpus:
    test, test_truth = simulate_tags(20, seed=1)
    return Corpus(*simulate_tags(24, n_annotators=4), test.tokens, test_truth)


def cache_file(encoder: str, sentences: list[list[str]]) -> Path:
    digest = hashlib.sha256(repr(sentences).encode()).hexdigest()[:12]
    return CACHE / f"ner-{Path(encoder).name}-{digest}.npy"


class CachedFeatures(TokenFeatures):
    """Encodes each list of sentences once for all the seeds."""

    def encode(self, sentences: list[list[str]]) -> np.ndarray:
        path = cache_file(self.encoder, sentences)
        if not path.exists():
            CACHE.mkdir(exist_ok=True)
            np.save(draft := path.with_suffix(".partial.npy"), super().encode(sentences))
            draft.replace(path)
        return np.load(path)


class CachedTagger(CrowdTagger):
    _features = CachedFeatures


def fit_and_score(corpus: Corpus, row: str, seed: int) -> dict:
    method = {WITH_ENCODER: "auto", ON_GOLD: "majority-vote"}.get(row, row)
    tagger = CachedTagger(method, encoder=ENCODER if row == WITH_ENCODER else None, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is only one annotator", CrowdWarning)
        tagger.fit(corpus.crowd.tokens, corpus.truth if row == ON_GOLD else corpus.crowd)
    test = tag_scores(corpus.test_truth, tagger.predict(corpus.test_tokens))
    scores = {name: test[name] for name in ("precision", "recall", "f1")}
    if row == ON_GOLD:
        return scores
    train = tag_scores(corpus.truth, tagger.tags_)

    labels, people = corpus.crowd.annotations, tagger.annotators_
    right = np.concatenate(corpus.truth)[labels.item] == labels.classes[labels.label]
    accuracy = np.bincount(labels.annotator, right) / np.bincount(labels.annotator)
    covered = (people["accuracy_low"] <= accuracy) & (accuracy <= people["accuracy_high"])
    return scores | {
        "train_f1": train["f1"],
        "train_accuracy": train["accuracy"],
        "confidence": tagger.items_["confidence"].mean(),
        "epochs": tagger.details_.get("epochs"),
        "accuracy_error": np.abs(people["accuracy"] - accuracy).mean(),
        "coverage": covered.mean() if people["accuracy_low"].notna().all() else None,
    }


def time_encoder(corpus: Corpus) -> dict:
    """CPU time for all the training and test sentences, scaled up from an even sample of them."""
    sentences, encoder = corpus.crowd.tokens + corpus.test_tokens, TokenEncoder(ENCODER)
    sample, start = sentences[::_TIMED_SHARE], time.process_time()
    encoder(sample)
    return {"seconds": (time.process_time() - start) * sum(map(len, sentences)) / sum(map(len, sample))}


def means(frame: pd.DataFrame, names: dict[str, str], scale: float = 100) -> pd.DataFrame:
    long = frame[["method", *names]].rename(columns=names).melt("method").astype({"value": float})
    return summary(long, "method", "variable", "value", scale)


def publish_tables(args: argparse.Namespace, frame: pd.DataFrame, encoding: dict | None) -> None:
    order = [row for row in [*PUBLISHED, "auto", WITH_ENCODER] if row in set(frame["method"])]
    table = means(frame, {"precision": "precision", "recall": "recall", "f1": "F1"}).loc[order]
    published = pd.DataFrame(PUBLISHED, index=["slides", *table.columns]).T
    table = table + published.map(" ({})".format).reindex(index=order, columns=table.columns, fill_value="")
    table.insert(0, "in the slides", published["slides"])
    table["F1 of the inferred training tags"] = means(frame, {"train_f1": "f1"})["f1"]
    publish(args, "ner.md", "ner-table3", markdown(table))

    ours = frame[frame["method"].isin(["auto", WITH_ENCODER])]
    if len(ours):
        shown = {
            "train_accuracy": "tokens inferred right, %",
            "confidence": "mean confidence, %",
            "accuracy_error": "error of an annotator's accuracy, points",
            "coverage": "true accuracies inside their 90% interval, %",
        }
        costs = means(ours, {"epochs": "epochs chosen", "cpu_seconds": "CPU seconds, less encoding"}, 1)
        text = markdown(means(ours, shown).join(costs).T.rename_axis(None))
        if encoding is not None:
            text += (
                f"\n\nEncoding the training and test sentences adds {encoding['seconds']:.0f} CPU seconds, "
                f"scaled up from one sentence in {_TIMED_SHARE}."
            )
        publish(args, "ner.md", "ner-auto", text)


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help="only these")
    args = parse(parser, argv)
    corpus, store = generated() if args.quick else load(args.data), Store(args.out, "ner")
    rows = [row for row in args.rows if not (args.quick and row == WITH_ENCODER)]
    for seed in range(1 if args.quick else args.seeds):
        for row in rows:
            store.run({"method": row, "seed": seed}, fit_and_score, corpus, row, seed)
    timing, cell = Store(args.out, "ner-encoding"), {"encoder": ENCODER}
    encoding = timing.run(cell, time_encoder, corpus) if WITH_ENCODER in rows else timing.get(cell)
    publish_tables(args, store.frame(), encoding)


if __name__ == "__main__":
    main()
