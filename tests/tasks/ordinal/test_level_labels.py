import numpy as np
import pandas as pd
import pytest

from pplcrowd import Aggregator, Annotations, InputError, read_annotations
from pplcrowd.data import simulate_uniform
from pplcrowd.data.agreement import krippendorff_alpha
from pplcrowd.registry import label_kind
from pplcrowd.tasks.ordinal.review import level_scores
from simulators import ordinal

SCALE = ["low", "medium", "high"]


def long(labels):
    rows = np.arange(len(labels))
    return pd.DataFrame({"item": rows // 2, "annotator": rows % 2, "label": labels})


def vote(labels, gold=None):
    return Aggregator("majority-vote", task="ordinal").fit(labels, gold)


def test_numbers_in_a_file_are_ordered_by_value_and_mean_is_the_mean_rating(tmp_path):
    long(["10", "9", "-2", "9.0", "2", "2"]).to_csv(tmp_path / "a.csv", index=False)
    items = vote(read_annotations(tmp_path / "a.csv", task="ordinal")).items_
    assert list(items) == ["label", "confidence", "n_labels", "p_-2", "p_2", "p_9", "p_10", "mean"]
    assert items["mean"].tolist() == pytest.approx([9.5, 3.5, 2])


@pytest.mark.parametrize("way", ["classes", "categorical", "wide", "read as classes"])
def test_names_take_the_order_that_was_given(way):
    names = ["high", "high", "low", "high"]
    ordered = long(pd.Categorical(names, SCALE, ordered=True))
    fit = vote(
        {
            "classes": lambda: Annotations.from_long(long(names), task="ordinal", classes=SCALE),
            "categorical": lambda: ordered,
            "wide": lambda: ordered.pivot(index="item", columns="annotator", values="label"),
            "read as classes": lambda: Annotations.from_long(long(names), classes=SCALE),
        }[way]()
    )
    assert fit.classes_.tolist() == SCALE and fit.items_["mean"].tolist() == [3, 2]


def test_a_tie_goes_to_the_level_nearest_the_mean():
    assert vote(np.array([[1, 4, 5], [1, 2, 5]])).items_["label"].tolist() == [4, 2]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1", "2", "high", "low"], r"row 4, column 'label': 'high' is not a number.*--classes"),
        (["1", "2", "1|2", "2"], r"row 4, .*--task multi-label"),
        ([f"{n / 7:.3f}" for n in range(60)], r"row 2, .*--task regression"),
        ([str(n // 3) for n in range(600)], r"row 2, .*200 different values.*--task regression"),
    ],
)
def test_labels_of_another_kind_are_refused_by_row_and_flag(labels, message, tmp_path):
    long(labels).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_annotations(tmp_path / "a.csv", task="ordinal")


def test_an_unordered_categorical_has_no_order():
    with pytest.raises(InputError, match="--classes"):
        vote(long(pd.Categorical(["low", "high"], SCALE)))


def test_gold_may_lie_between_levels_or_bring_a_neighbouring_one():
    labels = long([1, 2, 2, 4, 4, 4])
    fit = vote(labels, {0: 1.67, 1: 3, 2: 5})
    assert fit.classes_.tolist() == [1, 2, 3, 4, 5] and fit.items_["mean"].tolist() == [2, 3, 5]
    assert any("Rounded gold" in note for note in fit.result_.notes)
    for wrong in (44, "good"):
        with pytest.raises(InputError, match=rf"'{wrong}' of item '1' is not on the scale.*--classes"):
            vote(labels, {1: wrong})


def test_alpha_is_that_of_krippendorffs_own_example():
    """From "Computing Krippendorff's Alpha-Reliability" (2011): four observers, twelve units."""
    rows = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    matrix = np.array([[np.nan if cell == "." else int(cell) for cell in row] for row in rows]).T
    assert krippendorff_alpha(Annotations.from_wide(matrix)) == pytest.approx(0.743, abs=5e-4)
    assert krippendorff_alpha(Annotations.from_wide(matrix, task="ordinal")) == pytest.approx(0.815, abs=5e-4)


def test_scores_take_gold_between_levels_as_it_is():
    chances = pd.DataFrame([[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0, 0.4, 0.6]], columns=["1", "2", "3"])
    mean, gold = pd.Series([1.2, 2.2, 2.6]), pd.Series(["1.3333", "2", "4"])
    found = level_scores(pd.Series(["1", "2", "3"]), mean, chances, gold)
    assert found["accuracy"] == pytest.approx(2 / 3)
    assert found["mae"] == pytest.approx((0.1333 + 0.2 + 1.4) / 3)
    assert found["correlation"] == pytest.approx(mean.corr(gold.astype(float)))


def suggested(labels):
    return " ".join(label_kind("classification").suggestions(label_kind("classification").convert(labels)))


def test_the_default_task_suggests_ordinal_for_levels_and_only_for_them():
    graded = ordinal.crowd("distinct", 100).labels
    assert "--task ordinal" in " ".join(Aggregator("majority-vote").fit(graded).result_.notes)
    assert "--task ordinal" not in " ".join(vote(graded).result_.notes)
    assert "--classes" in suggested(long(["Agree", "Strongly agree", "Disagree", "Neutral"]))
    named = graded.assign(label=np.array(list("-edcba"))[graded["label"]])
    assert "--task ordinal" in suggested(Annotations.from_long(named, classes=list("edcba")))
    assert not suggested(long(["cat", "dog", "medium", "cat"]))
    assert not suggested(simulate_uniform(np.arange(500) % 5, random_state=0))


@pytest.mark.parametrize(
    ("name", "is_scale"),
    [("labels_only/web", True), ("labels_only/llmjudge_dl23", True), ("ordinal/cebab_stars", True)]
    + [
        (name, False)
        for name in ("labelme", "music", "labels_only/dog", "labels_only/face", "labels_only/reuters")
    ],
)
def test_real_scales_are_told_from_numbered_classes(name, is_scale, shared_data):
    assert bool(suggested(read_annotations(shared_data / name / "labels.csv"))) == is_scale
