"""The figures of a fit that its reader asks for first, each with a 90% interval and what it rests on."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.data.notes import count
from pplcrowd.results.facts import Facts, facts_of
from pplcrowd.results.gold import PASSED_OVER
from pplcrowd.results.means import Means, Numbers, Z, group_means
from pplcrowd.results.result import Result

GOLD, MODEL = "gold", "model"
"""What an interval rests on: random gold for all the items, or for some the assumption that the model is right."""
FIGURES = "figures"
"""The key of `Result.details` under which a run stores its `Figures`."""
_SINGLE = ("label_quality", "model_quality", "wrong")
_TIE_BREAK = 1e-3  # what an item's gold counts for beside the experts' labels that it came from


@dataclass(frozen=True)
class Figure:
    name: str
    """What is measured, such as "accuracy"."""
    value: float
    low: float
    high: float
    basis: str
    """`GOLD` or `MODEL`."""

    def widened(self, sd: float, most: float = 1.0) -> "Figure":
        """With a further, independent error. The figure lies between 0 and `most`."""
        below, above = np.hypot([self.value - self.low, self.high - self.value], Z * sd).tolist()
        return replace(self, low=max(0.0, self.value - below), high=min(most, self.value + above))

    def scaled(self, name: str, factor: float, offset: float = 0.0) -> "Figure":
        low, high = sorted([offset + factor * self.low, offset + factor * self.high])
        return Figure(name, offset + factor * self.value, low, high, self.basis)


Qualities = tuple[Figure | None, Figure | None, Figure | None]


@dataclass(frozen=True)
class Figures:
    """A figure is None where the task or the method cannot give it."""

    shares: pd.DataFrame | None = None
    """share, share_low and share_high, as shares.csv."""
    shares_basis: str = MODEL
    label_quality: Figure | None = None
    """Of the inferred labels of all the items, those fixed by gold included."""
    model_quality: Figure | None = None
    """Of the predictions for new items that are like the fitted ones."""
    wrong: Figure | None = None
    """How many of the inferred labels are wrong; for sets of tags, how many tags are missing or extra."""
    caveat: str = ""
    """Sentences on the items that the random gold does not stand for, if there are any."""

    def to_json(self) -> dict[str, Any]:
        """Without the shares' index, which follows from the classes."""
        stored: dict[str, Any] = {"shares_basis": self.shares_basis, "caveat": self.caveat}
        if self.shares is not None:
            stored["shares"] = self.shares.to_dict("list")
        return stored | {name: asdict(getattr(self, name)) for name in _SINGLE if getattr(self, name)}

    @classmethod
    def from_json(cls, stored: dict[str, Any], index: pd.Index) -> "Figures":
        shares = pd.DataFrame(stored["shares"], index) if "shares" in stored else None
        single: Any = {name: Figure(**stored[name]) for name in _SINGLE if name in stored}
        return cls(shares, stored["shares_basis"], caveat=stored.get("caveat", ""), **single)


def conclude(result: Result) -> Result:
    """A method's result with all the gold in its items, its figures, and any warning about the gold."""
    facts = facts_of(lay_over(result))
    figures, result = _figures(facts), facts.result
    return replace(
        result,
        details=result.details | {FIGURES: figures.to_json()},
        notes=(*result.notes, figures.caveat) if figures.caveat else result.notes,
        warnings=tuple(dict.fromkeys([*result.warnings, *_selection_warnings(facts)])),
    )


def figures_of(result: Result) -> Figures:
    """Those that the run stores. Where it has no more than the shares, the others are worked out."""
    facts, stored = facts_of(result), result.details.get(FIGURES, {})
    if "shares_basis" in stored:
        return Figures.from_json(stored, facts.names)
    found = _figures(facts)
    return replace(found, shares=pd.DataFrame(stored["shares"], facts.names)) if stored else found


def lay_over(result: Result) -> Result:
    """The result with the gold that its method did not see."""
    facts, labels = facts_of(result), result.annotations
    if labels.gold is None or facts.fits_all_gold:
        return result
    known, extras, old = facts.gold.known, dict(result.extras), result.items
    # What the method found for the items whose gold it did not see is their value without gold.
    stored = extras.get("without_gold", np.zeros(0))
    seen = known if result.has_features and not len(stored) else facts.gold.random
    if len(stored) == seen.sum() < known.sum():
        blind = facts.expected[known]
        blind[seen[known]] = stored.reshape(len(stored), blind.shape[1])
        extras["without_gold"] = blind[:, 0] if labels.classes is None else blind

    new = facts.table(old.index[known], _gold_beliefs(facts))
    new = pd.concat([new, old[known].drop(columns=new.columns)], axis=1)[old.columns].astype(old.dtypes)
    items = pd.concat([old[~known], new]).iloc[np.argsort(np.argsort(known, kind="stable"))]
    return replace(result, items=items.set_axis(old.index), extras=extras)


def _gold_beliefs(facts: Facts) -> np.ndarray:
    """(G, K) the true values of the gold items or, where experts gave them, the shares of their votes."""
    labels, experts, marks = facts.labels, facts.labels.experts, facts.labels.origin.marks
    if experts is None or labels.classes is None:
        return facts.truth
    item = match_ids(experts.item_ids, labels.item_ids)[experts.item]
    label = match_classes(np.asarray(experts.classes), labels.classes)[experts.label]
    theirs = match_ids(marks.index[marks["expert"]], labels.item_ids)
    used = (item >= 0) & (label >= 0) & np.isin(item, theirs)
    votes = facts.mean_label(item[used], label[used])[facts.gold.known]
    has_votes = np.isin(np.flatnonzero(facts.gold.known), item[used])[:, None]
    return facts.truth + has_votes * (votes - facts.truth) * (1 - _TIE_BREAK)


def basis_of(means: Means) -> str:
    return GOLD if means.n_gold.any() and not means.n_on_model.any() else MODEL


def mean_figure(name: str, numbers: Numbers, facts: Facts) -> Figure:
    """The mean of one number over all the items."""
    means = group_means(numbers, facts.gold)
    low, high = means.interval.ravel().tolist()
    return Figure(name, float(means.value[0, 0]), low, high, basis_of(means))


def mean_losses(facts: Facts) -> tuple[Figure, Figure | None]:
    """The mean loss of the result's labels, and that of the model on new items."""
    numbers, n_items, most = facts.losses(facts.decide(facts.blind)), facts.labels.n_items, facts.bounds[1]
    # The result has the gold items right, whatever it would have said of them.
    found = mean_figure("loss", numbers, facts).scaled("loss", 1, -float(numbers.truth.sum()) / n_items)
    leeway = 0.0 if "without_gold" in facts.result.extras else facts.distance(facts.blind)
    value, low, high = np.clip([found.value, found.low - leeway, found.high + leeway], 0, most).tolist()
    found = replace(found, value=value, low=low, high=high)
    if (answers := facts.held_out()) is None:
        return found, None
    numbers = facts.losses(answers)
    # The fitted items are themselves a sample of those to come.
    luck = (numbers.predicted.var() + numbers.variance.mean() + numbers.step / n_items) / n_items
    return found, mean_figure("loss", numbers, facts).widened(float(np.sqrt(luck)), most)


def _figures(facts: Facts) -> Figures:
    figures = Figures(None, MODEL, *facts.qualities())
    if not facts.has_shares:
        return figures
    means = group_means(facts.numbers(), facts.gold)
    low, high = means.interval[:, 0]
    shares = pd.DataFrame({"share": means.value[0], "share_low": low, "share_high": high}, facts.names)
    return replace(figures, shares=shares, shares_basis=basis_of(means), caveat=uncovered_note(facts))


def uncovered_note(facts: Facts) -> str:
    gold = facts.gold
    if not gold.is_sample or not (lacking := ~gold.covered & ~gold.known).any():
        return ""
    strata = np.unique(gold.stratum[lacking])
    batches = strata[strata != PASSED_OVER]
    parts = [f"batch {', '.join(map(str, batches))}, where the first is batch 0"] if len(batches) else []
    parts += ["the targeted rows of the sheet that have no label"] if PASSED_OVER in strata else []
    return (
        f"No random gold stands for {count(int(lacking.sum()), 'item')} ({'; '.join(parts)}). Their part of each "
        "figure rests on the model, and the intervals are wider for it. `pplcrowd review` draws from them."
    )


def _selection_warnings(facts: Facts) -> list[str]:
    if not facts.gold.is_sample or not facts.has_shares or facts.unit is not None:
        return []
    n_labels = np.bincount(facts.labels.item, minlength=facts.labels.n_items)
    traits = facts.traits() | {("have fewer labels", "have more labels"): n_labels}
    return facts.gold.selection_warnings(traits, facts.decide(facts.votes) if facts.sum_to_one else None)
