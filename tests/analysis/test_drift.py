"""Annotators who get worse in a later batch."""

import re

import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, CrowdWarning, analysis

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
NAMES = np.array(["ann", "bo", "cy", "di", "ed", "flo"])


def batch(rng, first, n_items, recall, shares=(1 / 3,) * 3, hard=0.0):
    """Three of six annotators label each item, with a recall (6, 3) for each class. On a hard item all guess."""
    item, who = np.arange(n_items).repeat(3), rng.random((n_items, 6)).argsort(1)[:, :3].ravel()
    truth, is_hard = rng.choice(3, n_items, p=shares)[item], (rng.random(n_items) < hard)[item]
    right = rng.random(len(item)) < np.where(is_hard, 1 / 3, recall[who, truth])
    label = np.where(right, truth, (truth + rng.integers(1, 3, len(item))) % 3)
    return pd.DataFrame({"item": first + item, "annotator": NAMES[who], "label": label})


def appended(old, new, method="dawid-skene", task="classification"):
    return Aggregator(method, task=task).fit(
        new, start_from=Aggregator(method, task=task).fit(old), append=True
    )


def drifters(fit):
    return analysis.review_annotators(fit).query("flag == 'drift'")["reason"].to_dict()


@pytest.mark.parametrize("method", ["auto", "majority-vote"])
def test_a_fall_from_90_to_34_percent_is_named_flagged_and_plotted(method, tmp_path):
    rng, recall = np.random.default_rng(0), np.full((6, 3), 0.9)
    old = batch(rng, 0, 800, recall)
    recall[1] = 0.34
    with pytest.warns(CrowdWarning, match="1 annotator has become worse.*“bo”"):
        fit = appended(old, batch(rng, 800, 160, recall), method)
    assert list(drifters(fit)) == ["bo"] and "1 annotator has become worse" in fit.summary()
    before, now = map(int, re.findall(r"(\d+)%", drifters(fit)["bo"]))
    assert before == pytest.approx(90, abs=12) and 20 < now < 65
    if method == "majority-vote":
        fit.save(tmp_path / "run", report=True)
        assert pd.read_csv(tmp_path / "run" / "annotators.csv")["flag"].dropna().tolist() == ["drift"]
        assert "“bo” did clearly worse" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("change", [{"hard": 0.6}, {"shares": (0.9, 0.05, 0.05)}])
@pytest.mark.parametrize("seed", range(3))
def test_a_harder_batch_or_other_class_shares_raise_no_alarm(change, seed):
    rng = np.random.default_rng(seed)
    recall = rng.uniform(0.7, 0.98, (6, 3))
    recall[0] = 0.45, 0.98, 0.98  # their accuracy falls by 30 points when the first class becomes common
    assert not drifters(appended(batch(rng, 0, 600, recall), batch(rng, 600, 600, recall, **change)))


@pytest.mark.parametrize(("factor", "expected"), [([1, 4, 1, 1, 1, 1], ["bo"]), ([3] * 6, [])])
def test_ratings_drift_when_one_annotator_gets_noisier_and_not_when_all_do(factor, expected):
    rng, noise = np.random.default_rng(0), np.array([0.3, 0.3, 0.5, 0.5, 0.5, 1])

    def ratings(first, noise):
        return pd.DataFrame(
            rng.normal(size=(150, 1)) + rng.normal(0, noise, (150, 6)), range(first, first + 150), NAMES
        )

    old, new = (
        each.rename_axis("item").reset_index() for each in (ratings(0, noise), ratings(150, noise * factor))
    )
    assert list(drifters(appended(old, new, "auto", "regression"))) == expected
