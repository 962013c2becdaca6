# %% [markdown]
# # Find out which system is better
#
# You have several AI systems, a panel of model judges, and time for a few hundred human verdicts. In this
# tutorial you estimate each system's rate of right answers, with intervals that hold even though the judges favour
# one of them.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pplcrowd
from pplcrowd import analysis

# %% [markdown]
# ## The verdicts
#
# Everything here is simulated, so that we can check the results. Four systems answer the same 500 prompts, and
# three judges say whether each answer is right. The weakest system, Dune, writes so confidently that all the judges
# pass 60% of its wrong answers.

# %%
rng = np.random.default_rng(0)
skill = pd.Series({"Alder": 0.7, "Birch": 0.6, "Cedar": 0.1, "Dune": -0.2})
answers = pd.MultiIndex.from_product([skill.index, range(500)], names=["system", "prompt"]).to_frame(
    index=False
)
answers["item"] = answers["system"] + "-" + answers["prompt"].astype(str)
difficulty = 0.8 * rng.normal(size=500)[answers["prompt"]] + 0.6 * rng.normal(size=2000)
is_right = difficulty < answers["system"].map(skill)
truth = pd.Series(np.where(is_right, "right", "wrong"), answers["item"])

looks_right = is_right | ((answers["system"] == "Dune") & (rng.random(2000) < 0.6))
labels = pd.concat(
    answers.assign(
        annotator=judge, label=np.where(looks_right ^ (rng.random(2000) < slips), "right", "wrong")
    )
    for judge, slips in {"large": 0.04, "medium": 0.1, "small": 0.25}.items()
)
print(labels.head(3).to_string(index=False))

# %% [markdown]
# Each row is one verdict. The fit keeps the other columns, here `system` and `prompt`. With a file of your own, start
# from `labels = pplcrowd.read_annotations("verdicts.csv")`.
#
# ## What the judges say

# %%
passed = (labels["label"] == "right").groupby(labels["system"]).mean()
print(passed.round(2).to_string())

# %% [markdown]
# The judges put Dune among the best. No model of the judges can notice this, because they agree with each other. It
# takes some true labels, which are called gold.
#
# ## Draw the gold
#
# Ask for a random sheet with equally many answers of each system. A person fills in its column `label`; here the
# simulation does.

# %%
first = pplcrowd.Aggregator(random_state=0).fit(labels)
sheet = analysis.review_sheet(first, 240, by="system", random=True)
sheet["label"] = truth[sheet["item"]].to_numpy()
fit = pplcrowd.Aggregator(random_state=0).fit(labels, gold=sheet)

# %% [markdown]
# The sheet records how it was drawn. If you draw the items yourself, pass `random_gold=True`: without that, gold only
# fixes its own items.
#
# ## Estimate each system

# %%
found = pplcrowd.estimate(fit, by="system", paired_by="prompt")
rates = found.groups[found.groups["class"] == "right"].set_index("group")
rates["true"] = is_right.groupby(answers["system"]).mean()
print(rates[["estimate", "low", "high", "rank_low", "rank_high", "true"]].round(2))

# %%
errors = [rates["estimate"] - rates["low"], rates["high"] - rates["estimate"]]
plt.figure(figsize=(6, 2.4))
plt.errorbar(rates["estimate"], rates.index, xerr=errors, fmt="o", label="with gold")
plt.plot(passed, passed.index, "x", label="judges alone")
plt.xlabel("share of right answers")
plt.legend()
plt.show()

# %% [markdown]
# Each system is corrected by its own gold, so Dune falls to the bottom. The intervals are 90% intervals, so expect
# one in ten to miss.
#
# ## Which differences are real?
#
# `differences` is about these 500 prompts. `in_general` also allows for the luck of having these prompts and not
# others, which pairing by prompt keeps small.

# %%
general = found.in_general[found.in_general["class"] == "right"]
print(general.drop(columns="class").round(2).to_string(index=False))

# %% [markdown]
# A difference that is not `real` may still exist. `more_gold` says about how many more random labels would halve a
# system's interval, or settle a difference on these prompts if it is as large as it now looks.

# %%
more = found.more_gold[found.more_gold["class"] == "right"]
print(more.drop(columns="class").fillna("").to_string(index=False))

# %% [markdown]
# ## Where do the judges go wrong?

# %%
print(found.annotators.pivot(index="annotator", columns="group", values="accuracy").round(2))

# %% [markdown]
# Every judge is less accurate on Dune, so adding more judges like them would not have helped.
#
# ## On the command line
#
# ```console
# pplcrowd fit verdicts.csv --out first
# pplcrowd review first --budget 240 --by system --random --out sheet.xlsx
# pplcrowd fit first --gold sheet.xlsx --by system --paired-by prompt --out second
# pplcrowd estimate second --by system --paired-by prompt --out tables
# ```
#
# The third command puts the estimates into `second/report.html`. [Comparing systems](../systems.md) also covers
# ratings, leaderboards and experts who disagree.
