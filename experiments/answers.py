"""How well `predict_answers` forecasts what people say of new texts, on subjective labels.

python -m experiments.answers --data DIR
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from experiments import datasets
from experiments.crowd_protocol import quietly
from experiments.records import Store, arguments, markdown, parse, publish
from pplcrowd import CrowdClassifier, CrowdOrdinalClassifier
from pplcrowd.data import Texts

SETS = ("md_agreement", "convabuse", "popquorn_offensive")
LEVELS = "popquorn_offensive"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PEER = "logistic regression on every vote"
METHODS = (PEER, "auto", "lfcx")


def load(folder: Path) -> tuple[pd.Series, pd.DataFrame, pd.DataFrame]:
    """The texts, and the labels for training and for testing. A set with no split has a fifth of its items held out."""
    texts = pd.read_csv(folder / "texts.csv", index_col="item", keep_default_na=False)["text"]
    labels = pd.read_csv(folder / "labels.csv")
    if (folder / "test_labels.csv").exists():
        return texts, labels, pd.read_csv(folder / "test_labels.csv")
    held = labels["item"].isin(labels["item"].drop_duplicates().sample(frac=0.2, random_state=0))
    return texts, labels[~held], labels[held]


def simulated() -> tuple[pd.Series, pd.DataFrame, pd.DataFrame]:
    """Texts with more or fewer rude words, and annotators who are more or less easily offended."""
    rng = np.random.default_rng(0)
    rude = rng.integers(0, 5, 120)
    texts = pd.Series(["rude " * n + "kind " * (4 - n) for n in rude], [f"i{n}" for n in range(120)])
    labels = pd.MultiIndex.from_product([texts.index, range(4)], names=["item", "annotator"]).to_frame(
        index=False
    )
    labels["label"] = (rude.repeat(4) + labels["annotator"] + rng.normal(size=480) > 3.5).astype(int)
    return texts, labels[:400], labels[400:]


def cross_entropy(answers: pd.DataFrame, labels: pd.DataFrame) -> pd.Series:
    """Of each label, under a table by item and class."""
    rows, columns = answers.index.get_indexer(labels["item"]), answers.columns.get_indexer(labels["label"])
    return pd.Series(-np.log(answers.to_numpy()[rows, columns]), labels.index)


def forecast(name: str, X: Any, method: str, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, Any]:
    """The mean over the test items of the cross-entropy of their votes, with and without the voters' names."""

    def of(labels: pd.DataFrame) -> Any:
        items = labels["item"].unique()
        return X.loc[items] if isinstance(X, pd.DataFrame) else Texts(X.loc[items])

    def by_item(losses: pd.Series) -> float:
        return losses.groupby(test["item"]).mean().mean()

    if method == PEER:
        items, rows = test["item"].unique(), X
        if not isinstance(X, pd.DataFrame):
            words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(
                X[train["item"].unique()]
            )
            rows = words.transform(X).tocsr()
        rows = rows.to_numpy() if isinstance(rows, pd.DataFrame) else rows
        peer = LogisticRegression(max_iter=1000).fit(rows[X.index.get_indexer(train["item"])], train["label"])
        answers = pd.DataFrame(peer.predict_proba(rows[X.index.get_indexer(items)]), items, peer.classes_)
        return {"crowd": by_item(cross_entropy(answers, test))}
    estimator = CrowdOrdinalClassifier if (name, method) == (LEVELS, "auto") else CrowdClassifier
    with quietly():
        fit = estimator(method, random_state=0).fit(of(train), train)
    crowd = cross_entropy(fit.predict_answers(of(test)), test)
    named = crowd.copy()  # someone who is new in the test set gets the crowd's forecast
    for annotator, own in test[test["annotator"].isin(train["annotator"])].groupby("annotator"):
        named[own.index] = cross_entropy(fit.predict_answers(of(own), annotator), own)
    true_class = pd.DataFrame(fit.predict_proba(of(test)), test["item"].unique(), fit.classes_)
    return {
        "crowd": by_item(crowd),
        "named": by_item(named),
        "proba": by_item(cross_entropy(true_class, test)),
    }


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(arguments(__doc__), argv)
    store, rows = Store(args.out, "answers"), []

    def run(name: str, features: str, method: str) -> dict[str, Any]:
        texts, train, test = simulated() if args.quick else load(args.data / "subjective" / name)
        X = datasets.embed(Texts(texts), ENCODER, name) if features == "encoder" else texts
        return forecast(name, X, method, train, test)

    for features in ("TF-IDF",) if args.quick else ("TF-IDF", "encoder"):
        for name in SETS[: 1 if args.quick else None]:
            for method in METHODS:
                cell = {"set": name, "features": features, "method": method}
                rows.append(store.run(cell, run, *cell.values()))
    titles = {"crowd": "the crowd", "named": "the named annotator", "proba": "`predict_proba`"}
    table = pd.DataFrame(rows).drop(columns="cpu_seconds").rename(columns=titles)
    publish(args, "answers.md", "answers", markdown(table, index=False))


if __name__ == "__main__":
    main()
