"""The run folder. It holds no code and no pickle."""

import hashlib
import io
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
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
from pplcrowd.data.io.writing import write_csv
from pplcrowd.data.origin import Origin
from pplcrowd.errors import InputError
from pplcrowd.results.atomic import recover, replacing
from pplcrowd.results.checkpoint import has_checkpoints
from pplcrowd.results.label_store import read_labels, write_labels
from pplcrowd.results.migrate import from_format_1, origin_from_notes
from pplcrowd.results.recipe import Posterior, Recipe, to_store
from pplcrowd.results.result import Result
from pplcrowd.results.table_store import (
    id_index,
    plain_ids,
    restore_latents,
    restore_table,
    store_latents,
    store_table,
)
from pplcrowd.results.tables import confusion_array

FORMAT = "pplcrowd run"
FORMAT_VERSION = 2
_LIBRARIES = ("torch", "pyro-ppl", "numpy", "pandas")
_CHECKED = ("model.safetensors", "annotations.parquet", "posterior.nc")
RUN_FILES = (
    *("run.json", *_CHECKED, "report.html"),
    *("labels.csv", "labels.conll", "annotators.csv", "shares.csv", "groups.csv"),
)


@dataclass(frozen=True)
class StoredModel:
    """What an estimator needs beyond the result to predict again: JSON values, and arrays by name."""

    meta: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


def is_run(path: Path) -> bool:
    """Whether its run.json says so, or is damaged and stands beside a run's other files."""
    try:
        manifest = json.loads((path / "run.json").read_bytes())
    except OSError:
        return False
    except (ValueError, RecursionError):
        return all((path / name).is_file() for name in ("model.safetensors", "annotations.parquet"))
    return isinstance(manifest, dict) and manifest.get("format") == FORMAT


def source_files(path: Path) -> list[Path]:
    """The files and folders that the run at `path` was fitted to."""
    origin = _origin(_read_manifest(path))
    return [Path(file.path).expanduser() for file in (*origin.files, *origin.beside.values())]


def partial_folder(path: Path) -> Path:
    """Where the command line keeps the checkpoints of the fit that will become the run `path`."""
    path = path.resolve() if path.name in ("", "..") else path
    return path.parent / f"{path.name}.partial"


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a place where a run cannot or must not be written."""
    recover(path.resolve())
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        if not is_run(path):
            raise InputError(
                f"{path} exists and is not a run folder, so it is never replaced. Choose another."
            )
        if not overwrite:
            raise InputError(f"{path} already holds a run. Pass --overwrite (overwrite=True) to replace it.")
    if path.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise InputError(f"{path} is the current folder or holds it. Give the run a folder of its own.")
    if os.path.ismount(path.resolve()):
        raise InputError(
            f"{path} is a mount point, which cannot be replaced. Name a folder in it: {path / 'run'}."
        )
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not parent.is_dir():
        raise InputError(f"{path} cannot be made, because {parent} is a file.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"{path} cannot be made, because {parent} cannot be written to.")


def save_run(
    path: Path,
    result: Result,
    stored: StoredModel,
    overwrite: bool,
    files: Mapping[str, pd.DataFrame | str],
) -> None:
    """Write the folder, whole or not at all. `files` are the tables and texts for people to read, by name."""
    check_destination(path, overwrite)
    labels = result.annotations
    arrays = {f"model/{name}": array for name, array in stored.arrays.items()}
    arrays |= {f"extras/{name}": array for name, array in result.extras.items()}
    if result.confusions is not None:
        arrays["confusions"] = result.confusions.to_numpy()
    groups, recipe = (None, None) if result.posterior is None else to_store(result.posterior, labels)
    if recipe is not None:
        arrays |= {f"posterior/{name}": array for name, array in recipe.arrays.items()}
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "versions": {"pplcrowd": __version__} | {name: version(name) for name in _LIBRARIES},
        "task": result.task,
        "method": result.method,
        "inference": result.inference,
        "settings": result.settings,
        "arguments": result.arguments,
        "label_kind": labels.task,
        "details": result.details,
        "notes": result.notes,
        "reading_notes": labels.notes,
        "origin": labels.origin.to_json(),
        "warnings": result.warnings,
        "has_posterior": result.posterior is not None,
        "posterior": None
        if recipe is None
        else {name: v for name, v in vars(recipe).items() if name != "arrays"},
        "latents": None if result.latents is None else store_latents(result.latents, arrays),
        "model": stored.meta,
        "classes": None if labels.classes is None else plain_ids(pd.Index(labels.classes)),
        "annotators": plain_ids(labels.annotator_ids),
        "items": plain_ids(labels.item_ids),
        "tables": {
            name: store_table(getattr(result, name), name, arrays) for name in ("items", "annotators")
        },
        "history": result.history.to_dict("list"),
    }
    try:
        with replacing(path.resolve(), overwrite) as folder:
            write_labels(labels, folder / "annotations.parquet")
            if groups is not None:
                _write_posterior(groups, folder / "posterior.nc")
            contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
            save_file(contiguous, folder / "model.safetensors")
            (folder / "model.safetensors").chmod(folder.stat().st_mode & 0o666)  # it is made private
            manifest["checksums"] = {file.name: _checksum(file) for file in sorted(folder.iterdir())}
            for name, content in {**files, "run.json": json.dumps(manifest, default=_json)}.items():
                if isinstance(content, str):
                    (folder / name).write_text(content, encoding="utf-8")
                else:
                    write_csv(content, folder / name)
    except (OSError, SafetensorError, InputError) as error:
        cause = error.__cause__ or error
        reason = getattr(cause, "strerror", None) or cause
        raise InputError(f"The run could not be saved ({reason}). Nothing at {path} has changed.") from error


def _write_posterior(groups: Mapping[str, xr.Dataset], file: Path) -> None:
    """By way of memory, because HDF5 can bring the process down when a write of its own fails."""
    content = io.BytesIO()
    xr.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf")
    file.write_bytes(content.getbuffer())


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _read_manifest(path: Path) -> dict[str, Any]:
    """The contents of run.json, as they are stored."""
    recover(path.resolve())
    if not (path / "run.json").is_file():
        reason = "it has no run.json." if path.exists() else "it does not exist."
        if has_checkpoints(path) or has_checkpoints(partial_folder(path)):
            reason = "its fit has not finished. If it was stopped, repeat the command with --resume."
        raise InputError(f"{path} is not a run folder: {reason}")
    with _reading(path / "run.json") as file:
        manifest = json.loads(file.read_bytes())
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise InputError(f"{path} is not a run folder: its run.json is not pplcrowd's.")
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {manifest['format_version']}, and this pplcrowd ({__version__}) "
                f"reads up to {FORMAT_VERSION}. Upgrade pplcrowd."
            )
    return manifest


@dataclass(frozen=True)
class EarlierRun:
    """What must be known of a run to read a later batch of labels."""

    task: str
    reading: dict[str, Any]
    annotators: frozenset[str]
    """Those that it was fitted to, and those that it left out."""

    @classmethod
    def at(cls, path: Path) -> "EarlierRun":
        manifest = _read_manifest(path)
        with _reading(path / "run.json"):
            origin = _origin(manifest)
            return cls(
                manifest["task"],
                origin.reading,
                frozenset([*map(str, manifest["annotators"]), *origin.excluded]),
            )


def _origin(manifest: dict[str, Any]) -> Origin:
    return Origin.from_json(manifest["origin"]) if "origin" in manifest else origin_from_notes(manifest)


def _verify(path: Path, checksums: dict[str, str]) -> None:
    for name in _CHECKED:
        with _reading(path / name) as file:
            if name in checksums and _checksum(file) != checksums[name]:
                raise InputError(
                    f"The run cannot be opened: {file} is damaged or cut short, or it comes from another run: its "
                    "checksum is not the one that was saved. Copy the whole folder again, or fit again."
                )


def load_run(path: Path) -> tuple[Result, StoredModel]:
    manifest = _read_manifest(path)
    _verify(path, manifest.get("checksums", {}))
    with _reading(path / "model.safetensors") as file:
        arrays = load_file(file)
    with _reading(path / "run.json"):
        if manifest["format_version"] == 1:
            manifest = from_format_1(manifest, arrays)
        item_ids = id_index(manifest["items"], "item")
        annotator_ids = id_index(manifest["annotators"], "annotator")
        classes = None if manifest["classes"] is None else class_array(id_index(manifest["classes"], "class"))
        names = ("task", "method", "inference", "settings", "arguments", "details")
        described = {name: manifest[name] for name in names}
        described |= {"notes": tuple(manifest["notes"]), "warnings": tuple(manifest["warnings"])}
        described["history"] = pd.DataFrame(manifest["history"])
        meta, has_posterior = manifest["model"], manifest["has_posterior"]
        described["has_features"] = meta.get("example") is not None
    with _reading(path / "annotations.parquet") as file:
        labels = read_labels(file, item_ids, annotator_ids, classes, tuple(manifest["reading_notes"]))
        labels = replace(labels, kind=manifest["label_kind"], origin=_origin(manifest))
    posterior: Any = None
    if has_posterior:
        with _reading(path / "posterior.nc") as file, xr.open_datatree(file, engine="h5netcdf") as tree:
            posterior = {name: node.to_dataset().load() for name, node in tree.children.items()}
        if manifest.get("posterior") is not None:
            with _reading(path / "run.json"):
                posterior = Posterior(
                    Recipe(**manifest["posterior"], arrays=under("posterior/", arrays)), labels, posterior
                )
    with _reading(path / "model.safetensors"):
        result = Result(
            items=restore_table(manifest["tables"]["items"], "items", arrays, item_ids),
            annotators=restore_table(manifest["tables"]["annotators"], "annotators", arrays, annotator_ids),
            confusions=confusion_array(labels, arrays["confusions"]) if "confusions" in arrays else None,
            posterior=posterior,
            latents=restore_latents(manifest.get("latents"), arrays, labels),
            extras=under("extras/", arrays),
            annotations=labels,
            **described,
        )
    return result, StoredModel(meta, under("model/", arrays))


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
        raise InputError(
            f"The run cannot be opened: {file} is {state} ({error}). Copy the whole folder again, or fit again."
        ) from error


def _json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be stored in run.json")
