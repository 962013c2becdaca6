import numpy as np
import pandas as pd
import pytest

import pplcrowd
from pplcrowd import Aggregator, CrowdWarning, InputError
from pplcrowd.cli import main


def panel(accuracies, copies=(), flips=0.0, n_items=1500, n_classes=2, seed=0):
    """Independent annotators, and after them a near-copy of each one in `copies`."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_items)

    def noisy(answer, accuracy):
        return (answer + rng.integers(1, n_classes, n_items) * (rng.random(n_items) >= accuracy)) % n_classes

    columns = [noisy(truth, accuracy) for accuracy in accuracies]
    columns += [noisy(columns[original], 1 - flips) for original in copies]
    return pd.DataFrame(np.transpose(columns)).add_prefix("a"), truth


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("flips", [0, 0.04])
def test_copies_are_named_and_count_as_one_voice(flips, n_classes):
    wide, truth = panel([0.65, 0.8, 0.8, 0.8], [0] * 4, flips, n_classes=n_classes)
    fitted, without = Aggregator().fit(wide), Aggregator().fit(wide.iloc[:, :4])
    assert (
        fitted.details_["annotator_groups"]
        == fitted.details_["copies_found"]
        == [["a0", "a4", "a5", "a6", "a7"]]
    )
    assert any("'a4'" in sentence and "one voice" in sentence for sentence in fitted.details_["summary"])
    assert (fitted.items_["label"] == truth).mean() > (without.items_["label"] == truth).mean() - 0.015
    assert fitted.items_["confidence"].mean() < (fitted.items_["label"] == truth).mean() + 0.02
    assert fitted.annotators_["accuracy"]["a0"] == pytest.approx(0.65, abs=0.04)


def test_two_groups_are_kept_apart():
    wide, _ = panel([0.7, 0.75, 0.8, 0.8], [0, 1, 1])
    assert Aggregator().fit(wide).details_["annotator_groups"] == [["a0", "a4"], ["a1", "a5", "a6"]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "accuracies",
    [[0.99, 0.99, 0.7, 0.7, 0.7], [0.98] * 6, [0.99, 0.99, 0.5, 0.5, 0.5], [0.99, 0.99, 0.1, 0.1, 0.8]],
)
def test_experts_who_agree_are_not_copies(accuracies, seed):
    assert Aggregator().fit(panel(accuracies, seed=seed)[0]).details_["annotator_groups"] == []


def test_rules_that_fire_together_are_one_rule():
    rng = np.random.default_rng(0)
    fires = (rng.random((800, 4)) < 0.3)[:, [0, 0, 1, 2, 3]]
    wide = np.where(fires, [0, 0, 0, 1, 1], np.nan)[fires.any(1)]
    with pytest.warns(CrowdWarning, match="chance"):
        assert Aggregator().fit(wide).details_["annotator_groups"] == [[0, 1]]


FORMS = {
    "mapping": {"a0": "gpt", "a3": "gpt", "a1": "alone", "a2": None},
    "series": pd.Series({"a0": 1, "a3": 1}),
    "lists": [["a0", "a3"]],
    "table": pd.DataFrame({"Worker": ["a0", "a3", "a3"], "Group": ["x", "x", "x"]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_stated_group_of_exact_copies_is_one_annotator(form, tmp_path):
    wide, _ = panel([0.6, 0.8, 0.8], [0], n_items=18)
    assert Aggregator().fit(wide).details_["annotator_groups"] == []
    fitted = Aggregator(annotator_groups=FORMS[form]).fit(wide)
    assert (fitted.details_["annotator_groups"], fitted.details_["copies_found"]) == ([["a0", "a3"]], [])
    assert fitted.items_["label"].equals(Aggregator().fit_predict(wide.iloc[:, :3]))
    fitted.save(tmp_path / "run")
    pd.testing.assert_frame_equal(pplcrowd.load(tmp_path / "run").fit(wide).items_, fitted.items_)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([["a0", "a1"], ["a1", "a2"]], "'a1' is in two groups"),
        ({"gpt": ["a0", "a1"]}, "must be a mapping from each annotator's id"),
        (["a0", "a1"], "list of lists"),
        ({"x": 1, "y": 1}, "but the annotators are"),
        (pd.DataFrame({"annotator": ["a0"], "team": [1]}), "needs the columns annotator and group"),
    ],
)
def test_groups_that_cannot_be_meant_are_refused(groups, message):
    with pytest.raises(InputError, match=message):
        Aggregator(annotator_groups=groups).fit(panel([0.8] * 3, n_items=20)[0])


def test_a_name_that_gave_no_label_is_reported_and_other_methods_refuse_groups():
    wide, _ = panel([0.8] * 3, n_items=40)
    with pytest.warns(CrowdWarning, match="'a9', who gave no label"):
        Aggregator(annotator_groups=[["a0", "a1", "a9"]]).fit(wide)
    with pytest.raises(InputError, match="no use for annotator_groups"):
        Aggregator("dawid-skene", annotator_groups=[["a0", "a1"]]).fit(wide)


def test_the_flag_reads_a_file_and_the_report_names_the_group(tmp_path):
    wide, _ = panel([0.8] * 4, n_items=40)
    wide.rename_axis("item").melt(var_name="annotator", value_name="label", ignore_index=False).to_csv(
        tmp_path / "labels.csv"
    )
    (tmp_path / "groups.csv").write_text("annotator;group\na0;gpt\na1;gpt\na2;\n")
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "fit",
                str(tmp_path / "labels.csv"),
                "--annotator-groups",
                str(tmp_path / "groups.csv"),
                "--out",
                str(tmp_path / "run"),
                "--quiet",
            ]
        )
    assert pplcrowd.load(tmp_path / "run").details_["annotator_groups"] == [["a0", "a1"]]
    assert "one voice" in (tmp_path / "run" / "report.html").read_text()
