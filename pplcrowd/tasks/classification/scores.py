"""Judges' scores and probabilities, as they are read: each is kept beside the verdict that it implies."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import match_classes
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.cells import option_names, parsed
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.io.numerals import as_number
from pplcrowd.data.label_values import encode_classes, encode_numbers
from pplcrowd.errors import InputError, some

Verdicts = tuple[dict[str, Any], list[Any]]
"""The columns `label` and either `score` or each `p_<class>`, and the classes."""


def with_verdicts(answers: Answers, options: ReadOptions) -> tuple[Answers, ReadOptions]:
    """The answers with a class each, and options that list the classes."""
    cells = pd.Series([parsed(cell) for cell in answers.table["label"].tolist()], dtype=object)
    read = _from_probabilities if cells.map(type).isin([dict, list]).any() else _from_scores
    columns, classes = read(answers, cells, options)
    return replace(answers, table=answers.table.assign(**columns)), replace(options, classes=classes)


def _numbers(answers: Answers, cells: pd.Series, options: ReadOptions) -> pd.Series:
    plain = replace(options, classes=None, missing=["", *options.missing_values])
    return pd.Series(encode_numbers(answers.with_labels(cells), plain))


def _from_scores(answers: Answers, cells: pd.Series, options: ReadOptions) -> Verdicts:
    """A verdict is high where a score lies above the middle of its judge's range. Other judges may name a class."""
    texts = cells.astype(str)
    is_word = texts.isin([text for text in texts.dropna().unique() if as_number(text) is None])
    score = _numbers(answers, cells.mask(is_word), options)
    codes, names = encode_classes(answers.with_labels(cells.where(is_word)), options)
    classes = names.tolist() or (["0", "1"] if answers.from_file else [0, 1])
    if len(classes) != 2:
        raise InputError(
            f"With --scores, a number stands for one of two classes, and the classes of {answers.source} are "
            f"{some(classes)}. List two with --classes LOW,HIGH, or give a probability for each class."
        )
    judges = score.groupby(answers.table.get("annotator", np.zeros(len(score))), observed=True)
    low, high = judges.transform("min"), judges.transform("max")
    middle = (low + high).where(high > low, score.min() + score.max()) / 2
    given = pd.DataFrame({"high": (score > middle).astype(float).mask(score.isna()), "named": codes}).replace(
        -1, np.nan
    )
    if options.classes is None and given.notna().any().all():
        agreement = given.groupby(answers.item, observed=True).mean().corr().iloc[0, 1]
        if not abs(agreement) > 0.1:
            raise InputError(
                f"Which of {some(classes)} does a high score mean? List them with --classes LOW,HIGH."
            )
        if agreement < 0:
            classes, given["named"] = classes[::-1], 1 - given["named"]
    answers.notes.append(
        f"Read the numbers as scores on each judge's own scale. High means {str(classes[1])!r}."
    )
    return {
        "label": given["high"].fillna(given["named"]).map(dict(enumerate(classes))),
        "score": score,
    }, classes


def _from_probabilities(answers: Answers, cells: pd.Series, options: ReadOptions) -> Verdicts:
    """A cell is a record by class, a list in the order of the classes, or a class."""
    records = [dict(enumerate(cell)) if isinstance(cell, list) else cell for cell in cells]
    given = pd.DataFrame([one if isinstance(one, dict) else {} for one in records], dtype=object)
    is_list = list(given) == list(range(given.shape[1]))
    names = list(options.classes or given) if is_list else option_names(given.columns)
    classes = list(options.classes or sorted(names))
    if len(names) != given.shape[1] or ((places := match_classes(names, classes)) < 0).any():
        raise InputError(
            f"{answers.source} has probabilities of {some(given)}, but the classes are {some(classes)}."
        )
    shares = pd.concat(
        [_numbers(answers, column, options) for _, column in given.items()], axis=1, keys=places
    )
    shares = shares.reindex(columns=range(len(classes))).fillna(0).set_axis(classes, axis=1)
    if (wrong := (shares < 0).any(axis=1)).any():
        raise InputError(f"{answers.where(int(wrong.argmax()))}: a probability cannot be negative.")
    total = shares.sum(axis=1)
    named = cells.mask(cells.map(type).isin([dict, list]))
    label = shares.idxmax(axis=1).astype(object).where(total > 0, named)
    return {"label": label, **shares.div(total.where(total > 0), axis=0).add_prefix("p_")}, classes
