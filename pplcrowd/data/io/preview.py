"""How labels were read, in a few lines."""

from typing import Any

import pandas as pd

from pplcrowd.data.origin import annotations_of
from pplcrowd.errors import some


def preview(labels: Any) -> str:
    """The first labels as they were understood, and the other columns that a run would keep."""
    inner = annotations_of(labels)
    head = inner.take(slice(8))
    rows = pd.concat([head.to_long(), head.label_table], axis=1).to_string(
        index=False, max_colwidth=30, max_cols=10
    )
    lines = ["The first labels are:", rows, f"The annotators are {some(inner.annotator_ids, 10)}."]
    for kind in ("item", "label", "annotator"):
        if (table := getattr(inner, f"{kind}_table")) is not None:
            lines.append(f"Kept of each {kind}: {some((name for name in table if name[0] != '_'), 20)}.")
    return "\n".join(lines)
