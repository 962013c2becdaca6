"""However the work was handed out, the default is not far under the vote, and knows about how much is wrong."""

import numpy as np
import pytest

from simulators.ways_of_working import TASKS, WAYS, on_simulated, simulate

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
GAINS = {"adversaries": 8, "colluders": 8, "lazy majority": 8, "by topic": 4, "copies": 0}


def check(way, crowd):
    """The count of wrong labels has a margin of a few points, as a ratio of small counts says little."""
    found = on_simulated(crowd)
    wrong, said = 100 - found["auto"], found["said to be wrong"]
    assert found["auto"] > found["vote"] - 2
    assert wrong / 2.5 - 3 < said
    # Nothing in the labels shows how good the lone ones are, so they are not taken to be nearly all right.
    assert said < (25 if way == "one label unless hard" else 2.5 * max(wrong, 4) + 3)
    return found["auto"] - found["vote"]


@pytest.mark.parametrize("way", [way for way in WAYS if way != "lazy majority"])
@pytest.mark.parametrize("seed", range(4))
def test_classes_of_any_size_and_skill(way, seed):
    rng = np.random.default_rng([seed, list(WAYS).index(way)])
    fewest = 3 if way == "skipping" else 2  # with two classes, skipping one makes everyone nearly a rule
    shape = {
        "n_items": rng.choice([1000, 3000]),
        "size": rng.integers(fewest, 7),
        "skill": rng.uniform(0.7, 0.9),
    }
    check(way, simulate(way, seed=seed, uneven=seed % 2, **shape))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("task", TASKS)
def test_every_task(task, way):
    assert check(way, simulate(way, task, n_items=600, size=4, skill=0.8)) > GAINS.get(way, -2)
