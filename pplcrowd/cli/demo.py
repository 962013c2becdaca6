"""pplcrowd demo"""

from pathlib import Path
from typing import Annotated

from pplcrowd.cli import options as o
from pplcrowd.cli.output import Overwrite, say

_N_TRAIN, _N_ANNOTATORS, _LABELS_PER_ITEM = 1200, 12, 3


def demo(
    out: Annotated[Path | None, o.option("--out", "Also save the run here.", "RUN")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn digits from a simulated crowd, and compare with majority vote. Needs no download."""
    import numpy as np
    import pandas as pd
    from sklearn.datasets import load_digits

    from pplcrowd.data.simulate import simulate_confusions
    from pplcrowd.estimators.classifier import CrowdClassifier
    from pplcrowd.results.folder import check_destination

    if out is not None:
        check_destination(out, overwrite)
    rng = np.random.default_rng(0)
    X, truth = load_digits(return_X_y=True)
    train, test = np.split(rng.permutation(len(X)), [_N_TRAIN])
    skill = np.linspace(0.25, 0.9, _N_ANNOTATORS)[:, None, None]
    mistakes = rng.dirichlet(np.full(10, 0.5), (_N_ANNOTATORS, 10)) * (1 - np.eye(10))
    confusions = skill * np.eye(10) + (1 - skill) * mistakes / mistakes.sum(-1, keepdims=True)
    labels = simulate_confusions(truth[train], confusions, _LABELS_PER_ITEM, random_state=0)
    print(
        f"Handwritten digits with a simulated crowd: {_N_ANNOTATORS} simulated annotators, right 25% to 90% of "
        f"the time,\ngave {_LABELS_PER_ITEM} labels to each of {_N_TRAIN:,} images. No fit sees a true label.\n",
        flush=True,
    )
    scores = {}
    for method in ("majority-vote", "auto"):
        fit = CrowdClassifier(method, random_state=0, verbose=True).fit(X[train], labels)
        inferred, predicted = fit.items_["label"] == truth[train], fit.predict(X[test]) == truth[test]
        scores[method] = {"training labels": 100 * inferred.mean(), "new images": 100 * predicted.mean()}
    scores["gain"] = {name: value - scores["majority-vote"][name] for name, value in scores["auto"].items()}
    print("\nAccuracy, %\n" + pd.DataFrame(scores).T.to_string(float_format="%.1f"))
    annotators = fit.annotators_.filter(regex="^accuracy").assign(simulated=skill.ravel())
    print("\nEach annotator's accuracy, its 90% interval, and the value that was simulated")
    print(annotators.reset_index().to_string(float_format="%.2f", index=False))
    if out is not None:
        fit.save(out, overwrite, report=True)
        say(f"The run is in {out}.")
