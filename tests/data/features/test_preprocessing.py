import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from safetensors.numpy import load, save
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler
from torch.utils.data import TensorDataset

from pplcrowd.data import Images
from pplcrowd.data.features import scaling
from pplcrowd.data.features.encoders import words_of
from pplcrowd.data.features.matching import take
from pplcrowd.data.features.preprocessing import Preprocessor
from pplcrowd.errors import InputError

RNG = np.random.default_rng(0)
VALUES = RNG.normal(3, 2, size=(200, 4))
PIXELS = RNG.integers(0, 256, (10, 8, 6, 3), dtype=np.uint8)
TABLE = pd.DataFrame({"size": [1.0, 3.0, None], "colour": ["red", None, "blue"]}, index=list("abc"))
TEXTS = ["good good film", "bad film", "a good plot and a bad end"]


def everything(source):
    return source.take(np.arange(len(source))).numpy()


def prepared(X, **options):
    return everything(Preprocessor(**options).fit_transform(X))


def fitted(X, **options):
    """Through JSON and safetensors, as in a run folder."""
    preprocessor = Preprocessor(**options)
    preprocessor.fit_transform(X)
    meta, numbers = preprocessor.get_state()
    return Preprocessor.from_state(json.loads(json.dumps(meta, allow_nan=False)), load(save(numbers)))


@pytest.fixture
def folder(tmp_path):
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    return tmp_path


@pytest.mark.parametrize("factor", [1, 1e300, 1e-300])
def test_standardising_matches_scikit_learn_at_any_scale_and_in_chunks(factor, monkeypatch):
    monkeypatch.setattr(scaling, "CHUNK_VALUES", 4 * 7)
    X = np.where(VALUES > 6, np.nan, VALUES)
    np.testing.assert_allclose(
        prepared(X * factor), np.nan_to_num(StandardScaler().fit_transform(X)), atol=1e-6
    )


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=30), elements=st.floats(allow_infinity=False))
)
def test_any_finite_or_missing_numbers_come_out_bounded(X):
    assert (np.abs(prepared(X)) <= 10).all()


def test_constant_and_nearly_constant_columns_cannot_blow_up():
    X = np.c_[np.full(200, 0.1), 1 + 1e-9 * VALUES[:, 0], 1e9 + VALUES[:, 0]]
    np.testing.assert_allclose(prepared(X).std(0), [0, 1, 1], atol=1e-4)
    np.testing.assert_array_equal(everything(fitted(X).transform([[5, 5, -1e300]])), [[0, 10, -10]])


def test_one_wild_cell_does_not_flatten_its_column():
    X = VALUES.copy()
    X[7, 0] = 1e12
    z = prepared(X)[:, 0]
    assert z[7] == 10 and np.delete(z, 7).std() == pytest.approx(1, abs=0.1)


def test_a_table_is_imputed_one_hot_encoded_and_reported():
    preprocessor = Preprocessor()
    np.testing.assert_array_equal(
        preprocessor.fit_transform(TABLE).tensor, [[-1, 0, 1], [1, 0, 0], [0, 1, 0]]
    )
    notes = " ".join(preprocessor.notes)
    assert "One-hot encoded the feature columns 'colour'" in notes and "mean ('size')" in notes


def test_new_items_are_matched_by_column_name():
    preprocessor = fitted(TABLE)
    new = pd.DataFrame({"extra": [0, 0], "colour": ["blue", "green"], "size": ["4", None]})
    np.testing.assert_array_equal(preprocessor.transform(new).tensor, [[2, 1, 0], [0, 0, 0]])
    assert "'extra'" in preprocessor.notes[0]


def test_categories_survive_being_read_as_numbers_and_dates_as_text():
    X = pd.DataFrame({"rooms": ["1", "2", "3+"], "day": pd.to_datetime(["2020-01-01", None, "2020-01-03"])})
    new = pd.DataFrame({"rooms": [2.0], "day": ["2020-01-04"]})
    np.testing.assert_array_equal(fitted(X).transform(new).tensor, [[2, 0, 1, 0]])


def test_a_column_of_vectors_is_not_taken_for_categories():
    with pytest.raises(InputError, match="'embedding' are not single"):
        prepared(pd.DataFrame({"embedding": list(VALUES[:5])}))


def test_free_text_and_ids_are_left_out_with_a_note():
    X = pd.DataFrame({"x": VALUES[:, 0], "url": [f"page{n}" for n in range(200)]})
    preprocessor = Preprocessor()
    assert preprocessor.fit_transform(X).shape == (1,) and "'url'" in preprocessor.notes[0]
    assert preprocessor.transform(X[["x"]]).shape == (1,)
    with pytest.raises(InputError, match="--texts"):
        preprocessor.fit_transform(X[["url"]])


@pytest.mark.parametrize("first", [np.asarray, pd.DataFrame, lambda X: pd.DataFrame(X, columns=list("wxyz"))])
@pytest.mark.parametrize(
    "then", [torch.tensor, sparse.csr_array, lambda X: pd.DataFrame(X, columns=list("wxyz"))]
)
def test_numbers_may_come_in_another_container_at_predict(first, then):
    np.testing.assert_allclose(everything(fitted(first(VALUES)).transform(then(VALUES))), prepared(VALUES))


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        (VALUES, VALUES[:, :3], "4 features an item, but X has 3"),
        (pd.DataFrame(VALUES), pd.DataFrame(VALUES[:, :3]), "4 features an item, but X has 3"),
        (sparse.csr_matrix(VALUES), sparse.csr_matrix(VALUES[:, :3]), "4 features an item, but X has 3"),
        (PIXELS, PIXELS[:, :4], "8 × 6 × 3 features an item, but X has 4 × 6 × 3"),
        (VALUES, VALUES[:0], "no rows"),
        (VALUES, TEXTS, "fitted on a table.*given texts"),
        (TEXTS, VALUES, "fitted on texts.*given a table"),
        (VALUES, TABLE, "'colour' are not numbers"),
        (TABLE, TABLE[["size"]], "lacks the feature columns 'colour'"),
        (TABLE, TABLE.assign(size=["1", "big", "2"]), "item 'b', column 'size': 'big' is not a number"),
        (TABLE, TABLE.assign(size=[1, 2, np.inf]), "item 'c', column 'size' is infinite"),
        (VALUES, [[0, 0, 0, 0], [0, 0, -np.inf, 0]], "infinite in row 1, column 2"),
        (sparse.eye(2), sparse.diags([1, np.inf]), "infinite in row 1, column 1"),
    ],
)
def test_the_wrong_x_at_predict_is_a_clear_error(first, then, message):
    with pytest.raises(InputError, match=message):
        fitted(first).transform(then)


def test_sparse_stays_sparse_and_only_wild_columns_are_rescaled():
    X = sparse.csr_matrix([[0.5, 0, 1e-9], [0.25, -8e300, 0], [0, 2e300, 0]])
    source = fitted(X).transform(X)
    assert source.tensor is None and source.sparse.nnz == 5 and X[1, 1] == -8e300
    np.testing.assert_allclose(everything(source), [[0.5, 0, 1], [0.25, -1, 0], [0, 0.25, 0]])


def test_tfidf_matches_scikit_learn():
    new = ["a good film, unseen", ""]
    theirs = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+").fit(TEXTS)
    np.testing.assert_allclose(prepared(TEXTS), theirs.transform(TEXTS).toarray(), rtol=1e-5)
    np.testing.assert_allclose(
        everything(fitted(TEXTS).transform(new)), theirs.transform(new).toarray(), rtol=1e-5
    )


def test_words_are_found_in_any_script():
    assert words_of("电影很好。ＯＫ👍 Café, नमस्ते!") == [
        "电",
        "影",
        "很",
        "好",
        "ok",
        "👍",
        "café",
        "नमस्ते",
        "!",
    ]
    with pytest.raises(InputError, match="no words"):
        prepared(["", "..."])


def test_counts_for_a_topic_model_are_left_alone():
    counts = np.array([[0, 3], [7, 1]])
    for X in (counts, pd.DataFrame(counts), sparse.csr_matrix(counts)):
        np.testing.assert_array_equal(everything(fitted(X, counts=True).transform(X)), counts)
    texts = ["the cat cat", "the dog", "the hen"] * 70
    np.testing.assert_array_equal(
        everything(fitted(texts, counts=True).transform(texts[:2])), [[2, 0, 0], [0, 1, 0]]
    )
    for X in (-counts, counts * np.nan, TABLE):
        with pytest.raises(InputError, match="needs counts"):
            prepared(X, counts=True)


def test_a_memory_map_streams_and_gives_what_memory_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(scaling, "CHUNK_VALUES", 2**14)
    monkeypatch.setattr(scaling, "SAMPLE_VALUES", 2**14)
    X = RNG.normal(5, 3, size=(40_000, 64)).astype(np.float32)
    np.save(tmp_path / "x.npy", X)
    rows, batch = np.arange(len(X))[::-1], np.array([3, 39_999, 17])
    tracemalloc.start()
    source = Preprocessor().fit_transform(take(np.load(tmp_path / "x.npy", mmap_mode="r"), rows))
    streamed = source.take(batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.tensor is None and peak < X.nbytes / 3
    np.testing.assert_allclose(streamed, prepared(X[rows])[batch], atol=1e-6)


def test_pixel_arrays_become_channels_first_and_are_scaled_per_channel():
    z = everything(fitted(PIXELS).transform(PIXELS))
    expected = (PIXELS - PIXELS.mean((0, 1, 2))) / PIXELS.std((0, 1, 2))
    np.testing.assert_allclose(z, expected.transpose(0, 3, 1, 2), atol=1e-5)
    np.testing.assert_allclose(prepared(PIXELS.transpose(0, 3, 1, 2) / 255), z, atol=1e-5)
    assert prepared(PIXELS[..., 0]).shape == (10, 1, 8, 6)


def test_the_users_network_gets_tensors_and_datasets_as_they_are():
    tokens = torch.arange(12, dtype=torch.int32).reshape(4, 3)
    for X in (tokens, TensorDataset(tokens, torch.zeros(4))):
        batch = everything(fitted(X, raw=True).transform(X))
        assert batch.dtype == np.int64 and (batch == tokens.numpy()).all()
    assert fitted(tokens, raw=True).transform(tokens[:, :2]).shape == (2,)
    np.testing.assert_array_equal(prepared(PIXELS, raw=True), PIXELS.astype(np.float32), strict=True)
    np.testing.assert_array_equal(prepared(VALUES, raw=True), prepared(VALUES))
    with pytest.raises(InputError, match="Row 1 of X holds NaN"):
        prepared(torch.tensor([[0], [torch.nan]]), raw=True)


def test_image_files_are_resized_and_read_only_when_taken(folder):
    Image.new("RGBA", (20, 9), (0, 0, 0, 0)).save(folder / "clear.png")
    preprocessor = fitted(Images(folder))
    (folder / "zbroken.jpg").write_text("not an image")
    source = preprocessor.transform(Images(folder))
    assert source.shape == (3, 6, 6) and source.tensor is None
    white = (1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(source.take(np.array([10]))[0, :, 0, 0], white, rtol=1e-5)
    with pytest.raises(InputError, match=r"zbroken\.jpg cannot be read"):
        source.take(np.array([11]))


def test_the_users_transform_is_applied_and_needed_again(folder):
    def transform(image):
        return torch.tensor(np.array(image)).permute(2, 0, 1) / 255

    preprocessor = fitted(Images(folder, transform), raw=True)
    source = preprocessor.transform(take(Images(folder, transform), [3]))
    np.testing.assert_allclose(everything(source), PIXELS[[3]].transpose(0, 3, 1, 2) / 255, rtol=1e-6)
    with pytest.raises(InputError, match="with a transform"):
        preprocessor.transform(Images(folder))
    with pytest.raises(InputError, match="ToTensor"):
        prepared(Images(folder, lambda image: image))
