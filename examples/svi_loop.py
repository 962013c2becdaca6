"""`CrowdModel` under stock Pyro: an autoguide, `TraceEnum_ELBO` and a hand-written loop over minibatches."""

import numpy as np
import pyro
from pyro import poutine
from pyro.infer import SVI, TraceEnum_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_mean

from pplcrowd.data import CrowdData
from pplcrowd.inference import simulate_crowd, true_label_posterior
from pplcrowd.models import ConfusionMatrix, CrowdModel, Prevalence

crowd = simulate_crowd(
    ConfusionMatrix(), n_items=400, n_annotators=10, latents={"crowd": 0.0}, random_state=0
)
data = CrowdData(crowd.labels)  # for your own labels: CrowdData(pplcrowd.read_annotations("labels.csv"))

pyro.set_rng_seed(0)
model = CrowdModel(Prevalence(n_classes=3), ConfusionMatrix()).build(data.sizes)
# The true label is summed out, so the guide must not see it. The priors' means say which class is which.
guide = AutoNormal(poutine.block(model, hide=["true_label"]), init_loc_fn=init_to_mean)
svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), TraceEnum_ELBO(max_plate_nesting=1))

rng = np.random.default_rng(0)
for epoch in range(1, 31):
    losses = [svi.step(batch) for batch in data.batches(200, rng)]
    if epoch % 10 == 0:
        print(f"epoch {epoch}: loss {np.mean(losses):.0f}")

inferred = true_label_posterior(model, data, [guide.median()]).argmax(1).numpy()
accuracy = np.mean(inferred == crowd.truth)
print(
    f"{accuracy:.1%} of the inferred labels are right; the simulated annotators' are {crowd.accuracy.mean():.1%}"
)
