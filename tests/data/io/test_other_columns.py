"""What is kept beside the labels: other columns, times and scores; and tables from other libraries."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pplcrowd import Aggregator, read_annotations
from pplcrowd.errors import InputError
from tests.data.io.test_cases import FOLDER

pytestmark = pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
TABLE = pd.DataFrame(
    {
        "item": list("bbaacc"),
        "annotator": ["bob", "ann"] * 3,
        "label": ["2", "1", "1", "1", "2", "2"],
        "system": list("qqpppp"),
        "seconds": list("123456"),
        "gold_label": list("221122"),
        "created_at": [f"2024-01-0{day}T10:00:00+01:00" for day in range(1, 7)],
    }
)


def with_seconds(labels):
    rows = labels.to_long().assign(seconds=labels.label_table["seconds"])
    return sorted(rows[["item", "annotator", "seconds"]].agg(" ".join, axis=1))


def test_other_columns_are_kept_by_item_or_by_label_and_gold_is_not(save):
    labels = read_annotations(save("f.csv", TABLE))
    assert labels.item_table.to_dict() == {"system": {"a": "p", "b": "q", "c": "p"}}
    assert list(labels.label_table) == ["seconds", "time"] and labels.gold is None
    assert labels.label_table["time"][0] == pd.Timestamp("2024-01-04 09:00", tz="UTC")


def test_a_label_keeps_its_row_through_every_change():
    labels = read_annotations(TABLE)
    expected = sorted(TABLE[["item", "annotator", "seconds"]].agg(" ".join, axis=1))
    converted = Aggregator("mean", task="regression").fit(labels).result_.annotations
    for changed in (labels, labels.with_classes(["0"]), converted):
        assert with_seconds(changed) == expected
    assert with_seconds(labels.without_annotators("ann")) == [row for row in expected if "bob" in row]


def test_the_order_of_rows_does_not_decide_between_repeats():
    table = pd.DataFrame({"item": 1, "annotator": "ann", "label": list("xxxy"), "seconds": [5, 3, 4, 1]})
    assert read_annotations(table).label_table.equals(read_annotations(table[::-1]).label_table)


def test_a_column_of_the_users_is_not_taken_for_one_of_ours():
    labels = read_annotations(TABLE.rename(columns={"seconds": "score", "created_at": "batch"}))
    assert list(labels.label_table) == ["column_score", "column_batch"]


def test_an_exports_task_data_are_kept():
    labels = read_annotations(FOLDER / "forms" / "platforms" / "mturk-radio-group.csv")
    assert labels.item_table.loc["text t0", "text"] == "text t0"


def test_an_item_table_is_matched_by_id(save):
    path = save("items.csv", "id,language,truth\nc,de,1\na,en,1\nb,en,2\n")
    table = Aggregator("majority-vote").fit(TABLE, item_table=path).result_.annotations.item_table
    assert table.loc["c"].to_dict() == {"language": "de", "system": "p"}
    with pytest.raises(InputError, match="None of the items"):
        Aggregator("majority-vote").fit(TABLE, item_table=save("items.csv", "item,language\nz,de\n"))


@pytest.mark.parametrize("library", ["polars", "arrow", "datasets", "dicts"])
def test_other_tables_fit_as_pandas_does(library):
    def convert(table):
        if library == "polars":
            return pytest.importorskip("polars").from_pandas(table).lazy()
        if library == "datasets":
            return pytest.importorskip("datasets").Dataset.from_pandas(table)
        return pa.table(table) if library == "arrow" else table.to_dict("records")

    gold = pd.DataFrame({"item": ["b"], "label": ["2"]})
    items = pd.DataFrame({"item": list("abc"), "size": [1, 2, 3]})
    ours, theirs = (
        Aggregator("majority-vote").fit(form(TABLE), gold=form(gold), item_table=form(items))
        for form in (pd.DataFrame, convert)
    )
    pd.testing.assert_frame_equal(ours.items_, theirs.items_)
    assert theirs.result_.annotations.item_table.loc["c", "size"] == 3


def test_each_judge_has_a_scale_of_their_own(save):
    text = "item,tens,share,words\na,9,0.8,correct\nb,1,0.3,incorrect\nc,7,0.1,correct\nd,2,,incorrect\n"
    labels = read_annotations(save("f.csv", text), scores=True)
    assert list(labels.classes) == ["incorrect", "correct"]
    assert labels.label.tolist() == [1, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0]
    np.testing.assert_array_equal(labels.label_table["score"][:3], [0.8, 9, np.nan])


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("f.csv", "item,judge,p_cat,p_dog\na,j,0.2,0.8\nb,j,90,10\n", {}),
        ("f.csv", "item,judge,dog,cat\na,j,0.8,0.2\nb,j,0.1,0.9\n", {"label_column": "dog,cat"}),
        (
            "f.jsonl",
            [
                {"item": i, "judge": "j", "label": {"dog": p, "cat": 1 - p}}
                for i, p in (("a", 0.8), ("b", 0.1))
            ],
            {},
        ),
        (
            "f.jsonl",
            [{"item": i, "judge": "j", "label": [1 - p, p]} for i, p in (("a", 0.8), ("b", 0.1))],
            {"classes": ["cat", "dog"]},
        ),
    ],
)
def test_a_probability_for_each_class(save, name, content, options):
    labels = read_annotations(save(name, content), scores=True, **options)
    assert labels.to_long()["label"].tolist() == ["dog", "cat"]
    np.testing.assert_allclose(labels.label_table[["p_cat", "p_dog"]], [[0.2, 0.8], [0.9, 0.1]])


def test_scores_stand_for_two_classes_only(save):
    with pytest.raises(InputError, match="two classes"):
        read_annotations(save("f.csv", "item,ann,bob\na,x,1\nb,y,2\nc,z,3\n"), scores=True)
    with pytest.raises(InputError, match="--scores is for classes"):
        read_annotations(TABLE, scores=True, task="ordinal")


def test_a_review_sheet_keeps_its_ids_when_its_columns_are_moved(save):
    from pplcrowd import read_gold

    assert read_gold(save("sheet.csv", "selection,label,item\nrandom,x,'=a\nrandom,y,'-b\n")).to_dict() == {
        "-b": "y",
        "=a": "x",
    }
