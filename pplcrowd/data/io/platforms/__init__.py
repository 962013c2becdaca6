"""Exports of annotation platforms, recognised from their content.

A platform is one module with `NAME`, `recognises(export)` and `read(export)`. It works on a table of text
in which nested values are JSON, so an export still reads after it was saved in another format. A platform
that writes a file for each item or annotation also has `is_piece(document)`, by which those files are pooled.
If its ids hold only inside one file, it sets `Answers.reconcile`.
"""

from typing import Any

import pandas as pd

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import ReadOptions
from pplcrowd.data.io.platforms import (
    argilla,
    doccano,
    label_studio,
    label_studio_rows,
    mturk,
    peerannot,
    potato,
    prodigy,
    qualtrics,
    sagemaker,
    toloka,
    zooniverse,
)
from pplcrowd.data.io.platforms.export import Export

_PLATFORMS: tuple[Any, ...] = (mturk, toloka, prodigy, label_studio_rows, label_studio, argilla)
_PLATFORMS += (zooniverse, doccano, potato, sagemaker, qualtrics, peerannot)


def find_export(table: pd.DataFrame, choices: ReadOptions) -> Any:
    """The platform that wrote a table. None for any other table, or if the user named another layout."""
    possible = (each for each in _PLATFORMS if choices.layout in (None, *getattr(each, "LAYOUTS", ())))
    return next((each for each in possible if each.recognises(Export(table, choices, each.NAME))), None)


def read_export(table: pd.DataFrame, choices: ReadOptions) -> Answers | None:
    platform = find_export(table, choices)
    return platform and platform.read(Export(table, choices, platform.NAME))


def is_piece(document: Any) -> bool:
    """Whether a JSON value is the whole of one file among the many that make an export."""
    pooled = [platform for platform in _PLATFORMS if hasattr(platform, "is_piece")]
    return isinstance(document, dict) and any(platform.is_piece(document) for platform in pooled)
