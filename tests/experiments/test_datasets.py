import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from experiments import datasets
from pplcrowd.data.features.matching import align, item_ids
from pplcrowd.data.features.preprocessing import Preprocessor


@pytest.mark.parametrize("kind", ["table", "counts", "texts", "pixels"])
def test_generated_features_predict_their_gold(kind):
    data, preprocessor = datasets.generated(kind), Preprocessor()
    train, test = preprocessor.fit_transform(data.X_train), preprocessor.transform(data.X_test)
    X, X_test = (source.take(np.arange(len(source))).flatten(1) for source in (train, test))
    assert LogisticRegression().fit(X, data.gold_train).score(X_test, data.gold_test) > 0.65
    assert align(data.X_train, data.labels)[0].tolist() == list(range(120))


@pytest.mark.parametrize(
    ("name", "sizes"), [("labelme", (1000, 1188)), ("labelme:images", (1000, 1188)), ("qsar", (949, 106))]
)
def test_real_sets_have_their_published_split(shared_data, name, sizes):
    data = datasets.load(shared_data, name)
    assert (len(data.gold_train), len(data.gold_test)) == sizes
    assert list(item_ids(data.X_train)) == list(data.gold_train.index)
    assert list(item_ids(data.X_test)) == list(data.gold_test.index)
    assert not data.gold_train.index.isin(data.gold_test.index).any()
