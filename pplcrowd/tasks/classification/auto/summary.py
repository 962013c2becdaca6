"""What `auto` found and did, for `details_` and in plain sentences."""

from typing import Any

import numpy as np

from pplcrowd.data.notes import count
from pplcrowd.errors import some
from pplcrowd.inference.cross_fit import CrossFitted
from pplcrowd.inference.problem import Problem
from pplcrowd.inference.weights import Weighing

_INFERENCE = {"svi": "EM and then SVI", "nuts": "EM and then NUTS"}


def describe(
    problem: Problem,
    weighing: Weighing,
    stated: np.ndarray,
    overlap: float,
    gold: np.ndarray,
    learned: CrossFitted | None,
) -> dict[str, Any]:
    """`overlap` is the probability that errors overlap, and `gold` (N,) is -1 but for the random gold items."""
    ids = problem.data.annotations.annotator_ids.tolist()
    ids = np.array([each if isinstance(each, int | float | str) else str(each) for each in ids], dtype=object)
    voice, one_answer = weighing.groups(), weighing.one_answer > 0.5
    groups = [voice == each for each in np.flatnonzero(np.bincount(voice) > 1)]
    details: dict[str, Any] = {
        "annotator_groups": [ids[group].tolist() for group in groups],
        "copies_found": [ids[group].tolist() for group in groups if np.ptp(stated[group])],
        "rules": ids[one_answer & (weighing.worth >= 0.25)].tolist(),
        "one_answer_accounts": ids[one_answer & (weighing.worth < 0.25)].tolist(),
        "chance_of_overlap": overlap,
    }
    if learned is not None:
        details["classifiers"] = [{"name": name} | scores for name, scores in learned.scores.items()]
        details |= {} if learned.used else {"features_ignored": True}
    how, n_gold = _INFERENCE.get(problem.inference, "EM"), int((gold >= 0).sum())
    update = problem.inference.upper() if problem.inference in _INFERENCE else "Laplace's approximation"
    sentences = [
        f"The vote was averaged with the one-coin, MACE and Dawid-Skene models, which were fitted by {how}.",
        f"The calibration was updated with {count(n_gold, 'random gold item')}, by {update}."
        if n_gold
        else "With no random gold, the calibration is its prior, which was learned from other crowds.",
        f"The labels give a chance of {overlap:.0%} that annotators err on the same items, as most real crowds do. "
        "The higher it is, the lower the confidences and the wider the intervals.",
    ]
    if rules := details["rules"]:
        sentences.append(
            f"There are {count(len(rules), 'rule')} among the annotators: each keeps to one answer, and informs by "
            "which items it gives it to. Only gold labels can show how precise they are."
        )
    if idle := details["one_answer_accounts"]:
        sentences.append(
            f"The labels of {some(idle, 20)} count for next to nothing, as each gives one answer whatever the item."
        )
    for group in details["annotator_groups"]:
        reason = (
            "give the same answers far more often than their agreement with the others explains"
            if group in details["copies_found"]
            else "were given as one group"
        )
        sentences.append(f"The annotators {some(group, 20)} {reason}, so together they count as one voice.")
    return {"summary": sentences + ([] if learned is None else [learned.summary])} | details
