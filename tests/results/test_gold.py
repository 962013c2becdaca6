"""What gold may change, by how it was chosen and by which items it was drawn from."""

import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd import Aggregator, CrowdTagger, CrowdWarning, InputError
from pplcrowd.analysis import review_sheet
from pplcrowd.results.figures import figures_of
from simulators.systems import judged
from tests.every_method import CASES, abridge, crowd, make

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
WEEKS = [judged([rate], 1000, accuracies=[0.8] * 3, seed=n) for n, rate in enumerate((0.5, 0.9))]
FIRST, LATER = WEEKS[0].labels, WEEKS[1].labels.assign(item="later-" + WEEKS[1].labels["item"])
TRUTH = pd.concat([WEEKS[0].truth, WEEKS[1].truth.add_prefix("later-")])
DRAW = WEEKS[0].truth.sample(100, random_state=1)


def fit(labels, gold=None, method="dawid-skene", **arguments):
    return Aggregator(method, random_state=0).fit(labels, gold, **arguments)


def filled(sheet, truth=TRUTH):
    return sheet.assign(label=truth[sheet["item"]].to_numpy())


def holds(fitted, share):
    _, low, high = fitted.shares_.loc[1]
    return low <= share <= high


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in CASES
        if case.endswith("labels")
        and case.split("/")[0] in ("classification", "regression", "ordinal", "multi-label")
    ],
)
def test_gold_that_is_not_random_fixes_its_items_and_changes_no_other(case, monkeypatch):
    abridge(monkeypatch)
    gold, (estimator, arguments) = crowd(case.split("/")[0])[2], make(case)
    before = estimator.fit(*arguments).items_
    after = estimator.fit(*arguments, gold=gold).items_
    pd.testing.assert_frame_equal(after.drop(list(gold)), before.drop(list(gold)))
    assert after.loc[list(gold), "label"].tolist() == estimator.result_.annotations.gold.tolist()


@pytest.mark.parametrize("method", ["auto", "dawid-skene"])
def test_ten_corrections_rename_no_class_and_the_note_names_the_flag(method):
    before = fit(FIRST, method=method).items_
    wrong = before[before["label"] != TRUTH[before.index]].nlargest(10, "confidence").index
    after = fit(FIRST, TRUTH[wrong], method)
    assert (after.items_["label"] != TRUTH[before.index]).sum() == (
        before["label"] != TRUTH[before.index]
    ).sum() - 10
    assert after.shares_.attrs["basis"] == "model" and "--random-gold" in " ".join(after.result_.notes)


def test_the_flag_is_about_the_gold_that_it_comes_with_and_overrules_no_selection():
    screened = fit(FIRST, WEEKS[0].truth[WEEKS[0].truth == 1][:60])
    draw = DRAW.to_frame("label").assign(selection=["targeted"] * 5 + [""] * 95)
    both = fit(screened.result_.annotations, draw, random_gold=True)
    assert pplcrowd.estimate(both).groups["n_gold"][0] == 95 and holds(both, WEEKS[0].truth.mean())
    stated_later = fit(fit(FIRST, DRAW).result_.annotations, random_gold=True)
    pd.testing.assert_frame_equal(stated_later.shares_, fit(FIRST, DRAW, random_gold=True).shares_)


@pytest.mark.parametrize(
    ("way", "method"),
    [
        ("append", "auto"),
        ("append", "dawid-skene"),
        ("all the labels", "majority-vote"),
        ("all the labels, appended", "majority-vote"),
        ("sheet handed in later", "auto"),
    ],
)
def test_random_gold_does_not_stand_for_a_later_batch(way, method, tmp_path):
    first = fit(FIRST, None if "sheet" in way else DRAW, method, random_gold=True)
    first.save(tmp_path / "run")
    sheet = filled(review_sheet(first, 120)) if "sheet" in way else None
    labels = pd.concat([FIRST, LATER]) if "all" in way else LATER
    both = fit(labels, sheet, method, start_from=tmp_path / "run", append=way != "all the labels")
    assert holds(both, TRUTH.mean()) and both.shares_.loc[1, "share"] == pytest.approx(TRUTH.mean(), abs=0.06)
    assert both.shares_.attrs["basis"] == "model"
    assert "No random gold stands for 1,000 items (batch 1" in " ".join(both.result_.notes)


def test_review_draws_from_the_batch_that_lacks_gold_and_each_batch_then_has_its_own_weight():
    both = fit(LATER, start_from=fit(FIRST, DRAW, random_gold=True), append=True)
    sheet = filled(review_sheet(both, 30, random=True))
    assert sheet["item"].str.startswith("later").all() and (sheet["selection"] == "random").all()
    done = fit(both.result_.annotations, sheet)
    assert done.shares_.attrs["basis"] == "gold" and holds(done, TRUTH.mean())
    by_week = pplcrowd.estimate(done, by="batch").groups.query("`class` == 1")
    assert by_week["n_gold"].tolist() == [100, 30]
    assert by_week["estimate"].mean() == pytest.approx(done.shares_.loc[1, "share"])


def test_a_sheet_from_fewer_items_than_a_fresh_fit_has_is_no_draw_from_them():
    sheet = filled(review_sheet(fit(FIRST), 120))
    with pytest.warns(CrowdWarning, match="drawn from 1,000 items.*these 2,000.*--start-from"):
        both = fit(pd.concat([FIRST, LATER]), sheet, random_gold=True)
    assert both.shares_.attrs["basis"] == "model" and len(both.result_.annotations.gold) == 120
    assert fit(FIRST, sheet).shares_.attrs["basis"] == "gold"


def test_a_sheet_by_group_is_weighted_back_to_the_groups_sizes():
    truth = pd.Series(np.arange(1000) < 100).astype(int)
    labels = pd.DataFrame({"item": truth.index, "kind": truth, "annotator": "p", "label": truth.index % 2})
    sheet = review_sheet(fit(labels, method="majority-vote"), 60, by="kind", random=True)
    assert truth[sheet["item"]].sum() == 30
    done = fit(labels.drop(columns="kind"), filled(sheet, truth), "majority-vote")
    assert done.shares_.loc[1, "share"] == pytest.approx(0.1, abs=0.04)


def test_half_of_a_mixed_sheet_still_measures_the_doubtful_items_that_were_left():
    votes = np.random.default_rng(0).integers(2, size=(400, 1)).repeat(3, 1)
    truth = pd.Series(votes[:, 0].copy())
    votes[:100, :2] ^= 1  # the vote is wrong exactly where it is split
    sheet = filled(review_sheet(fit(votes, method="majority-vote"), 200), truth)
    half = fit(votes, sheet.assign(label=sheet["label"].where(sheet.index < 100)), "majority-vote")
    wrong = figures_of(half.result_).wrong
    assert wrong.basis == "gold" and wrong.value == pytest.approx(
        (half.items_["label"] != truth).sum(), abs=3
    )


def panel(task, crowd_says, *experts_say):
    """Two annotators who say the same of every item, and experts with an answer or None for each."""
    columns = {"p": crowd_says, "q": crowd_says} | {f"e{n}": each for n, each in enumerate(experts_say)}
    method = "mean" if task == "regression" else "majority-vote"
    experts = [name for name in columns if name[0] == "e"]
    return Aggregator(method, task=task).fit(pd.DataFrame(columns), experts=experts)


@pytest.mark.parametrize(
    ("task", "answers", "expected"),
    [
        ("classification", ["aab", ["b", "b", None], ["b", None, None], ["a", None, None]], ["b", "b", "b"]),
        ("ordinal", [[1, 2, 3], [1, 4, None], [2, None, None], [5, None, None]], [2, 4, 3]),
        ("regression", [[1, 2, 3], [1, 4, None], [2, None, None], [6, None, None]], [3, 4, 3]),
        (
            "multi-label",
            ["abc", ["a|b", "c", None], ["b|c", None, None], ["a|c", None, None]],
            ["a|b|c", "c", "c"],
        ),
    ],
)
def test_experts_are_the_reference_and_may_disagree(task, answers, expected):
    fitted = panel(task, *map(list, answers))
    assert fitted.items_["label"].tolist() == expected and list(fitted.annotators_.index) == ["p", "q"]
    assert fitted.annotators_["n_gold"].tolist() == [2, 2]


def test_experts_who_tie_leave_the_item_in_doubt_and_favour_no_class():
    fitted = panel("classification", ["a"] * 200, ["a"] * 200, ["b"] * 200)
    np.testing.assert_allclose(fitted.items_["confidence"], 0.5, atol=0.001)
    assert fitted.shares_.loc["a", "share"] == pytest.approx(0.5, abs=0.1)


def test_an_expert_is_a_random_draw_only_if_stated_and_stays_an_expert(tmp_path):
    def by_expert(truth):
        return truth.rename("label").reset_index().assign(annotator="eve")

    labels = pd.concat([FIRST[["item", "annotator", "label"]], by_expert(DRAW)])
    assert fit(labels, experts="eve").shares_.attrs["basis"] == "model"
    first = fit(labels, experts=["eve"], random_gold=True)
    pd.testing.assert_frame_equal(first.shares_, fit(FIRST, DRAW, random_gold=True).shares_)
    first.save(tmp_path / "run")
    batch = pd.concat([LATER[["item", "annotator", "label"]], by_expert(TRUTH[-20:].rename_axis("item"))])
    both = fit(batch, start_from=tmp_path / "run", append=True)
    assert "eve" not in both.annotators_.index and len(both.result_.annotations.gold) == 120
    assert pplcrowd.estimate(both, by="batch").groups["n_gold"].tolist() == [100, 100, 0, 0]
    assert (first.predict_from_labels(batch).loc[TRUTH.index[-20:], "confidence"] == 1).all()


def test_an_expert_may_tag_sentences():
    tags = [{"p": ["O", "O"], "q": ["O", "O"], "eve": ["B-PER", "O"]}, {"p": ["B-LOC"], "q": ["B-LOC"]}]
    tagger = CrowdTagger("majority-vote", epochs=1, hidden=(2,)).fit(
        [["Ann", "saw"], ["Rome"]], tags, experts="eve"
    )
    assert tagger.tags_ == [["B-PER", "O"], ["B-LOC"]] and list(tagger.annotators_.index) == ["p", "q"]


@pytest.mark.parametrize(
    ("experts", "message"),
    [("eve", "no annotator 'eve'"), ([f"judge{n}" for n in range(3)], "Every annotator")],
)
def test_experts_who_are_nobody_or_everybody_are_refused(experts, message):
    with pytest.raises(InputError, match=message):
        fit(FIRST, experts=experts)
