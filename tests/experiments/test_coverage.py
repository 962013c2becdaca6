import numpy as np
import pytest

from experiments import coverage
from pplcrowd import Aggregator


@pytest.mark.parametrize("kind", coverage.CROWDS)
def test_the_stated_accuracies_are_those_of_the_labels(kind):
    labels, accuracy = coverage.crowd(kind, 10, 3000, seed=0)
    np.testing.assert_allclose(
        Aggregator("dawid-skene").fit(labels).annotators_["accuracy"], accuracy, atol=0.035
    )


def test_svi_intervals_cover_a_crowd_that_is_not_from_the_prior_and_narrow():
    found = []
    for labels_each in (10, 40):
        labels, accuracy = coverage.crowd("spammers", 300, labels_each, seed=0)
        fit = Aggregator("dawid-skene", inference="svi", epochs=120, draws=200, random_state=0).fit(labels)
        found.append(coverage.covered(fit.annotators_, accuracy))
    assert all(0.84 <= each["coverage"] <= 0.96 for each in found)
    assert found[1]["width"] < 0.7 * found[0]["width"]


@pytest.mark.parametrize("n", [1, 5, 16, 400])
def test_the_predictive_check_gives_a_correct_posterior_its_90_percent_however_few_the_labels(n):
    rng = np.random.default_rng(0)
    draws, counts = rng.beta(8, 2, (100, 3000)), np.full(3000, n)
    n_right = rng.binomial(n, rng.beta(8, 2, 3000))
    assert coverage.predictive_coverage(draws, counts, n_right) == pytest.approx(0.9, abs=0.025)
    assert coverage.predictive_coverage(draws / 2, counts, n_right) < 0.89 - 0.1 * (n > 1)


def test_quick_mode_prints_every_table(capsys):
    coverage.main(["--quick", "--methods", "dawid-skene", "--no-nuts"])
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("| uniform | 15 |", "largest R-hat", "| music | dawid-skene |"))
