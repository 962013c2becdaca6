"""Judges' scores and probabilities, as they are read: each is kept beside the verdict that it implies."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pplcrowd.data.ids import match_classes
from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.cells import option_names, parsed
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.io.numerals import as_number
from pplcrowd.data.label_values import encode_classes, encode_numbers
from pplcrowd.errors import InputError, some


def with_verdicts(answers: Answers, options: ReadOptions) -> tuple[Answers, ReadOptions]:
    """The answers with a class each and the columns `score` or `p_<class>`, and options that list the classes."""
    cells = answers.table["label"].astype(object).map(parsed)
    if cells.map(lambda cell: isinstance(cell, dict | list)).any():
        return _from_probabilities(answers, cells, options)
    words = [
        cell
        for cell in cells.dropna().unique()
        if isinstance(cell, bool | np.bool_) or as_number(str(cell)) is None
    ]
    is_word = cells.map(lambda cell: isinstance(cell, bool | np.bool_)) | cells.isin(
        [w for w in words if isinstance(w, str)]
    )
    plain = replace(options, classes=None, missing=options.missing_values or "")
    score = encode_numbers(replace(answers.label, values=answers.table["label"].mask(is_word)), plain)
    named, classes = encode_classes(
        replace(answers.label, values=cells.where(is_word)), replace(options, missing=options.missing)
    )
    if not len(classes):
        classes = np.array(["0", "1"] if answers.from_file else [0, 1], dtype=object)
    if len(classes) != 2:
        raise InputError(
            f"With --scores, a number stands for one of two classes, and the classes of {answers.source} are "
            f"{some(classes)}. List two with --classes LOW,HIGH, or give a probability for each class."
        )
    by_judge = pd.Series(score).groupby(
        np.zeros(len(score)) if answers.annotator is None else answers.annotator, observed=True
    )
    low, high = (by_judge.transform(end).to_numpy() for end in ("min", "max"))
    is_high = score > np.where(high > low, low + high, pd.Series(score).agg(["min", "max"]).sum()) / 2
    if options.classes is None and (named >= 0).any() and not np.isnan(score).all():
        by_item = pd.DataFrame(
            {"named": np.where(named < 0, np.nan, named), "high": np.where(np.isnan(score), np.nan, is_high)}
        )
        agreement = by_item.groupby(answers.item, observed=True).mean().corr().iloc[0, 1]
        if not abs(agreement) > 0.1:
            raise InputError(
                f"It is not clear which of {some(classes)} a high score means. List them with --classes LOW,HIGH."
            )
        classes, named = (
            (classes, named) if agreement > 0 else (classes[::-1], np.where(named < 0, -1, 1 - named))
        )
    answers.notes.append(
        f"Read the numbers as scores, each on its judge's own scale. A high one means {str(classes[1])!r}."
    )
    label = np.append(classes.astype(object), None)[np.where(np.isnan(score), named, is_high)]
    return replace(answers, table=answers.table.assign(label=label, score=score)), replace(
        options, classes=list(classes)
    )


def _from_probabilities(
    answers: Answers, cells: pd.Series, options: ReadOptions
) -> tuple[Answers, ReadOptions]:
    """A cell is a record by class, or a list in the order of the classes."""
    records = [
        dict(enumerate(cell)) if isinstance(cell, list) else cell if isinstance(cell, dict) else {}
        for cell in cells
    ]
    given = pd.DataFrame(records, dtype=object)
    is_list = list(given) == list(range(given.shape[1]))
    names = list(options.classes or given) if is_list else option_names(given.columns)
    classes = list(options.classes or sorted(names))
    places = match_classes(names, classes)
    if len(names) != given.shape[1] or (places < 0).any():
        raise InputError(
            f"The probabilities in {answers.source} are for {some(given)}, and the classes are {some(classes)}."
        )
    shares = np.zeros((len(given), len(classes)))
    for place, (_, column) in zip(places, given.items(), strict=True):
        shares[:, place] = np.nan_to_num(
            encode_numbers(replace(answers.label, values=column), replace(options, classes=None, missing=""))
        )
    total = shares.sum(axis=1)
    if (wrong := (shares < 0).any(axis=1)).any():
        raise InputError(f"{answers.where(int(wrong.argmax()))}: a probability cannot be negative.")
    shares /= np.where(total > 0, total, np.nan)[:, None]
    named = cells.where(cells.map(lambda cell: not isinstance(cell, dict | list)), None)
    label = np.where(total > 0, np.array(classes, dtype=object)[np.nan_to_num(shares).argmax(axis=1)], named)
    columns = {f"p_{name}": column for name, column in zip(classes, shares.T, strict=True)}
    return replace(answers, table=answers.table.assign(label=label, **columns)), replace(
        options, classes=classes
    )
