"""From EM's last fit to the tables, the posterior and the model that is stored."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy import special, stats
from torch import Tensor

from pplcrowd.data.batch import to_device
from pplcrowd.inference.draws import posterior_draws
from pplcrowd.inference.relabel import with_gold
from pplcrowd.models.crowd import CrowdModel, clamp
from pplcrowd.models.label_model import Values
from pplcrowd.models.predictors.base import FixedPredictor
from pplcrowd.results.latents import named_latents
from pplcrowd.results.result import Estimates
from pplcrowd.results.tables import INTERVAL
from pplcrowd.tasks.classification.auto import confidence
from pplcrowd.tasks.classification.auto.em import AnchoredEM, Crowd
from pplcrowd.tasks.classification.auto.posterior import accuracy_variance, fitted_model, laplace_guide
from pplcrowd.tasks.classification.auto.summary import explain
from pplcrowd.tasks.classification.auto.tally import normalise
from pplcrowd.tasks.classification.estimates import lazy_posterior, model_estimates, point_estimates


@dataclass(frozen=True)
class Conclusion:
    estimates: Estimates
    model: CrowdModel
    latents: Values


def conclude(em: AnchoredEM, crowd: Crowd, details: dict[str, Any], temper: bool) -> Conclusion:
    """Discount the votes, and add the measurements behind that to `details`."""
    problem, gold = em.problem, em.data.labels.gold
    # The task corrects the probabilities by the gold, and for that needs them from a fit that was blind to it.
    data = em.data.replace(gold=None) if crowd.log_shares is None else em.data
    confusions, beliefs = (
        crowd.departures.confusions(),
        normalise(clamp(crowd.log_joint, data.labels.gold))[0],
    )
    overlap = confidence.Overlap.of(data, em.voices, confusions.diagonal(dim1=1, dim2=2), beliefs)
    rho, n_people = overlap.dependence() if temper else 0.0, to_device(em.voices.n_people, data.device)
    if crowd.log_shares is None:
        logits = confidence.discounted(crowd.log_prior, crowd.evidence, n_people, rho)
        logits = confidence.keep_undisputed(
            logits, crowd.evidence, em.alone | data.undisputed, em.votes.argmax(1)
        )
        model = fitted_model(em, crowd, rho)
    else:
        # The classifier learned from the crowd and errs along with it, which no residual shows.
        rho = max(rho, temper * confidence.USUAL_DEPENDENCE)
        logits = confidence.with_classifier(crowd.log_prior, crowd.evidence, crowd.log_shares, n_people, rho)
        hidden = None if crowd.local is None else crowd.local.hidden
        model = fitted_model(em, crowd, rho, FixedPredictor(crowd.log_prior, hidden))
    unclamped = normalise(logits)[0]
    probabilities, shares = with_gold(unclamped, gold), beliefs.mean(0)

    guide = laplace_guide(em, crowd, model)
    guide.point = problem.inference == "map"
    draws = posterior_draws(problem, model, guide, data.replace(weight=crowd.taught))
    if problem.inference == "nuts" or crowd.local is not None:  # their confusions have no closed form
        estimates = model_estimates(model, data, draws, problem.inference, probabilities)
    else:
        estimates = point_estimates(data.annotations, probabilities, confusions)
        estimates = replace(estimates, latents=named_latents(model, data.annotations, guide.median()))
        accuracy = (confusions.diagonal(dim1=1, dim2=2) @ shares).cpu().double().numpy()
        estimates.annotators["accuracy"] = accuracy
        if not guide.point:
            variance = accuracy_variance(crowd, confusions, shares).cpu().double().numpy()
            estimates.annotators[["accuracy_low", "accuracy_high"]] = _interval(accuracy, variance)
            posterior = lazy_posterior(model, data, draws, problem.inference, beliefs)
            estimates = replace(estimates, posterior=posterior)

    details |= {"spreads": crowd.departures.spreads(), "dependence": rho}
    details["residual_correlation"] = overlap.correlation
    details["overlap"] = {
        name: value if np.isfinite(value) else None for name, value in asdict(overlap).items()
    }
    details = {"summary": explain(details, float(em.voices.n_people.mean()), overlap.is_measured())} | details
    # Discounting pulls the probabilities' mean towards equal shares, so the shares come from before it.
    extras = {"shares": shares.cpu().numpy()}
    extras |= _doubt_about_discount(em, with_gold(beliefs, gold), probabilities, overlap.relative_sd())
    if crowd.log_shares is not None:
        extras["classifier_shares"] = crowd.log_shares.exp().cpu().numpy()
    if gold is not None:
        extras["without_gold"] = unclamped[gold >= 0].cpu().numpy()
    return Conclusion(replace(estimates, details=details, extras=extras), model, guide.median())


def _doubt_about_discount(
    em: AnchoredEM, full: Tensor, discounted: Tensor, doubt: float
) -> dict[str, np.ndarray]:
    """From the probabilities (N, C) before and after the discount, and the relative sd of its size.

    Where the labels cannot measure the discount, annotators are judged against the probabilities `hedged` half way
    between the two. `discount_sd` has the sds that the doubt adds to the mean confidence and the crowd's accuracy.
    """
    item, label, hedge = em.data.labels.item, em.data.labels.label, min(doubt, 0.5)
    of_confidence = min(doubt, 1) * (full.amax(1) - discounted.amax(1)).mean()
    of_accuracy = hedge * (full[item, label] - discounted[item, label]).mean()
    sds = np.abs([float(of_confidence), float(of_accuracy)])
    return {"hedged": discounted.lerp(full, hedge).cpu().numpy(), "discount_sd": sds}


def _interval(accuracy: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(R, 2) normal on the logit scale."""
    accuracy = accuracy.clip(1e-6, 1 - 1e-6)[:, None]
    sd = np.sqrt(variance)[:, None] / (accuracy * (1 - accuracy))
    return special.expit(special.logit(accuracy) + stats.norm.ppf(INTERVAL) * sd)
