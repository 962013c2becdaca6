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
_IDS = ("item", "itemid", "id")
_OF_THE_BATCH = r"^(batch|round|wave|run|date|split)(id|name|no|number)?$"


def longest(inputs: Inputs) -> pd.Series | None:
    """The input that is most likely the text or URL that annotators saw."""
    return max(inputs.values(), key=lambda cells: cells.str.len().sum(), default=None)


def inputs_as_items(inputs: Inputs, tasks: pd.Series | None = None) -> pd.Series:
    """Item ids: the input that tells the `tasks` apart, else the tasks themselves, which are the inputs joined."""
    tasks = _joined(inputs) if tasks is None else tasks

    def rank(name: str) -> tuple[bool, bool, float]:  # ids come first, and then the shorter inputs
        key = header_key(name)
        return key not in _IDS, not key.endswith("id"), inputs[name].str.len().mean()

    telling = [name for name, cells in inputs.items() if cells.ne("").all() and _match(cells, tasks)]
    name = min(telling, key=rank, default=None)
    return tasks if name is None else inputs[name].rename(name)


def _joined(inputs: Inputs) -> pd.Series:
    first, *rest = inputs.values()
    return (first.str.cat(rest, sep=" | ") if rest else first).rename(" | ".join(inputs))


def _match(one: pd.Series, other: pd.Series) -> bool:
    """Whether two columns group the rows alike."""
    return bool((pd.factorize(one)[0] == pd.factorize(other)[0]).all())


def name_items(parts: list[Answers]) -> None:
    """Name the items of all the batches together, as an input that numbers the tasks may start again in each."""
    batches = [part for part in parts if len(part.item)]
    if len(batches) > 1:
        ids, first = _pooled_items(batches), batches[0].named_by
        if any(part.named_by != ids.name for part in batches):
            warn(
                batches[-1].notes,
                f"The input {first!r} does not name the same items in every file, so {ids.name!r} names them.",
            )
        for number, part in enumerate(batches):
            part.rename_items(ids.loc[number].set_axis(part.item.array))
    for part in batches:
        part.notes.append(
            f"The items of {part.source} are named by {part.named_by!r}. --item-column changes that."
        )


def _pooled_items(batches: list[Answers]) -> pd.Series:
    """Ids by batch and row. Tasks are the same where annotators saw the same, whatever their numbers."""
    table = pd.concat([pd.DataFrame(part.inputs) for part in batches], keys=range(len(batches)))
    shared = table.dropna(axis=1)
    if any(header_key(name) in _IDS for name in shared):  # then what a whole batch shares is only its setting
        shared = shared.loc[:, shared.groupby(level=0).nunique().max() > 1]
    seen = {
        name: cells
        for name, cells in shared.items()
        if not cells.str.isdigit().all() and not re.search(_OF_THE_BATCH, header_key(name))
    }
    is_enough = seen and all(_match(_joined(seen).loc[n], part.item) for n, part in enumerate(batches))
    inputs = dict(table.fillna("").items())
    return inputs_as_items(inputs, _joined(seen) if is_enough else None)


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
