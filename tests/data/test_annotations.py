import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd.data import Annotations, limits
from pplcrowd.data.annotations import as_annotations
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.errors import CrowdWarning, InputError

nan = np.nan
ROWS = [("b", "bob", "dog"), ("a", "bob", "cat"), ("a", "ann", "dog"), ("c", "cy", "cat")]
pytestmark = pytest.mark.filterwarnings("error::pplcrowd.errors.CrowdWarning")


def long(rows, columns=("item", "annotator", "label")):
    return pd.DataFrame(rows, columns=list(columns))


def triples(labels):
    return list(labels.to_long().itertuples(index=False, name=None))


def of_labels(values, **options):
    rows = [(f"i{n // 2}", f"a{n % 2}", value) for n, value in enumerate(values)]
    return Annotations.from_long(long(rows), **options)


def test_long_table_becomes_sorted_positions():
    labels = Annotations.from_long(long(ROWS))
    assert labels.item.tolist() == [0, 0, 1, 2]
    assert labels.annotator.tolist() == [0, 1, 1, 2]
    assert labels.label.tolist() == [1, 0, 1, 0]
    assert {labels.item.dtype, labels.annotator.dtype, labels.label.dtype} == {np.dtype(np.int64)}
    assert labels.describe() == "3 items, 3 annotators, 4 labels, 2 classes ('cat', 'dog')"
    assert labels.notes == ()


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("spread", [1, 10**15])
@given(
    rows=st.lists(
        st.tuples(st.integers(-3, 12), st.sampled_from("pqr"), st.integers(0, 11)), min_size=1, max_size=30
    ),
    data=st.data(),
)
def test_any_row_order_gives_the_sorted_rows(task, spread, rows, data):
    rows = [(item * spread, annotator, label) for item, annotator, label in rows]
    with warnings.catch_warnings(action="ignore", category=CrowdWarning):  # about many repeats
        labels = Annotations.from_long(long(data.draw(st.permutations(rows))), task=task)
    assert triples(labels) == sorted(rows)
    assert labels.n_repeats == len(rows) - len({row[:2] for row in rows})
    assert list(labels.item_ids) == sorted({row[0] for row in rows})


@given(
    st.dictionaries(
        st.tuples(st.integers(0, 8), st.sampled_from("pqrs")), st.sampled_from("xyz"), min_size=1
    ),
    st.data(),
)
def test_wide_table_in_any_column_order_equals_the_long_one(cells, data):
    labels = Annotations.from_long(long([(*pair, label) for pair, label in cells.items()]))
    wide = labels.to_wide()
    assert triples(Annotations.from_wide(wide[data.draw(st.permutations(list(wide.columns)))])) == triples(
        labels
    )


@pytest.mark.parametrize(
    "columns", [("Task", "WORKER", "Answer"), ("id", "rater", "rating"), ("Item ID", "worker_id", "y")]
)
def test_usual_headers(columns):
    assert triples(as_annotations(long(ROWS, columns))) == sorted(ROWS)


def test_other_headers_must_be_named():
    table = long(ROWS, ("what", "who", "said"))
    with pytest.raises(InputError, match="label="):
        Annotations.from_long(table)
    with pytest.raises(InputError, match="annotator="):
        as_annotations(table)
    with pytest.raises(InputError, match="no column 'nope'"):
        Annotations.from_long(table, item="nope")
    assert triples(Annotations.from_long(table, item="what", annotator="who", label="said")) == sorted(ROWS)


def test_ids_may_be_in_the_index():
    table = long(ROWS).set_index(["item", "annotator"])
    assert triples(as_annotations(table)) == triples(as_annotations(table["label"])) == sorted(ROWS)


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ([10, 9, 2, 2], [2, 9, 10]),
        ([1.0, nan, 0.0, 1.0], [0, 1]),
        ([0.5, 1.0, 1.0, 0.5], [0.5, 1.0]),
        ([True, False, None, True], [False, True]),
        (["10", "9", "-2", "9.0"], ["-2", "9", "10"]),
        ([1, "1", 1.0, "2.00"], ["1", "2"]),
        (["1.1", "1.10", "01", "1"], ["01", "1", "1.1", "1.10"]),
        ([" cat", "cat ", "dog", ""], ["cat", "dog"]),
        (["caf\u00e9", "cafe\u0301", "tea", "tea"], ["caf\u00e9", "tea"]),
        ([["cat"], [], ["dog"], ["cat"]], ["cat", "dog"]),
        (["+", "-", "+", "-"], ["+", "-"]),
    ],
)
def test_classes_keep_their_type_and_merge_only_spellings(values, classes):
    found = of_labels(values).classes.tolist()
    assert found == classes
    assert [type(name) for name in found] == [type(name) for name in classes]


@pytest.mark.parametrize(
    "dtype", ["category", "Int64", "int8", "uint64", "float32", "int64[pyarrow]", object]
)
def test_pandas_dtypes(dtype):
    rows = [(0, 5, 1), (0, 7, 0), (3, 5, 1)]
    labels = Annotations.from_long(long(rows).astype(dtype))
    assert triples(labels) == rows
    assert labels.classes.dtype == labels.item_ids.dtype == np.int64


def test_letter_case_is_merged_with_a_warning_unless_exact():
    with pytest.warns(CrowdWarning, match="'Cat' as 'cat'"):
        labels = of_labels(["Cat", "cat", "cat", "dog"])
    assert labels.classes.tolist() == ["cat", "dog"]
    assert "--exact-labels" in labels.notes[0]
    assert of_labels(["Cat", "cat", "1", "1.0"], exact_labels=True).n_classes == 4


@pytest.mark.parametrize("values", [["cat", "cat.", "dog", "dog"], ["0", "1"] * 20 + ["l"]])
def test_likely_slips_are_kept_with_a_warning(values):
    with pytest.warns(CrowdWarning, match="Kept"):
        assert of_labels(values).n_classes == 3


def test_given_classes_set_the_order_and_keep_unused_ones():
    labels = Annotations.from_long(long(ROWS), classes=["dog", "eel", "cat"])
    assert labels.classes.tolist() == ["dog", "eel", "cat"]
    assert triples(labels) == sorted(ROWS)
    with pytest.raises(InputError, match=r"row 1.*'cat'.*not among the classes"):
        Annotations.from_long(long(ROWS), classes=["dog", "eel"])


def test_na_is_missing_only_where_that_is_clear():
    assert "'NA' (1 cell) as missing" in of_labels(["1", "NA", "2", "1"]).notes[0]
    assert of_labels(["mild", "None", "bad", "bad"], classes=["mild", "bad"]).n_labels == 3
    assert of_labels(["mild", "None", "bad", "bad"], missing="None").n_labels == 3
    assert of_labels(["mild", "None", "bad", "bad"], missing="").n_labels == 4
    with pytest.warns(CrowdWarning, match=r"Kept 'None'.*--missing"):
        assert of_labels(["mild", "None", "bad", "bad"]).n_labels == 4
    with pytest.raises(InputError, match="--missing=NA"):
        Annotations.from_wide([["cat", "NA"], ["dog", "cat"]])


def test_minus_one_is_missing_only_where_that_is_clear():
    sentiment = of_labels([-1, 0, 1, 1])
    assert sentiment.classes.tolist() == [-1, 0, 1]
    assert "Kept '-1'" in sentiment.notes[0]
    assert Annotations.from_wide([[-1, 1], [-1, -1]]).n_labels == 4
    assert Annotations.from_wide([[-1, -2], [0, 2]]).n_labels == 4
    filled = Annotations.from_wide([[0, -1, -1], [-1, 2, -1], [1, -1, -1]])
    assert triples(filled) == [(0, 0, 0), (1, 1, 2), (2, 0, 1)]
    assert "as missing" in filled.notes[0]
    binary = [[0, -1, -1], [-1, 1, -1]]
    with pytest.raises(InputError, match="--missing=-1"):
        Annotations.from_wide(binary)
    assert Annotations.from_wide(binary, missing=-1).n_labels == 2
    assert Annotations.from_wide(binary, classes=[0, 1]).n_labels == 2
    assert Annotations.from_wide(binary, classes=[-1, 0, 1]).n_labels == 6


@pytest.mark.parametrize("answer", [["cat", "dog"], "cat|dog", "cat; dog", "cat, dog", '["cat", "dog"]'])
def test_several_ticked_answers_are_refused(answer):
    with pytest.raises(InputError, match=r"row 2.*multi-label"):
        of_labels(["cat", "dog", answer, "cat"])


def test_a_comma_in_a_class_name_is_not_multi_label():
    assert of_labels(["yes", "yes, partly", "no", "no"]).n_classes == 3


def test_measurements_and_free_text_are_not_classes():
    with pytest.raises(InputError, match=r"continuous.*--task regression"):
        of_labels(np.linspace(0, 1, 40))
    with pytest.raises(InputError, match=r"free text.*--label-column"):
        of_labels([f"I think that it is number {n}" for n in range(20)])
    assert of_labels([f"class {n % 100}" for n in range(600)]).n_classes == 100


def test_limits_are_named(monkeypatch):
    with pytest.raises(InputError, match="limit is 5,000 classes"):
        of_labels(range(5001))
    with pytest.raises(InputError, match=r"The table would take 3\.7 GiB.*2 GiB\. Pool it\."):
        limits.check_parameters(10**9, "The table", "Pool it.")
    monkeypatch.setattr(limits, "MAX_LABELS", 3)
    for make in (lambda: Annotations.from_long(long(ROWS)), lambda: Annotations.from_wide(np.eye(2))):
        with pytest.raises(InputError, match="limit of 3"):
            make()


def test_wide_matrix_remembers_its_unlabelled_rows():
    labels = as_annotations(np.array([[0, nan, nan], [nan, nan, nan], [1, nan, 0]]))
    assert triples(labels) == [(0, 0, 0), (2, 0, 1), (2, 2, 0)]
    assert (labels.n_rows, list(labels.row_ids)) == (3, [0, 1, 2])
    assert labels.notes == ("Left out 1 item with no label.",)
    masked = np.ma.masked_equal([[0, 9, 9], [9, 9, 9], [1, 9, 0]], 9)
    assert triples(as_annotations(masked)) == triples(labels)


def test_wide_frame_takes_its_ids_from_the_index_or_an_item_column():
    table = pd.DataFrame({"item": ["z", "y"], "ann": ["cat", None], "bob": ["", "dog"]})
    for form in (table, table.set_index("item")):
        for labels in (Annotations.from_wide(form), as_annotations(form)):
            assert triples(labels) == [("y", "bob", "dog"), ("z", "ann", "cat")]
            assert list(labels.row_ids) == ["z", "y"]


@pytest.mark.parametrize(
    "y",
    [["b", "a"], np.array(["b", "a"]), pd.Series(["b", "a"]), long([(0, "b"), (1, "a")], ("item", "label"))],
)
def test_single_labels_have_one_annotator(y):
    labels = as_annotations(y)
    assert triples(labels) == [(0, "annotator", "b"), (1, "annotator", "a")]
    assert "one annotator" in labels.notes[0]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "Labels must be"),
        ("labels.csv", "read_annotations"),
        (np.zeros((2, 2, 2)), "shape"),
        ([[0, 1], [1]], "differ in length"),
        (np.full((2, 2), nan), "no labels"),
        ([], "no labels"),
        (np.array([[0, np.inf], [1, 0]]), "not a label"),
        (long([("a", None, "cat")]), "no annotator id"),
        (pd.DataFrame({"ann": [0, 1], "bob": [1, 1]}, index=["x", "x"]), "twice"),
        (long([("a", "ann", "cat"), ("a", "bob", "dog")], ("item", "person", "label")), "annotator="),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        as_annotations(y)


def test_a_multi_index_names_items_by_its_tuples():
    table = pd.DataFrame([[0, 1], [1, 1]], index=pd.MultiIndex.from_tuples([(1, 2), (1, 3)]))
    labels = as_annotations(table)
    assert match_ids(table.index, labels.item_ids).tolist() == [0, 1]


def test_task_conversion():
    classes = of_labels(["10", "2", "2", "3.5"])
    numbers = as_annotations(classes, "regression")
    assert (numbers.task, numbers.label.tolist()) == ("regression", [10, 2, 2, 3.5])
    assert as_annotations(numbers).classes.tolist() == [2, 3.5, 10]
    with pytest.raises(InputError, match="'dog' is not a number"):
        as_annotations(Annotations.from_long(long(ROWS)), "regression")


def test_select_and_without_annotators():
    labels = Annotations.from_long(long(ROWS))
    dogs = labels.select(labels.label == 1)
    assert triples(dogs) == [("a", "ann", "dog"), ("b", "bob", "dog")]
    assert (dogs.n_items, dogs.n_annotators, dogs.n_classes) == (2, 2, 2)
    rest = labels.without_annotators(["bob"])
    assert triples(rest) == [("a", "ann", "dog"), ("c", "cy", "cat")]
    assert "2 labels by 'bob'" in rest.notes[-1]
    with pytest.raises(InputError, match="no annotator 'eve'"):
        labels.without_annotators(["eve"])
    with pytest.raises(InputError, match="No labels are left"):
        labels.without_annotators(labels.annotator_ids)


def test_with_classes():
    labels = Annotations.from_long(long(ROWS)).with_classes(["Cat", "bee", None, "bee"])
    assert labels.classes.tolist() == ["bee", "cat", "dog"]
    assert triples(labels) == sorted(ROWS)
    assert of_labels([0, 2]).with_classes(["1", 2.0]).classes.tolist() == [0, 1, 2]
    assert of_labels([0, 2], classes=[2, 0]).with_classes([1]).classes.tolist() == [2, 0, 1]
    with pytest.raises(InputError, match="unknown"):
        of_labels([0, 2]).with_classes([-1])


def test_match_ids_and_classes():
    assert match_ids([7, 8], pd.Index(["007", "8", "7"])).tolist() == [2, 1]
    assert match_ids(["007", "7", "7.0", None], pd.Index([9, 7])).tolist() == [-1, 1, -1, -1]
    assert match_ids(["7.0", "e\u0301", "x"], pd.Index(["\u00e9", "7", " x"])).tolist() == [1, 0, 2]
    assert match_ids([2**60 + 1], pd.Index([str(2**60), str(2**60 + 1)])).tolist() == [1]
    assert match_ids([], pd.Index(["a"])).tolist() == []
    assert match_classes([1.0, "CAT", "1.10", nan], ["1", "1.1", "cat"]).tolist() == [0, 2, -1, -1]
    assert match_classes(["CAT", "cat"], ["cat"], exact=True).tolist() == [-1, 0]


def test_reading_labels_does_not_import_torch():
    code = "import sys; from pplcrowd import read_annotations, read_gold; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
