import numpy as np
import pandas as pd
import pytest

from pplcrowd import CrowdClassifier, InputError, load

pytestmark = pytest.mark.filterwarnings("ignore:The crowd looks")


@pytest.fixture(scope="module")
def case():
    """The annotator patchy is right where x1 > 0 and guesses elsewhere."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["x0", "x1"]).rename(index="i{}".format)
    truth = X["x0"] > 0
    wide = pd.DataFrame({name: truth ^ (rng.random(400) < 0.1) for name in ("ann", "bob")})
    wide["patchy"] = truth.where(X["x1"] > 0, rng.random(400) < 0.5)
    options = {"hidden": (16,), "dropout": 0, "epochs": 60, "batch_size": 200, "learning_rate": 0.02}
    fit = CrowdClassifier("lfcx", likelihood="joint", random_state=0, **options)
    return X, fit.fit(X, wide.replace({True: "yes", False: "no"}))


def test_new_items_show_where_an_annotator_fails_also_after_loading(case, tmp_path):
    _, fit = case
    new = pd.DataFrame({"x0": [1.0, 1.0], "x1": [1.0, -1.0]}, index=["easy", "hard"])
    found = fit.transitions(new)
    assert found.dims == ("item", "annotator", "true_class", "given_class")
    np.testing.assert_allclose(found.sum("given_class"), 1, atol=1e-5)
    right = found.sel(true_class="yes", given_class="yes")
    assert right.sel(item="easy", annotator="patchy") > 0.9
    assert right.sel(item="hard", annotator="patchy") < 0.7 < right.sel(item="hard", annotator="ann")
    fit.save(tmp_path / "run")
    np.testing.assert_allclose(load(tmp_path / "run").transitions(new, "patchy"), found[:, 2:], atol=1e-6)


def test_confusions_are_their_average_over_the_training_items(case):
    X, fit = case
    weights = fit.result_.probabilities.loc[X.index].to_numpy()
    average = np.einsum("ni,nrij->rij", weights / weights.sum(0), fit.transitions(X))
    np.testing.assert_allclose(average, fit.confusions_, atol=1e-4)


def test_what_cannot_be_answered_is_refused(case):
    X, fit = case
    with pytest.raises(InputError, match="no annotator 'zed'"):
        fit.transitions(X, ["ann", "zed"])
    vote = CrowdClassifier("majority-vote", epochs=1).fit(X, fit.result_.annotations)
    with pytest.raises(InputError, match="confusions_"):
        vote.transitions(X)
