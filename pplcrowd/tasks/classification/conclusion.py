"""What gold adds to a classification fit: corrected labels, recounted annotators, the figures, and warnings."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.special import betaincinv

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, Sizes
from pplcrowd.data.notes import count
from pplcrowd.inference.em import Counts, dawid_skene, vote_shares
from pplcrowd.inference.relabel import order_by_gold
from pplcrowd.inference.settings import from_json
from pplcrowd.models.priors import stated_prior
from pplcrowd.results.figures import GOLD, Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.recipe import recounted
from pplcrowd.results.result import Result
from pplcrowd.results.tables import INTERVAL, most_likely
from pplcrowd.tasks.classification.accuracy import accuracy_posterior
from pplcrowd.tasks.classification.correction import correct
from pplcrowd.tasks.classification.figures import class_figures, figures_by_model

_SDS_IN_INTERVAL = 3.29
_ROW_STRENGTH = 2.0  # labels that the model's own confusions count for in each row
ItemTable = Callable[[Annotations, np.ndarray], pd.DataFrame]


def conclude(result: Result, corrects: bool, item_table: ItemTable) -> tuple[Result, Figures]:
    """With `corrects`, the gold may change the labels and the annotators. Otherwise it only measures them."""
    labels, gold = result.annotations, Gold.of(result.annotations)
    extras = dict(result.extras)
    hedged, result = extras.pop("hedged", None), replace(result, extras=extras)  # too large to store
    if not gold.is_sample:
        if corrects:
            final = result.probabilities.to_numpy() if hedged is None else hedged
            result = _recount_accuracy(_recount_confusions(result, final), final, gold)
        return result, figures_by_model(result, gold)

    fitted, leeway = _without_own_gold(result, gold)
    traits = {
        ("are more often in doubt", "are less often in doubt"): fitted.max(1).round(6),
        ("have fewer labels", "have more labels"): result.items["n_labels"].to_numpy(),
    }
    warnings = gold.selection_warnings(traits, most_likely(fitted))
    result = replace(result, warnings=(*result.warnings, *warnings))
    corrected, correction = correct(labels, fitted, np.where(gold.random, gold.value, -1))
    if not corrects:
        result = replace(result, extras=result.extras | {"without_gold": fitted[gold.known]})
        return result, class_figures(result, gold, corrected, most_likely(fitted), GOLD, leeway)

    final = corrected.copy()
    final[gold.known] = gold.value[gold.known, None] == np.arange(labels.n_classes)
    stored = {
        "correction": correction.weights,
        "correction_mix": correction.mix,
        "correction_support": correction.support,
    }
    result = replace(
        result,
        items=item_table(labels, final),
        extras=result.extras | stored | {"without_gold": corrected[gold.known]},
        notes=(*result.notes, _what_changed(fitted, corrected, gold)),
    )
    result = _recount_accuracy(_recount_confusions(result, final), corrected, gold)
    return result, class_figures(result, gold, corrected, most_likely(corrected), GOLD)


def _without_own_gold(result: Result, gold: Gold) -> tuple[np.ndarray, float]:
    """Probabilities (N, C) that no item's own gold went into, and the share of other labels that they change.

    A method that keeps none has the votes or Dawid and Skene's EM stand in for it, whichever is more like it.
    """
    if "without_gold" in result.extras:
        probabilities = result.probabilities.to_numpy(copy=True)
        probabilities[gold.known] = result.extras["without_gold"]
        return probabilities, 0.0
    blind = CrowdData(result.annotations)
    named = dawid_skene(blind).probabilities
    named = named[:, order_by_gold(named, torch.as_tensor(np.where(gold.random, gold.value, -1)))]
    stand_ins, others = [vote_shares(blind).numpy(), named.numpy()], ~gold.known
    changed = [np.sum((most_likely(each) != result.label_codes) & others) for each in stand_ins]
    return stand_ins[int(np.argmin(changed))], min(changed) / max(others.sum(), 1)


def _recount_confusions(result: Result, final: np.ndarray) -> Result:
    """Count the answers against the `final` probabilities (N, C), so that recalls agree with accuracies."""
    assert result.confusions is not None
    labels, fitted = result.annotations, result.confusions.to_numpy()
    stated = stated_prior(None, from_json(result.settings).get("prior_strength"), Sizes.of(labels))[1]
    strength = np.fmax(stated / labels.n_classes, _ROW_STRENGTH).astype(fitted.dtype)
    probabilities = torch.tensor(final, dtype=torch.get_default_dtype())
    counts = strength[:, None, None] * fitted
    counts += Counts(CrowdData(labels)).counts(probabilities).numpy()
    counts /= counts.sum(2, keepdims=True)
    old = result.annotators.filter(regex="^recall_")
    recalls = pd.DataFrame(counts.diagonal(axis1=1, axis2=2), old.index, old.columns, dtype=float)
    table = pd.concat([result.annotators.drop(columns=old.columns), recalls], axis=1)[
        result.annotators.columns
    ]
    return replace(result, annotators=table, confusions=result.confusions.copy(data=counts))


def _recount_accuracy(result: Result, probabilities: np.ndarray, gold: Gold) -> Result:
    labels, table, settings = result.annotations, result.annotators, from_json(result.settings)
    own_sd = (table["accuracy_high"] - table["accuracy_low"]).fillna(0).to_numpy() / _SDS_IN_INTERVAL
    stated = stated_prior(settings.get("prior_accuracy"), settings.get("prior_strength"), Sizes.of(labels))
    beta = accuracy_posterior(
        labels, probabilities, gold, own_sd**2, stated, result.extras.get("discount_sd", (0, 0))[1]
    )
    table = table.assign(accuracy=beta[0] / beta.sum(0))
    if result.posterior is None:
        return replace(result, annotators=table)
    low, high = betaincinv(beta[0], beta[1], np.array(INTERVAL)[:, None])
    table = table.assign(accuracy_low=low, accuracy_high=high)
    return replace(result, annotators=table, posterior=recounted(result.posterior, beta))


def _what_changed(fitted: np.ndarray, corrected: np.ndarray, gold: Gold) -> str:
    before, after = most_likely(fitted), most_likely(corrected)
    right_before, right_after = (np.sum((each == gold.value)[gold.random]) for each in (before, after))
    changed = int(np.sum((before != after) & ~gold.known))
    return (
        f"The {gold.random.sum():,} random gold items corrected the confidences, and changed the label of "
        f"{count(changed, 'other item')}. In cross-validation, the fit gets {right_before:,} of these gold items "
        f"right before the correction and {right_after:,} after it."
    )
