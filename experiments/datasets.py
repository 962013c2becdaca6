"""The experiments' data sets, read from a folder, and small generated stand-ins for the quick mode.

Each set is a sub-folder with `gold.csv` (item, label, split) and some of `labels.csv` (item, annotator,
label), `features.csv`, `features.npz`, `texts.csv` and `images/`. Gold is for scoring, never for fitting.

A name is the sub-folder, and after a colon which features to take where they are not the usual ones:

    labelme  labelme:bovw  labelme:images  labelme:dinov2
    sentiment (LSA)  sentiment:texts  sentiment:mpnet
    music  movie_reviews (texts)  cifar10  dogs_vs_cats (images)  dogs_vs_cats:dinov2
    parkinson  qsar  statlog  waveform
    emotion  anaesthetists  and those in LABELS_ONLY
"""

import os
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data import Annotations, Images, Texts, read_features, read_texts
from pplcrowd.data.features.containers import Keyed
from simulators.datasets import Dataset, assemble, generated

CACHE = Path(__file__).resolve().parent / "cache"
UCI = ("parkinson", "qsar", "statlog", "waveform")
CLASSIC = ("bluebird", "dog", "product", "rte", "trec", "web", "zencrowd")
RULES = ("rules_youtube", "rules_trec", "rules_basketball")
LABELS_ONLY = (
    *CLASSIC,
    *("amazon_isbook", "cf_amt", "face", "fact_eval", "medical_cause", "reuters"),
    *("labelme:labels", "music:labels", "sentiment:labels"),
    *("care_civilcomments", "cebab_aspects", "llmjudge_dl23"),
    *RULES,
    *("leaves16", "mideast_politics", "hit_spam", "toloka_adult", "gilardi_topics", "stylized", "cardiac_ct"),
    *("awa2", "mmlu_pro"),
)
"""Every classification set with at least 100 gold items, without its features."""
RATINGS = ("movie_reviews", "emotion")
ENCODERS = {"dinov2": "facebook/dinov2-small", "mpnet": "sentence-transformers/all-mpnet-base-v2"}
LSA_SIZE = 1200


def get(args: Any, name: str, seed: int = 0) -> Dataset:
    """The named set for an experiment's arguments: from --data, or its stand-in under --quick."""
    return stand_in(name, seed) if args.quick else load(args.data, name, seed)


def load(data_dir: Path | str, name: str, seed: int = 0) -> Dataset:
    """`seed` matters only for the UCI sets, which are pooled, shuffled and split 90/10."""
    base, variant = _split_name(name)
    folder = _folder(Path(data_dir), base)
    ratings = base in RATINGS
    gold = _read(folder / "gold.csv", ratings) if (folder / "gold.csv").exists() else _NO_GOLD
    gold = gold.set_index("item")
    if base in UCI:
        gold = gold.iloc[np.random.default_rng(seed).permutation(len(gold))]
        train = np.arange(len(gold)) < int(0.9 * len(gold))
    else:
        train = (gold["split"] == "train").to_numpy() if "split" in gold else np.ones(len(gold), dtype=bool)
    labels = None
    if (folder / "labels.csv").exists():
        task = "regression" if ratings else "classification"
        labels = Annotations.from_long(_read(folder / "labels.csv", ratings), task=task)
    X = None if name in LABELS_ONLY else _features(folder, variant)
    return assemble(name, labels, X, gold["label"], train)


def labels_and_truth(args: Any, name: str) -> tuple[Annotations, pd.Series]:
    """A set's crowd labels, and the true labels that it has for those items. No features are read."""
    if args.quick:
        data = stand_in(name)
        assert data.labels is not None
        return data.labels, data.gold_train
    folder, ratings = _folder(args.data, _split_name(name)[0]), name in RATINGS
    task = "regression" if ratings else "classification"
    labels = Annotations.from_long(_read(folder / "labels.csv", ratings), task=task)
    truth = _read(folder / "gold.csv", ratings).set_index("item")["label"]
    return labels, truth[truth.index.isin(labels.item_ids)]


def embed(X: Texts | Images, encoder: str, name: str) -> pd.DataFrame:
    """What `--encoder` computes from X, kept in the cache under the data set's name."""
    from pplcrowd.data.features.encoders import embed_images, embed_texts

    function = embed_texts if isinstance(X, Texts) else embed_images
    return cached(f"{name}-{encoder.split('/')[-1]}", X, lambda: function(list(X), encoder, progress=True))


def lsa(X: Texts, name: str) -> pd.DataFrame:
    """Latent semantic analysis of the words of all the texts, as Rodrigues et al. (2013) describe."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer

    def compute() -> np.ndarray:
        words = TfidfVectorizer(min_df=2, sublinear_tf=True, dtype=np.float32).fit_transform(X)
        return TruncatedSVD(min(LSA_SIZE, min(words.shape) - 1), random_state=0).fit_transform(words)

    return cached(f"{name}-lsa{LSA_SIZE}", X, compute)


_NO_GOLD = pd.DataFrame(columns=["item", "label", "split"], dtype=str)


def _split_name(name: str) -> tuple[str, str]:
    base, _, variant = name.partition(":")
    return base.split("/")[-1], variant


def _folder(data_dir: Path, base: str) -> Path:
    for folder in (data_dir / base, data_dir / "uci" / base, data_dir / "labels_only" / base):
        if folder.is_dir():
            return folder
    raise SystemExit(f"There is no data set {base!r} in {data_dir}.")


def _read(path: Path, ratings: bool) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table.astype({"label": float}) if ratings else table


def _features(folder: Path, variant: str) -> Any:
    variant = variant or ("lsa" if folder.name == "sentiment" else "")
    if variant == "bovw":
        return read_features(folder / "features_bovw.npz")
    if not variant and (files := sorted(folder.glob("features.*"))):
        return read_features(files[0])
    if (folder / "texts.csv").exists():
        media: Any = read_texts(folder / "texts.csv")
    else:
        media = Images(folder / "images") if (folder / "images").is_dir() else None
    if variant in ("", "texts", "images"):
        return media
    if media is None or variant not in ("lsa", *ENCODERS):
        raise SystemExit(f"{folder.name} has no features called {variant!r}.")
    return lsa(media, folder.name) if variant == "lsa" else embed(media, ENCODERS[variant], folder.name)


def cached(name: str, X: Keyed, compute: Callable[[], np.ndarray]) -> pd.DataFrame:
    """The features that `compute` gives for X, kept in the cache under this name."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_name(f"{name}.{os.getpid()}.npz")
        np.savez(partial, item=np.array(list(X.ids), dtype=str), X=compute())
        partial.replace(path)
    return read_features(path)


# Generated stand-ins


def stand_in(name: str, seed: int = 0) -> Dataset:
    """Generated data of the same kind as the named set."""
    base, variant = _split_name(name)
    kinds = {
        **dict.fromkeys((*LABELS_ONLY, "anaesthetists"), "labels"),
        **dict.fromkeys(("cifar10", "dogs_vs_cats"), "pixels"),
        "movie_reviews": "ratings",
    }
    kind = {"labels": "labels", "bovw": "counts", "texts": "texts", "images": "pixels"}.get(
        variant, kinds.get(base, "table")
    )
    kind = "table" if variant in ENCODERS else "ratings" if base in RATINGS else kind
    n_classes = 2 if base in ("parkinson", "qsar", "sentiment", "dogs_vs_cats") else 3
    data = generated(kind, zlib.crc32(base.encode()) + (seed if base in UCI else 0), n_classes=n_classes)
    if base == "emotion":
        data = replace(data, X_train=None, X_test=None, gold_test=data.gold_test[:0])
    unlabelled = base in (*UCI, "cifar10", "dogs_vs_cats")
    return replace(data, name=name, labels=None if unlabelled else data.labels)
