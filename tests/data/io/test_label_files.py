from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from pplcrowd.data import read_annotations, read_gold
from pplcrowd.data.gold import as_gold
from pplcrowd.errors import CrowdWarning, InputError

CLEAN = [("7", "ann", "1"), ("7", "bob", "0"), ("007", "bob", "1")]
pytestmark = pytest.mark.filterwarnings("error::pplcrowd.errors.CrowdWarning")


@pytest.fixture
def write(tmp_path):
    def write(text, name="labels.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def triples(labels):
    return list(labels.to_long().itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("item,annotator,label\n007,bob,1\n7,bob,0\n7,ann,1\n", {}),
        (",RATING,Worker,Task,text\n0,1.0,bob,007,x\n1,0.0,bob,7,y\n2,1.0,ann,7,y\n3,,cy,7,y\n", {}),
        ("id;rater;answer\n007;bob;1,0\n7;bob;0,0\n7;ann;1,0\n", {}),
        (
            "a,b,c\n007,bob,1\n7,bob,0\n7,ann,1\n",
            {"item_column": "A", "annotator_column": "b", "label_column": "c"},
        ),
        ("item,ann,bob\n7,1,0\n007,,1\n9,,\n", {}),
        (",bob,ann\n7,0,1\n007,1,NA\n", {}),
        ("photo,ann,bob,gold,notes\n7,1,0,1,dark\n007,,1,0,\n", {}),
        ("item,ann,bob\n7,1,0\n007,skip,1\n", {"missing": ["skip", "?"]}),
        ("item,annotator,label,annotation_id\n007,bob,1,a\n7,bob,0,b\n7,ann,1,c\n7,ann,1,c\n", {}),
    ],
)
def test_twins_of_a_clean_file(write, text, options):
    assert triples(read_annotations(write(text), **options)) == CLEAN


def test_long_ids_are_not_rounded(write):
    labels = read_annotations(write("item,ann,bob\n9007199254740993,x,y\n9007199254740992,x,x\n"))
    assert list(labels.item_ids) == ["9007199254740992", "9007199254740993"]


def test_ratings_with_decimal_commas(write):
    path = write("item;annotator;rating\na;ann;4,5\na;bob;n/a\nb;bob;-2,25\n")
    labels = read_annotations(path, task="regression")
    assert triples(labels) == [("a", "ann", 4.5), ("b", "bob", -2.25)]
    assert "'n/a' (1 cell) as missing" in labels.notes[0]


def test_wide_file_with_no_item_column_numbers_its_rows(write):
    labels = read_annotations(write("ann,bob\nx,y\ny,y\n"))
    assert list(labels.item_ids) == ["0", "1"]
    assert "no item column" in labels.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,annotator,label\n", "no labels"),
        ("a,ann,x\na,bob,y\nb,ann,x\nb,bob,y\n", "--item-column"),
        ("what,who,said\na,ann,x\na,bob,y\n", "--annotator-column"),
        ("item,annotator,q1,q2\na,ann,x,y\n", "'q1', 'q2'.*--label-column"),
        ("item,worker,rater,label\na,ann,bob,x\n", "'worker', 'rater'.*--annotator-column"),
        (
            "id,image,worker,label\n1,a,ann,x\n2,a,bob,y\n3,b,ann,x\n4,b,bob,x\n",
            "'image' repeats.*--item-column",
        ),
        ("item,label,bob\na,x,y\nb,y,x\n", "--layout wide"),
        ("item,judge,bob\na,x,y\nb,y,x\n", "--label-column"),
        ("item,site,ann,bob\na,p,x,y\nb,q,y,x\nc,r,x,x\n", "'site'.*may not be an annotator"),
        ("ann,bob\nx,y\n,\ny,y\n", "empty row 3"),
        ("n,ann,bob\n1,1,2\n2,3,3\n3,2,2\n", "'n' could hold item ids"),
        ("a,x,y\nb,y,x\nc,x,x\n", "no header row"),
        ("item,annotator,label\na,ann,x\n,bob,y\n", "row 3.*no item id"),
        ("item,annotator,label\n1.23457E+17,ann,x\n", "row 2.*rounded"),
        ("item,annotator,label\na,ann,x\na,bob,#REF!\n", "row 3.*failed calculation"),
        ("item,ann,bob\na,x,y\nb,y,x|y\n", "row 3, column 'bob'.*multi-label"),
        ("item,annotator,label,annotation_id\na,ann,x,1\na,ann,y,1\n", "row 3.*twice with different labels"),
    ],
)
def test_ambiguous_files_name_the_cause(write, text, message):
    with pytest.raises(InputError, match=f"labels.csv.*{message}|{message}.*labels.csv"):
        read_annotations(write(text))


def test_layout_settles_it(write):
    labels = read_annotations(write("item,label,bob\na,x,y\nb,y,x\n"), layout="wide")
    assert list(labels.annotator_ids) == ["bob", "label"]


def test_ids_that_look_alike_are_kept_apart_with_a_warning(write):
    with pytest.warns(CrowdWarning, match="'Ann', 'ann'"):
        assert read_annotations(write("item,annotator,label\na,ann,x\nb,Ann,y\n")).n_annotators == 2


def test_several_files_are_pooled(write):
    first = write("item,annotator,label\n7,ann,1\n", "first.csv")
    assert triples(read_annotations([first, write("item\tbob\n7\t0\n007\t1\n", "second.tsv")])) == CLEAN
    with pytest.raises(InputError, match=r"bad\.csv, row 3"):
        read_annotations(
            [first, write("item,annotator,label\n7,cy,1\n8,cy,x\n", "bad.csv")], task="regression"
        )
    with pytest.raises(InputError, match="given twice"):
        read_annotations([first, first])


def test_one_file_per_annotator(write):
    files = [write("item,label\n7,1\n", "ann.csv"), write("item,label\n7,0\n007,1\n", "bob.csv")]
    with pytest.raises(InputError, match="--annotator-per-file"):
        read_annotations(files)
    assert triples(read_annotations(files, annotator_per_file=True)) == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "item,label,split\n7,1,train\n007,0,test\n8,,test\n",
        "Gold set\n\nID;Truth\n007;0,0\n7;1,0\n7;1,0\n8;NA\n",
        ",label\n7,1.0\n007,0.0\n",
        "item,label,confidence,n_labels,p_0,p_1\n7,1,0.9,3,0.1,0.9\n007,0,0.8,3,0.8,0.2\n",
    ],
)
def test_gold_files(write, text):
    for task, labels in (("classification", {"7": "1", "007": "0"}), ("regression", {"7": 1.0, "007": 0.0})):
        with pytest.warns(CrowdWarning, match="no label for 1") if "\n8" in text else nullcontext():
            assert read_gold(write(text), task).to_dict() == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,label\na,x\nb,y\na,y\n", "row 4.*two true labels"),
        ("a,x\nb,y\n", "header row"),
        ("item,split\na,train\n", "'item' and 'label'"),
        ("item,label\n", "no labels"),
        ("item,label\n,x\n", "row 2.*no item id"),
    ],
)
def test_bad_gold_files(write, text, message):
    with pytest.raises(InputError, match=message):
        read_gold(write(text))


@pytest.mark.parametrize(
    "gold",
    [
        {2: 0, 0: 1},
        [1, None, 0],
        np.array([1, np.nan, 0]),
        pd.Series([0, 1], index=[2, 0]),
        pd.DataFrame({"item": [2, 0], "label": [0, 1]}),
        pd.DataFrame({"label": [0, 1]}, index=[2, 0]),
    ],
)
def test_gold_in_memory(gold):
    series = as_gold(gold)
    assert (list(series.items()), series.dtype) == ([(0, 1), (2, 0)], np.int64)


def test_no_gold_at_all_is_an_empty_series():
    assert as_gold({}).empty
    assert as_gold([np.nan, np.nan], "regression").empty
    with pytest.raises(InputError, match="shape"):
        as_gold(np.eye(2))
