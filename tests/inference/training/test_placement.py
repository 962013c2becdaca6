"""`device="auto"` takes a GPU only where the fit is large enough to gain from one."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.models import resnet18

import pplcrowd
from pplcrowd.data.batch import Sizes
from pplcrowd.inference import scope
from pplcrowd.inference.settings import Settings
from pplcrowd.inference.training import placement
from pplcrowd.inference.training.distributed import Processes
from tests.every_method import crowd, make, numbers
from tests.pretend_gpu import DEVICE, PretendGPU

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")


def sized(n_items, n_labels, n_classes, shape=None):
    x = shape and SimpleNamespace(shape=shape, tensor=None, sparse=None)
    labels = SimpleNamespace(n_labels=n_labels)
    return SimpleNamespace(annotations=labels, sizes=Sizes(n_items, 50, n_classes), x=x)


def test_it_takes_the_device_that_was_faster_in_each_timed_fit():
    labelme, many = sized(1000, 2547, 8, (512,)), sized(2_000_000, 10_000_000, 10)
    cifar = sized(10_000, 30_000, 10, (3, 32, 32))
    for method in ("lfcx", "auto"):
        assert not placement.gains_from_gpu(Settings(method), labelme)
    for method in ("dawid-skene", "auto"):
        assert placement.gains_from_gpu(Settings(method), many)
    with torch.device("meta"):
        assert placement.gains_from_gpu(Settings("lfcx", network=resnet18(), epochs=2), cifar)
    assert placement.gains_from_gpu(Settings("lfcx"), cifar)
    assert not placement.gains_from_gpu(Settings("majority-vote"), many)


@pytest.fixture
def with_a_gpu(monkeypatch):
    """A machine whose GPU is the pretend one. Gives the names of the devices that were started."""
    started = []

    def resolve(name):
        started.append(str(name))
        return scope.resolve_device(DEVICE if name == "auto" else name)

    monkeypatch.delenv("PPLCROWD_DEVICE")
    monkeypatch.setattr(placement, "resolve_device", resolve)
    return started


def test_a_small_fit_and_its_run_never_start_the_gpu(with_a_gpu, tmp_path):
    estimator, (X, y) = make("classification/lfcx/features", device="auto")
    estimator.fit(X, y).save(tmp_path / "run")
    pplcrowd.load(tmp_path / "run").predict(X)
    assert estimator.result_.settings["device"] == "cpu" and "auto" not in with_a_gpu


@pytest.mark.parametrize(
    "case", ["classification/lfcx/features", "regression/em/features", "tagging/em/features"]
)
def test_a_large_fit_moves_to_the_gpu_with_all_its_data(case, with_a_gpu, monkeypatch):
    monkeypatch.setattr(placement, "_NETWORK_PRODUCTS", 1)
    estimator, (X, y) = make(case, device="auto", epochs=2)
    gold = crowd(case.partition("/")[0])[2]
    with PretendGPU():
        moved = numbers(estimator.fit(X, y, gold))
        estimator.predict(X)
        assert estimator.result_.settings["device"] == str(DEVICE)
        np.testing.assert_allclose(moved, numbers(estimator.set_params(device=DEVICE).fit(X, y, gold)))


def test_encoders_and_images_start_on_the_gpu_and_the_variable_overrides_auto_alone(with_a_gpu, monkeypatch):
    with PretendGPU():
        assert placement.first_device(Settings(encoder="any"), Processes()) == DEVICE
        assert placement.first_device(Settings(), Processes(), (3, 32, 32)) == DEVICE
        monkeypatch.setenv("PPLCROWD_DEVICE", "cpu")
        assert placement.first_device(Settings(encoder="any"), Processes()).type == "cpu"
        assert placement.first_device(Settings(device=DEVICE), Processes()) == DEVICE


def test_a_full_gpu_gets_advice_and_no_traceback():
    def full(layer, inputs):
        if layer.training:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    network = torch.nn.Linear(30, 4)
    network.register_forward_pre_hook(full)
    estimator, arguments = make("classification/lfcx/features", network=network, hidden=None)
    with pytest.raises(pplcrowd.InputError, match=r"ran out of memory\. Train in 16 bits"):
        estimator.fit(*arguments)


@pytest.mark.parametrize("fault", ["CUDA error: no kernel image is available", "CUDA out of memory"])
def test_auto_takes_the_cpu_where_a_listed_gpu_does_not_work(fault, monkeypatch):
    def zeros(*size, device):
        raise RuntimeError(fault)

    monkeypatch.delenv("PPLCROWD_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", zeros)
    with pytest.warns(pplcrowd.CrowdWarning, match=f"{fault}.*the CPU is used"):
        assert placement.first_device(Settings(encoder="any"), Processes()).type == "cpu"
    with pytest.raises(pplcrowd.InputError, match=f"{fault}.*Try 'cpu'.$"):
        placement.first_device(Settings(device="cuda"), Processes())


@pytest.mark.parametrize("library", [torch, np])
def test_a_full_computer_gets_advice_and_no_traceback(library):
    network = torch.nn.Linear(30, 4)
    network.register_forward_pre_hook(lambda layer, inputs: library.empty(2**55) if layer.training else None)
    estimator, arguments = make("classification/lfcx/features", network=network, hidden=None)
    with pytest.raises(pplcrowd.InputError, match="The computer ran out of memory"):
        estimator.fit(*arguments)
