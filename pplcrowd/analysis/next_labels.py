"""Which item to send to whom next."""

import math
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pplcrowd.analysis.runs import annotator_places, check_count, review_of
from pplcrowd.data.annotations import Annotations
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
        `right` stand in place of `item`. If the run has prompts, or an annotator has compared a pair more than
        once, each row asks for that pair on a new prompt, and rows may repeat.

    Example:
        >>> votes = [["a", "a", None], ["b", "b", "b"], ["a", "b", None], ["a", "a", "a"]]
        >>> fit = pplcrowd.Aggregator(random_state=0).fit(votes)
        >>> pplcrowd.suggest(fit, 1)[["item", "annotator"]].to_numpy().tolist()
        [[2, 2]]
    """
    check_count("budget", budget)
    check_count("per_annotator", 1 if per_annotator is None else per_annotator)
    review = review_of(run)
    gain, people, allowed = review.gain(), review.labels.annotator_ids, None
    if candidates is not None:
        allowed, people = _allowed_pairs(candidates, gain.ids, people)
    available = _available(annotators, people)
    if allowed is not None:
        available &= allowed.sum(axis=0) > 0
    cap = per_annotator or max(math.ceil(budget / 10), math.ceil(2 * budget / max(1, available.sum())))
    plan = _Plan(gain, review.labels, allowed, available * min(cap, budget))
    plan.fill(budget)

    if len(plan.chosen) < budget:
        full = f" or has the {cap:,} requests that --per-annotator (per_annotator=) allows"
        warnings.warn(
            f"Found {count(len(plan.chosen), 'label')} to ask for, not {budget:,}. In every other pair of an item and "
            "an annotator, the label was given already, the item is certain, or the annotator is not available"
            f"{full if (plan.room[available] == 0).any() else ''}.",
            CrowdWarning,
            stacklevel=2,
        )
    units, who, gains = np.array(plan.chosen).reshape(-1, 3).T
    ids = gain.ids.take(units.astype(int))
    table = pd.DataFrame({"item": ids}) if ids.nlevels == 1 else ids.to_frame(index=False)
    table = table.assign(annotator=people.take(who.astype(int)), gain=gains)
    return table.sort_values("gain", ascending=False, kind="stable", ignore_index=True)


class _Plan:
    """Greedy choice, in blocks: the most doubtful units, each with the best annotators who can still take it.

    It is exactly greedy while the units fit into one block and the annotators into `width`.
    """

    def __init__(self, gain: Gain, labels: Annotations, allowed: Any, room: np.ndarray) -> None:
        self.gain, self.allowed, self.room, self.doubt = gain, allowed, room, gain.doubt.copy()
        shape = len(gain.ids), len(room)
        self.done = csr_array(shape) if gain.unit is None else _pairs(gain.unit, labels.annotator, shape)
        self.live = (self.doubt > 0) & (True if allowed is None else np.diff(allowed.indptr) > 0)
        self.model = np.minimum(np.arange(len(room)), labels.n_annotators)  # all newcomers are alike
        self.width = int(np.clip(100_000 // max(1, labels.n_classes) ** 2, 32, 128))
        self.asked: dict[int, list[int]] = defaultdict(list)
        self.chosen: list[tuple[int, int, float]] = []

    def fill(self, budget: int) -> None:
        people = np.flatnonzero(self.room)
        if len(people) > self.width and len(units := self._block()):
            sample = units[:: math.ceil(len(units) / _SAMPLE)]
            worth = np.sum([self.gain.worth(unit, self.model[people]) for unit in sample], axis=0)
            people = people[np.argsort(-worth, kind="stable")]
        while len(self.chosen) < budget and self.live.any() and self.room.any():
            goal = budget if self.live.sum() <= _BLOCK else min(budget, len(self.chosen) + _BLOCK // 4)
            self._choose(self._block(), people[self.room[people] > 0], goal)

    def _block(self) -> np.ndarray:
        units = np.flatnonzero(self.live)
        return units if len(units) <= _BLOCK else units[np.argpartition(-self.doubt[units], _BLOCK)[:_BLOCK]]

    def _options(self, unit: int, people: np.ndarray) -> np.ndarray:
        """The first of `people` that the unit may go to."""
        pairs = self.done if self.allowed is None else self.allowed
        free = np.full(len(self.room), self.allowed is None)
        free[pairs.indices[pairs.indptr[unit] : pairs.indptr[unit + 1]]] = True
        free[self.done.indices[self.done.indptr[unit] : self.done.indptr[unit + 1]]] = False
        free[self.asked.get(unit, [])] = False
        return people[free[people]][: self.width]

    def _choose(self, units: np.ndarray, people: np.ndarray, goal: int) -> None:
        options, gains = np.full((len(units), self.width), -1), np.full((len(units), self.width), -np.inf)
        for row, unit in enumerate(units.tolist()):
            free = self._options(unit, people)
            options[row, : len(free)], gains[row, : len(free)] = free, self.gain.worth(unit, self.model[free])
            self.live[unit] = len(free) > 0
        # A gain only falls as more is asked, so an old one is a bound, and is renewed when it leads.
        best, renewed = gains.max(1), np.full(len(units), len(self.chosen))
        while len(self.chosen) < goal and best[row := int(best.argmax())] > -np.inf:
            unit, column = int(units[row]), gains[row].argmax()
            if renewed[row] < len(self.chosen):
                worth = self.gain.worth(unit, self.model[options[row]])
                gains[row], renewed[row] = np.minimum(gains[row], worth), len(self.chosen)
            elif self._take(unit, who := int(options[row, column]), max(0.0, best[row])):
                gains[options == who] = -np.inf
                best = gains.max(1)
            elif self.gain.unit is not None:
                gains[row, column] = -np.inf
            best[row] = gains[row].max()

    def _take(self, unit: int, annotator: int, gain: float) -> bool:
        """Gives whether the annotator is now fully booked."""
        self.gain.ask(unit, self.model[annotator])
        if self.gain.unit is not None:
            self.asked[unit].append(annotator)
            self.doubt[unit] -= gain
        self.chosen.append((unit, annotator, gain))
        self.room[annotator] -= 1
        return not self.room[annotator]


def _pairs(units: np.ndarray, annotators: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(units), dtype=bool), (units, annotators)), shape=shape)


def _available(annotators: Any, people: pd.Index) -> np.ndarray:
    if annotators is None:
        return np.ones(len(people), dtype=bool)
    ids = list(annotators) if pd.api.types.is_list_like(annotators) else [annotators]
    if not ids:
        raise InputError("--annotators (annotators=) names nobody. Leave it out to use everyone.")
    return np.isin(np.arange(len(people)), annotator_places(ids, people))


def _allowed_pairs(candidates: Any, ids: pd.Index, people: pd.Index) -> tuple[csr_array, pd.Index]:
    """The pairs as a matrix, and the run's annotators followed by the newcomers."""
    if ids.nlevels > 1:
        raise InputError("candidates lists single items, and a request here is about several. Leave it out.")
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
