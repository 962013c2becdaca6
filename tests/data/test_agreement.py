from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd.data import Annotations
from pplcrowd.data.agreement import krippendorff_alpha, raw_agreement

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


@pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_nobody_is_compared_with_themselves(task):
    long = Annotations.from_wide(PUBLISHED).to_long()
    again = Annotations.from_long(pd.concat([long, *[long[long["annotator"] == 0]] * 3]), task=task)
    assert krippendorff_alpha(again) == pytest.approx(
        krippendorff_alpha(Annotations.from_long(long, task=task))
    )

    # Of the pairs of two people, half differ on p and none on q. Of all 20 ordered pairs, 12 differ.
    rows = [
        ("p", "ann", 0),
        ("p", "ann", 1),
        ("p", "bob", 0),
        ("q", "ann", 1),
        ("q", "bob", 1),
        ("r", "ann", 0),
        ("r", "ann", 1),
    ]
    wavering = Annotations.from_long(pd.DataFrame(rows, columns=["item", "annotator", "label"]), task=task)
    assert krippendorff_alpha(wavering) == pytest.approx(1 - 0.25 / (12 / 20))


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
def test_raw_agreement_does_not_compare_an_annotator_with_themselves():
    rows = [(0, "ann", "x")] * 4 + [(0, "bob", "y"), (1, "ann", "x"), (1, "bob", "x"), *[(2, "ann", "y")] * 2]
    labels = Annotations.from_long(pd.DataFrame(rows, columns=["item", "annotator", "label"]))
    assert raw_agreement(labels) == (0.5, 0.5)
