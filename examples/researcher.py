# %% [markdown]
# # Try a new annotator model
#
# In this tutorial you write an annotator model, check it, recover its parameters from a simulation, and rank
# it against published methods. You write only its priors and its likelihood. Inference, minibatches and gold
# labels come from the [crowd model](../model.md) that it plugs into.

# %%
import arviz as az
import matplotlib.pyplot as plt
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample

import pplcrowd
from pplcrowd.inference import check_annotator_model, simulate_crowd
from pplcrowd.models import AnnotatorModel

# %% [markdown]
# ## Write the model
#
# Suppose that the classes are grades, and that graders seldom miss by much. Grader $r$ has a leniency $b_r$
# and a sharpness $s_r$, and gives the grade $y$ to an item of true grade $t$ with the probability
#
# $$p(y \mid t, r) \propto \exp\left(-s_r (y - t - b_r)^2\right)$$
#
# `build` states the priors. `log_prob` gets a vector of labels, and returns the log probability of each under
# every true grade.


# %%
class Grader(AnnotatorModel):
    """Each annotator is harsh or lenient, and near misses are likelier than far ones."""

    def build(self, sizes):
        each = [sizes.n_annotators]
        self.leniency = PyroSample(dist.Normal(0.0, 0.4).expand(each).to_event(1))
        self.sharpness = PyroSample(dist.LogNormal(0.3, 0.5).expand(each).to_event(1))

    def log_prob(self, label, context):
        grades = torch.arange(self.sizes.n_classes, device=label.device)
        miss = grades - grades[:, None] - self.leniency[:, None, None]  # (annotator, true, given)
        log_confusion = (-self.sharpness[:, None, None] * miss**2).log_softmax(-1)
        return log_confusion[context.annotator, :, label]  # (label, true)


# %% [markdown]
# ## Check it
#
# A swapped axis or a missing normalisation seldom raises an error. `check_annotator_model` looks for such
# faults on simulated data.

# %%
check = check_annotator_model(Grader())
print(check)

# %% [markdown]
# ## Simulate and recover
#
# The same class simulates a crowd and fits one. Pass it to an estimator in place of a method's name.
# It is fitted by SVI, here with fewer epochs and draws than by default, to keep the tutorial quick.

# %%
crowd = simulate_crowd(Grader(), n_items=200, n_annotators=10, n_classes=5, random_state=0)
fit = pplcrowd.Aggregator(Grader(), epochs=100, draws=200, random_state=0).fit(crowd.labels)

simulated = crowd.latents["annotators.leniency"].numpy()
leniency = fit.to_arviz()["posterior"]["leniency"]
low, middle, high = leniency.quantile([0.05, 0.5, 0.95], ["chain", "draw"]).to_numpy()

_, axes = plt.subplots(figsize=(5, 4.5))
axes.errorbar(simulated, middle, [middle - low, high - middle], fmt="o")
axes.axline((0, 0), slope=1, color="grey", linewidth=1)
axes.set(xlabel="simulated leniency", ylabel="inferred leniency, with its 90% interval")
plt.show()

# %% [markdown]
# The tables and plots of the built-in methods work too, because every annotator model implies a confusion
# matrix. This is the most lenient grader's.

# %%
pplcrowd.analysis.plot_confusion(fit, int(middle.argmax()))
plt.show()

# %% [markdown]
# ## Compare it with the literature
#
# `pplcrowd.compare` holds out some of the crowd's labels and ranks the methods by how well they predict them.
# It needs no true labels. Where you have some, pass them as `gold` to add the accuracy, and no fit will see
# them.

# %%
methods = {"grader": fit, "dawid-skene": "dawid-skene", "mace": "mace", "bwa": "bwa"}
ranking = pplcrowd.compare(crowd.labels, methods=methods, gold=crowd.truth)
print(ranking.round(3).to_string())

# %% [markdown]
# `score` is the mean log probability of a held-out label, and `gain` is its lead over majority vote.
# `gold_inferred` is the accuracy of the inferred labels. Each has its standard error beside it.
#
# Fits that have a posterior can also be ranked in ArviZ, which estimates the likelihood of each item when it
# is left out.

# %%
one_coin = pplcrowd.Aggregator("one-coin", epochs=100, draws=200, random_state=0).fit(crowd.labels)
by_item = az.compare({"grader": fit.to_arviz(), "one-coin": one_coin.to_arviz()})
print(by_item.iloc[:, :4].round(1))

# %% [markdown]
# A model ought to win on a crowd that was drawn from it, so the real test is a real crowd. [The
# benchmark](../../experiments/benchmark.md) has the figures to beat. `CrowdClassifier(Grader())` trains a
# network along with your model, and [Extending](../extending.md) shows how to let it read the items' features.
