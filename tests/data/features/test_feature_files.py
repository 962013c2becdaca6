import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pplcrowd.data import read_features, read_texts
from pplcrowd.data.features.matching import item_ids
from pplcrowd.data.features.preprocessing import Preprocessor
from pplcrowd.errors import InputError

CLEAN = pd.DataFrame(
    {"size": [1.5, np.nan, -2000.25], "colour": ["red", "bleu é", None], "ok": [True, False, True]},
    index=pd.Index(["007", "7", "12345678901234567890"], name="item"),
)
SAVERS = {
    "plain.csv": lambda path: CLEAN.to_csv(path),
    "tabs.tsv": lambda path: CLEAN.to_csv(path, sep="\t", encoding="utf-16"),
    "german.csv": lambda path: CLEAN.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
    "numbered.csv": lambda path: CLEAN.reset_index().to_csv(path),
    "nameless.csv": lambda path: CLEAN.rename_axis(None).to_csv(path),
    "upper.csv": lambda path: CLEAN.rename_axis("ID").to_csv(path),
    "book.xlsx": lambda path: CLEAN.to_excel(path),
    "columns.parquet": lambda path: CLEAN.to_parquet(path),
    "lines.jsonl": lambda path: CLEAN.reset_index().to_json(path, orient="records", lines=True),
}


def write(tmp_path, text):
    path = tmp_path / "features.csv"
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("name", SAVERS)
def test_every_saving_reads_as_the_clean_table(tmp_path, name):
    SAVERS[name](tmp_path / name)
    X = read_features(tmp_path / name)
    assert list(X.index) == list(CLEAN.index)
    assert list(X.columns) == ["size", "colour", "ok"]
    np.testing.assert_array_equal(X["size"], CLEAN["size"])
    assert X["colour"].fillna("-").tolist() == ["red", "bleu é", "-"]
    from_file, from_frame = (Preprocessor().fit_transform(table).tensor for table in (X, CLEAN))
    np.testing.assert_array_equal(from_file, from_frame)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,x\na,1\nb,inf\n", "row 3, column 'x' is infinite"),
        ("item,x\na,1\nb,2\na,3\n", "more than one row for the items 'a'"),
        ("item,x\na,1\n,2\n", "row 3, column 'item' is empty"),
        ("x,y\n1,2\n3,4\n", "one column called 'item'"),
        ("item,x\n", "no rows"),
        ("item\na\nb\n", "no column besides"),
        ("item,x\n" + "".join(f"i{n},{n}.5\n" for n in range(30)) + "z,12 kg\n", "'12 kg' is not a number"),
        ('item,x\na,"[1, 2, 3]"\nb,"[1, 2]"\n', "not a list of 3 numbers"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_features(write(tmp_path, text))


def test_a_word_among_a_few_numbers_is_a_category_and_na_among_numbers_is_missing(tmp_path):
    rooms = ["1", "2", "3", "4", "5", "6+"]
    rows = "".join(f"i{n},{room},{n or 'NA'},None\n" for n, room in enumerate(rooms))
    X = read_features(write(tmp_path, "item,rooms,age,heating\n" + rows))
    assert X["rooms"].tolist() == rooms
    np.testing.assert_array_equal(X["age"], [np.nan, 1, 2, 3, 4, 5])
    assert set(X["heating"]) == {"None"}


def test_a_feature_with_an_id_like_header_is_not_taken_for_the_item(tmp_path):
    X = read_features(write(tmp_path, "subject,id,x\nmaths,a,1\nmaths,b,2\n"))
    assert (list(X.index), list(X.columns)) == (["a", "b"], ["subject", "x"])


def test_a_column_of_embeddings_is_spread_out(tmp_path):
    vectors = np.arange(8.0).reshape(2, 4) / 4
    pd.DataFrame({"item": ["a", "b"], "embedding": list(vectors)}).to_parquet(tmp_path / "x.parquet")
    np.testing.assert_array_equal(read_features(tmp_path / "x.parquet"), vectors)


def test_numpy_files(tmp_path):
    X = np.arange(24, dtype=np.float32).reshape(2, 12)
    np.savez(tmp_path / "flat.npz", item=["b", "a"], X=X.astype(np.float16))
    np.savez(tmp_path / "images.npz", item=[b"b", b"a"], X=X.reshape(2, 2, 2, 3))
    np.save(tmp_path / "big.npy", X)
    sparse.save_npz(tmp_path / "sparse.npz", sparse.coo_matrix(X))

    np.testing.assert_array_equal(read_features(tmp_path / "flat.npz").loc["a"], X[1], strict=True)
    images = read_features(tmp_path / "images.npz")
    assert (list(item_ids(images)), images.shape) == (["b", "a"], (2, 2, 2, 3))
    assert isinstance(read_features(tmp_path / "big.npy"), np.memmap)
    np.testing.assert_array_equal(read_features(tmp_path / "sparse.npz").toarray(), X)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": ["a"], "X": [[1]]}, "needs the arrays 'item' and 'X'"),
        ({"item": ["a", "b"], "X": [[1]]}, "1 rows"),
        ({"item": ["a", "a"], "X": [[1], [2]]}, "more than one row"),
        ({"item": np.array(["a"], dtype=object), "X": [[1]]}, "dtype=str"),
        ({"item": ["a"], "X": [["word"]]}, "must hold numbers"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "x.npz")


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_a_cut_or_absent_numpy_file_is_refused(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(InputError, match="no file"):
        read_features(path)
    np.save(path, np.ones((50, 4))) if name == "x.npy" else np.savez(path, X=np.ones((50, 4)))
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="cut short"):
        read_features(path)


def test_texts_keep_their_words_and_ids(tmp_path):
    texts = read_texts(write(tmp_path, 'Item,source,Text\n01,web,"two\nlines, here"\n1,web,NA\n2,web,\n'))
    assert dict(zip(texts.ids, texts, strict=True)) == {"01": "two\nlines, here", "1": "NA", "2": ""}
    with pytest.raises(InputError, match="no column 'text'"):
        read_texts(write(tmp_path, "item,left,right\na,x,y\n"))


@given(st.sampled_from(["x.csv", "x.npy", "x.npz"]), st.text('ab1.,;"\n\t[]e-', max_size=40))
def test_any_content_gives_features_or_our_own_error(tmp_path_factory, name, body):
    path = tmp_path_factory.mktemp("any") / name
    path.write_text("item,x\n" + body)
    with contextlib.suppress(InputError):
        X = read_features(path)
        values = Preprocessor().fit_transform(X).tensor
        assert len(values) == len(X) and values.isfinite().all()
