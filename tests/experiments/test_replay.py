from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from experiments import datasets, replay

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")


@pytest.mark.parametrize("policy", ["suggest", "one call"])
def test_shuffling_the_hidden_answers_does_not_change_the_choice(policy):
    labels = datasets.generated("labels").labels
    hidden, shuffled = ~replay.first_labels(labels, 0), labels.label.copy()
    shuffled[hidden] = np.random.default_rng(0).permutation(shuffled[hidden])
    real, other = (
        list(replay.fits(each, policy, "dawid-skene", 0, 1))[-1].result_.annotations.to_long()
        for each in (labels, replace(labels, label=shuffled))
    )
    assert len(real) == 2.25 * labels.n_items and not real["label"].equals(other["label"])
    pd.testing.assert_frame_equal(real[["item", "annotator"]], other[["item", "annotator"]])


def test_labels_needed_is_the_first_round_at_the_target():
    curve = pd.DataFrame({"labels_per_item": [2, 3, 4, 5], "accuracy": [0.7, 0.79, 0.85, 0.8]})
    assert replay.labels_needed(curve, 0.8) == 4 and np.isnan(replay.labels_needed(curve, 0.9))


def test_quick_run(tmp_path, capsys):
    replay.main(["--quick", "--sets", "rte", "--out", str(tmp_path)])
    assert "added labels saved" in capsys.readouterr().out and (tmp_path / "replay.png").exists()


def test_one_round_of_suggest_beats_two_at_random_on_rte(shared_data):
    data = datasets.load(shared_data, "rte")
    suggested, random = (
        np.mean(
            [replay.replay(data, policy, "dawid-skene", seed, rounds)["accuracy"][-1] for seed in range(4)]
        )
        for policy, rounds in (("suggest", 1), ("random", 2))
    )
    assert suggested > random
