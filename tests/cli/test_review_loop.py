"""fit, review, fill in the sheet, fit again; and gold files that are at fault."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pplcrowd
from pplcrowd import InputError
from pplcrowd.analysis import review_items, review_sheet
from pplcrowd.cli import main
from pplcrowd.data import simulate_uniform
from pplcrowd.results.gold import Gold

IDS = pd.Index([f"{n:03d}" for n in range(300)], name="item")
TRUTH = pd.Series(np.random.default_rng(0).choice(["=cat", "dog"], 300), IDS, name="label")
LABELS = simulate_uniform(TRUTH, accuracies=[0.5, 0.75, 0.8, 0.85, 0.9], coverage=1, random_state=0)
FIT = "fit labels.csv --method dawid-skene --overwrite"


def run(capsys, line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code, *capsys.readouterr()


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def fitted():
    return pplcrowd.Aggregator("dawid-skene").fit(LABELS)


@pytest.fixture
def files(tmp_path, monkeypatch, fitted):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "pplcrowd.estimators.base.report_file", lambda *_: {}
    )  # its plots take most of the time
    LABELS.to_long().to_csv("labels.csv", index=False)
    fitted.save("one")


def test_the_sheet_goes_straight_back_as_gold_and_its_marks_last(files, capsys):
    code, _, said = run(capsys, "review one --budget 80 --out sheet.csv")
    assert code == 0 and "40 in doubt and 40 drawn at random" in said and "--gold sheet.csv" in said
    sheet = read("sheet.csv")
    assert (
        list(sheet) == ["item", "votes", "label", "selection", "drawn_from"] and (sheet["label"] == "").all()
    )
    assert not sheet["votes"].str.startswith("=").any()
    sheet.assign(label=TRUTH[sheet["item"]].to_numpy()).to_csv("sheet.csv", index=False)

    code, printed, said = run(capsys, f"{FIT} --gold sheet.csv --out two")
    assert code == 0 and "Warning" not in said and "of 80 items. Of these, 40 are marked as targeted" in said
    assert "Shares of classes: " in printed and "rest on the random gold" in " ".join(printed.split())
    annotators = read("two/annotators.csv")
    assert (annotators["n_gold"] == "80").all() and annotators["flag"].tolist() == ["poor", "", "", "", ""]
    assert list(read("two/shares.csv")) == ["class", "share", "share_low", "share_high"]

    targeted = set(sheet["item"][sheet["selection"] == "targeted"])
    assert run(capsys, f"{FIT} --start-from two --out three")[0] == 0
    drawn = Gold.of(pplcrowd.load("three").result_.annotations).random
    assert set(IDS[drawn]) == set(sheet["item"]) - targeted
    assert "pplcrowd fit three --gold next.csv" in run(capsys, "review three --budget 500 --out next.csv")[2]
    assert set(read("next.csv")["item"]) == set(IDS) - set(sheet["item"])


def test_a_workbook_holds_text_offers_the_classes_and_comes_back_as_the_same_gold(files, capsys):
    assert run(capsys, "review one --budget 20 --out sheet.xlsx")[0] == 0
    book, sheet = openpyxl.load_workbook("sheet.xlsx"), review_sheet(pplcrowd.load("one"), 20)
    rows = list(book.active.iter_rows(min_row=2))
    assert [[cell.value for cell in row] for row in rows] == sheet.to_numpy().tolist()
    assert {cell.data_type for row in [*rows, *book["choices"]] for cell in row if cell.value} == {"s"}
    assert list(book["choices"].values) == [("=cat",), ("dog",)]
    assert str(book.active.data_validations.dataValidation[0].sqref) == "C2:C21"
    for item, _, label, *_ in rows:
        label.value, label.data_type = TRUTH[item.value], "s"
    book.save("sheet.xlsx")
    gold = pplcrowd.read_gold("sheet.xlsx")
    assert gold.to_dict() == TRUTH[sheet["item"]].to_dict()
    assert set(gold.attrs["targeted"]) == set(sheet["item"][sheet["selection"] == "targeted"])


def test_a_sheet_that_a_spreadsheet_saved_gives_the_same_fit(fitted, tmp_path):
    sheet = review_sheet(fitted, 40)
    sheet["label"] = TRUTH[sheet["item"]].to_numpy()
    saved = sheet.assign(item=sheet["item"].astype(int), label=sheet["label"].str.title() + " ", remark="ok")
    saved = saved[saved.columns[::-1]].rename(columns={"drawn_from": "Drawn from"})
    saved.to_csv(tmp_path / "sheet.csv", index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    clean, other = (
        pplcrowd.Aggregator("dawid-skene").fit(LABELS, gold) for gold in (sheet, tmp_path / "sheet.csv")
    )
    pd.testing.assert_frame_equal(other.items_, clean.items_)
    pd.testing.assert_frame_equal(other.shares_, clean.shares_)
    assert any("Put back the leading zeros" in note for note in other.result_.notes)


def test_zeros_are_not_put_back_where_two_items_would_fit():
    votes = pd.DataFrame({"ann": ["a", "b", "a"], "bob": ["a", "b", "a"]}, ["07", "007", "008"])
    with pytest.warns(pplcrowd.CrowdWarning, match=r"items that nobody labelled: 1 \('7'\)"):
        result = pplcrowd.Aggregator("majority-vote").fit(votes, {7: "a", 8: "b"}).result_
    assert result.annotations.gold.to_dict() == {"008": "b"}
    assert any("takes at least 10 random items" in note for note in result.notes)


def test_a_gold_rating_that_is_no_number_or_far_off_the_scale_is_named():
    ratings = pplcrowd.Annotations.from_wide([[1, 1], [2, 4.5], [3, 3], [2, 2]], task="regression")
    mean = pplcrowd.Aggregator("mean", task="regression")
    with pytest.warns(pplcrowd.CrowdWarning, match=r"run from 1 to 4.5: '45' \(of the item '?2"):
        mean.fit(ratings, {1: 5, 2: 45})
    with pytest.raises(InputError, match=r"'high' is not a number.*Leave the cell empty"):
        mean.fit(ratings, {1: "5", 2: "high"})


def test_a_sheet_is_not_replaced_unasked(files, capsys):
    assert run(capsys, "review one --budget 5 --out sheet.csv")[0] == 0
    code, _, said = run(capsys, "review one --budget 9 --out sheet.csv")
    assert code == 2 and "--overwrite" in said and len(read("sheet.csv")) == 5
    assert run(capsys, "review one --budget 9 --out one/shares.csv --overwrite")[0] == 2
    assert run(capsys, "review one --budget 0 --out other.csv")[0] == 2


def test_the_targeted_are_the_most_doubtful_and_the_rest_an_even_draw(fitted):
    sheets = [review_sheet(fitted, 60, random_state=seed).set_index("item") for seed in range(100)]
    confidence = fitted.items_["confidence"]
    targeted = sheets[0].index[sheets[0]["selection"] == "targeted"]
    np.testing.assert_allclose(np.sort(confidence[targeted]), review_items(fitted)["confidence"][:30])
    drawn = np.concatenate([sheet.index[sheet["selection"] == "random"] for sheet in sheets])
    assert confidence[drawn].mean() == pytest.approx(confidence.drop(targeted).mean(), abs=0.005)
    assert 0.4 < np.mean([(sheet["selection"][:10] == "random").mean() for sheet in sheets]) < 0.6
    votes = LABELS.to_long().query("item == @targeted[0]")["label"].value_counts()
    assert sheets[0]["votes"][targeted[0]] == ", ".join(f"{name} ({n})" for name, n in votes.items())


def test_a_sheet_shows_the_texts_and_the_ratings():
    texts = pplcrowd.data.Texts(pd.Series([f"text {n} of many" for n in range(4)]))
    ratings = pplcrowd.Annotations.from_wide([[1, 1], [2, 4.5], [3, 3], [2, 2]], task="regression")
    fit = pplcrowd.CrowdRegressor("mean", epochs=1).fit(texts, ratings)
    row = review_sheet(fit, 4).query("selection == 'targeted'")
    assert row[["item", "content", "votes"]].to_numpy().tolist() == [[1, "text 1 of many", "2 (1), 4.5 (1)"]]
    with pytest.raises(InputError, match="nothing left to review"):
        review_sheet(pplcrowd.Aggregator("mean", task="regression").fit(ratings, [1, 2, 3, 4]), 1)


@pytest.mark.parametrize(
    ("rows", "code", "message"),
    [
        ("", 2, "gold.csv"),
        ("item,label\n", 2, "gold.csv"),
        (
            "item,votes,label,selection\n001,dog (5),,random\n",
            2,
            "no labels in gold.csv. Fill in its column 'label'",
        ),
        (
            "item,label\n001,dog\n002,\n003, \n",
            0,
            "Warning: gold.csv has no label for 2 of its 3 items ('002', '003')",
        ),
        (
            "item,label\n001,dog\nx9,dog\n",
            0,
            "Warning: Left out the gold labels of items that nobody labelled: 1 ('x9')",
        ),
        (
            "item,label\n001,dog\n002,dgo\n",
            0,
            "Warning: No annotator gave the gold label 'dgo' (of the item '002')",
        ),
        (
            "item,label,selection\n001,dog,Random \n002,dog,hard\n",
            2,
            "'hard' does not say how the item was chosen",
        ),
    ],
)
def test_faulty_gold_is_never_passed_over_in_silence(files, capsys, tmp_path, rows, code, message):
    (tmp_path / "gold.csv").write_text(rows)
    found, _, said = run(capsys, f"{FIT} --gold gold.csv --out two --quiet")
    assert found == code and message in said
    assert (tmp_path / "two").exists() == (code == 0)


def test_a_column_named_selection_that_holds_no_marks_is_ignored_as_before(tmp_path):
    (tmp_path / "gold.csv").write_text("item,label,selection\n1,dog,batch 1\n2,cat,batch 2\n")
    assert "targeted" not in pplcrowd.read_gold(tmp_path / "gold.csv").attrs
