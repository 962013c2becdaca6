"""A tour of a posterior: intervals, a forest plot, leave-one-out and a predictive check.

python examples/arviz_tour.py [FOLDER FOR THE PLOTS]
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import pandas as pd

from pplcrowd import Aggregator
from pplcrowd.analysis import check_agreement
from pplcrowd.data import krippendorff_alpha
from pplcrowd.inference import simulate_crowd
from pplcrowd.models import ConfusionMatrix

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

# A simulated crowd of eight, and a ninth who copies 60 of the answers of a0.
crowd = simulate_crowd(ConfusionMatrix(), n_items=300, n_annotators=8, latents={"crowd": 0.0}, random_state=1)
labels = crowd.labels.to_long().assign(annotator=lambda table: "a" + table["annotator"].astype(str))
labels = pd.concat([labels, labels[labels["annotator"] == "a0"].head(60).assign(annotator="copier")])

fit = Aggregator("dawid-skene", inference="svi", random_state=0).fit(labels)  # or inference="nuts"
print(f"Krippendorff's alpha: {krippendorff_alpha(fit.result_.annotations):.2f}")
print(fit.annotators_.round(2))

data = fit.to_arviz()
print(az.summary(data, var_names=["accuracy"], kind="stats"))  # R-hat and ESS mean something for NUTS only
print(az.loo(data))

# Any question is a function of the draws, which carry the annotators' ids and the classes' names.
accuracy = data["posterior"]["accuracy"]
better = (accuracy.sel(annotator="a1") > accuracy.sel(annotator="a2")).mean()
print(f"a1 is more accurate than a2 with probability {float(better):.2f}")

az.plot_forest(data, var_names=["accuracy"], combined=True)
plt.savefig(folder / "posterior_forest.png", dpi=80, bbox_inches="tight")

pairs = check_agreement(fit)
pairs["excess"] = pairs["observed"] - pairs["predicted"]
print(pairs.nlargest(3, "excess").round(2))

_, axes = plt.subplots(figsize=(5.5, 5))
axes.hlines(pairs["observed"], pairs["predicted_low"], pairs["predicted_high"], alpha=0.4)
axes.plot(pairs["predicted"], pairs["observed"], "o", markersize=4)
axes.axline((0.5, 0.5), slope=1, color="grey", linewidth=1)
suspects = pairs["excess"].idxmax()
axes.annotate(
    " and ".join(suspects),
    pairs.loc[suspects, ["predicted", "observed"]],
    (0, -14),
    textcoords="offset points",
)
axes.set(
    xlabel="agreement that the model predicts, with its 90% interval", ylabel="observed agreement of a pair"
)
plt.savefig(folder / "posterior_agreement.png", dpi=80, bbox_inches="tight")
plt.close("all")
