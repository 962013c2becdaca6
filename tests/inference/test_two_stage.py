import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd.data import Annotations
from pplcrowd.data.batch import CrowdData
from pplcrowd.inference import Schedule, Trainer, fit_model
from pplcrowd.inference.relabel import order_by_gold, relabel
from pplcrowd.models import LFCX, CrowdModel
from pplcrowd.models.predictors.base import Classifier
from pplcrowd.models.predictors.networks import mlp
from simulators.datasets import generated


def watch(two_stage):
    """After each of 4 epochs: the stage, V, and π's latents."""
    made, seen = generated(), []
    data = CrowdData(made.labels, made.X_train.to_numpy(copy=True))
    model = CrowdModel(Classifier(mlp(8, [4]), 4, 3), LFCX(), "per-label").build(data.sizes)

    def note(record, objective):
        pi = torch.cat([value.flatten() for value in objective.guide.median().values()])
        seen.append((record["stage"], model.annotators.impact.weight.detach().clone(), pi))

    fit_model(model, data, schedule=Schedule(4, 40), trainer=Trainer(on_epoch=note), two_stage=two_stage)
    return zip(*seen, strict=True)


def test_stage_1_leaves_v_at_zero_and_stage_2_leaves_pi_unchanged():
    stages, v, pi = watch(two_stage=True)
    assert stages == ("stage 1", "stage 1", "stage 2", "stage 2")
    assert not v[1].any() and v[2].any()
    assert not torch.equal(pi[0], pi[1]) and torch.equal(pi[1], pi[3])


def test_one_stage_trains_both_throughout():
    _, v, pi = watch(two_stage=False)
    assert v[0].any() and not torch.equal(pi[2], pi[3])


def test_the_dense_decay_fades_with_many_items_for_each_feature():
    def kept(n_items, n_features):
        data = CrowdData(
            Annotations.from_wide(np.arange(n_items)[:, None] % 2), torch.zeros(n_items, n_features)
        )
        schedule = Schedule.dense(data)
        steps = schedule.epochs * len(data.split(schedule.batch_size))
        return (1 - schedule.learning_rate * schedule.weight_decay) ** steps

    assert kept(1000, 500) == pytest.approx(kept(100, 500), rel=0.02)
    assert kept(1000, 500) < 0.15 and kept(5000, 5) > 0.95


@given(st.integers(2, 6).flatmap(lambda n: st.permutations(range(n))))
def test_a_few_gold_labels_a_class_undo_any_renaming(order):
    truth = torch.arange(len(order)).repeat(5)
    right = torch.eye(len(order))[truth]
    gold = torch.where(torch.arange(len(truth)) < 4 * len(order), truth, -1)
    renamed = right[:, order]
    assert torch.equal(renamed[:, order_by_gold(renamed, gold)], right)
    assert (relabel(renamed, gold) is None) == (order == sorted(order))


def test_gold_renames_nothing_unless_it_has_some_of_the_surer_items():
    sure = torch.linspace(0.9, 0.99, 100)
    probabilities, gold = torch.stack([sure, 1 - sure], 1), torch.where(torch.arange(100) < 30, 1, -1)
    assert order_by_gold(probabilities, gold) == [0, 1]
    assert order_by_gold(probabilities, gold.flip(0)) == [1, 0]


def test_one_odd_gold_label_renames_nothing():
    assert order_by_gold(torch.eye(2)[[0, 1, 0, 1]], torch.tensor([1, -1, -1, -1])) == [0, 1]
