import numpy as np
import pandas as pd
import pytest

from pplcrowd.data.annotations import Annotations
from pplcrowd.results.result import Result
from pplcrowd.results.tables import annotator_table, confusion_array, item_table


def _result(rows, probabilities, confusions, **more):
    """A result with the given numbers, from (item, annotator, label) rows whose classes are 0 to C - 1."""
    probabilities, confusions = np.asarray(probabilities, float), np.asarray(confusions)
    long = pd.DataFrame(rows, columns=["item", "annotator", "label"])
    labels = Annotations.from_long(long, classes=range(probabilities.shape[1]))
    accuracy = np.diagonal(confusions, axis1=1, axis2=2) @ probabilities.mean(0)
    fields = {"task": "classification", "method": "dawid-skene", "inference": "em", "annotations": labels}
    fields["history"] = pd.DataFrame({"stage": "EM", "epoch": [1, 2, 3], "loss": [3.0, 2.0, 1.5]})
    return Result(
        items=item_table(labels, probabilities),
        annotators=annotator_table(labels, confusions, accuracy[None]),
        confusions=confusion_array(labels, confusions),
        **fields | more,
    )


@pytest.fixture(scope="session")
def stated_result():
    return _result


@pytest.fixture(scope="session")
def crowd():
    """A wide table of 3 classes: 6 good annotators, one who guesses, one stuck, and one who gave 2 wrong labels."""
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=150)
    accuracy = np.array([0.9] * 6 + [1 / 3])
    wrong = (truth[:, None] + rng.integers(1, 3, (150, 7))) % 3
    wide = pd.DataFrame(np.where(rng.random((150, 7)) < accuracy, truth[:, None], wrong))
    wide.columns = [*(f"good{n}" for n in range(6)), "guesser"]
    wide = wide.assign(stuck=1).mask(rng.random((150, 8)) < 0.45)
    wide["newcomer"] = pd.Series(wrong[:2, 0])
    names = wide.map(lambda code: None if pd.isna(code) else ["cat", "dog", "owl"][int(code)])
    return names.set_axis([f"i{n:03}" for n in range(150)]).dropna(how="all")


@pytest.fixture(scope="session")
def fit(crowd):
    from pplcrowd import Aggregator

    return Aggregator("dawid-skene").fit(Annotations.from_wide(crowd))


@pytest.fixture(scope="session")
def ratings_fit():
    """Ratings by 5 careful annotators, a noisy one, one who rates 3 too high and one who always says 5."""
    from pplcrowd import Aggregator

    rng = np.random.default_rng(1)
    noise, bias = np.array([0.5] * 5 + [3, 0.5]), np.array([0] * 6 + [3])
    wide = pd.DataFrame(rng.normal(5, 2, (120, 1)) + rng.normal(bias, noise, (120, 7)))
    wide.columns = [*(f"good{n}" for n in range(5)), "noisy", "generous"]
    wide = wide.assign(stuck=5.0).mask(rng.random((120, 8)) < 0.3)
    return Aggregator(task="regression", random_state=0).fit(Annotations.from_wide(wide, task="regression"))
