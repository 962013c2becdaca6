"""Items in groups, by a column that the labels carry or by a Series of the user's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.gold_marks import item_batches
from pplcrowd.data.ids import encode_ids, match_ids
from pplcrowd.data.io.tables import as_pandas
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError, some


@dataclass(frozen=True)
class Grouping:
    codes: np.ndarray
    """(N,) each item's position in `names`, or -1 if it has no value."""
    names: pd.Index
    title: str
    """What the values are, such as "system"."""

    @classmethod
    def of(cls, labels: Annotations, by: Any) -> "Grouping":
        """By the name of a column, or by a Series or dict by item."""
        if isinstance(by := as_pandas(by), str):
            title, (item, values) = by, _column(labels, by)
        elif isinstance(by, pd.Series | Mapping):
            values = pd.Series(by)
            title, item = str(values.name or "group"), match_ids(values.index, labels.item_ids)
        else:
            raise InputError(f"A grouping is a column's name or a Series by item, not {type(by).__name__}.")
        found, names = encode_ids(values[item >= 0], title, lambda _: f"the grouping {title!r}")
        item, found, codes = item[item >= 0][found >= 0], found[found >= 0], np.full(labels.n_items, -1)
        if not len(item):
            raise InputError(
                f"None of the items ({some(labels.item_ids)}) has a value of {title!r}. A Series must have the "
                "items' ids as its index."
            )
        codes[item] = found
        if (differs := codes[item] != found).any():
            at = int(differs.argmax())
            raise InputError(
                f"{title!r} varies within an item: {str(labels.item_ids[item[at]])!r} has both "
                f"{str(names[found[at]])!r} and {str(names[codes[item[at]]])!r}. Only what is the same for all of "
                "an item's labels can group the items."
            )
        return cls(codes, names, title)


def groups_of(labels: Annotations, by: Any) -> Grouping:
    """Groups to estimate or to draw from. With no `by`, all the items are one, and compared items are each one."""
    if by is None and labels.further:
        return Grouping(np.arange(labels.n_items), labels.item_ids, "item")
    if by is None:
        return Grouping(np.zeros(labels.n_items, dtype=np.int64), pd.Index(["all"]), "group")
    groups = Grouping.of(labels, by)
    if 2 * len(groups.names) > (n_items := int((groups.codes >= 0).sum())) and not labels.further:
        raise InputError(
            f"{groups.title!r} has a group for nearly every item ({count(len(groups.names), 'group')} for "
            f"{n_items:,}), so there is nothing to average. Choose a column that many items share, such as the "
            "system or the language. A prompt belongs in --paired-by (paired_by=)."
        )
    return groups


def _column(labels: Annotations, name: str) -> tuple[np.ndarray, pd.Series]:
    """A column's values, each with the position of the item that it is about."""
    by_item, by_label = pd.DataFrame(labels.item_table), pd.DataFrame(labels.label_table)
    if name in by_item:
        return match_ids(by_item.index, labels.item_ids), by_item[name]
    if name in ("batch", "item"):
        return np.arange(labels.n_items), pd.Series(
            labels.item_ids if name == "item" else item_batches(labels)
        )
    given = labels.label if labels.classes is None else labels.classes[labels.label]
    whose = {"annotator": labels.annotator_ids[labels.annotator], "label": given}
    if name in by_label or name in whose:
        sides, values = [labels.item, *labels.further.values()], by_label.get(name, whose.get(name))
        return np.concatenate(sides), pd.concat([pd.Series(values)] * len(sides))
    if name == "content" and labels.content is not None:
        return match_ids(labels.content.index, labels.item_ids), labels.content
    names = [*by_item.columns, *by_label.columns, *(["content"] if labels.content is not None else [])]
    known = f"Their further columns are {some(names, 20)}." if names else "They have no further columns."
    advice = "To add one, fit with --item-table (item_table=)."
    raise InputError(f"The labels have no column {name!r}. {known} {advice}")
