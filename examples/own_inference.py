"""Fit a `CrowdModel` with a guide and an optimiser of your own, read its latents, and check it in ArviZ."""

import arviz as az
import pyro
from pyro.infer.autoguide import AutoMultivariateNormal

from pplcrowd import Aggregator, compare
from pplcrowd.analysis import to_arviz
from pplcrowd.data import CrowdData
from pplcrowd.inference import Schedule, fit_model, simulate_crowd
from pplcrowd.models import CrowdModel, OneCoin, Prevalence

crowd = simulate_crowd(OneCoin(), n_items=200, n_annotators=6, random_state=0)
data = CrowdData(crowd.labels)

# A full-rank guide sees how the latents are correlated, which the mean-field one of the estimators cannot.
model = CrowdModel(Prevalence(n_classes=3), OneCoin(), collapsed=True).build(data.sizes)
guide = fit_model(
    model,
    data,
    guide=AutoMultivariateNormal(model),
    optim=pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.985}),
    schedule=Schedule(epochs=200, batch_size=200),
)

# In place of the guide, this takes any other, or Pyro's MCMC after `run`.
found = to_arviz(model, data, guide, draws=200)
summary = az.summary(found, var_names=["accuracy"], kind="stats")
print(summary.assign(simulated=crowd.accuracy.to_numpy().round(3)))
print(az.loo(found))

# An estimator gives its latents by name and by id after any inference, here MAP.
fitted = Aggregator("one-coin", inference="map", epochs=100, random_state=0).fit(crowd.labels)
ability = fitted.latents_["ability"].to_series()
print(ability.round(2))

# Settings are compared in the same way as methods.
all_alike = Aggregator("dawid-skene", prior_accuracy=0.7, prior_strength=10_000)
ranking = compare(crowd.labels, methods={"all alike": all_alike, "each their own": "dawid-skene"})
print(ranking.round(3))
