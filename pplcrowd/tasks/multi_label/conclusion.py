"""What gold adds to a multi-label fit: corrected tags, the tags' shares, and the F1 of the labels and the model."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.figures import GOLD, MODEL, Figure, Figures
from pplcrowd.results.gold import Gold
from pplcrowd.results.prediction_powered import MODEL_DOUBT, mean_by_gold, share_by_gold, share_by_model
from pplcrowd.results.result import Result
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.multi_label.correction import corrected, fit_correction
from pplcrowd.tasks.multi_label.estimates import chosen, item_table, tick_shares
from pplcrowd.tasks.multi_label.scoring import f1
from pplcrowd.tasks.multi_label.tag_sets import TagSets, tags_of


def tag_index(labels: Annotations) -> pd.Index:
    return pd.Index(tags_of(labels.classes), name="tag")


def conclude(result: Result, corrects: bool) -> tuple[Result, Figures]:
    """With `corrects`, random gold may change the other items' tags. Otherwise it only measures them."""
    labels, gold = result.annotations, Gold.of(result.annotations)
    truth = TagSets.of(labels.classes).members()[gold.value[gold.known]].toarray() > 0
    fitted = result.probabilities.to_numpy(copy=True)
    if not gold.is_sample:
        return result, _figures(result, gold, truth, fitted, chosen(fitted), MODEL)

    fitted[gold.known] = result.extras["without_gold"]
    traits = {
        ("are more often in doubt", "are less often in doubt"): np.abs(fitted - 0.5).min(1).round(6),
        ("have fewer labels", "have more labels"): result.items["n_labels"].to_numpy(),
        ("have fewer tags", "have more tags"): fitted.sum(1).round(6),
    }
    result = replace(result, warnings=(*result.warnings, *gold.selection_warnings(traits)))
    shares, drawn = tick_shares(labels), np.flatnonzero(gold.random)
    stored, rows, unseen = fit_correction(fitted[drawn], shares[drawn], truth[gold.random[gold.known]])
    better = corrected(stored, fitted, shares)
    better[drawn[rows]] = unseen
    if not corrects:
        return result, _figures(result, gold, truth, better, chosen(fitted), GOLD)

    final = better.copy()
    final[gold.known] = truth
    before, after = (f1(chosen(each[drawn]), final[drawn] > 0) for each in (fitted, better))
    changed = np.sum((chosen(fitted) != chosen(better)).any(1) & ~gold.known)
    note = (
        f"The {len(drawn):,} random gold items corrected the probabilities, and changed the tags of {changed:,} of "
        f"the other items. In cross-validation, the fit's F1 on these gold items is {before:.2f} before the "
        f"correction and {after:.2f} after it."
    )
    result = replace(
        result,
        items=item_table(labels, final),
        extras=result.extras | stored | {"without_gold": better[gold.known]},
        notes=(*result.notes, note),
    )
    return result, _figures(result, gold, truth, better, chosen(better), GOLD)


def _figures(
    result: Result, gold: Gold, truth: np.ndarray, chance: np.ndarray, inferred: np.ndarray, basis: str
) -> Figures:
    """`chance` and `inferred` are (N, K), and `truth` has the tags of the gold items."""
    if basis == GOLD:
        shares, quality = share_by_gold(chance, truth, gold, exclusive=False), _f1_by_gold
    else:
        shares, quality = share_by_model(chance, truth, gold), _f1_by_model
    model_quality = None
    if "held_out" in result.extras:
        predicted = np.unpackbits(result.extras["held_out"], axis=1, count=chance.shape[1]) > 0
        model_quality = quality(predicted, chance, gold, truth, predicted[gold.known])
    label_quality = quality(inferred, chance, gold, truth, truth)
    return Figures(shares.shares(tag_index(result.annotations)), basis, label_quality, model_quality)


def _f1_parts(found: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """(N, 2) each item's part in the numerator and in the denominator of the micro-averaged F1."""
    return np.stack([2 * (found * chance).sum(1, dtype=float), found.sum(1) + chance.sum(1, dtype=float)], 1)


def _f1_by_gold(
    found: np.ndarray, chance: np.ndarray, gold: Gold, truth: np.ndarray, at_gold: np.ndarray
) -> Figure:
    """Of the sets `found` (N, K), of which the gold items' are replaced by `at_gold` once they have been scored."""
    expected, seen = _f1_parts(found, chance), _f1_parts(found[gold.known], truth)
    mended = (_f1_parts(at_gold, truth) - seen).sum(0) / len(found)
    top, bottom = mean_by_gold(expected, seen, gold).value + mended
    value, bottom = float(np.clip(top / max(bottom, 1e-9), 0, 1)), max(bottom, 1e-9)
    # To first order, the error of a ratio is that of the numerator less the ratio times the denominator.
    error = mean_by_gold(expected @ [[1], [-value]], seen @ [[1], [-value]], gold, unseen=1.0)
    step = float(error.high[0] - error.value[0]) / bottom
    return Figure("F1", value, max(0.0, value - step), min(1.0, value + step), GOLD)


def _f1_by_model(
    found: np.ndarray, chance: np.ndarray, gold: Gold, truth: np.ndarray, at_gold: np.ndarray
) -> Figure:
    """The same if `chance` is right, up to an error of `MODEL_DOUBT` in the log odds that the fit's sets are."""
    log_odds, values = logit(chance.clip(1e-6, 1 - 1e-6)), []
    for side in (0, -1, 1):
        surer = side * ndtri(INTERVAL[1]) * MODEL_DOUBT * np.where(found, 1, -1).astype(chance.dtype)
        parts = _f1_parts(found, expit(log_odds + surer))
        parts[gold.known] = _f1_parts(at_gold, truth)
        values.append(float(parts[:, 0].sum() / max(parts[:, 1].sum(), 1e-9)))
    return Figure("F1", values[0], values[1], values[2], MODEL)
