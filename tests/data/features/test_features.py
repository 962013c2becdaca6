import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import train_test_split

from pplcrowd.data import Annotations, Images, Texts
from pplcrowd.data.features.matching import align, item_ids, n_rows, take
from pplcrowd.data.features.preprocessing import Preprocessor
from pplcrowd.errors import InputError

WIDE = np.array([[0, 1], [np.nan, np.nan], [1, 1], [0, np.nan]])


def long(items):
    rows = [(item, annotator, label) for item in items for annotator, label in (("p", "x"), ("q", "y"))]
    return Annotations.from_long(pd.DataFrame(rows, columns=["item", "annotator", "label"]))


def table(index):
    return pd.DataFrame({"x": np.arange(len(index))}, index=index)


@given(
    st.permutations(range(12)), st.integers(2, 12), st.sampled_from([int, str]), st.sampled_from([int, str])
)
def test_each_item_gets_its_own_row_in_any_order(order, n_labelled, x_type, label_type):
    X, labels = table([x_type(n) for n in order]), long([label_type(n) for n in range(n_labelled)])
    rows, notes = align(X, labels)
    assert [order[row] for row in rows] == [int(item) for item in labels.item_ids]
    assert [f"{12 - n_labelled} item" in note for note in notes] == [True] * (n_labelled < 12)


def test_an_item_column_serves_as_the_index_and_not_as_a_feature():
    X = pd.DataFrame({"item": [30, 10, 20], "x": [1.0, 2.0, 4.0]})
    assert align(X, long([10, 30]))[0].tolist() == [1, 0]
    assert Preprocessor().fit_transform(take(X, [1, 0])).shape == (1,)


def test_without_an_index_items_are_row_numbers():
    assert align(np.zeros((12, 2)), long(["11", "2"]))[0].tolist() == [2, 11]


@pytest.mark.parametrize(
    ("X", "items", "message"),
    [
        (np.zeros((2, 1)), ["a", "b"], "row numbers, 0 to 1.*'a', 'b'"),
        (np.zeros((2, 1)), [1, 2], "row numbers.*'2'"),
        (np.zeros((2, 1)), [-1, 0], "row numbers.*'-1'"),
        (["one text", "another"], ["a", "b"], "row numbers"),
        (table(pd.RangeIndex(2)), ["a", "b"], "no features for 2 of 2 items"),
        (table(["7", "8"]), ["007", "8"], "no features for 1 of 2 items: '007'"),
        (table(["a", "b", "a"]), ["a", "b"], "more than one row for the items 'a'"),
        (table(["a", None, "b"]), ["a", "b"], "Row 1 of X has no item id"),
        ("features.csv", ["a", "b"], "read_features"),
        (iter([[1], [2]]), ["a", "b"], "with a length"),
        ([[1], [2, 3]], [0, 1], "differ in length"),
    ],
)
def test_an_alignment_is_never_guessed(X, items, message):
    with pytest.raises(InputError, match=message):
        align(X, long(items))


@pytest.mark.parametrize(
    "X", [np.zeros((4, 1)), table([9, 8, 7, 6]), table([3, 2, 1, 0]), table(list("dcba"))]
)
def test_a_bare_wide_array_pairs_with_any_x_by_position(X):
    assert align(X, Annotations.from_wide(WIDE))[0].tolist() == [0, 2, 3]


def test_a_wide_frame_is_matched_by_index_unless_x_has_none():
    labels = Annotations.from_wide(pd.DataFrame(WIDE, index=list("dcba")))
    assert list(labels.item_ids) == ["a", "b", "d"]
    assert align(table(list("abcde")), labels)[0].tolist() == [0, 1, 3]
    for X in (np.zeros((4, 1)), table(pd.RangeIndex(4))):
        rows, notes = align(X, labels)
        assert rows.tolist() == [3, 2, 0] and "by position" in notes[0]
    assert align(table([3, 2, 1, 0]), Annotations.from_wide(pd.DataFrame(WIDE)))[0].tolist() == [3, 1, 0]
    with pytest.raises(InputError, match="3 rows but the table of labels has 4"):
        align(np.zeros((3, 1)), labels)


def test_images_are_known_by_stem_or_by_file_name(tmp_path):
    for name in ("b.JPG", "a.v2.png", "notes.txt", "._a.png"):
        (tmp_path / name).touch()
    images = Images(tmp_path)
    assert list(item_ids(images)) == ["a.v2", "b"]
    assert align(images, long(["b"]))[0].tolist() == [1]
    assert align(images, long(["1/b.JPG", "2/a.v2.png"]))[0].tolist() == [1, 0]
    with pytest.raises(InputError, match="no features"):
        align(images, long(["1/b.JPG", "2/b.JPG"]))
    (tmp_path / "b.png").touch()
    with pytest.raises(InputError, match="two images for the item 'b'"):
        Images(tmp_path)


VALUES = np.random.default_rng(0).uniform(size=(6, 3))
KINDS = {
    "array": lambda _: VALUES,
    "lists": lambda _: VALUES.tolist(),
    "tensor": lambda _: torch.tensor(VALUES),
    "frame": lambda _: pd.DataFrame(VALUES, index=list("abcdef")),
    "series of vectors": lambda _: pd.Series(list(VALUES), index=list("abcdef")),
    "coo": lambda _: sparse.coo_array(VALUES),
    "dataset": lambda _: torch.utils.data.TensorDataset(torch.tensor(VALUES), torch.zeros(6)),
    "memmap": lambda folder: np.save(folder / "x.npy", VALUES) or np.load(folder / "x.npy", mmap_mode="r"),
    "texts": lambda _: pd.Series([f"word{n} and" for n in range(6)], index=list("abcdef")),
}


@pytest.mark.parametrize("kind", KINDS)
def test_taking_rows_commutes_with_preprocessing(kind, tmp_path):
    X = KINDS[kind](tmp_path)
    preprocessor = Preprocessor()
    whole = preprocessor.fit_transform(X)
    part = take(take(X, [5, 3, 1, 0]), np.array([2, 0, 2]))
    assert (n_rows(X), n_rows(part)) == (6, 3)
    assert item_ids(X) is None if item_ids(part) is None else list(item_ids(part)) == ["b", "f", "b"]
    expected = whole.take(np.array([1, 5, 1]))
    assert not torch.equal(expected[0], expected[1])
    torch.testing.assert_close(preprocessor.transform(part).take(np.arange(3)), expected)
    torch.testing.assert_close(whole.take(torch.tensor([1, 5, 1])), expected)


def test_scikit_learn_can_split_texts():
    first, second = train_test_split(Texts({"a": "x", "b": "y", "c": None}), test_size=1, shuffle=False)
    assert (list(first.ids), list(first), list(second)) == (["a", "b"], ["x", "y"], [""])


def test_reading_features_does_not_import_torch():
    check = "import sys, pplcrowd.data.features.matching; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
