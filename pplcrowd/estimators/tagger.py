"""A sequence tagger learned from crowd tags."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from pplcrowd.data.batch import CrowdData
from pplcrowd.data.notes import count
from pplcrowd.data.side_tables import with_item_table
from pplcrowd.errors import InputError
from pplcrowd.estimators.base import Callback
from pplcrowd.estimators.predictor import CrowdPredictor
from pplcrowd.inference.settings import Settings
from pplcrowd.models.priors import PerAnnotator
from pplcrowd.results.tables import prediction_table
from pplcrowd.tasks import find_task
from pplcrowd.tasks.tagging.bio import tag_scores
from pplcrowd.tasks.tagging.chain import Chain, Layout
from pplcrowd.tasks.tagging.features import TokenFeatures
from pplcrowd.tasks.tagging.labels import as_labels, as_texts, as_tokens
from pplcrowd.tasks.tagging.model import step_rules, tag_chain
from pplcrowd.tasks.tagging.sentences import (
    as_sentences,
    as_tagged,
    by_sentence,
    lengths_of,
    with_tokens,
)
from pplcrowd.tasks.tagging.task import SpanExporter
from pplcrowd.tasks.tagging.tokens import PLACE, TEXT_ID, cut, places_of, sentences_of, span_table

_SENTENCES_AT_ONCE = 4000  # bounds the memory of an encoder's vectors
_CONTEXT = 5  # tokens on each side, in the report


@dataclass(eq=False, repr=False, kw_only=True)
class CrowdTagger(CrowdPredictor):
    """Infers the true tags, each annotator's reliability and a tagger for new sentences, together.

    After `fit`, `tags_` has the inferred tags by sentence, and `items_` has a row for each token. `spans_` has
    the spans by their characters.

    Args:
        method: a tagging method from `pplcrowd methods`, or an `AnnotatorModel` of your own.
        encoder: a pretrained transformer, by name or folder, whose frozen vectors join the token features.
        network: your own module for the encoder's vectors, (tokens, width) to (tokens, any width).
        epochs: passes over the sentences. Left out, `auto` stops by the crowd's tags on held-out sentences.
        batch_size: sentences in one step.
        hidden, dropout, inference, learning_rate, weight_decay, optimizer, prior_accuracy, prior_strength: the
            model and its training, as for `CrowdClassifier`.
        annotator_features, label_features: what else an annotator model may read, likewise.
        device, mixed_precision, checkpoint, random_state, verbose: how the fit runs, likewise.
    """

    prior_accuracy: PerAnnotator = None
    prior_strength: PerAnnotator = None

    _task = find_task("tagging")

    def fit(
        self,
        X: Any,
        y: Any = None,
        gold: Any = None,
        *,
        random_gold: bool = False,
        experts: Any = (),
        item_table: Any = None,
        start_from: Any = None,
        append: bool = False,
        forget: Any = (),
        callback: Callback | None = None,
        keep_checkpoint: bool = False,
    ) -> Self:
        """Infer the true tags and the annotators' reliability, and train the tagger.

        Args:
            X: `TaggedSentences`, or one list of tokens for each sentence. For character spans, the texts by item, or
                the spans themselves if they came with their texts.
            y: with lists of tokens, one {annotator: tags} for each sentence. With texts, a table of `item`,
                `annotator`, `label`, `start` and `end`, or what `read_annotations` gives for the task "tagging".
            gold: known true tags, as {sentence number: tags} or as `TaggedSentences` with one column; for character
                spans, a table like `y` with no annotators.
            random_gold, experts, item_table, start_from, append, forget, callback, keep_checkpoint: as for
                `CrowdClassifier.fit`.

        Returns:
            This estimator.
        """
        return self._fit(
            None,
            as_labels(X, y),
            gold,
            start_from,
            callback,
            keep_checkpoint,
            append,
            forget,
            item_table,
            random_gold=random_gold,
            experts=experts,
        )

    def predict_from_labels(self, y: Any, X: Any = None) -> pd.DataFrame:
        """Infer the true tags of new sentences from annotators' tags, with the annotators as they were fitted.

        Args:
            y: `TaggedSentences`, the path of a CoNLL-style file, or one {annotator: tags} per sentence.
            X: the lists of tokens, where `y` does not have them.

        Returns:
            A row for each token, with the columns of `items_`; from character spans, a table like `spans_`.
        """
        table = super().predict_from_labels(y if isinstance(y, str | PathLike) else as_labels(X, y))
        return span_table(table).__finalize__(table) if TEXT_ID in table else table

    def _converted(self, y: Any, gold: Any, item_table: Any, notes: list[str]) -> tuple[Any, Any]:
        return as_tokens(with_item_table(y, item_table), gold, notes)

    def _new_data(self, tagged: Any, gold: np.ndarray | None, X: Any, notes: list[str]) -> CrowdData:
        source, previous = self._preprocessor.transform(tagged.tokens), tagged.previous()
        return CrowdData(
            tagged.annotations, source, gold, previous=previous, lengths=tagged.lengths, **self._as_fitted()
        )

    def _described(self, items: pd.DataFrame, labels: Any) -> pd.DataFrame:
        items, places = with_tokens(items, labels.tokens), places_of(labels.annotations)
        return items if places is None else places[PLACE].join(items)

    def predict_table(self, X: Any) -> pd.DataFrame:
        """The predicted tags with their probabilities.

        Args:
            X: one list of tokens for each sentence.

        Returns:
            A row for each token, with the columns of `items_`.
        """
        sentences = as_sentences(X)
        probabilities = np.concatenate(self.predict_proba(sentences))
        tags = np.concatenate(self.predict(sentences))
        table = prediction_table(pd.RangeIndex(len(tags)), self.classes_, probabilities)
        confidence = probabilities[np.arange(len(tags)), pd.Index(self.classes_).get_indexer(tags)]
        return with_tokens(table.assign(label=tags, confidence=confidence), sentences)

    def _prepare(
        self, X: Any, tagged: Any, gold: np.ndarray | None, settings: Settings, notes: list[str]
    ) -> tuple[CrowdData, Any]:
        if settings.network is not None and settings.encoder is None:
            raise InputError("For tagging, network= takes an encoder's vectors, so it needs encoder= too.")
        labels = tagged.annotations
        self._task.labels.check(labels)
        if untagged := labels.n_items - len(np.unique(labels.item)):
            notes.append(f"Nobody tagged {count(untagged, 'token')}. Their tags are the model's predictions.")
        features = TokenFeatures(settings.encoder, settings.device, settings.verbose)
        data = CrowdData(
            replace(labels, content=pd.Series(list(_in_context(tagged.tokens)), labels.item_ids)),
            features.fit_transform(tagged.tokens),
            gold,
            previous=tagged.previous(),
            lengths=tagged.lengths,
            label_features=settings.label_features,
            device=settings.device,
        )
        return data, features

    @property
    def tags_(self) -> list[list[str]]:
        """The inferred tags of each training sentence."""
        result = self._fitted()
        return by_sentence(result.items["label"], result.extras["lengths"])

    @property
    def spans_(self) -> pd.DataFrame:
        """The inferred spans, as `predict_spans` gives them. Tokens that came with no text are joined by spaces."""
        return SpanExporter(self._fitted()).spans

    def predict_spans(self, texts: Any) -> pd.DataFrame:
        """Find the spans in new texts.

        Args:
            texts: a list, or a Series or dict by item.

        Returns:
            By item, a row for each span: `label`, `start`, `end`, `text` and `confidence`. Offsets are Python's.
        """
        places = cut(as_texts(texts))
        return span_table(self.predict_table(sentences_of(places)).set_axis(places.index).join(places[PLACE]))

    def predict(self, X: Any) -> list[list[str]]:
        """The most probable tags of new sentences. Span tags are always valid BIO.

        Args:
            X: one list of tokens for each sentence.

        Returns:
            One list of tags for each sentence.
        """
        paths = [(chain.best().numpy(), lengths) for chain, lengths in self._chains(X)]
        return [tags for path, lengths in paths for tags in by_sentence(self.classes_[path], lengths)]

    def predict_proba(self, X: Any) -> list[np.ndarray]:
        """The probability of each tag for each token.

        Args:
            X: one list of tokens for each sentence.

        Returns:
            For each sentence, (tokens, C) probabilities in the order of `classes_`.
        """
        parts = [(chain.marginals.numpy(), np.cumsum(lengths)[:-1]) for chain, lengths in self._chains(X)]
        return [part for marginals, ends in parts for part in np.split(marginals, ends)]

    def score(self, X: Any, y: Any = None) -> float:
        """How well the predictions match every annotator's tags.

        Args:
            X, y: tagged sentences, as `fit` takes them.

        Returns:
            The span F1, or the accuracy if the tags do not mark spans.
        """
        tagged = as_tagged(X, y)
        both = zip(tagged.tags, self.predict(tagged), strict=True)
        pairs = [(tags, predicted) for answers, predicted in both for tags in answers.values()]
        scores = tag_scores(*zip(*pairs, strict=True))
        return scores.get("f1", scores["accuracy"])

    def _chains(self, X: Any) -> Iterator[tuple[Chain, np.ndarray]]:
        predictor, sentences = self._predictor, as_sentences(X)
        rules = (
            step_rules(self.classes_.tolist()).double()
            + torch.as_tensor(getattr(predictor, "steps", 0)).detach().cpu()
        )
        for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
            part = sentences[start : start + _SENTENCES_AT_ONCE]
            scores = self._apply(part, lambda predictor, x: predictor.classify(x)[0])
            lengths = lengths_of(part)
            yield tag_chain(torch.from_numpy(scores), Layout(lengths), rules), lengths

    def _restore_preprocessor(
        self, meta: dict[str, Any], arrays: dict[str, np.ndarray], settings: Settings
    ) -> Any:
        return TokenFeatures.from_state(meta, arrays, settings.device)


def _in_context(sentences: list[list[str]]) -> Iterator[str]:
    """Each token in brackets among its neighbours."""
    for tokens in sentences:
        for at, token in enumerate(tokens):
            before, after = tokens[max(0, at - _CONTEXT) : at], tokens[at + 1 : at + 1 + _CONTEXT]
            cut = ["…"] * (at > _CONTEXT), ["…"] * (at + 1 + _CONTEXT < len(tokens))
            yield " ".join([*cut[0], *before, f"[{token}]", *after, *cut[1]])
