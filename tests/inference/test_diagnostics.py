"""Which class is which: the warning, and what ten gold labels do."""

import warnings

import numpy as np
import pytest

from pplcrowd import Aggregator, CrowdClassifier, CrowdWarning
from pplcrowd.data import simulate_clustering, simulate_uniform

pytestmark = pytest.mark.filterwarnings("error::pplcrowd.errors.CrowdWarning")
RNG = np.random.default_rng(0)
TRUTH = RNG.integers(2, size=1000)
X = RNG.normal(size=(1000, 4)) + 1.5 * TRUTH[:, None]
GOLD = dict(enumerate(TRUTH[:10]))


@pytest.fixture
def may_overrule():
    """A fit to a crowd at chance also overrules many votes, and says so."""
    warnings.filterwarnings("ignore", "This fit is far from the votes")


@pytest.mark.usefixtures("may_overrule")
@pytest.mark.parametrize("method", ["majority-vote", "dawid-skene"])
def test_the_papers_binary_crowds_and_pure_noise_are_warned_about(method):
    for labels in (
        simulate_uniform(TRUTH, random_state=0),
        simulate_clustering(TRUTH, X, random_state=0),
        simulate_uniform(np.arange(1000) % 5, accuracies=[0.2] * 5, random_state=0),
    ):
        with pytest.warns(CrowdWarning, match="no better than chance.*swapped.*gold"):
            Aggregator(method).fit(labels)


@pytest.mark.parametrize("seed", range(5))
def test_weak_but_useful_crowds_are_not(seed):
    for truth, accuracy in ((TRUTH, 0.65), (np.arange(1000) % 10, 0.3), (np.arange(1000) % 20 == 0, 0.8)):
        labels = simulate_uniform(truth, accuracies=[accuracy] * 5, random_state=seed)
        assert Aggregator("majority-vote").fit(labels).result_.warnings == ()


@pytest.mark.usefixtures("may_overrule")
def test_one_gold_label_does_not_silence_it():
    with pytest.warns(CrowdWarning, match="no better than chance"):
        Aggregator("dawid-skene").fit(simulate_uniform(TRUTH, random_state=0), {0: TRUTH[0]})


@pytest.fixture(scope="module")
def swapped():
    """At chance as a whole, and so that a fit takes the three liars for the honest ones."""
    return simulate_uniform(TRUTH, accuracies=[0.1, 0.15, 0.2, 0.85, 0.85], coverage=0.8, random_state=0)


@pytest.mark.usefixtures("may_overrule")
def test_without_gold_that_crowd_is_swapped(swapped):
    with pytest.warns(CrowdWarning, match="no better than chance"):
        labels = Aggregator("dawid-skene").fit_predict(swapped)
    assert np.mean(labels == TRUTH[labels.index]) < 0.1


@pytest.mark.parametrize("inference", ["em", "map", "svi"])
def test_ten_gold_labels_settle_it(swapped, inference):
    draws = 10 if inference == "svi" else None
    fit = Aggregator("dawid-skene", inference=inference, epochs=90, draws=draws, random_state=0)
    fit.fit(swapped, GOLD, random_gold=True)
    assert np.mean(fit.items_["label"] == TRUTH[fit.items_.index]) > 0.9
    np.testing.assert_allclose(fit.annotators_["accuracy"], [0.1, 0.15, 0.2, 0.85, 0.85], atol=0.06)


@pytest.mark.parametrize("method", ["lfcx", "one-coin"])
def test_ten_gold_labels_settle_it_with_features(swapped, method):
    options = {"hidden": (8,), "epochs": 48, "batch_size": 334, "learning_rate": 0.02}
    options["draws"] = 10 if method == "one-coin" else None
    fit = CrowdClassifier(method, random_state=0, **options).fit(X, swapped, GOLD, random_gold=True)
    assert np.mean(fit.predict(X) == TRUTH) > 0.85
    assert np.mean(fit.items_["label"] == TRUTH[fit.items_.index]) > 0.9
