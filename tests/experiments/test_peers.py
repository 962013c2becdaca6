import pytest

for library in ("cleanlab", "crowdkit", "skactiveml", "snorkel"):
    pytest.importorskip(library, reason="the benchmark extra is not installed")

from experiments import benchmark, datasets, peers  # noqa: E402


@pytest.mark.filterwarnings("ignore::DeprecationWarning:crowdkit")
@pytest.mark.parametrize("name", [*peers.WITH_FEATURES, *peers.LABELS_ONLY])
def test_each_peer_learns_a_generated_crowd(name, monkeypatch):
    monkeypatch.setattr(peers, "EPOCHS", 20)
    scores = benchmark.measure((peers.WITH_FEATURES | peers.LABELS_ONLY)[name], datasets.generated(), seed=0)
    assert scores["train_accuracy"] > 0.7
    assert scores["test_accuracy"] > 0.65 if name in peers.WITH_FEATURES else "test_accuracy" not in scores
