from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd.data import Annotations
from pplcrowd.data.agreement import krippendorff_alpha

_ = np.nan
# Krippendorff (2011), "Computing Krippendorff's Alpha-Reliability": four observers, twelve units.
PUBLISHED = np.array(
    [
        [1, 2, 3, 3, 2, 1, 4, 1, 2, _, _, _],
        [1, 2, 3, 3, 2, 2, 4, 1, 2, 5, _, 3],
        [_, 3, 3, 3, 2, 3, 4, 2, 2, 5, 1, _],
        [1, 2, 3, 3, 2, 4, 4, 1, 2, 5, 1, _],
    ]
).T


@pytest.mark.parametrize(("task", "alpha"), [("classification", 0.743), ("regression", 0.849)])
def test_the_published_table(task, alpha):
    assert krippendorff_alpha(Annotations.from_wide(PUBLISHED, task=task)) == pytest.approx(alpha, abs=5e-4)


@pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
@given(st.integers(0, 10_000), st.sampled_from(["classification", "regression"]))
def test_equals_the_definition_summed_pair_by_pair(seed, task):
    rng = np.random.default_rng(seed)
    wide = np.where(rng.random((9, 4)) < 0.3, np.nan, rng.integers(3, size=(9, 4)))
    wide[0] = [0, 1, 2, 2]
    units = [row[~np.isnan(row)] for row in wide if (~np.isnan(row)).sum() > 1]

    def disagreement(values):
        gaps = np.array([a - b for a, b in permutations(values, 2)])
        return (gaps**2 if task == "regression" else gaps != 0).sum() / (len(values) - 1)

    expected = 1 - sum(map(disagreement, units)) / disagreement(np.concatenate(units))
    assert krippendorff_alpha(Annotations.from_wide(wide, task=task)) == pytest.approx(expected)


@pytest.mark.parametrize("wide", [[[0, _], [_, 1]], [[1, 1], [1, 1]]])
def test_undefined_without_pairs_or_without_variation(wide):
    assert np.isnan(krippendorff_alpha(Annotations.from_wide(np.array(wide))))
