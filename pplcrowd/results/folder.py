"""The run folder. It holds no code and no pickle."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from pplcrowd import __version__
from pplcrowd.data.ids import class_array
from pplcrowd.data.tables import write_csv
from pplcrowd.errors import InputError
from pplcrowd.results.atomic import replacing
from pplcrowd.results.label_store import read_labels, write_labels
from pplcrowd.results.result import Result
from pplcrowd.results.tables import confusion_array

FORMAT = "pplcrowd run"
FORMAT_VERSION = 1
_LIBRARIES = ("torch", "pyro-ppl", "numpy", "pandas")


@dataclass(frozen=True)
class Stored:
    """What an estimator needs beyond the result to predict again: JSON values, and arrays by name."""

    meta: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


def is_run(path: Path) -> bool:
    try:
        with (path / "run.json").open(encoding="utf-8") as file:
            return file.read(40).startswith(f'{{"format": "{FORMAT}"')
    except (OSError, UnicodeError):
        return False


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a place where a run cannot or must not be written."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        if not is_run(path):
            raise InputError(
                f"{path} exists and is not a run folder, so it is never replaced. Choose another."
            )
        if not overwrite:
            raise InputError(f"{path} already holds a run. Pass --overwrite (overwrite=True) to replace it.")
    if path.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise InputError(f"{path} is the current folder or holds it. Give the run a folder of its own.")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir():
        raise InputError(f"{path} cannot be made, because {parent} is a file.")


def save_run(
    path: Path,
    result: Result,
    stored: Stored,
    overwrite: bool = False,
    texts: Mapping[str, str] | None = None,
) -> None:
    """Write the folder, whole or not at all. `texts` are further files by name, such as the report."""
    check_destination(path, overwrite)
    labels = result.annotations
    arrays = {f"model/{name}": array for name, array in stored.arrays.items()}
    arrays |= {f"extras/{name}": array for name, array in result.extras.items()}
    if result.confusions is not None:
        arrays["confusions"] = result.confusions.to_numpy()
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "versions": {"pplcrowd": __version__} | {name: version(name) for name in _LIBRARIES},
        "task": result.task,
        "method": result.method,
        "inference": result.inference,
        "settings": result.settings,
        "details": result.details,
        "notes": result.notes,
        "reading_notes": labels.notes,
        "warnings": result.warnings,
        "has_posterior": result.posterior is not None,
        "model": stored.meta,
        "classes": None if labels.classes is None else _plain(pd.Index(labels.classes)),
        "annotators": _plain(labels.annotator_ids),
        "items": _plain(labels.item_ids),
        "tables": {name: _store(getattr(result, name), name, arrays) for name in ("items", "annotators")},
        "history": result.history.to_dict("list"),
    }
    try:
        with replacing(path.resolve()) as folder:
            if result.task != "tagging":
                write_csv(result.items, folder / "labels.csv")
            write_csv(result.annotators, folder / "annotators.csv")
            write_labels(labels, folder / "annotations.parquet")
            if result.posterior is not None:
                xr.DataTree.from_dict(result.posterior).to_netcdf(folder / "posterior.nc", engine="h5netcdf")
            contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
            save_file(contiguous, folder / "model.safetensors")
            for name, text in {**(texts or {}), "run.json": json.dumps(manifest, default=_json)}.items():
                (folder / name).write_text(text, encoding="utf-8")
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"The run could not be saved to {path}, and nothing there has changed: {error}"
        ) from error


def load_run(path: Path) -> tuple[Result, Stored]:
    if not (path / "run.json").is_file():
        raise InputError(
            f"{path} is not a run folder: "
            + ("it has no run.json." if path.exists() else "it does not exist.")
        )
    with _reading(path / "run.json") as file:
        manifest = json.loads(file.read_text(encoding="utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {manifest['format_version']}, and this pplcrowd ({__version__}) "
                f"reads up to {FORMAT_VERSION}. Upgrade pplcrowd."
            )
        item_ids, annotator_ids = (
            _index(manifest["items"], "item"),
            _index(manifest["annotators"], "annotator"),
        )
        classes = None if manifest["classes"] is None else class_array(_index(manifest["classes"], "class"))
        described = {name: manifest[name] for name in ("task", "method", "inference", "settings", "details")}
        described |= {"notes": tuple(manifest["notes"]), "warnings": tuple(manifest["warnings"])}
        described["history"] = pd.DataFrame(manifest["history"])
        meta, has_posterior = manifest["model"], manifest["has_posterior"]
    with _reading(path / "annotations.parquet") as file:
        labels = read_labels(file, item_ids, annotator_ids, classes, tuple(manifest["reading_notes"]))
    posterior = None
    if has_posterior:
        with _reading(path / "posterior.nc") as file, xr.open_datatree(file, engine="h5netcdf") as tree:
            posterior = {name: node.to_dataset().load() for name, node in tree.children.items()}
    with _reading(path / "model.safetensors") as file:
        arrays = load_file(file)
        result = Result(
            items=_restore(manifest["tables"]["items"], "items", arrays, item_ids),
            annotators=_restore(manifest["tables"]["annotators"], "annotators", arrays, annotator_ids),
            confusions=confusion_array(labels, arrays["confusions"]) if "confusions" in arrays else None,
            posterior=posterior,
            extras=under("extras/", arrays),
            annotations=labels,
            **described,
        )
    return result, Stored(meta, under("model/", arrays))


def under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


@contextmanager
def _reading(file: Path) -> Iterator[Path]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ResourceWarning)
            yield file
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, IndexError, SafetensorError) as error:
        state = "damaged or cut short" if file.exists() else "missing"
        raise InputError(f"The run cannot be opened: {file} is {state} ({error}).") from error


def _store(table: pd.DataFrame, name: str, arrays: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Add a table's columns to `arrays` and describe them. The CSV files are for people, who may edit them."""
    columns = []
    for position, (header, column) in enumerate(table.items()):
        entry: dict[str, Any] = {"name": header}
        if not pd.api.types.is_numeric_dtype(column):
            codes, values = pd.factorize(column, use_na_sentinel=False)
            column, entry["values"] = codes.astype(np.int32), _plain(values)
        arrays[f"{name}/{position}"] = np.asarray(column)
        columns.append(entry)
    return columns


def _restore(
    columns: list[dict[str, Any]], name: str, arrays: dict[str, np.ndarray], index: pd.Index
) -> pd.DataFrame:
    restored = {}
    for position, entry in enumerate(columns):
        values = arrays[f"{name}/{position}"]
        restored[entry["name"]] = (
            _index(entry["values"], name).take(values).array if "values" in entry else values
        )
    return pd.DataFrame(restored, index=index)


def _plain(index: pd.Index) -> Any:
    if index.inferred_type == "datetime64":
        return {"dtype": str(index.dtype), "values": index.astype(str).tolist()}
    return index.tolist()


def _index(plain: Any, name: str) -> pd.Index:
    if isinstance(plain, dict):
        return pd.Index(plain["values"], dtype=plain["dtype"], name=name)
    return pd.Index(plain, name=name)


def _json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be stored in run.json")
