"""Exports of annotation platforms, recognised from their content.

A platform is one module with `recognises(export)` and `read(export)`. It works on a table of text
in which nested values are JSON, so an export still reads after it was saved in another format.
"""

import pandas as pd

from pplcrowd.data.io.answers import Answers, Choices
from pplcrowd.data.io.platforms import argilla, doccano, label_studio, mturk, prodigy, toloka
from pplcrowd.data.io.platforms.export import Export

_PLATFORMS = (mturk, toloka, prodigy, label_studio, argilla, doccano)


def read_export(table: pd.DataFrame, choices: Choices) -> Answers | None:
    """The answers in a platform's export, or None for any other table, or if the user named a layout."""
    if choices.layout is None:
        for platform in _PLATFORMS:
            export = Export(table, choices, platform.NAME)
            if platform.recognises(export):
                return platform.read(export)
    return None
