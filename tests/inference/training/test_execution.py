"""A fit that is stopped and resumed ends as an unbroken one does."""

import errno
import json

import numpy as np
import pytest
import torch

import pplcrowd
from pplcrowd.errors import CrowdWarning, InputError, TrainingError
from pplcrowd.inference.training import loop, resume
from pplcrowd.results import checkpoint
from tests.every_method import CASES, abridge, fit, make, numbers

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
LFCX = "classification/lfcx/features"


class Steps:
    """Counts training steps, and stops a fit as Ctrl-C would, with every step before it kept."""

    def __init__(self, monkeypatch):
        self.taken, self.limit, step = 0, None, loop._Run._step

        def counted(*arguments):
            if self.taken == self.limit:
                raise KeyboardInterrupt
            self.taken += 1
            return step(*arguments)

        def due(checkpoints, step, finished):
            return self.limit is not None and (finished or self.taken == self.limit)

        monkeypatch.setattr(loop._Run, "_step", counted)
        monkeypatch.setattr(resume.Checkpoints, "due", due)

    def interrupt(self, after, estimator, arguments):
        self.taken, self.limit = 0, after
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(*arguments)
        self.taken, self.limit = 0, None


@pytest.fixture
def steps(monkeypatch):
    abridge(monkeypatch)
    return Steps(monkeypatch)


@pytest.mark.parametrize("case", CASES)
def test_every_method_resumes_to_the_same_bits(case, steps, tmp_path):
    estimator, arguments = make(case, checkpoint=tmp_path / "kept", epochs=2)
    unbroken, n_steps = numbers(estimator.fit(*arguments)), steps.taken
    if n_steps:
        steps.interrupt(n_steps * 3 // 4, estimator, arguments)
        np.testing.assert_array_equal(numbers(estimator.fit(*arguments)), unbroken)
        assert steps.taken == n_steps - n_steps * 3 // 4
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("settings", [{"inference": "svi"}, {"optimizer": "sgd"}, {"mixed_precision": True}])
def test_a_fit_can_be_stopped_after_every_step(settings, steps, tmp_path):
    network = torch.nn.Sequential(torch.nn.Linear(30, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
    estimator, arguments = make(LFCX, checkpoint=tmp_path, network=network, hidden=None, **settings)
    unbroken, n_steps = numbers(estimator.fit(*arguments)), steps.taken
    for _ in range(n_steps - 1):
        steps.interrupt(1, estimator, arguments)
    np.testing.assert_array_equal(numbers(estimator.fit(*arguments)), unbroken)
    assert steps.taken == 1


def test_a_fit_without_a_seed_resumes_with_the_one_it_drew(steps, tmp_path):
    estimator, arguments = make(LFCX, checkpoint=tmp_path / "kept", random_state=None)
    steps.interrupt(7, estimator, arguments)
    seed = estimator.fit(*arguments).result_.settings["random_state"]
    assert steps.taken == 12 - 7
    np.testing.assert_array_equal(numbers(estimator), numbers(fit(LFCX, random_state=seed)))


def test_another_fit_is_refused_by_what_differs_and_loses_nothing(steps, tmp_path):
    estimator, (X, y) = make(LFCX, checkpoint=tmp_path)
    steps.interrupt(7, estimator, (X, y))
    edited = X.copy()
    edited.iloc[3, 3] += 1
    for part, settings, arguments in [
        ("epochs", {"epochs": 5}, (X, y)),
        ("random_state", {"random_state": 1}, (X, y)),
        ("features", {}, (edited, y)),
        ("labels", {}, (X, y.without_annotators([0]))),
        ("gold", {}, (X, y, {X.index[0]: "c0"})),
    ]:
        with pytest.raises(InputError, match=f"differs from this one in: {part}\\."):
            make(LFCX, checkpoint=tmp_path, **settings)[0].fit(*arguments)
    estimator.fit(X, y)
    assert steps.taken == 12 - 7


def test_a_damaged_stage_is_trained_again_and_other_files_stay(steps, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    estimator, arguments = make(LFCX, checkpoint=tmp_path)
    steps.interrupt(8, estimator, arguments)
    first = tmp_path / "pplcrowd-stage-1.safetensors"
    first.write_bytes(first.read_bytes()[:-5])
    resumed = numbers(estimator.fit(*arguments))
    assert steps.taken == 6 + 4
    np.testing.assert_array_equal(resumed, numbers(fit(LFCX)))
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_damaged_description_says_what_to_do(steps, tmp_path):
    estimator, arguments = make(LFCX, checkpoint=tmp_path)
    steps.interrupt(2, estimator, arguments)
    (tmp_path / "pplcrowd-checkpoint.json").write_text(json.dumps([]))
    with pytest.raises(InputError, match=r"damaged.*delete that folder"):
        estimator.fit(*arguments)


def test_a_short_fit_writes_nothing_and_a_full_disk_only_warns(monkeypatch, tmp_path):
    written = []

    def full(path, content):
        written.append(path)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "write_whole", full)
    monkeypatch.setattr(resume, "INTERVAL", 3600)
    expected = numbers(fit(LFCX, checkpoint=tmp_path / "kept"))
    assert not written
    monkeypatch.setattr(resume, "INTERVAL", 0)
    with pytest.warns(CrowdWarning, match="No checkpoint .* .No space left") as caught:
        np.testing.assert_array_equal(numbers(fit(LFCX, checkpoint=tmp_path / "kept")), expected)
    assert len(written) > 1 and sum("No checkpoint" in str(each.message) for each in caught) == 1


def test_a_fit_that_diverges_leaves_no_checkpoint_in_the_way(steps, tmp_path):
    estimator, arguments = make(LFCX, checkpoint=tmp_path / "kept", learning_rate=1e30)
    steps.interrupt(1, estimator, arguments)
    with pytest.raises(TrainingError):
        estimator.fit(*arguments)
    assert not list(tmp_path.iterdir())


def test_checkpoint_must_be_a_path():
    with pytest.raises(InputError, match="path of a folder"):
        pplcrowd.Aggregator(checkpoint=True).fit(np.eye(3))
