import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from pplcrowd import InputError
from pplcrowd.analysis import classification_scores, regression_scores


def test_classification_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    table, truth = pd.DataFrame(rng.dirichlet([1, 1, 1], 200)), pd.Series(rng.integers(0, 3, 200))
    scores = classification_scores(table, truth.sample(frac=1, random_state=0))
    right = table.idxmax(axis=1) == truth
    assert scores["accuracy"] == pytest.approx(right.mean())
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(truth, table))
    assert scores["auroc"] == pytest.approx(metrics.roc_auc_score(right, table.max(axis=1)))


def test_calibration_error_by_hand_on_the_items_with_gold():
    table = pd.DataFrame({"a": [0.95, 0.95, 0.35, 0.5], "b": [0.05, 0.05, 0.65, 0.5]}, list("wxyz"))
    scores = classification_scores(table, pd.Series({"w": "a", "x": "b", "y": "b", "elsewhere": "a"}))
    assert scores["n_items"] == 3
    assert scores["calibration_error"] == pytest.approx((2 * 0.45 + 0.35) / 3)
    with pytest.raises(InputError, match="No item is in both"):
        classification_scores(table, pd.Series({"elsewhere": "a"}))


def test_regression_scores_by_hand():
    scores = regression_scores(pd.Series([1.0, 2, 6]), pd.Series([1.0, 3, 5]), sd=pd.Series([1, 1, 0.5]))
    assert scores == pytest.approx(
        {"n_items": 3, "mae": 2 / 3, "rmse": (2 / 3) ** 0.5, "r2": 0.75, "coverage_90": 2 / 3}
    )
