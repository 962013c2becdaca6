import numpy as np
import pandas as pd
import pytest
import torch

from experiments import speed, speed_command, speed_gpu, speed_steps
from experiments.records import Store
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference.training.loop import Trainer


@pytest.mark.parametrize("stage", [1, 2])
def test_the_plain_torch_baseline_has_our_gradient(stage, monkeypatch):
    labels, X = speed_command.crowd(40, 5, 3, n_classes=4)[0], torch.randn(40, 6)
    monkeypatch.setattr(Trainer, "run", lambda trainer, objective, data, stage: objective.eval())
    ours, plain = speed_steps.ours(labels, X, stage)(1), speed_steps.PlainLFCX(6, 5, 4).eval()
    with torch.no_grad():
        predictor, impact = ours.model.predictor, ours.model.annotators.impact.weight
        plain.impact.copy_(impact.normal_(0, 0.1).transpose(1, 2))
        for latent, loc in zip(plain.latents, ours.guide.locs, strict=True):
            latent.copy_(loc.normal_())
    plain.network, plain.head = predictor.network, predictor.head
    batch = CrowdData(labels, X).full()
    loss = plain(X, batch.item, batch.annotator, batch.label, None if stage == 1 else plain.log_confusions())
    loss = (loss + sum(latent.square().sum() for latent in plain.latents) / 2) / len(X)
    with speed_steps.isolated():
        gradient = torch.autograd.grad(ours(batch), [predictor.head.weight, *ours.guide.locs])
    torch.testing.assert_close(gradient, torch.autograd.grad(loss, [predictor.head.weight, *plain.latents]))


def test_the_weighted_vote_follows_one_expert_against_two_guessers():
    labels, truth, _ = speed_command.crowd(50, 3, 3)
    voted = speed_command.weighted_vote(labels, np.array([0.99, 0.2, 0.2]))
    np.testing.assert_array_equal(voted, labels.label[labels.annotator == 0])
    assert len(truth) == 50


def test_quick_mode_fills_the_table_and_resumes(tmp_path, capsys, monkeypatch):
    fits, real = [], speed.measure_fit
    monkeypatch.setattr(speed, "measure_fit", lambda *sizes: (fits or fits.append(real(*sizes)) or fits)[0])
    rows = list(speed.ROWS)
    try:
        import experiments.speed_peers  # noqa: F401
    except ImportError:
        rows = rows[len(speed.WITH_PEERS) :]
    command = ["--quick", "--out", str(tmp_path), "--rows"]
    speed.main([*command, *rows])
    records = Store(tmp_path, "speed").records()
    assert [record["row"] for record in records] == rows and fits[0]["accuracy"] > 0.7
    assert capsys.readouterr().out.count("\n| ") == 2 + sum(len(record["lines"]) for record in records)
    speed.main([*command, "step"])
    assert Store(tmp_path, "speed").records() == records


def test_the_gpu_table_has_every_row_and_its_baseline(capsys):
    speed_gpu.main(["--quick", "--device", "cpu"])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    table = pd.DataFrame(rows, columns=header)
    assert len(table) == 7 and (table["GPU"].astype(float) > 0).all()
    assert (table["plain torch"] != "").tolist() == [False] * 4 + [True] * 3
    assert (table["accuracy, %"][:4].astype(float) > 60).all()


def test_the_gpu_table_says_so_if_there_is_no_gpu(capsys):
    with pytest.raises(SystemExit):
        speed_gpu.main(["--device", "cuda:99"])
    assert "not available" in capsys.readouterr().err
