"""Labels keep arriving: score a new batch with the panel as it was fitted, and then learn from that batch too."""

import numpy as np
import pandas as pd

from pplcrowd import Aggregator, Annotations
from pplcrowd.data import simulate_uniform

# Six simulated judges label 600 items over two days. Two are good, three are poor and the last one guesses.
truth = pd.Series(np.random.default_rng(0).choice(["no", "unsure", "yes"], 600)).add_prefix("item ")
labels = simulate_uniform(
    truth, accuracies=[0.95, 0.9, 0.5, 0.5, 0.5, 0.34], coverage=1, random_state=0
).to_long()
is_monday = labels["item"].isin(truth.index[:400])
monday, tuesday, guesser = labels[is_monday], labels[~is_monday], labels["annotator"].max()

first = Aggregator(random_state=0)
first.fit(Annotations.from_long(monday).without_annotators(guesser), gold=truth[:10])

# Nothing is trained here. The guesser stays out, and each of the others counts as they did on Monday.
scored = first.predict_from_labels(tuesday)
voted = Aggregator("majority-vote").fit_predict(tuesday)
accuracy, vote_accuracy = ((found == truth[found.index]).mean() for found in (scored["label"], voted))
print(f"{accuracy:.1%} of Tuesday's labels are right, against {vote_accuracy:.1%} for the vote.")

# Now learn from both days. `start_from` also takes the folder of a saved run.
second = Aggregator(random_state=0).fit(tuesday, start_from=first, append=True)
print(*second.result_.notes, sep="\n")
