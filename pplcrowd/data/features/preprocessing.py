"""From the user's X to what a network takes, in the same way at `fit` and at `predict`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from pplcrowd.data.features import blocks
from pplcrowd.data.features.columns import TableCoder, width_error
from pplcrowd.data.features.containers import Images, Keyed, Texts
from pplcrowd.data.features.encoders import (
    PROBE_TEXT,
    WORD,
    Vocabulary,
    check_fingerprint,
    embed_images,
    embed_texts,
    probe_picture,
    text_prompt,
)
from pplcrowd.data.features.matching import as_features, kind_of, n_rows
from pplcrowd.data.features.pictures import Pixels, Ranges, sampled_ranges, square_side
from pplcrowd.data.features.raw_input import RawInput
from pplcrowd.data.features.scaling import LIMIT, Scaler, chunks, sample_rows
from pplcrowd.data.features.sources import FeatureSource, SparseSource, StreamSource, TensorSource
from pplcrowd.errors import InputError, some

CNN_SIDE = 64
BACKBONE_SIDE = 224
# What torchvision's pretrained backbones expect.
IMAGENET = Scaler(255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225]))
# How a run that stores no ranges read deep images when it was fitted.
_FORMAT_1_RANGES = {"uint16": [0.0, 65536.0]} | {
    name: [0.0, 256.0] for name in ("int32", "uint32", "float32")
}

_MEDIA = {"texts": "texts (--texts FILE)", "images": "image files (--images DIR)"}
_OTHER = "a table or an array of features (--features FILE)"


class Preprocessor:
    """Learns how to prepare X from the training items, and prepares new items likewise.

    `encoder` names a pretrained model for texts or images. `raw` says that the network is the user's own, so
    tensors, Datasets and arrays of more than two dimensions reach it as they are. `counts` is for a topic
    model: texts become word counts, and other features must be counts and are not scaled. After each call,
    `notes` says what was imputed, encoded or left out.
    """

    def __init__(
        self,
        encoder: str | Path | None = None,
        raw: bool = False,
        device: str | torch.device = "cpu",
        progress: bool = False,
        counts: bool = False,
    ):
        self.encoder = None if encoder is None else str(encoder)
        if self.encoder and Path(self.encoder).is_dir():  # predict may run in another folder
            self.encoder = str(Path(self.encoder).resolve())
        self.raw = raw
        self.counts = counts
        self.device = device
        self.progress = progress
        self._forget()

    def _forget(self) -> None:
        self.kind = ""
        self.notes: list[str] = []
        self._shape: tuple[int, ...] | None = None  # of one item, before it is rearranged or scaled
        self._side: int | None = None  # of resized image files
        self._token_ids = False
        self._ranges: Ranges = {}
        self._prompt = ""
        self._fingerprint: np.ndarray | None = None
        self._scaler: Scaler | None = None
        self._table: TableCoder | None = None
        self._vocabulary: Vocabulary | None = None

    def fit_transform(self, X: Any) -> FeatureSource:
        self._forget()
        X = as_features(X)
        self.kind = kind_of(X)
        if self.encoder is not None and self.kind not in _MEDIA:
            raise InputError(
                f"The encoder {self.encoder!r} needs {' or '.join(_MEDIA.values())}, but X is {_OTHER}. "
                "In Python, give pplcrowd.data.Texts or Images."
            )
        if self.counts and (self.encoder is not None or self.kind == "images"):
            raise InputError("A topic model needs counts or texts. It takes neither images nor an encoder.")
        return self._prepare(X, fit=True)

    def transform(self, X: Any) -> FeatureSource:
        X = as_features(X)
        fitted, given = (_MEDIA.get(kind, _OTHER) for kind in (self.kind, kind_of(X)))
        if fitted != given:
            raise InputError(f"The model was fitted on {fitted}, but was given {given}.")
        self.notes = []
        return self._prepare(X, fit=False)

    def _prepare(self, X: Any, fit: bool) -> FeatureSource:
        if n_rows(X) == 0:
            raise InputError("X has no rows.")
        if isinstance(X, Texts):
            return self._texts(X, fit)
        if isinstance(X, Images):
            return self._images(X, fit)
        if self.counts:
            return self._counts(X)
        if self.kind == "table":
            return self._tabular(X, fit)
        if isinstance(X, pd.DataFrame):
            X = blocks.numbers_of(X)
        if self.kind == "sparse":
            return self._sparse(X, fit)
        return self._numbers(X.values if isinstance(X, Keyed) else X, fit)

    def _texts(self, X: Texts, fit: bool) -> FeatureSource:
        texts = X.values.tolist()
        if empty := sum(not text.strip() for text in texts):
            self.notes.append(f"{empty:,} of the texts are empty.")
        if self.encoder is not None:
            self._check_encoder(embed_texts([PROBE_TEXT], self.encoder, self.device, prompt=""), fit)
            if fit and (prompt := text_prompt(self.encoder, self.device)):
                self._prompt = prompt
                self.notes.append(f"The encoder's prompt {prompt!r} is put before each text.")
            vectors = embed_texts(texts, self.encoder, self.device, self.progress, self._prompt, self.notes)
            return self._numbers(vectors, fit)
        if self._vocabulary is not None:
            return SparseSource(self._vocabulary(texts))
        self._vocabulary, matrix = Vocabulary.fit_transform(texts, self.counts)
        self.notes.append(
            f"The texts became counts of {matrix.shape[1]:,} words."
            if self.counts
            else f"The texts became TF-IDF weights of {matrix.shape[1]:,} words and word pairs. "
            "A pretrained --encoder is usually more accurate."
        )
        return SparseSource(matrix)

    def _images(self, X: Images, fit: bool) -> FeatureSource:
        paths = X.values.tolist()
        if fit:
            self._ranges = sampled_ranges(paths)
            for dtype, (black, white) in self._ranges.items():
                self.notes.append(
                    f"In the images of type {dtype}, {black:g} is read as black and {white:g} as white."
                )
        if self.encoder is not None:
            if X.transform is not None:
                raise InputError("An encoder prepares images in its own way. Leave out transform=.")
            self._check_encoder(embed_images([probe_picture()], self.encoder, self.device), fit)
            return self._numbers(
                embed_images(paths, self.encoder, self.device, self.progress, self._ranges), fit
            )
        if not fit and (X.transform is None) == (self._side is None):
            how = "with a transform: give Images the same one" if self._side is None else "with no transform"
            raise InputError(f"The model was fitted on images {how}.")
        if X.transform is not None:
            return self._numbers(blocks.Transformed(paths, X.transform, self._ranges), fit)
        if self._side is None:
            sample = [paths[row] for row in sample_rows(len(paths), 1, most=128)]
            self._side = square_side(sample, BACKBONE_SIDE if self.raw else CNN_SIDE)
            self.notes.append(f"The images are resized to {self._side} × {self._side} pixels.")
        pixels = Pixels(paths, self._side, self._ranges)
        return StreamSource(lambda rows: IMAGENET(pixels(rows)), len(X), (3, self._side, self._side))

    def _check_encoder(self, fingerprint: np.ndarray, fit: bool) -> None:
        if fit:
            self._fingerprint = fingerprint
        check_fingerprint(str(self.encoder), self._fingerprint, fingerprint)

    def _tabular(self, X: Any, fit: bool) -> FeatureSource:
        if self._table is None:
            self._table = TableCoder.fit(X, self.notes)
        elif not isinstance(X, pd.DataFrame):
            X = blocks.frame_of(X)
        numbers, indicators = self._table(X, self.notes)
        if numbers.shape[1] == 0:
            return TensorSource(torch.from_numpy(indicators))
        scaled = self._numbers(numbers, fit, report=False)
        if scaled.tensor is None or indicators.shape[1] == 0:
            return scaled
        return TensorSource(torch.cat([scaled.tensor, torch.from_numpy(indicators)], dim=1))

    def _counts(self, X: Any) -> FeatureSource:
        if not sparse.issparse(X) and not isinstance(X, pd.DataFrame):
            X = blocks.frame_of(X)
        if isinstance(X, pd.DataFrame):
            self._table = self._table or TableCoder.fit(X, self.notes)
            if self._table.categories:
                raise InputError(f"A topic model needs counts, but {some(self._table.categories)} hold text.")
            X = self._table(X, self.notes)[0]
        self._check_shape(X.shape[1:])
        matrix = sparse.csr_matrix(X, dtype=np.float32)
        if (wrong := ~np.isfinite(matrix.data) | (matrix.data < 0)).any():
            cells, first = matrix.tocoo(), wrong.argmax()
            raise InputError(
                f"A topic model needs counts, but row {cells.row[first]}, column {cells.col[first]} of X is "
                f"{cells.data[first]:g}."
            )
        return (
            SparseSource(matrix) if sparse.issparse(X) else TensorSource(torch.from_numpy(matrix.toarray()))
        )

    def _sparse(self, X: Any, fit: bool) -> FeatureSource:
        """Columns within ±1 stay as they are, so TF-IDF keeps its weights; others are brought there."""
        matrix = sparse.csr_matrix(X if sparse.issparse(X) else blocks.frame_of(X), dtype=float, copy=True)
        self._check_shape(matrix.shape[1:])
        matrix.sum_duplicates()
        if (infinite := np.isinf(matrix.data)).any():
            cells, first = matrix.tocoo(), infinite.argmax()
            raise blocks.infinity_error(cells.row[first], cells.col[first])
        if (missing := np.isnan(matrix.data)).any():
            self.notes.append(f"{missing.sum():,} missing feature values were set to 0.")
            matrix.data[missing] = 0
        if self._scaler is None:
            largest = abs(matrix).max(axis=0).toarray().ravel()
            wild = (largest > 1) | ((largest > 0) & (largest < 1e-3))
            self._scaler = Scaler(np.zeros(0), np.where(wild, largest, 1.0))
        with np.errstate(over="ignore"):
            matrix.data = np.clip(matrix.data / self._scaler.scale[matrix.indices], -LIMIT, LIMIT)
        return SparseSource(matrix)

    def _numbers(self, X: Any, fit: bool, report: bool = True) -> FeatureSource:
        """An array, a tensor, a memory map or a Dataset."""
        block = blocks.Block(X)
        self._check_shape(block.shape)
        if fit:
            as_given = self.raw and (isinstance(X, torch.Tensor) or block.is_dataset or len(block.shape) > 1)
            if as_given:
                self._token_ids = block.dtype.kind in "iu" and block.dtype != np.uint8
            elif not isinstance(X, blocks.Transformed):
                self._scaler = _fit_scaler(block)
        read = self._reader(block)
        shape = read(np.arange(1)).shape[1:]
        # In float32 and all at once, pixels would take four times the memory.
        if not block.in_memory or (len(shape) > 1 and self._scaler is not None):
            return StreamSource(read, len(block), shape)
        values = np.empty((len(block), *shape), dtype=np.int64 if self._token_ids else np.float32)
        block.n_missing = 0
        for rows in chunks(len(block), block.row_size):
            values[rows[0] : rows[-1] + 1] = read(rows)
        if block.n_missing and report:
            self.notes.append(f"{block.n_missing:,} missing feature values were set to their column's mean.")
        return TensorSource(torch.from_numpy(values))

    def _reader(self, block: blocks.Block) -> Callable[[np.ndarray], np.ndarray]:
        if (scaler := self._scaler) is not None:
            return lambda rows: scaler(blocks.channels_first(block.read(rows)))
        dtype = np.int64 if self._token_ids else np.float32
        return lambda rows: block.read(rows, allow_missing=False).astype(dtype, copy=False)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self._shape is None:
            self._shape = shape
        if 0 in shape:
            raise InputError("X has no feature columns.")
        # Sequences of token ids may be padded to another length.
        if shape != self._shape and not (self._token_ids and len(shape) == len(self._shape)):
            raise width_error(self._shape, shape)

    def raw_input(self) -> tuple[RawInput, dict[str, Any]]:
        """This scaling as a module, and as JSON values whatever else a caller needs to make its input."""
        if self._vocabulary is not None:
            terms, idf = self._vocabulary.terms, self._vocabulary.idf
            what = (
                "counts of the terms"
                if idf is None
                else "(1 + log count) × idf of the terms, scaled to length 1"
            )
            more = {"terms": terms, "word_pattern": WORD.pattern} | (
                {} if idf is None else {"idf": idf.tolist()}
            )
            return RawInput((len(terms),), None, f"A row of {what}, for each text."), more
        ranges = {"ranges": self._ranges} if self._ranges and self.kind == "images" else {}
        if self._side is not None:
            what = f"RGB pixels from 0 to 255, channels first, resized bilinearly to {self._side} × {self._side}."
            return RawInput((3, self._side, self._side), IMAGENET, what), ranges
        if self._table is not None:
            indicators = [
                f"{name}={value}" for name, values in self._table.categories.items() for value in values
            ]
            columns = [*self._table.numbers, *indicators]
            what = "The columns in order: numbers (NaN if empty, dates in Unix seconds), then 0 or 1 for name=value."
            return RawInput((len(columns),), self._scaler, what), {"columns": columns}
        assert self._shape is not None
        if self.encoder is not None:
            what = f"The embedding of each item by the encoder {self.encoder}, unscaled."
            return RawInput(self._shape, self._scaler, what), {
                "encoder": self.encoder,
                "prompt": self._prompt,
                **ranges,
            }
        what = (
            "The output of the images' transform."
            if self.kind == "images"
            else "The features as fit was given them."
        )
        return RawInput(self._shape, self._scaler, what, self._token_ids), ranges

    def get_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What was learned, as JSON values and numeric arrays."""
        meta: dict[str, Any] = {
            "kind": self.kind,
            "encoder": self.encoder,
            "raw": self.raw,
            "counts": self.counts,
            "shape": None if self._shape is None else [int(size) for size in self._shape],
            "side": self._side,
            "token_ids": bool(self._token_ids),
            "table": None if self._table is None else asdict(self._table),
        }
        meta |= {"ranges": self._ranges} if self.kind == "images" else {}
        meta |= {"prompt": self._prompt} if self._prompt else {}
        arrays = {} if self._scaler is None else asdict(self._scaler)
        arrays |= {} if self._fingerprint is None else {"fingerprint": self._fingerprint}
        return meta, arrays | ({} if self._vocabulary is None else self._vocabulary.to_arrays())

    @classmethod
    def from_state(
        cls,
        meta: dict[str, Any],
        arrays: dict[str, np.ndarray],
        device: str | torch.device = "cpu",
        progress: bool = False,
    ) -> "Preprocessor":
        self = cls(meta["encoder"], meta["raw"], device, progress, meta["counts"])
        self.kind, self._side, self._token_ids = meta["kind"], meta["side"], meta["token_ids"]
        self._ranges, self._prompt = meta.get("ranges", _FORMAT_1_RANGES), meta.get("prompt", "")
        self._fingerprint = arrays.get("fingerprint")
        self._shape = None if meta["shape"] is None else tuple(meta["shape"])
        self._table = None if meta["table"] is None else TableCoder(**meta["table"])
        self._scaler = Scaler(arrays["centre"], arrays["scale"]) if "scale" in arrays else None
        self._vocabulary = Vocabulary.from_arrays(arrays) if "terms" in arrays else None
        return self


def _fit_scaler(block: blocks.Block) -> Scaler:
    """Per column for vectors, from every row of an array. Per channel for images, from a sample."""
    if len(block.shape) > 3:
        raise InputError(
            f"An item of X has the shape {block.shape}. The built-in networks take vectors and images; "
            "give your own as network=."
        )
    sample = block.read(sample_rows(len(block), block.row_size))
    if len(block.shape) > 1:
        pixels = np.moveaxis(blocks.channels_first(sample), 1, -1)
        return Scaler.fit([pixels.reshape(-1, pixels.shape[-1])])
    if block.is_dataset:
        return Scaler.fit([sample], sample)
    return Scaler.fit(map(block.read, chunks(len(block), block.row_size)), sample)
