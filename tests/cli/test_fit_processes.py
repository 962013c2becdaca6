"""What takes processes of its own: kills, Ctrl-C, a full disk, memory caps and torchrun."""

import multiprocessing
import os
import signal
import socket
import sys
import textwrap
import time

import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd.cli import main
from simulators.datasets import generated
from tests.every_method import abridge, fit, numbers

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, limits and /proc"),
    pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning"),
]
_PRELUDE = """
import os, resource, signal, sys
from pathlib import Path
import numpy as np, pandas as pd, pytest, torch, pplcrowd
from pplcrowd.cli import main
from pplcrowd.inference.training import resume
from tests.every_method import abridge, fit, make, numbers

os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
os.dup2(1, 2)
signal.signal(signal.SIGINT, signal.default_int_handler)

def allow(limit, field, more):
    used = int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) * 1024
    resource.setrlimit(limit, (used + more, used + more))
"""


class Child:
    """Runs code in a fork of a server that has imported everything, which saves seconds a process."""

    def __init__(self, code, log, **names):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["pytest", "pplcrowd.cli.app", "pplcrowd.cli.fit", "torch._dynamo"])
        source = _PRELUDE + textwrap.dedent(code)
        self.log, self.process = (
            log,
            context.Process(target=exec, args=(source, names | {"log": log}), daemon=True),
        )
        self.process.start()

    def wait(self):
        """The exit status and all that was printed."""
        self.process.join(300)
        self.process.kill()
        return self.process.exitcode, self.log.read_text()


def on_two_processes(code, logs, **names):
    """As torchrun would start them, on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        place = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(probe.getsockname()[1]),
            "GLOO_SOCKET_IFNAME": "lo",
        }
    code = (
        "os.environ.update(place, WORLD_SIZE='2', RANK=str(rank), LOCAL_RANK=str(rank))\n"
        + textwrap.dedent(code)
    )
    children = [Child(code, logs / f"{rank}.log", rank=rank, place=place, **names) for rank in range(2)]
    return [child.wait() for child in children]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """A fit's arguments up to --out, and the labels that it finds unbroken on one process."""
    folder, data = tmp_path_factory.mktemp("input"), generated("table")
    labels = data.labels
    long = {"item": labels.item_ids[labels.item], "annotator": labels.annotator, "label": labels.label}
    pd.DataFrame(long).to_csv(folder / "labels.csv", index=False)
    data.X_train.to_csv(folder / "features.csv")
    arguments = ["fit", folder / "labels.csv", "--features", folder / "features.csv", "--method", "lfcx"]
    arguments = [*map(str, arguments), "--epochs", "12", "--device", "cpu", "--out"]
    assert run([*arguments, str(folder / "run")]) == 0
    return arguments, folder / "run" / "labels.csv"


def run(arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    return stop.value.code


STALLING = """
from pplcrowd.inference.training import loop
resume.INTERVAL = resume.WORK_PER_WRITE = 0
resume._STEPS_PER_VOTE, step = 1, loop._Run._step

def stalling(run, *arguments):
    if run.stage.name == "stage 2" and run.position.step == 2:
        Path(out + ".stalled").touch()
        stall()
    return step(run, *arguments)

loop._Run._step = stalling
main([*arguments, out])
"""


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_resume_after_a_signal_gives_the_unbroken_run(sent, command, tmp_path, capsys):
    (arguments, expected), out = command, tmp_path / "run"
    child = Child(STALLING, tmp_path / "log", arguments=arguments, out=str(out), stall=signal.pause)
    while not (tmp_path / "run.stalled").exists():
        assert child.process.is_alive(), child.wait()
        time.sleep(0.05)
    os.kill(child.process.pid, sent)
    status, printed = child.wait()
    assert status == (130 if sent == signal.SIGINT else -9) and not out.exists()
    assert "Traceback" not in printed and ("--resume" in printed) == (sent == signal.SIGINT)

    assert run(["report", str(out)]) == 2 and "has not finished" in capsys.readouterr().err
    assert run([*arguments, str(out)]) == 2 and "Pass --resume" in capsys.readouterr().err
    assert (
        run([*arguments, str(out), "--resume", "--seed", "1"]) == 2
        and "another fit" in capsys.readouterr().err
    )
    assert run([*arguments, str(out), "--resume"]) == 0
    assert (out / "labels.csv").read_bytes() == expected.read_bytes()
    assert not (tmp_path / "run.partial").exists()


def test_a_full_disk_at_any_file_leaves_the_earlier_run(tmp_path, monkeypatch):
    abridge(monkeypatch)
    fit("classification/majority-vote/labels").save(tmp_path / "runs" / "run")
    fit("classification/lfc0/features", inference="svi").save(tmp_path / "new")
    before = {file: file.read_bytes() for file in (tmp_path / "runs" / "run").iterdir()}
    code = """
    new, sizes = pplcrowd.load(folder / "new"), {file.stat().st_size for file in (folder / "new").iterdir()}
    for size in sorted(sizes, reverse=True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size - 100, size - 100))
        with pytest.raises(pplcrowd.errors.InputError, match="could not be saved .*too large.* has changed"):
            new.save(folder / "runs" / "run", overwrite=True)
    """
    assert Child(code, tmp_path / "log", folder=tmp_path).wait() == (0, "")
    assert {file: file.read_bytes() for file in (tmp_path / "runs").rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_kill_at_any_instant_of_saving_leaves_a_whole_run(can_swap, tmp_path):
    """The process dies before its first call on the file system, then before its second, and so on."""
    code = """
    import itertools
    from pplcrowd.results import atomic

    def save(text):
        with atomic.replacing(path) as new:
            for name in "ab":
                (new / name).write_text(text)

    def die_at(event, arguments):
        if event.partition(".")[0] in ("open", "os", "shutil", "ctypes") and next(events) == instant:
            os._exit(9)

    if not can_swap:
        atomic._exchange = lambda first, second: False
    for instant in itertools.count():
        save("old")
        assert list(path.parent.iterdir()) == [path], "the last kill's leftovers are still there"
        if (pid := os.fork()) == 0:
            events = itertools.count()
            sys.addaudithook(die_at)
            save("new")
            os._exit(0)
        finished = os.waitpid(pid, 0)[1] == 0
        print("" if path.exists() else "gap", end=" ")
        atomic.recover(path)
        print((path / "a").read_text() + (path / "b").read_text(), flush=True)
        if finished:
            break
    """
    status, printed = Child(code, tmp_path / "log", path=tmp_path / "runs" / "run", can_swap=can_swap).wait()
    assert status == 0, printed
    assert set(printed.split()) == {"oldold", "newnew"} | (set() if can_swap else {"gap"})


@pytest.mark.parametrize("source", ["np.load(file, mmap_mode='r')", "Rows()"])
def test_features_larger_than_memory_stream(source, tmp_path):
    """With 250 MiB to spare, a fit and its predictions read 390 MiB of features and learn from them."""
    truth = np.arange(12_500) % 2
    features = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (len(truth), 8192))
    features[:, 0] = truth  # the rest are holes in the file
    features.flush()
    code = f"""
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return len(truth)

        def __getitem__(self, row):
            return torch.full((8192,), float(truth[row]))

    classifier = pplcrowd.CrowdClassifier("lfc0", hidden=(), epochs=1, learning_rate=0.1, device="cpu")
    classifier.fit(np.eye(4), np.eye(4)[:, :2])  # so that libraries have loaded
    allow(resource.RLIMIT_DATA, "VmData", 250 * 2**20)
    X = {source}
    assert (classifier.fit(X, np.c_[truth, truth]).predict(X) == truth).all()
    with pytest.raises(MemoryError):
        np.ones((len(truth), 8192), np.float32)
    """
    status, printed = Child(code, tmp_path / "log", file=tmp_path / "x.npy", truth=truth).wait()
    assert status == 0, printed


@pytest.mark.parametrize(
    ("n_annotators", "n_classes", "limit"),
    [(3, 6000, "5,000 classes"), (6000, 2000, "parameter memory is 2 GiB")],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(n_annotators, n_classes, limit, tmp_path):
    row = np.arange(36_000)
    labels = [f"class {number}" for number in row // 3 % n_classes]
    pd.DataFrame({"item": row // 3, "annotator": row % n_annotators, "label": labels}).to_csv(
        tmp_path / "labels.csv", index=False
    )
    code = """
    allow(resource.RLIMIT_DATA, "VmData", 2**30)
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    main(["fit", str(folder / "labels.csv"), "--out", str(folder / "run"), "--device", "cpu"])
    """
    status, printed = Child(code, tmp_path / "log", folder=tmp_path).wait()
    assert status == 2 and limit in printed and "Traceback" not in printed, printed
    assert not list(tmp_path.glob("*run*"))


SHARED = [
    ("classification/auto/features", {}),
    ("classification/auto/labels", {}),
    ("classification/lfcx/features", {"inference": "svi", "batch_size": 23}),  # parts of unequal size
    ("classification/glad/labels", {}),
    ("classification/lfc0/features", {"batch_size": 1, "epochs": 1}),  # fewer items than processes
    ("regression/auto/features", {}),
    ("tagging/auto/features", {"batch_size": 5}),
]


def test_two_processes_match_one(tmp_path, monkeypatch):
    """Under SGD a wrong weight on the prior or on a part would show; Adam would scale it away."""
    code = """
    from pplcrowd.inference.training.distributed import Processes
    abridge(pytest.MonkeyPatch())
    shard, seen = Processes.shard, []
    Processes.shard = lambda *arguments: seen.append(shard(*arguments)) or seen[-1]
    for number, (case, settings) in enumerate(cases):
        np.save(folder / f"{number}-{rank}.npy", numbers(fit(case, optimizer="sgd", **settings)))
    assert sum(part.size for _, part in seen) < 0.6 * sum(part.total for _, part in seen)

    network = torch.nn.Sequential(torch.nn.Linear(30, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
    network[0].unused = torch.nn.Parameter(torch.ones(2))
    unseeded = fit("classification/lfcx/features", network=network, hidden=None, random_state=None)
    np.save(folder / f"own-{rank}.npy", numbers(unseeded))
    unseeded.save(folder / f"run-{rank}")
    estimator, (X, y) = make("classification/lfcx/features")
    with pytest.raises(pplcrowd.errors.InputError, match="2 processes differ in their labels"):
        estimator.fit(X, y.without_annotators([rank]))
    with pytest.raises(pplcrowd.errors.InputError, match="2 processes differ in their gold"):
        estimator.fit(X, y, {X.index[0]: f"c{rank}"})
    with pytest.raises(pplcrowd.errors.InputError, match="2 processes differ in their features"):
        estimator.fit(X**(1 + rank), y)
    """
    for status, printed in on_two_processes(code, tmp_path, folder=tmp_path, cases=SHARED):
        assert status == 0, printed
    abridge(monkeypatch)
    for number, (case, settings) in enumerate(SHARED):
        first, second = (np.load(tmp_path / f"{number}-{rank}.npy") for rank in range(2))
        np.testing.assert_array_equal(first, second, err_msg=case)
        np.testing.assert_allclose(
            first, numbers(fit(case, optimizer="sgd", **settings)), 1e-4, 2e-4, err_msg=case
        )
    np.testing.assert_array_equal(*(np.load(tmp_path / f"own-{rank}.npy") for rank in range(2)))
    assert [path.name for path in tmp_path.glob("run-*")] == ["run-0"]


def test_the_command_resumes_on_two_processes_and_one_prints_and_writes(command, tmp_path):
    (arguments, expected), out = command, tmp_path / "run"
    stopped = on_two_processes(STALLING, tmp_path, arguments=arguments, out=str(out), stall=sys.exit)
    assert (tmp_path / "run.partial").is_dir(), stopped
    first, second = on_two_processes(
        "main(arguments)", tmp_path, arguments=[*arguments, str(out), "--resume"]
    )
    assert first[0] == 0 and "Resuming" in first[1], first
    assert second[0] == 0 and not [
        line for line in second[1].splitlines() if not line.startswith(("[W", "[Gloo"))
    ]
    pd.testing.assert_frame_equal(pd.read_csv(out / "labels.csv"), pd.read_csv(expected), atol=1e-4)
    assert pplcrowd.load(out).history_["epoch"].tolist() == list(range(1, 13))
