"""Which item to send to whom next."""

import math
import warnings
from collections import defaultdict
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pplcrowd.analysis.runs import review_of
from pplcrowd.data.ids import match_ids
from pplcrowd.data.notes import count
from pplcrowd.errors import CrowdWarning, InputError, some
from pplcrowd.tasks.review import Gain

_BLOCK = 4096  # items weighed at once
_SAMPLE = 64  # doubtful items on which the annotators are ranked


def suggest(
    run: Any,
    budget: int,
    *,
    annotators: Any = None,
    per_annotator: int | None = None,
    candidates: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The most useful labels to ask for next. Pairs that have a label and items that have gold are left out.

    Spend in small rounds and refit in between. One call cannot know what its answers will be, and it cannot
    learn who is reliable, so a large budget spent at once can do worse than choosing at random.

    Args:
        run: a fitted estimator or a run folder.
        budget: how many labels to suggest.
        annotators: the ids of those who are available. By default, everyone in the run.
        per_annotator: the most to ask of one annotator. By default, a tenth of the budget, or twice an even
            share if that is more.
        candidates: the only pairs that may be suggested, in the columns item and annotator. An annotator
            who is new to the run is taken to be an average one.

    Returns:
        The columns `item`, `annotator` and `gain`, best first. `gain` is what the answer is expected to tell about
        the true label, given the rows above it: bits for classes and tags, and the fall in variance for ratings and
        comparisons. For tagging an item is a sentence, numbered from 0. For comparisons the columns `left` and
        `right` stand in place of `item`.

    Example:
        >>> votes = [["a", "a", None], ["b", "b", "b"], ["a", "b", None], ["a", "a", "a"]]
        >>> fit = pplcrowd.Aggregator(random_state=0).fit(votes)
        >>> pplcrowd.suggest(fit, 1)[["item", "annotator"]].to_numpy().tolist()
        [[2, 2]]
    """
    for name, value in (("budget", budget), ("per_annotator", 1 if per_annotator is None else per_annotator)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} ({name}=) must be a whole number of labels, 1 or more, not {value!r}.")
    review = review_of(run)
    result = review.result
    gain, people = review.gain(), result.annotations.annotator_ids
    allowed = None
    if candidates is not None:
        allowed, people = _allowed_pairs(candidates, gain.ids, people)
    available = _available(annotators, people)
    if allowed is not None:
        available &= allowed.sum(axis=0) > 0
    cap = per_annotator or max(math.ceil(budget / 10), math.ceil(2 * budget / max(1, available.sum())))
    done = _pairs(gain.unit, result.annotations.annotator, (len(gain.ids), len(people)))
    plan = _Plan(gain, done, allowed, available * min(cap, len(gain.ids)), result.annotations.n_annotators)
    plan.fill(budget)

    if len(plan.gains) < budget:
        full = available.any() and (plan.room[available] == 0).any() and cap < len(gain.ids)
        warnings.warn(
            f"Found {count(len(plan.gains), 'label')} to ask for, not {budget:,}. In every other pair of an item and "
            "an annotator, the label was given already, the item is certain, or the annotator is not available"
            + (
                f" or has the {cap:,} requests that --per-annotator (per_annotator=) allows." if full else "."
            ),
            CrowdWarning,
            stacklevel=2,
        )
    units = gain.ids.take(np.array(plan.units, dtype=int))
    table = pd.DataFrame(
        {
            **({"item": units} if units.nlevels == 1 else units.to_frame(index=False)),
            "annotator": people.take(np.array(plan.annotators, dtype=int)),
            "gain": np.array(plan.gains, dtype=float),
        }
    )
    return table.sort_values("gain", ascending=False, kind="stable", ignore_index=True)


class _Plan:
    """Greedy choice, in blocks: the most doubtful items, each with the best annotators who can still take it.

    It is exactly greedy while the items fit into one block and the annotators into `gain.width`.
    """

    def __init__(
        self,
        gain: Gain,
        done: sparse.csr_array,
        allowed: sparse.csr_array | None,
        room: np.ndarray,
        known: int,
    ) -> None:
        self.gain, self.done, self.room = gain, done, room
        self.allowed = None if allowed is None else allowed > done
        self.doubt = gain.doubt.copy()
        self.live = self.doubt > 0
        if self.allowed is not None:
            self.live &= np.diff(self.allowed.indptr) > 0
        self.model = np.minimum(np.arange(len(room)), known)  # all newcomers are alike
        self.asked: dict[int, list[int]] = defaultdict(list)
        self.units: list[int] = []
        self.annotators: list[int] = []
        self.gains: list[float] = []

    def fill(self, budget: int) -> None:
        ranked = self._ranked_annotators()
        while len(self.gains) < budget and self.live.any() and self.room.any():
            units, picks = np.flatnonzero(self.live), budget - len(self.gains)
            if len(units) > _BLOCK:
                units = np.sort(units[np.argpartition(-self.doubt[units], _BLOCK)[:_BLOCK]])
                picks = min(picks, _BLOCK // 4)
            self._choose(units, self._options(units, ranked[self.room[ranked] > 0]), picks)

    def _ranked_annotators(self) -> np.ndarray:
        people, units = np.flatnonzero(self.room), np.flatnonzero(self.live)
        if len(people) <= self.gain.width or not len(units):
            return people
        units = units[np.argsort(-self.doubt[units], kind="stable")[:_BLOCK]]
        units = units[:: math.ceil(len(units) / _SAMPLE)]
        worth = np.array([self.gain.first(units, model).sum() for model in self.model[people]])
        return people[np.argsort(-worth, kind="stable")]

    def _options(self, units: np.ndarray, people: np.ndarray) -> np.ndarray:
        """(units, width) the first of `people` that each unit may go to, padded with -1."""
        width = min(self.gain.width, len(people))
        place = np.full(len(self.room), -1)
        place[people] = np.arange(len(people))
        options = np.full((len(units), width), -1)
        pairs = self.done if self.allowed is None else self.allowed
        for row, unit in enumerate(units.tolist()):
            listed = place[pairs.indices[pairs.indptr[unit] : pairs.indptr[unit + 1]]]
            asked = place[self.asked.get(unit, [])]
            if self.allowed is None:
                free = np.ones(min(len(people), width + len(listed) + len(asked)), dtype=bool)
                taken = np.concatenate([listed, asked])
                free[taken[(taken >= 0) & (taken < len(free))]] = False
                places = free.nonzero()[0][:width]
            else:
                places = np.sort(listed[listed >= 0])
                places = (places[~np.isin(places, asked)] if len(asked) else places)[:width]
            options[row, : len(places)] = people[places]
        self.live[units[options[:, 0] < 0]] = False
        return options

    def _choose(self, units: np.ndarray, options: np.ndarray, picks: int) -> None:
        gains = np.full(options.shape, -np.inf)
        cells = _cells_by_annotator(options)
        for annotator, (rows, columns) in cells.items():
            gains[rows, columns] = self.gain.first(units[rows], self.model[annotator])

        # A gain only falls as its item is asked about, so an old one is a bound, and is renewed when it leads.
        outdated = np.array([unit in self.asked for unit in units.tolist()])
        best, goal = gains.max(1), len(self.gains) + picks
        while len(self.gains) < goal and best[row := int(best.argmax())] > -np.inf:
            unit = int(units[row])
            if outdated[row]:
                columns = (gains[row] > -np.inf).nonzero()[0]
                further = self.gain.further(unit, self.model[options[row, columns]])
                gains[row, columns] = np.minimum(gains[row, columns], further)
                best[row], outdated[row] = gains[row].max(), False
                continue
            column = gains[row].argmax()
            annotator = int(options[row, column])
            self._take(unit, annotator, max(0.0, best[row]))
            gains[row, column] = -np.inf
            np.minimum(gains[row], max(0.0, self.doubt[unit]), out=gains[row])
            best[row], outdated[row] = gains[row].max(), True
            if not self.room[annotator]:
                rows, columns = cells[annotator]
                bereft = rows[gains[rows, columns] == best[rows]]
                gains[rows, columns] = -np.inf
                best[bereft] = gains[bereft].max(1)

    def _take(self, unit: int, annotator: int, gain: float) -> None:
        self.gain.ask(unit, self.model[annotator])
        self.asked[unit].append(annotator)
        self.room[annotator] -= 1
        self.doubt[unit] -= gain
        self.units.append(unit)
        self.annotators.append(annotator)
        self.gains.append(gain)


def _cells_by_annotator(options: np.ndarray) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    order = np.argsort(options, axis=None, kind="stable")
    people, firsts = np.unique(options.ravel()[order], return_index=True)
    groups = zip(people.tolist(), np.split(order, firsts[1:]), strict=True)
    return {annotator: np.divmod(cells, options.shape[1]) for annotator, cells in groups if annotator >= 0}


def _pairs(units: np.ndarray, annotators: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(units), dtype=bool), (units, annotators)), shape=shape)


def _available(annotators: Any, people: pd.Index) -> np.ndarray:
    if annotators is None:
        return np.ones(len(people), dtype=bool)
    ids = list(annotators) if pd.api.types.is_list_like(annotators) else [annotators]
    if not ids:
        raise InputError("--annotators (annotators=) names nobody. Leave it out to use everyone.")
    places = match_ids(ids, people)
    if (places < 0).any():
        unknown = [ids[at] for at in np.flatnonzero(places < 0)]
        raise InputError(f"There is no annotator {some(unknown)} in the run. It has {some(people, 10)}.")
    return np.isin(np.arange(len(people)), places)


def _allowed_pairs(candidates: Any, ids: pd.Index, people: pd.Index) -> tuple[sparse.csr_array, pd.Index]:
    """The pairs as a matrix, and the run's annotators followed by the newcomers."""
    if ids.nlevels > 1:
        raise InputError(
            "candidates lists single items, and a request in this run is about several. Leave it out."
        )
    if not isinstance(candidates, pd.DataFrame) or not {"item", "annotator"} <= set(candidates.columns):
        raise InputError("candidates must be a DataFrame with the columns item and annotator.")
    items, names = candidates["item"], candidates["annotator"]
    if items.hasnans or names.hasnans:
        raise InputError("Every row of candidates needs an item and an annotator.")
    units, annotators = match_ids(items, ids), match_ids(names, people)
    if (units < 0).any():
        raise InputError(f"The candidate items {some(items[units < 0].unique())} are not in the run.")
    if (new := annotators < 0).any():
        codes, newcomers = pd.factorize(names[new], sort=True)
        annotators[new], people = len(people) + codes, people.append(pd.Index(newcomers))
    return _pairs(units, annotators, (len(ids), len(people))), people
