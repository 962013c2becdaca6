"""The public route for a model of one's own: simulation, the check, and everything that comes for free."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroSample

from pplcrowd import Aggregator, InputError, load
from pplcrowd.inference import check_annotator_model, checking, simulate_crowd
from pplcrowd.models import GLAD, LFCX, AnnotatorModel, ConfusionMatrix, OneCoin
from tests.pretend_gpu import DEVICE, PretendGPU


class Coin(AnnotatorModel):
    prior = (6.0, 2.0)

    def build(self, sizes):
        self.accuracy = PyroSample(dist.Beta(*self.prior).expand([sizes.n_annotators]).to_event(1))

    def chance(self, context):
        return self.accuracy[context.annotator]

    def log_prob(self, label, context):
        right, n = self.chance(context)[:, None], self.sizes.n_classes
        return torch.where(label[:, None] == self.classes(label), right, (1 - right) / (n - 1)).log()

    def classes(self, label):
        return torch.arange(self.sizes.n_classes, device=label.device)


def broken(**members):
    return type("Broken", (Coin,), members)()


def backwards(self, context):
    right = self.accuracy[context.annotator]
    return 2 * right.detach() - right  # the same value, with the gradient's sign turned


BROKEN = [
    ("shapes", broken(log_prob=lambda self, label, context: Coin.log_prob(self, label, context).T)),
    ("shapes", broken(chance=lambda self, context: context.features[:, 0])),
    ("shapes", broken(log_transition=lambda self, context: torch.zeros(len(context.annotator), 3, 3))),
    ("normalises", broken(log_prob=lambda self, label, context: Coin.log_prob(self, label, context) - 0.1)),
    ("minibatches", broken(chance=lambda self, context: self.accuracy[context.batch.item % 7])),
    ("items", broken(chance=lambda self, context: self.accuracy[context.item % 7])),
    ("start", broken(prior=(1.0, 2.0))),
    ("gradients", broken(chance=lambda self, context: self.accuracy.detach()[context.annotator])),
    ("recovery", broken(chance=backwards)),
    ("device", broken(classes=lambda self, label: torch.arange(3))),
]


@pytest.mark.parametrize(("fault", "model"), BROKEN)
def test_the_check_names_the_fault(fault, model):
    check = check_annotator_model(model)
    assert not check
    assert check.failed == [fault]
    assert f"FAILED {fault}" in str(check)


def test_the_check_passes_the_sound_model():
    check = check_annotator_model(Coin())
    assert check, check
    assert len(check.results) == 8
    assert check.results[-1] == ("device", True, "it would run on a GPU")


@pytest.mark.parametrize(
    "classes",
    [
        lambda self, label: torch.arange(3),
        lambda self, label: torch.tensor([0, 1, 2]),
        lambda self, label: torch.eye(3)[label].new_tensor([0, 1, 2]),
        lambda self, label: torch.as_tensor(np.unique(label.numpy()), device=label.device),
    ],
)
def test_a_cpu_tensor_is_found_with_no_gpu_and_the_check_says_where_and_what_to_do(classes, monkeypatch):
    monkeypatch.setattr(checking, "_CHECKS", ["device"])
    ((_, passed, seen),) = check_annotator_model(broken(classes=classes)).results
    assert not passed and f"of {__file__}" in seen and "device=label.device" in seen


def test_a_sync_is_mentioned_and_the_built_in_models_have_none(monkeypatch):
    monkeypatch.setattr(checking, "_CHECKS", ["device"])

    def classes(self, label):
        return torch.arange(int(label.max()) * 0 + 3, device=label.device)

    check = check_annotator_model(broken(classes=classes))
    assert check and "would make each step wait" in str(check)
    for model in (ConfusionMatrix(), OneCoin(), LFCX(), GLAD()):
        assert check_annotator_model(model).results[0][1:] == (True, "it would run on a GPU")


def test_a_fit_on_a_device_says_what_to_change():
    labels = simulate_crowd(Coin(), n_items=20, random_state=0).labels
    with PretendGPU(), pytest.raises(InputError, match=r"Broken mixes .*device=label\.device"):
        Aggregator(broken(classes=lambda self, label: torch.arange(3)), device=DEVICE).fit(labels)


def test_simulated_labels_follow_the_reported_confusions():
    model = ConfusionMatrix()
    crowd = simulate_crowd(model, n_items=9000, n_annotators=4, labels_per_item=4, random_state=0)
    labels, counts = crowd.labels, np.zeros((4, 3, 3))
    np.add.at(counts, (labels.annotator, crowd.truth.to_numpy()[labels.item], labels.label), 1)
    np.testing.assert_allclose(counts / counts.sum(-1, keepdims=True), crowd.confusions, atol=0.03)
    np.testing.assert_allclose(np.trace(counts, axis1=1, axis2=2) / 9000, crowd.accuracy, atol=0.02)
    assert not list(model.buffers())


def test_simulation_is_seeded_and_takes_fixed_latents():
    first, second, third = (
        simulate_crowd(Coin(), latents={"accuracy": 0.9}, random_state=s) for s in (0, 0, 1)
    )
    assert first.labels.to_long().equals(second.labels.to_long())
    assert not first.truth.equals(third.truth)
    np.testing.assert_allclose(first.accuracy, 0.9, atol=1e-5)
    with pytest.raises(InputError, match="no latent 'skill'"):
        simulate_crowd(Coin(), latents={"skill": 0.9})
    with pytest.raises(InputError, match="shape"):
        simulate_crowd(Coin(), latents={"accuracy": [0.9, 0.8]})
    with pytest.raises(InputError, match="annotator model"):
        simulate_crowd(OneCoin)


@pytest.mark.filterwarnings("ignore:.*NUTS")
@pytest.mark.parametrize("inference", ["map", "svi", "nuts"])
def test_own_model_gets_every_inference_minibatches_and_saving(inference, tmp_path):
    crowd = simulate_crowd(Coin(), n_items=200, n_annotators=6, random_state=0)
    options = {"epochs": 30, "batch_size": 100, "chains": 1, "draws": 20, "random_state": 0}
    fit = Aggregator(Coin(), inference=inference, **options).fit(crowd.labels)
    np.testing.assert_allclose(fit.annotators_["accuracy"], crowd.accuracy, atol=0.1)
    fit.save(tmp_path / "run")
    again = load(tmp_path / "run", method=Coin())
    assert again.annotators_.equals(fit.annotators_)
    if inference == "map":
        with pytest.raises(InputError, match="inference='svi' or inference='nuts'"):
            again.to_arviz()
    else:  # the model's own `accuracy` keeps its full name, and its axis is recognised
        posterior = again.to_arviz()["posterior"]
        assert posterior["annotators.accuracy"].dims == ("chain", "draw", "annotator")
        np.testing.assert_allclose(posterior["annotators.accuracy"], posterior["accuracy"], atol=1e-5)
