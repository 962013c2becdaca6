"""Gold and scoring inside scikit-learn's cross-validation."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_validate, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pplcrowd import Aggregator, CrowdClassifier, CrowdRegressor, CrowdWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
X = np.arange(12.0)[:, None]
VOTES = np.array([["a", "a", None], ["b", "b", "b"]] * 6, dtype=object)
IDS = [f"i{row}" for row in range(12)]
BY_ROW = [None] * 8 + ["b"] + [None] * 3  # everyone says "a" of row 8


def quick():
    return CrowdClassifier("majority-vote", epochs=1, hidden=(2,))


def folds(y, **arguments):
    return cross_validate(quick(), X, y, cv=2, error_score="raise", return_estimator=True, **arguments)


@pytest.mark.parametrize(
    ("y", "gold"),
    [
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


@pytest.mark.parametrize(
    "gold", [{2: "b"}, pd.Series(["b"] * 6), pd.DataFrame({"item": [2], "label": ["b"]})]
)
@pytest.mark.parametrize("function", [cross_val_predict, permutation_test_score])
def test_gold_by_row_number_is_refused_where_folds_number_the_rows_anew(function, gold):
    with pytest.raises(InputError, match=r"permutation_test_score.*entry for each row"):
        function(quick(), X, VOTES, cv=2, params={"gold": gold})


def test_an_arrow_table_has_no_index_either():
    pytest.importorskip("sklearn", "1.7", reason="earlier versions cannot split an Arrow table")
    with pytest.raises(InputError, match="numbered anew"):
        folds(pa.table({"ann": VOTES[:, 0], "ben": VOTES[:, 1]}), params={"gold": {2: "b"}})


def test_a_permutation_test_gives_gold_to_its_own_row():
    def rows_with_gold(fit, X, y):
        gold = fit.result_.annotations.gold
        return -1 if gold is None else gold.index[0]

    score = permutation_test_score(
        quick(), X, VOTES, cv=2, n_permutations=1, scoring=rows_with_gold, params={"gold": BY_ROW}
    )[0]
    assert score == (2 - 1) / 2


def test_a_search_takes_gold_by_id_and_warns_of_gold_that_fits_no_row():
    search = GridSearchCV(quick(), {"epochs": [1]}, cv=2, error_score="raise")
    best = search.fit(X, pd.DataFrame(VOTES, IDS), gold={"i8": "b"}).best_estimator_
    assert best.items_.loc["i8", "label"] == "b"
    with pytest.warns(CrowdWarning, match="None of the gold items"):
        folds(pd.DataFrame(VOTES, IDS), params={"gold": {"elsewhere": "b"}})


@pytest.mark.parametrize(
    "y", [VOTES, pd.DataFrame(VOTES), np.where(VOTES == "a", 0, np.where(VOTES == "b", 1, np.nan))]
)
@pytest.mark.parametrize("estimator", [quick(), make_pipeline(StandardScaler(), quick())])
def test_cross_val_predict_is_refused_probabilities_for_a_wide_table(estimator, y):
    with pytest.raises(InputError, match="cross_val_predict cannot give probabilities"):
        cross_val_predict(estimator, X, y, cv=2, method="predict_proba")


def test_probabilities_and_classes_are_given_wherever_the_labels_are_as_they_were():
    codes = (VOTES == "b").astype(int)
    assert cross_val_predict(quick(), X, VOTES[:, 0], cv=2, method="predict_proba").shape == (12, 2)
    assert cross_val_predict(quick(), X, codes, cv=2).shape == (12,)
    for fit in (quick().fit(X, codes), GridSearchCV(quick(), {"epochs": [1]}, cv=2).fit(X, codes)):
        assert fit.predict_proba(X).shape == (12, 2) and fit.classes_.tolist() == [0, 1]


@pytest.mark.parametrize("kind", [CrowdClassifier, CrowdRegressor])
def test_a_pipeline_routes_gold_and_scores(kind):
    y, gold = (VOTES == "b").astype(float), [None] * 8 + [1.0] + [None] * 3
    with config_context(enable_metadata_routing=True):
        estimator = kind("mean" if kind is CrowdRegressor else "majority-vote", epochs=1, hidden=(2,))
        pipeline = make_pipeline(StandardScaler(), estimator.set_fit_request(gold=True)).fit(X, y, gold=gold)
        assert pipeline.score(X, y) == estimator.score(pipeline[0].transform(X), y)
    assert estimator.items_.loc[8, "label"] == 1


def test_a_vector_of_gold_goes_by_row_whatever_the_index():
    fit = Aggregator("majority-vote").fit(pd.DataFrame(VOTES, index=range(11, -1, -1)), BY_ROW)
    assert fit.result_.annotations.gold.to_dict() == {3: "b"}


def test_a_metric_works_on_single_labels_and_a_function_on_any():
    assert np.isfinite(folds(VOTES[:, 0], scoring="accuracy")["test_score"]).all()
    assert folds(VOTES, scoring=lambda fit, X, y: y.shape[1])["test_score"].tolist() == [3, 3]
