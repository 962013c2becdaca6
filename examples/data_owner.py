# %% [markdown]
# # Clean a crowd's labels
#
# You have a file of labels on which the annotators disagree. In this tutorial you infer each item's true
# label, see whom to trust, have an expert check a few items, and train a model for new ones.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import pplcrowd
from pplcrowd import analysis

# %% [markdown]
# ## The labels
#
# The items are scikit-learn's images of four handwritten digits. The annotators are simulated, so that we can
# check the results at the end. Six of them differ in skill, Gus guesses, and Hal often calls an eight a
# three.

# %%
pixels, digit = load_digits(return_X_y=True, as_frame=True)
truth = digit.map({3: "three", 5: "five", 8: "eight", 9: "nine"}).dropna()
old, new = truth.index[:500], truth.index[500:]

skill = pd.Series(
    {"Ann": 0.9, "Bob": 0.8, "Cy": 0.7, "Di": 0.6, "Eve": 0.55, "Fay": 0.5, "Gus": 0.25, "Hal": 0.8}
)
confusions = np.array([np.where(np.eye(4), right, (1 - right) / 3) for right in skill])
confusions[-1, 0] = [0.3, 0.0, 0.0, 0.7]  # the classes are sorted: eight, five, nine, three
crowd = pplcrowd.data.simulate_confusions(truth[old], confusions, labels_per_item=5, random_state=0)
labels = crowd.to_long().assign(annotator=lambda table: skill.index[table["annotator"]])
print(labels.head(6))

# %% [markdown]
# Each row is one answer. With a file of your own, start from `labels =
# pplcrowd.read_annotations("labels.csv")`, which also [reads wide tables and the exports of labelling
# tools](../input.md).
#
# ## Infer the true labels
#
# An `Aggregator` needs only the labels. It learns how each annotator errs, and weighs their answers
# accordingly.

# %%
fit = pplcrowd.Aggregator(random_state=0).fit(labels)
print(fit.items_.head().round(2))

# %% [markdown]
# `confidence` is the probability that `label` is right. It is low where the answers conflict, or come from
# weak annotators.
#
# ## See whom to trust

# %%
analysis.plot_annotators(fit)
plt.show()

# %% [markdown]
# Each bar is a 90% interval of an annotator's accuracy. Gus is at the level of chance, so the fit gives his
# answers almost no weight. Hal's accuracy looks ordinary, but his confusion matrix shows a mistake that a
# better instruction could mend.

# %%
analysis.plot_confusion(fit, "Hal")
plt.show()

# %% [markdown]
# ## Ask an expert
#
# So far, every figure assumes that the model is right. If all the annotators shared a mistake, it would pass
# for the truth. A few [gold labels](../gold.md) from an expert guard against that. The review sheet mixes the
# most doubtful items with a random sample.

# %%
sheet = analysis.review_sheet(fit, budget=60)
print(sheet.head().to_string())
sheet["label"] = truth[sheet["item"]].to_numpy()  # the true labels stand in for the expert's

# %% [markdown]
# ## Train a model for new items
#
# A `CrowdClassifier` also takes the items' [features](../features.md), and matches them to the labels by
# their index. The filled sheet goes in as `gold`.

# %%
classifier = pplcrowd.CrowdClassifier(random_state=0).fit(pixels.loc[old], labels, gold=sheet)
print(classifier.predict_table(pixels.loc[new]).head().round(2))

# %% [markdown]
# The features improve the old items' labels too, as each item is now judged by its pixels as well as its
# votes. Here is the accuracy of each step, on the items that the expert did not see.

# %%
unchecked = old.difference(sheet["item"])
found = {
    "majority vote": pplcrowd.Aggregator("majority-vote").fit_predict(labels)[unchecked],
    "from the labels": fit.items_["label"][unchecked],
    "with features and gold": classifier.items_["label"][unchecked],
    "new images": classifier.predict_table(pixels.loc[new])["label"],
}
accuracy = pd.Series({step: (label == truth[label.index]).mean() for step, label in found.items()})
print(accuracy.round(3).to_string())

# %% [markdown]
# ## Spend the next labels well
#
# `suggest` picks the pairs of item and annotator whose answers would tell the most.

# %%
print(pplcrowd.suggest(classifier, budget=5).round(2))

# %% [markdown]
# ## Save the run
#
# The [run folder](../run-folder.md) holds the labels and the annotators as CSV files, the model, and a
# [report](../report.md) to hand on. Open `digits-run/report.html` in a browser.

# %%
classifier.save("digits-run", overwrite=True, report=True)

# %% [markdown]
# ## The same on the command line
#
# ```console
# pplcrowd fit labels.csv --out first
# pplcrowd review first --budget 60 --out sheet.csv
# pplcrowd fit first --features pixels.csv --gold sheet.csv --out run
# pplcrowd predict run --features new.csv --out predictions.csv
# pplcrowd suggest run --budget 5 --out next.csv
# ```
#
# When the answers to `next.csv` come in, [add them to the run](../new-batches.md).
