"""Every method stays on its device, and its training steps never wait for it."""

import numpy as np
import pytest
import torch

import pplcrowd
from pplcrowd.inference import guide
from pplcrowd.inference.training import loop
from pplcrowd.tasks.tagging.chain import Chain, Layout
from simulators.datasets import generated
from simulators.overlapping import overlapping_crowd
from tests.every_method import CASES, abridge, crowd, fit, make, numbers
from tests.pretend_gpu import DEVICE, PretendGPU, PretendMPS

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture
def gpu(monkeypatch):
    """The pretend device, with the rules of both CUDA and MPS. `in_steps` lists the syncs inside a step."""
    mode, step = PretendMPS(), loop._Run._step
    mode.in_steps = []

    def watched(run, forward, rows, done):
        before = len(mode.syncs)
        loss = step(run, forward, rows, done)
        mode.in_steps += mode.syncs[before:]
        return loss

    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

    monkeypatch.setattr(loop._Run, "_step", watched)
    monkeypatch.setattr(torch, "Generator", Generator)
    return mode


def test_the_pretend_device_refuses_mix_ups_and_notes_syncs():
    with PretendGPU() as gpu:
        there = torch.ones(3, device=DEVICE) * torch.tensor(2.0) + torch.ones(3).to(DEVICE, non_blocking=True)
        assert there.device == DEVICE and not gpu.syncs
        for mistake in (lambda: there + torch.ones(3), lambda: torch.ones(3)[there.long() - 3], there.numpy):
            with pytest.raises((RuntimeError, TypeError), match="device"):
                mistake()
        assert (float(there[0]), len(there[there > 0]), there.cpu().device.type) == (3, 3, "cpu")
        assert len(gpu.syncs) == 3


def assign(values, rows):
    torch.zeros_like(values)[rows] = 1.0


@pytest.mark.parametrize(
    ("step", "waits"),
    [
        (lambda values, rows: values.cumprod(0), True),
        (lambda values, rows: values.prod(), True),
        (lambda values, rows: torch.distributions.StickBreakingTransform()(values), True),
        (assign, True),
        (lambda values, rows: values.masked_fill(rows > 0, values.sum().detach()), True),
        (lambda values, rows: torch.where(rows > 0), True),
        (lambda values, rows: values.detach().cumprod(0), False),
        (lambda values, rows: values.index_fill(0, rows, 1.0)[rows].cumsum(0), False),
    ],
)
def test_the_pretend_device_knows_hidden_syncs_and_those_of_backward_passes(step, waits):
    with PretendGPU() as gpu:
        step(torch.ones(3, device=DEVICE).requires_grad_(), torch.arange(3, device=DEVICE))
    assert [line.endswith(__file__) for line in gpu.syncs] == [True] * waits


@pytest.mark.parametrize("shape", [(1,), (4,), (3, 200)])
def test_the_guides_map_onto_the_simplex_is_torchs(shape):
    torch.manual_seed(0)
    free = (3 * torch.randn(shape, dtype=torch.float64)).requires_grad_()
    support = torch.distributions.constraints.independent(
        torch.distributions.constraints.simplex, len(shape) - 1
    )
    found = []
    for transform in (guide._bijection(support), torch.distributions.biject_to(support)):
        shares = transform(free)
        jacobian = transform.log_abs_det_jacobian(free, shares)
        found.append([shares, jacobian, *torch.autograd.grad(shares.square().sum() + jacobian, free)])
    torch.testing.assert_close(*found)


def test_a_chain_with_no_float64_keeps_its_marginals():
    scores, steps = 5 * torch.randn(200, 5, generator=torch.Generator().manual_seed(0)), torch.eye(5)
    exact = Chain(scores, Layout(np.array([150, 50])), steps, steps[0])
    with PretendMPS():
        scores, steps = scores.to(DEVICE), steps.to(DEVICE)
        chain = Chain(scores, Layout(np.array([150, 50]), DEVICE), steps, steps[0])
        marginals, best = chain.marginals.cpu(), chain.best().cpu()
        with pytest.raises(TypeError, match="no float64"):
            scores.double()
    torch.testing.assert_close(marginals, exact.marginals, atol=1e-3, rtol=0)
    assert best.equal(exact.best())


@pytest.mark.parametrize("case", CASES)
def test_no_mix_up_and_no_sync_in_a_step(case, gpu, monkeypatch):
    abridge(monkeypatch)
    estimator, arguments = make(case, device=DEVICE, epochs=2, batch_size=32)
    with gpu:
        estimator.fit(*arguments, gold=crowd(case.partition("/")[0])[2])
        if case.endswith("features"):
            estimator.predict(arguments[0])
    assert gpu.syncs, "nothing was ever on the device"
    assert not set(gpu.in_steps)


def test_groups_of_annotators_stay_on_the_device(gpu):
    labels, truth = overlapping_crowd("few experts", 0)
    estimator = pplcrowd.Aggregator(device=DEVICE, annotator_groups=[[0, 1]], draws=4, random_state=0)
    with gpu:
        estimator.fit(labels, truth[:5])
    assert estimator.details_["annotator_groups"] == [[0, 1]]
    assert not set(gpu.in_steps)


@pytest.mark.parametrize(("method", "kind"), [("lfcx", "texts"), ("dawid-skene", "pixels")])
def test_gold_and_streamed_features_reach_the_device_and_the_run_loads_on_a_cpu(method, kind, gpu, tmp_path):
    data = generated(kind, n_items=32)
    estimator = pplcrowd.CrowdClassifier(method, epochs=6 if kind == "texts" else 2, device=DEVICE)
    with gpu:
        estimator.fit(data.X_train, data.labels, data.gold_train[:4])
        there = estimator.predict_proba(data.X_test)
        estimator.save(tmp_path / "run")
    assert not set(gpu.in_steps)
    np.testing.assert_allclose(
        pplcrowd.load(tmp_path / "run", device="cpu").predict_proba(data.X_test), there, 1e-5
    )


@pytest.mark.parametrize("case", ["lfcx/features", "dawid-skene/labels"])
def test_losses_are_read_many_steps_at_a_time(case, gpu):
    counts = []
    for n_epochs in (4, 24):
        with gpu:
            fit(f"classification/{case}", device=DEVICE, epochs=n_epochs, batch_size=64)
        counts.append(len(gpu.syncs) - sum(counts))
    assert counts[1] - counts[0] <= 20 / 5


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_mixed_precision_runs_the_network_alone_in_16_bits_and_learns_the_same(half, monkeypatch):
    monkeypatch.setattr(loop, "half_dtype", lambda device: half)
    seen, network = set(), torch.nn.Sequential(torch.nn.Linear(30, 8), torch.nn.Tanh())
    network[1].register_forward_hook(lambda module, inputs, output: seen.add((module.training, output.dtype)))
    case = "classification/lfcx/features"
    mixed = numbers(fit(case, network=network, hidden=None, mixed_precision=True))
    assert seen == {(True, half), (False, torch.float32)}
    assert not torch.is_autocast_enabled("cpu")
    assert 0 < np.abs(mixed - numbers(fit(case, network=network, hidden=None))).max() < 0.02


@needs_cuda
@pytest.mark.parametrize("case", CASES)
def test_cuda_steps_do_not_sync_and_the_run_loads_on_a_cpu(case, monkeypatch, tmp_path):
    abridge(monkeypatch)
    step = loop._Run._step

    def strict(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop._Run, "_step", strict)
    estimator = fit(case, device="cuda", mixed_precision=True)
    estimator.save(tmp_path / "run")
    np.testing.assert_allclose(numbers(pplcrowd.load(tmp_path / "run", device="cpu")), numbers(estimator))
