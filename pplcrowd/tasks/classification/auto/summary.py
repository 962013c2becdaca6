"""What `auto` chose and why, in plain sentences."""

from typing import Any

import numpy as np

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.notes import count
from pplcrowd.errors import some
from pplcrowd.tasks.classification.auto.voices import Voices

_NOTABLE = 0.4  # sd on the logit scale: about 8 points of accuracy
_WAYS = {
    "ability": "overall accuracy",
    "habit": "their favourite answers",
    "mix_ups": "the classes that they mix up",
}


def voice_details(labels: Annotations, voices: Voices, stated: np.ndarray) -> dict[str, Any]:
    """The groups that count as one voice, those of them that the user did not state, and the rules; by id."""
    ids = [
        each if isinstance(each, int | float | str) else str(each) for each in labels.annotator_ids.tolist()
    ]
    groups = [np.flatnonzero(voices.voice == each) for each in np.flatnonzero(np.bincount(voices.voice) > 1)]
    return {
        "annotator_groups": [[ids[member] for member in group] for group in groups],
        "copies_found": [[ids[member] for member in group] for group in groups if np.ptp(stated[group])],
        "rules": [ids[each] for each in np.flatnonzero(voices.rule)],
    }


def explain(details: dict[str, Any], n_people: float, overlap_measured: bool) -> list[str]:
    """`n_people` is the mean number of voices on an item, without the rules."""
    sentences = [_differences(details["spreads"])] if n_people > 0 else []
    if rules := details["rules"]:
        sentences.append(
            f"There are {count(len(rules), 'rule')} among the annotators: each gives only some of the classes, "
            "and else stays silent. "
            "Rules cannot check each other, so each has a vote, which counts for less the more items it fires on. "
            "Only gold labels can show how precise they are."
        )
    for group in details["annotator_groups"]:
        reason = (
            "give the same answers far more often than their agreement with the others explains"
            if group in details["copies_found"]
            else "were given as one group"
        )
        sentences.append(f"The annotators {some(group, 20)} {reason}, so together they count as one voice.")
    if details.get("started_from_votes"):
        sentences.append(
            "The labels alone said little about the annotators, so the features were used to judge them."
        )
    if classifiers := details.get("classifiers"):
        ranked = sorted(classifiers, key=lambda classifier: -classifier["share"])
        parts = "; ".join(f"{each['name']}: {each['share']:.0%}" for each in ranked)
        sentences.append(
            f"The classifier is the blend that best predicted the crowd's labels of held-out items ({parts})."
            if len(ranked) > 1
            else f"The classifier is a {ranked[0]['name']}, trusted as far as it predicted the crowd's labels of "
            "items that it had not seen."
        )
    if details.get("features_ignored"):
        sentences.append(
            "It did not clearly beat chance, so the inferred labels rest on the crowd alone. "
            "Do not rely on its predictions for new items."
        )
    if local := details.get("local_skill"):
        sentences.append(
            "Annotators are better on some kinds of item than on others, so that is modelled."
            if local["used"]
            else "Annotators' skill did not clearly depend on the kind of item, so that is left out."
        )
    typical, rho = round(n_people), details["dependence"]
    if typical > 1 and rho > 0.1:
        reason = (
            "Annotators' errors overlap"
            if overlap_measured
            else "These labels cannot show whether annotators tend to err on the same items. In real crowds they do"
        )
        worth = typical / (1 + rho * typical)
        sentences.append(
            f"{reason}, so {typical} votes count as {worth:.1f} independent ones in the confidences."
        )
    elif typical > 1:
        sentences.append("The annotators seem to err independently, so their votes count almost in full.")
    return sentences


def _differences(spreads: dict[str, float]) -> str:
    ways = " and in ".join(_WAYS[name] for name, spread in spreads.items() if spread > _NOTABLE)
    if not ways:
        return "The annotators are much alike, so each one's estimate leans on the crowd's."
    return f"The annotators differ mainly in {ways}; in other ways each is taken to be like the crowd."
