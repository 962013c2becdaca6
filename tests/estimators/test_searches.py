"""Gold and scoring inside scikit-learn's cross-validation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_validate

from pplcrowd import Aggregator, CrowdClassifier, InputError

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
X = np.arange(12.0)[:, None]
VOTES = np.array([["a", "a", None], ["b", "b", "b"]] * 6, dtype=object)
IDS = [f"i{row}" for row in range(12)]
BY_ROW = [None] * 8 + ["b"] + [None] * 3  # everyone says "a" of row 8


def folds(y, **arguments):
    estimator = CrowdClassifier("majority-vote", epochs=1, hidden=(2,))
    return cross_validate(estimator, X, y, cv=2, error_score="raise", return_estimator=True, **arguments)


@pytest.mark.parametrize(
    ("y", "gold"),
    [
        (VOTES, {8: "b"}),
        (VOTES, BY_ROW),
        (VOTES, pd.Series(BY_ROW)),
        (pd.DataFrame(VOTES), np.array(BY_ROW)),
        (pd.DataFrame(VOTES, IDS), {"i8": "b"}),
        (pd.DataFrame(VOTES, IDS), pd.Series(BY_ROW, IDS)),
        (pd.DataFrame(VOTES, IDS), pd.DataFrame({"item": ["i8"], "label": ["b"]})),
    ],
)
def test_each_fold_gets_its_own_gold_or_none(y, gold):
    late, early = (fit.result_ for fit in folds(y, params={"gold": gold})["estimator"])
    assert early.annotations.gold is None
    row = "i8" if "i8" in late.items.index else 8 if isinstance(y, pd.DataFrame) else 2
    assert late.annotations.gold.to_dict() == {row: "b"} and late.items.loc[row, "label"] == "b"


def test_cross_val_predict_gives_gold_to_the_row_that_it_names():
    class Reporter(CrowdClassifier):
        def predict(self, X):
            return np.full(len(X), self.items_["label"].tolist().count("b"))

    estimator = Reporter("majority-vote", epochs=1, hidden=(2,))
    counts = cross_val_predict(estimator, X, VOTES, cv=2, params={"gold": {2: "b"}})
    assert counts.tolist() == [3] * 6 + [4] * 6


def test_gold_that_fits_no_fold_is_still_refused():
    with pytest.raises(InputError, match="None of the gold items"):
        folds(pd.DataFrame(VOTES, IDS), params={"gold": {"elsewhere": "b"}})


def test_a_vector_of_gold_goes_by_row_whatever_the_index():
    fit = Aggregator("majority-vote").fit(pd.DataFrame(VOTES, index=range(11, -1, -1)), BY_ROW)
    assert fit.result_.annotations.gold.to_dict() == {3: "b"}


@pytest.mark.parametrize("scoring", ["accuracy", ["f1_macro"]])
def test_a_metric_for_true_labels_is_refused_in_plain_words(scoring):
    search = GridSearchCV(CrowdClassifier(), {"epochs": [1]}, scoring=scoring, refit=False, cv=2)
    with pytest.raises(ValueError, match=r"needs one true label for each row.*Leave out scoring="):
        search.fit(X, VOTES)


def test_a_metric_works_on_single_labels_and_a_function_on_any():
    assert np.isfinite(folds(VOTES[:, 0], scoring="accuracy")["test_score"]).all()
    assert folds(VOTES, scoring=lambda fit, X, y: y.shape[1])["test_score"].tolist() == [3, 3]
