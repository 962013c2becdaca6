"""A captured stage ends where an eager one does, and whatever cannot be replayed runs eagerly."""

import copy
import gc
import random
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.models import resnet18

from pplcrowd.data import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.data.features.containers import Keyed
from pplcrowd.data.features.sources import StreamSource
from pplcrowd.inference.training import capture, cuda_graph, loop, tape
from pplcrowd.inference.training.loop import Stage, Trainer
from pplcrowd.inference.training.optimizer import Group
from tests.every_method import CASES, abridge, crowd, make, numbers
from tests.methods.test_execution import Steps

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
LFCX = "classification/lfcx/features"


@pytest.fixture(autouse=True)
def short_stages_are_captured(monkeypatch, caplog):
    monkeypatch.setattr(capture, "LEAST_STEPS", 2)
    monkeypatch.delenv("PPLCROWD_EAGER", raising=False)
    caplog.set_level("INFO", "pplcrowd")


@contextmanager
def eagerly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PPLCROWD_EAGER", "1")
        yield


def uneven(labels):
    """The same items with a quarter of the labels left out, but never an item's first."""
    if isinstance(labels, pd.DataFrame):
        first = ~labels["item" if "item" in labels else "left"].duplicated()
        return labels[first | (np.random.default_rng(0).random(len(labels)) < 0.7)]
    first = np.r_[True, np.diff(labels.item) > 0]
    keep = first | (np.random.default_rng(0).random(labels.n_labels) < 0.7)
    return replace(labels, item=labels.item[keep], annotator=labels.annotator[keep], label=labels.label[keep])


def small_data(counts, x=None, **more):
    rng = np.random.default_rng(0)
    wide = np.where(np.arange(6) < np.array(counts)[:, None], rng.integers(3, size=(len(counts), 6)), np.nan)
    x = rng.normal(size=(len(counts), 4)) if x is None else x
    return CrowdData(Annotations.from_wide(rng.permuted(wide, axis=1), classes=[0, 1, 2]), x, **more)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=9), st.integers(0, 5), st.booleans())
def test_a_padded_batch_is_the_plain_one_and_labels_of_no_weight(counts, spare, weighted):
    weight = np.linspace(0.5, 2, sum(counts)) if weighted else None
    data = small_data(counts, gold=np.arange(len(counts)) % 4 - 1, weight=weight)
    rows = np.random.default_rng(spare).permutation(len(counts))[1:]
    plain = data.batch(rows, 20)
    n = len(plain.item)
    padded = data.padded(torch.from_numpy(rows), n + spare, 20)
    for name in ("item", "annotator", "label"):
        assert getattr(padded, name).shape == (n + spare,)
        assert getattr(padded, name)[:n].equal(getattr(plain, name))
    assert padded.x.equal(plain.x) and padded.gold.equal(plain.gold) and padded.scale == plain.scale
    values = torch.rand(n + spare, 3)
    torch.testing.assert_close(padded.per_item(values), plain.per_item(values[:n]))


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("tagging")])
def test_every_method_ends_as_it_does_eagerly(case, monkeypatch, caplog):
    """With gold, batches of two sizes and uneven numbers of labels. Under SGD a wrong scale would show."""
    abridge(monkeypatch)
    estimator, (*X, y) = make(case, batch_size=31, optimizer="sgd")
    arguments = (*X, uneven(y), crowd(case.partition("/")[0])[2])
    captured = numbers(estimator.fit(*arguments))
    assert not [line for line in caplog.messages if "eagerly" in line and "it is short" not in line]
    with eagerly():
        np.testing.assert_allclose(captured, numbers(estimator.fit(*arguments)), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_mixed_precision_is_captured_too(half, monkeypatch, caplog):
    monkeypatch.setattr(loop, "half_dtype", lambda device: half)
    estimator, (X, y) = make(LFCX, mixed_precision=True, optimizer="sgd")
    captured = numbers(estimator.fit(X, uneven(y)))
    assert caplog.text.count("is captured") == 2
    with eagerly():
        np.testing.assert_allclose(captured, numbers(estimator.fit(X, uneven(y))), atol=1e-3)


@pytest.mark.parametrize("case", [LFCX, "classification/aggnet/features"])
def test_a_captured_fit_resumes_to_the_same_bits(case, monkeypatch, tmp_path, caplog):
    steps, network = Steps(monkeypatch), nn.Sequential(nn.Linear(30, 8), nn.BatchNorm1d(8), nn.Dropout())
    inference = "svi" if case == LFCX else "em"
    estimator, (X, y) = make(case, checkpoint=tmp_path, network=network, hidden=None, inference=inference)
    unbroken = numbers(estimator.fit(X, uneven(y)))
    assert caplog.text.count("is captured") == 2
    for _ in range(3):
        steps.interrupt(3, estimator, (X, uneven(y)))
    np.testing.assert_array_equal(numbers(estimator.fit(X, uneven(y))), unbroken)


class Objective(nn.Module):
    """Cross-entropy against each label. `twist(self, x)` is what a user's own network might do to its input."""

    def __init__(self, twist=lambda self, x: x, weighted=True):
        super().__init__()
        torch.manual_seed(0)
        self.twist, self.weighted, self.calls, self.seen = twist, weighted, 0, []
        self.layers = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3))
        self.recurrent, self.unused = nn.LSTM(2, 2, batch_first=True), nn.Parameter(torch.ones(2))
        self.register_buffer("average", torch.zeros(4))

    def forward(self, batch):
        log_probs = self.layers(self.twist(self, batch.x)).log_softmax(1)[batch.item, batch.label]
        return -(batch.per_item(log_probs) if self.weighted else log_probs).sum() / len(batch)


def trained(objective, data=None, batch_size=8, **options):
    objective, data = copy.deepcopy(objective), data or small_data([1, 2, 3, 4, 5] * 6)
    random.seed(0)
    np.random.seed(0)
    stage = Stage("test", 4, batch_size, [Group(objective.parameters(), 0.1)])
    Trainer(optimizer="sgd", **options).run(objective, data, stage)
    return objective.state_dict() | {"calls": torch.tensor(objective.calls)}


def assert_trains_as_eagerly(objective, *arguments, **options):
    found = trained(objective, *arguments, **options)
    with eagerly():
        torch.testing.assert_close(found, trained(objective, *arguments, **options), rtol=1e-4, atol=1e-5)


def counting(self, x):
    self.calls += 1
    return x * (1 + self.calls // 9)


def rebinding(self, x):
    self.average = 0.5 * self.average + 0.5 * x.mean(0)
    return x - self.average


def constant_changed_in_place(self, x):
    return x + torch.tensor(1.0).add_(x.mean())


@pytest.mark.parametrize(
    ("twist", "reason"),
    [
        (lambda self, x: x, "is captured"),
        (constant_changed_in_place, "is captured"),
        (lambda self, x: x - self.average.lerp_(x.mean(0), 0.5), "is captured"),
        (lambda self, x: self.recurrent(x.view(-1, 2, 2))[0].flatten(1), "The stage"),
        (counting, "changes a module's attributes"),
        (rebinding, "changes a module's attributes"),
        (lambda self, x: self.seen.append(1) or x, "changes a module's attributes"),
        (lambda self, x: x if random.random() < 0.8 else -x, "random numbers"),
        (lambda self, x: x * np.random.beta(2, 2), "random numbers"),
        (lambda self, x: x if x.mean() > 0 else -x, "depend on a tensor's values"),
        (lambda self, x: x - x[x > 0].mean(), "depend on a tensor's values"),
        (lambda self, x: x if x.mean().tolist() > 0 else -x, "reads a tensor with tolist"),
        (lambda self, x: torch.from_numpy(np.tanh(x.numpy())), "reads a tensor with numpy"),
    ],
)
@pytest.mark.parametrize("batch_size", [8, 30])
def test_a_network_is_captured_only_if_a_replay_does_the_same(twist, reason, batch_size, caplog):
    assert_trains_as_eagerly(Objective(twist), batch_size=batch_size)
    assert reason in caplog.messages[0]


@pytest.mark.parametrize("counts", [[1, 2, 3, 4, 5] * 6, [3] * 99 + [2]])
def test_an_objective_that_would_count_the_padding_runs_eagerly(counts, caplog):
    assert_trains_as_eagerly(Objective(weighted=False), small_data(counts))
    assert "padded batch" in caplog.messages[0]


def test_steps_are_replayed_but_for_a_batch_with_too_many_labels(monkeypatch):
    calls, forward = [], Objective.forward
    monkeypatch.setattr(Objective, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    trained(Objective())
    assert len(calls) == 1 + 2 * 2  # the first step, and for each batch size a recording and its check
    monkeypatch.setattr(capture, "_SPARE_LABELS", 0.0)
    trained(Objective())
    assert 5 < len(calls) - 5 < 5 + 15
    assert_trains_as_eagerly(Objective())


def test_streamed_features_are_copied_in(caplog):
    x = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    assert_trains_as_eagerly(Objective(), small_data([2, 3] * 15, StreamSource(x.__getitem__, 30, (4,))))
    assert "is captured" in caplog.messages[0]


def test_hooks_keep_firing_and_a_callback_may_change_the_model(caplog):
    calls, hooked = [], Objective()
    hooked.layers.register_forward_hook(lambda *_: calls.append(1))
    trained(hooked)
    assert len(calls) == 16

    def lower_dropout(record, objective):
        objective.layers[2].p = 0.5 if record["epoch"] < 2 else 0.1

    assert_trains_as_eagerly(Objective(), on_epoch=lower_dropout)
    assert "is captured" in caplog.messages[1] and "callback has changed" in caplog.messages[2]


def test_a_step_that_is_mostly_arithmetic_gets_no_tape(monkeypatch, caplog):
    monkeypatch.setattr(tape, "_MOST_VALUES", 100)
    assert_trains_as_eagerly(Objective())
    assert "too large" in caplog.messages[0]


def test_the_screen_for_a_gpu_refuses_values_from_the_host():
    there = torch.ones(3, device="meta")
    tape.screen(lambda: [there * torch.tensor(2.0) + torch.randn_like(there)], there.device)
    number = torch.ones(())
    for step in (
        lambda: [there + torch.ones(3).to("meta")],
        lambda: [there * torch.rand(())],
        lambda: [there * number.to("meta", non_blocking=True)],
    ):
        with pytest.raises(tape.NotRepeatable, match="from the host"):
            tape.screen(step, there.device)


@pytest.fixture
def cuda(monkeypatch):
    """Mocks of `torch.cuda`, whose graph is a tape that overwrites the outputs of its capture, as CUDA's does."""
    mock, record = Mock(), cuda_graph.CudaGraphs.record
    mock.device = mock.stream = lambda _: nullcontext()
    mock.default_generators, mock.graph = (
        {mock.Stream().device_index: Mock()},
        Mock(return_value=nullcontext()),
    )

    def taped(graphs, function, device):
        def captured():
            if not mock.graph.called:
                return function()
            mock.graph.reset_mock()
            assert not gc.isenabled()
            outputs = []
            again = tape.record(lambda: outputs.extend(function()) or outputs, device)
            pairs = lambda: zip(outputs, again(), strict=True)  # noqa: E731
            mock.CUDAGraph.return_value = Mock()
            graph.replay = lambda: [old.copy_(new) for old, new in pairs() if old is not None]
            return outputs

        graph = mock.CUDAGraph()
        return record(graphs, captured, device)

    monkeypatch.setattr(cuda_graph, "torch", Mock(cuda=mock, _C=mock.internals))
    monkeypatch.setattr(cuda_graph.CudaGraphs, "record", taped)
    monkeypatch.setattr(
        capture, "_recorder", lambda objective, _: cuda_graph.CudaGraphs(objective.parameters()).record
    )
    yield mock
    cuda_graph._side_stream.cache_clear()


def test_training_through_a_mocked_cuda_graph_is_the_same(cuda, caplog):
    estimator, (X, y) = make(LFCX, inference="svi", batch_size=31, optimizer="sgd")
    captured = numbers(estimator.fit(X, uneven(y)))
    assert caplog.text.count("is captured") == 2
    with eagerly():
        np.testing.assert_allclose(captured, numbers(estimator.fit(X, uneven(y))), atol=1e-4)


def test_no_eager_steps_autograd_graph_is_alive_when_cuda_changes_stream(cuda, caplog):
    def in_a_cycle(self, x):
        cycle = [self.unused.exp()]
        cycle.append(cycle)
        return x * cycle[0][0]

    objective, alive = Objective(in_a_cycle), []

    @contextmanager
    def on_stream(stream):
        alive.append(cuda_graph.in_autograd_graph(objective.unused))
        yield
        alive.append(cuda_graph.in_autograd_graph(objective.unused))

    cuda.stream = on_stream
    Trainer().run(objective, small_data([2] * 8), Stage("test", 2, 8, [Group(objective.parameters(), 0.1)]))
    assert alive == [False, True] and "is captured" in caplog.text


def test_a_capture_that_cuda_refuses_falls_back_and_leaves_nothing_capturing(cuda, caplog):
    cuda.graph.side_effect = RuntimeError("operation not permitted when stream is capturing")
    assert_trains_as_eagerly(Objective())
    assert "not permitted" in caplog.messages[0]
    (generator,) = cuda.default_generators.values()
    generator.graphsafe_set_state.assert_called_once_with(generator.clone_state())
    cuda.internals._cuda_endAllocateToPool.assert_called_once_with(
        cuda.Stream().device_index, cuda.graph_pool_handle()
    )
    cuda.set_sync_debug_mode.assert_called_with(cuda.get_sync_debug_mode())
    assert gc.isenabled()


def test_a_resnet_with_frozen_layers_is_captured(monkeypatch, caplog):
    monkeypatch.setattr(tape, "_MOST_VALUES", 10**9)
    torch.manual_seed(0)
    network = nn.Sequential(*list(resnet18().children())[:5], nn.AdaptiveAvgPool2d(1))
    network[:2].requires_grad_(False)
    estimator, (_, y) = make(LFCX, network=network, hidden=None, optimizer="sgd", epochs=2)
    X = Keyed(torch.randn(y.n_items, 3, 8, 8).numpy(), y.item_ids)
    captured = numbers(estimator.fit(X, uneven(y), callback=lambda *_: None))
    assert caplog.text.count("is captured") == 2 and "callback" not in caplog.text
    with eagerly():
        np.testing.assert_allclose(captured, numbers(estimator.fit(X, uneven(y))), atol=1e-4)
