# %% [markdown]
# # Inspect a posterior
#
# In this tutorial you fit a Bayesian Dawid–Skene model, question its posterior in ArviZ, and catch a broken
# assumption with a posterior predictive check. Then you fit the same [model](../model.md) with your own SVI
# loop in Pyro.

# %%
import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
from pyro.infer import SVI, TraceEnum_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_mean

from pplcrowd import Aggregator
from pplcrowd.analysis import check_agreement, to_arviz
from pplcrowd.data import CrowdData
from pplcrowd.inference import simulate_crowd, true_label_posterior
from pplcrowd.models import ConfusionMatrix, CrowdModel, Prevalence

# %% [markdown]
# ## Simulate a crowd
#
# Each item $i$ has a true class $t_i$, and each annotator $r$ has a confusion matrix $\pi_r$:
#
# $$t_i \sim \operatorname{Categorical}(\rho), \qquad y_{ir} \sim \operatorname{Categorical}(\pi_r[t_i])$$
#
# We draw eight annotators from the model's prior, with the crowd's mean skill held at its prior mean. A ninth
# breaks the assumption that annotators are independent, by copying 60 answers from the first.

# %%
crowd = simulate_crowd(ConfusionMatrix(), n_items=300, n_annotators=8, latents={"crowd": 0.0}, random_state=1)
honest = crowd.labels.to_long().assign(annotator=lambda table: "a" + table["annotator"].astype(str))
copied = honest[honest["annotator"] == "a0"].head(60).assign(annotator="copier")
labels = pd.concat([honest, copied])

# %% [markdown]
# ## Fit it, and read the posterior
#
# The true classes are summed out, and SVI fits a mean-field normal guide to the rest. With `inference="nuts"`
# the code below stays the same, and `az.summary` can then also give R-hat and the effective sample size.

# %%
fit = Aggregator("dawid-skene", inference="svi", random_state=0).fit(labels)
draws = fit.to_arviz()
print(az.summary(draws, var_names=["accuracy"], kind="stats"))

# %%
az.plot_forest(draws, var_names=["accuracy"], combined=True)
plt.show()

# %% [markdown]
# The draws carry your ids and class names as coordinates, so a question about the annotators is a line of
# xarray.

# %%
accuracy = draws["posterior"]["accuracy"]
better = (accuracy.sel(annotator="a1") > accuracy.sel(annotator="a2")).mean()
print(f"a1 is more accurate than a2 with probability {float(better):.2f}")

# %% [markdown]
# ## Check the model
#
# `check_agreement` compares how often each pair of annotators agrees with how often it does in the posterior
# predictive.

# %%
pairs = check_agreement(fit)
excess = pairs["observed"] - pairs["predicted"]
suspects = excess.idxmax()
print(pairs.loc[excess.nlargest(3).index].round(2).to_string())

_, axes = plt.subplots(figsize=(5.5, 4.5))
axes.hlines(pairs["observed"], pairs["predicted_low"], pairs["predicted_high"], alpha=0.4)
axes.plot(pairs["predicted"], pairs["observed"], "o", markersize=4)
axes.axline((0.5, 0.5), slope=1, color="grey", linewidth=1)
axes.annotate(" and ".join(suspects), (pairs.loc[suspects, "predicted"], 0.96), ha="center")
axes.set(xlabel="predicted agreement, with its 90% interval", ylabel="observed agreement")
plt.show()

# %% [markdown]
# One pair agrees far more than the model can explain. The model takes their agreement for skill, and counts
# the same answer twice. Leave the copier out, or use [the default method](../auto.md), which looks for
# copies.
#
# ## Write your own SVI loop
#
# `CrowdModel` is an ordinary `PyroModule`. Here it is trained on the eight honest annotators with a stock
# guide, loss and optimiser. The guide must not see the site `true_label`, which is enumerated. It starts at
# the priors' means, because from a random start the classes could swap names.

# %%
pyro.set_rng_seed(0)
data = CrowdData(crowd.labels)
model = CrowdModel(Prevalence(n_classes=3), ConfusionMatrix()).build(data.sizes)
guide = AutoNormal(pyro.poutine.block(model, hide=["true_label"]), init_loc_fn=init_to_mean)
svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), TraceEnum_ELBO(max_plate_nesting=1))

rng = np.random.default_rng(0)
losses = [svi.step(batch) for epoch in range(40) for batch in data.batches(150, rng)]

_, axes = plt.subplots(figsize=(5.5, 3))
axes.plot(losses)
axes.set(xlabel="step", ylabel="negative ELBO")
plt.show()

# %% [markdown]
# `true_label_posterior` recovers the classes that were summed out, and `to_arviz` gives your own guide the
# same ArviZ groups as an estimator's.

# %%
inferred = true_label_posterior(model, data, [guide.median()]).argmax(1).numpy()
share_right = np.mean(inferred == crowd.truth)
print(f"{share_right:.1%} of the inferred labels are right")

summary = az.summary(to_arviz(model, data, guide, draws=200), var_names=["accuracy"], kind="stats")
print(summary.assign(simulated=crowd.accuracy.to_numpy().round(3)))

# %% [markdown]
# [Posteriors](../posteriors.md) lists every variable, shows how to state priors, and measures how often the
# intervals hold. [Extending](../extending.md#with-stock-pyro) has the recipes for `NUTS` and `Predictive`.
