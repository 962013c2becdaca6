"""True labels for new items, from their votes and the annotators as they were fitted."""

import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, CrowdClassifier, CrowdRegressor, CrowdWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


def votes(rows):
    return pd.DataFrame(rows, columns=["item", "annotator", "label"])


def panel(n_items, seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, n_items, p=[0.6, 0.3, 0.1])
    slips = (rng.random((n_items, 5)) > [0.97, 0.9, 0.45, 0.45, 0.45]) * rng.integers(1, 3, (n_items, 5))
    return pd.DataFrame(
        (truth[:, None] + slips) % 3, [f"{seed}-{n}" for n in range(n_items)], list("pqrst")
    ), truth


def test_the_posterior_is_bayes_rule_with_the_crowds_mean_for_a_newcomer():
    fit = Aggregator("dawid-skene").fit(panel(300, 0)[0])
    table = fit.predict_from_labels(votes([("x", "q", 2), ("x", "r", 0), ("x", "anew", 1)]))
    confusions = fit.confusions_
    joint = fit.result_.probabilities.mean().to_numpy() * confusions.mean("annotator")[:, 1]
    joint = (
        joint
        * confusions.sel(annotator="q")[:, 2].to_numpy()
        * confusions.sel(annotator="r")[:, 0].to_numpy()
    )
    np.testing.assert_allclose(table.iloc[0, 3:].astype(float), joint / joint.sum(), rtol=1e-4)
    assert "has not seen 1 annotator ('anew')" in table.attrs["notes"][-1]
    with pytest.warns(CrowdWarning, match="None of its own"):
        fit.predict_from_labels(votes([("x", "anew", 1)]))
    with pytest.raises(InputError, match="knows nothing of the label '7'"):
        fit.predict_from_labels(votes([("x", "q", 7)]))


@pytest.mark.parametrize("method", ["auto", "glad"])
def test_a_calibrated_panel_beats_the_vote_on_tomorrows_items(method):
    (today, _), (tomorrow, truth) = panel(400, 0), panel(2000, 1)
    inferred = Aggregator(method, inference="map", random_state=0).fit(today).predict_from_labels(tomorrow)
    voted = Aggregator("majority-vote").fit_predict(tomorrow)
    assert (inferred["label"][tomorrow.index] == truth).mean() > (
        voted[tomorrow.index] == truth
    ).mean() + 0.03


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_features_settle_what_one_poor_label_cannot(task):
    rng, ids = np.random.default_rng(0), pd.Index([f"i{n}" for n in range(400)], name="item")
    truth = rng.integers(2, size=400)
    X = pd.DataFrame({"size": truth + 0.2 * rng.normal(size=400)}, ids)
    if task == "regression":
        fit, y = CrowdRegressor(inference="em"), truth[:, None] + 0.7 * rng.normal(size=(400, 3))
    else:
        fit, y = CrowdClassifier("raykar", epochs=20), truth[:, None] ^ (rng.random((400, 3)) < 0.25)
    y = pd.DataFrame(y, ids, list("pqr"))
    fit.set_params(random_state=0).fit(X, y[:200])
    alone, both = (fit.predict_from_labels(y[200:][["p"]], x)["label"][ids[200:]] for x in (None, X))
    assert np.abs(both - truth[200:]).mean() < 0.6 * np.abs(alone - truth[200:]).mean()


def test_what_gold_corrected_in_the_fit_is_corrected_in_new_items():
    """Five judges share an opinion that is often wrong, and only the gold shows that the sixth knows better."""
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=1200)
    shared = (truth ^ (rng.random(1200) < 0.25))[:, None] ^ (rng.random((1200, 5)) < 0.05)
    judged = pd.DataFrame(np.c_[shared, truth ^ (rng.random(1200) < 0.05)]).rename(index="i{:04}".format)
    fit = Aggregator(inference="map").fit(
        judged[:600], gold=pd.Series(truth, judged.index)[:100], random_gold=True
    )
    table = fit.predict_from_labels(judged)
    pd.testing.assert_frame_equal(table[:600], fit.items_, atol=1e-3, check_dtype=False)
    assert (table["label"][600:] == truth[600:]).mean() > 0.88
