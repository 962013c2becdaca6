import numpy as np
import pytest
import torch

import pplcrowd
from pplcrowd import CrowdClassifier, InputError
from pplcrowd.models.predictors import topics
from simulators.datasets import generated


def test_topic_shares_and_likelihood_match_sums_over_each_words_assignment(monkeypatch):
    monkeypatch.setattr(topics, "_STEPS", 300)
    words = np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]])
    document = [0, 0, 0, 1, 2, 2, 2, 2, 2]
    share = np.linspace(1e-4, 1 - 1e-4, 20_001)
    theta = np.stack([share, 1 - share], 1)
    log_joint = sum(np.log(theta @ words[:, word]) for word in document) + 0.5 * np.log(theta).sum(1)
    best = theta[log_joint.argmax()]
    assignments = np.mean([best * words[:, word] / (best @ words[:, word]) for word in document], 0)

    model = topics.Topics(3, 2)
    model.logits.data = torch.tensor(words).log().float()
    shares, log_likelihood = model.infer(torch.tensor([[3.0, 1, 5], [0, 0, 0]]))
    np.testing.assert_allclose(shares.detach(), [assignments, [0.5, 0.5]], atol=1e-3)
    assert log_likelihood[0].item() == pytest.approx(log_joint.max(), abs=1e-3)


def test_ma_slda_finds_the_topics_the_labels_and_the_annotators(tmp_path):
    data = generated("counts", n_items=320)
    model = CrowdClassifier("ma-slda", hidden=3, epochs=50, draws=50, random_state=0).fit(
        data.X_train, data.labels
    )
    assert model.score(data.X_test, data.gold_test) > 0.9
    assert (model.items_["label"] == data.gold_train).mean() > 0.93
    np.testing.assert_allclose(model.annotators_["accuracy"], np.linspace(0.6, 0.9, 6), atol=0.1)
    # Each class has every third word to itself.
    by_class = model.model_.predictor.network.logits.detach().softmax(1).view(3, 10, 3).sum(1)
    assert sorted(by_class.argmax(1).tolist()) == [0, 1, 2] and by_class.max(1).values.min() > 0.55
    model.save(tmp_path / "run")
    again = pplcrowd.load(tmp_path / "run")
    np.testing.assert_array_equal(again.predict_proba(data.X_test), model.predict_proba(data.X_test))


def test_ma_slda_reads_texts():
    data = generated("texts")
    model = CrowdClassifier("ma-slda", inference="map", epochs=30, random_state=0).fit(
        data.X_train, data.labels
    )
    assert model.score(data.X_test, data.gold_test) > 0.6


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("table", {}, "needs counts"),
        ("counts", {"hidden": (4, 4)}, "number of topics"),
        ("counts", {"network": torch.nn.Identity()}, "no use for network"),
    ],
)
def test_ma_slda_refuses(kind, settings, message):
    data = generated(kind)
    with pytest.raises(InputError, match=message):
        CrowdClassifier("ma-slda", **settings).fit(data.X_train, data.labels)
