"""The sums over sets, against a table of all of them."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd.models.set_sizes import log_normaliser, marginals, sample_sets


def every_set(logits, weight):
    sets = torch.tensor(list(itertools.product([0, 1], repeat=logits.shape[1])))
    return sets.to(logits), logits @ sets.T.to(logits) + weight[sets.sum(1).clamp(max=len(weight) - 1)].log()


@given(st.integers(1, 7), st.integers(0, 7), st.sampled_from([1, 10, 100]), st.integers(0, 99))
def test_the_recursion_gives_the_sums_over_all_sets(n_tags, largest, scale, seed):
    rng = np.random.default_rng(seed)
    logits = torch.tensor(scale * rng.normal(size=(3, n_tags)))
    weight = torch.tensor(rng.lognormal(0, 3, min(largest, n_tags) + 1))
    sets, scores = every_set(logits, weight)
    np.testing.assert_allclose(log_normaliser(logits, weight), scores.logsumexp(1), atol=1e-7)
    np.testing.assert_allclose(marginals(logits, weight), scores.softmax(1) @ sets, atol=1e-7)


def test_single_precision_copes_with_a_size_that_is_all_but_certain():
    logits, weight = torch.tensor([[14.0, 12.0, -3.0, 9.0]]), torch.tensor([-9.0, 9.0, -9.0]).exp()
    sets, scores = every_set(logits.double(), weight.double())
    np.testing.assert_allclose(marginals(logits, weight), scores.softmax(1) @ sets, atol=1e-3)


def test_sets_are_drawn_with_their_probabilities():
    torch.manual_seed(0)
    logits, weight = torch.tensor([[1.0, -0.5, 0.2, -1.0]]), torch.tensor([0.1, 3.0, 0.5])
    drawn = sample_sets(logits.expand(40_000, -1), weight) @ torch.tensor([8.0, 4, 2, 1])
    expected = every_set(logits, weight)[1].softmax(1)[0].numpy()
    assert np.bincount(drawn.long(), minlength=16) / 40_000 == pytest.approx(expected, abs=0.008)
