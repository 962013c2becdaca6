"""What `auto` chose and why, in plain sentences."""

from typing import Any

from pplcrowd.data.batch import CrowdData

_NOTABLE = 0.4  # sd on the logit scale: about 8 points of accuracy
_WAYS = {
    "ability": "overall accuracy",
    "by_class": "the classes that they are good at",
    "errors": "the classes that they mix up",
    "habit": "their favourite answers",
}


def explain(details: dict[str, Any], data: CrowdData) -> list[str]:
    sentences = [_differences(details["spreads"])]
    if subtypes := details.get("subtypes"):
        sentences.append(_subtypes(subtypes))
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
            else f"The classifier is a {ranked[0]['name']}, weighted by how well it predicted held-out items' labels."
        )
    if details.get("features_ignored"):
        sentences.append(
            "It did not clearly beat chance, so the inferred labels rest on the crowd alone. "
            "Do not rely on its predictions for new items."
        )
    if local := details.get("local_skill"):
        measured = _measured(local)
        sentences.append(
            f"Annotators are better on some kinds of item than on others ({measured}), so that is modelled."
            if local["used"]
            else f"Letting skill depend on the item did not clearly help ({measured}), so it is left out."
        )
    typical, rho = round(data.annotations.n_labels / len(data)), details["dependence"]
    if typical > 1:
        sentences.append(
            f"Annotators' errors overlap, so {typical} votes count as {typical / (1 + rho * (typical - 1)):.1f} "
            "independent ones in the confidences."
            if rho > 0.02
            else "The annotators seem to err independently, so their votes count in full."
        )
    if factor := details.get("gold_temperature"):
        sentences.append(f"The gold labels calibrated the confidences: log odds are divided by {factor:.2f}.")
    return sentences


def _differences(spreads: dict[str, float]) -> str:
    ways = " and in ".join(_WAYS[name] for name, spread in spreads.items() if spread > _NOTABLE)
    if not ways:
        return "The annotators are much alike, so each one's estimate leans on the crowd's."
    return f"The annotators differ mainly in {ways}; in other ways each is taken to be like the crowd."


def _subtypes(verdict: dict[str, Any]) -> str:
    if verdict["used"]:
        return (
            f"Some annotators seem to err alike on certain kinds of item ({_measured(verdict)}), so the labels "
            "and confidences are averaged with those of a model that allows for it. Only gold can tell which is right."
        )
    return f"Allowing for annotators who err alike did not clearly help ({_measured(verdict)}), so it is left out."


def _measured(verdict: dict[str, Any]) -> str:
    return f"{verdict['gain']:+.3f} ± {verdict['standard_error']:.3f} nats a held-out label"
