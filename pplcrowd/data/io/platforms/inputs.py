"""The fields that a platform's task was made of, which name its item and show it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from pplcrowd.data.io.answers import Answers
from pplcrowd.data.io.columns import header_key
from pplcrowd.data.notes import warn

Inputs = dict[str, pd.Series]


def longest(inputs: Inputs) -> pd.Series | None:
    """The input that is most likely the text or URL that annotators saw."""
    return max(inputs.values(), key=lambda cells: cells.str.len().sum(), default=None)


def inputs_as_items(inputs: Inputs) -> pd.Series:
    """Item ids: the shortest input that tells all tasks apart, else all of them joined."""
    telling = _telling(inputs)
    return inputs[telling[0]].rename(telling[0]) if telling else _joined(inputs)


def _joined(inputs: Inputs) -> pd.Series:
    first, *rest = inputs.values()
    return (first.str.cat(rest, sep=" | ") if rest else first).rename(" | ".join(inputs))


def _telling(inputs: Inputs) -> list[str]:
    """The inputs that tell all tasks apart. Ids come first, then the shorter ones."""

    def rank(name: str) -> tuple[bool, bool, float]:
        key = header_key(name)
        return key not in ("item", "itemid", "id"), not key.endswith("id"), inputs[name].str.len().mean()

    n_tasks = _joined(inputs).nunique()
    names = [name for name, cells in inputs.items() if cells.nunique() == n_tasks and cells.ne("").all()]
    return sorted(names, key=rank)


def name_items(parts: list[Answers]) -> None:
    """Settle the items that are named by their inputs. One that does in each batch may start again in the next."""
    batches = [part for part in parts if part.inputs and len(part.item)]
    shared = (
        [name for name in batches[0].inputs if all(name in part.inputs for part in batches)]
        if batches
        else []
    )
    if len(batches) > 1 and shared:
        pooled = {
            name: pd.concat([part.inputs[name] for part in batches], ignore_index=True) for name in shared
        }
        telling = [set(_telling(part.inputs)) for part in batches]
        usable = {name: cells for name, cells in pooled.items() if all(name in names for names in telling)}
        ids = inputs_as_items(usable or pooled)
        if usable and ids.name not in usable:  # they disagree, and what annotators saw is what counts
            ids = max((cells.rename(name) for name, cells in usable.items()), key=lambda c: c.str.len().sum())
        if len({part.item.name for part in batches} | {ids.name}) > 1:
            warn(
                batches[-1].notes,
                f"The input {batches[0].item.name!r} does not name the same items in every file, so "
                f"{ids.name!r} names them.",
            )
        start = 0
        for part in batches:
            new = ids.iloc[start : start + len(part.item)].reset_index(drop=True)
            part.rename_items(pd.Series(new.array, index=part.item.array, name=new.name))
            start += len(new)
    for part in batches:
        part.notes.append(
            f"The items of {part.source} are named by {part.item.name!r}; --item-column changes that."
        )


def matching_inputs(inputs: Inputs, roles: Mapping[str, Iterable[Any]]) -> list[str]:
    """An input for each role, from a set such as image_left and image_right, or text1 and text2. Else none."""
    sets: dict[str, dict[int, str]] = defaultdict(dict)
    for name in inputs:
        key = header_key(name)
        for place, (role, headers) in enumerate(roles.items()):
            marks = f"{role}|{place + 1}$|{'abcdefgh'[place]}$"
            if re.search(marks, key) or key in headers:
                sets[re.sub(marks, "", key, count=1) if re.search(marks, key) else ""][place] = name
    whole = [[names[place] for place in sorted(names)] for names in sets.values() if len(names) == len(roles)]
    # Ids go before the texts that they stand for.
    return min(
        whole, key=lambda names: ("id" not in names[0].lower(), -inputs[names[0]].nunique()), default=[]
    )
