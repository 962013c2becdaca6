"""The run folder. It holds no code and no pickle."""

import hashlib
import io
import json
import os
import shutil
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
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from pplcrowd import __version__
from pplcrowd.data.io.writing import write_csv
from pplcrowd.data.origin import Origin
from pplcrowd.errors import InputError
from pplcrowd.results import migrate
from pplcrowd.results.atomic import recover, replacing
from pplcrowd.results.checkpoint import has_checkpoints
from pplcrowd.results.label_store import TABLES, read_labels, write_labels
from pplcrowd.results.recipe import Posterior, Recipe, to_store
from pplcrowd.results.result import Result
from pplcrowd.results.table_store import (
    restore_latents,
    restore_table,
    store_latents,
    store_table,
    under,
)
from pplcrowd.results.tables import confusion_array

FORMAT = "pplcrowd run"
FORMAT_VERSION = 3
_LIBRARIES = ("torch", "pyro-ppl", "numpy", "pandas")
RUN_FILES = (
    *("run.json", "model.safetensors", "posterior.nc", "report.html", "labels.csv", "labels.conll"),
    *("annotators.csv", "shares.csv", "groups.csv"),
    *(f"{prefix}{name}.parquet" for prefix in ("", "expert_") for name in ("annotations", *TABLES)),
)
"""What a run may hold. Any other file in its folder is the user's, and outlasts the run's replacement."""
_COPY_AGAIN = "Copy the whole folder again, or fit again."


@dataclass(frozen=True)
class StoredModel:
    """What an estimator needs beyond the result to predict again: JSON values, and arrays by name."""

    meta: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    source: tuple[Path, str] | None = None
    """The folder that it was read from, and that folder's `stamp` at the time."""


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
    origin = Origin.from_json(_read_manifest(path)["origin"])
    return [
        Path(file.absolute or file.path).expanduser() for file in (*origin.files, *origin.beside.values())
    ]


def stamp(path: Path) -> str:
    """A value that changes whenever the run at `path` is replaced by another."""
    return _digest(_read_manifest(path))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Refuse other processes this lock while a fit adds to the run at `path`."""
    path = path.resolve()
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0, is_singleton=True).acquire()
    except Timeout:
        raise InputError(
            f"Another fit is adding to the run {path}. Nothing has changed. Repeat this one when that has finished."
        ) from None
    with lock:
        yield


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
        "details": result.details,
        "notes": result.notes,
        "warnings": result.warnings,
        "has_posterior": result.posterior is not None,
        "posterior": None
        if recipe is None
        else {name: v for name, v in vars(recipe).items() if name != "arrays"},
        "latents": None if result.latents is None else store_latents(result.latents, arrays),
        "model": stored.meta,
        "tables": {
            name: store_table(getattr(result, name), name, arrays) for name in ("items", "annotators")
        },
        "history": result.history.to_dict("list"),
    }
    try:
        with replacing(path.resolve(), overwrite) as folder:
            manifest |= write_labels(labels, folder)
            if groups is not None:
                _write_posterior(groups, folder / "posterior.nc")
            contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
            save_file(contiguous, folder / "model.safetensors")
            (folder / "model.safetensors").chmod(folder.stat().st_mode & 0o666)  # it is made private
            manifest["checksums"] = {file.name: _checksum(file) for file in sorted(folder.iterdir())}
            manifest = json.loads(json.dumps(manifest, default=_json))
            manifest["checksum"] = _digest(manifest)
            _keep_other_files(path, folder, {*RUN_FILES, *files})
            for name, content in {**files, "run.json": json.dumps(manifest)}.items():
                if isinstance(content, str):
                    (folder / name).write_text(content, encoding="utf-8")
                else:
                    write_csv(content, folder / name)
    except (OSError, SafetensorError, InputError) as error:
        cause = error.__cause__ or error
        reason = getattr(cause, "strerror", None) or cause
        raise InputError(f"The run could not be saved ({reason}). Nothing at {path} has changed.") from error


def _keep_other_files(old: Path, new: Path, own: set[str]) -> None:
    for each in old.iterdir() if old.exists() else ():
        if each.is_dir() and not each.is_symlink():
            shutil.copytree(each, new / each.name, symlinks=True)
        elif each.name not in own:
            shutil.copy2(each, new, follow_symlinks=False)


def _write_posterior(groups: Mapping[str, xr.Dataset], file: Path) -> None:
    """By way of memory, because HDF5 can bring the process down when a write of its own fails."""
    content = io.BytesIO()
    xr.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf")
    file.write_bytes(content.getbuffer())


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _digest(manifest: dict[str, Any]) -> str:
    """The checksum of the values in run.json, whatever their layout."""
    return hashlib.sha256(json.dumps(manifest | {"checksum": None}, sort_keys=True).encode()).hexdigest()


def _read_manifest(path: Path) -> dict[str, Any]:
    """The contents of run.json, with every key of the present format."""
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
        checked = manifest["format_version"] == FORMAT_VERSION or "checksum" in manifest
        if not (manifest["checksum"] == _digest(manifest) if checked else migrate.is_consistent(manifest)):
            raise InputError(
                f"The run cannot be opened: {file} has changed since it was saved. {_COPY_AGAIN}"
            )
        return migrate.with_every_key(manifest)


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
            origin = Origin.from_json(manifest["origin"])
            return cls(
                manifest["task"],
                origin.reading,
                frozenset([*map(str, manifest["annotators"]), *origin.excluded]),
            )


def load_run(path: Path) -> tuple[Result, StoredModel]:
    manifest = _read_manifest(path := path.expanduser())
    for name in manifest["checksums"].keys() & set(RUN_FILES):
        with _reading(path / name) as file:
            if _checksum(file) != manifest["checksums"][name]:
                raise InputError(
                    f"The run cannot be opened: {file} is damaged or cut short, or it comes from another run: its "
                    f"checksum is not the one that was saved. {_COPY_AGAIN}"
                )
    with _reading(path / "model.safetensors") as file:
        arrays = load_file(file)
    with _reading(path / "annotations.parquet"):
        labels = read_labels(manifest, path)
    posterior: Any = None
    if manifest["has_posterior"]:
        with _reading(path / "posterior.nc") as file, xr.open_datatree(file, engine="h5netcdf") as tree:
            posterior = {name: node.to_dataset().load() for name, node in tree.children.items()}
    with _reading(path / "run.json"):
        source = path.resolve(), _digest(manifest)
        labels = migrate.convert(path, manifest, arrays, labels)
        if manifest["posterior"] is not None:
            recipe = Recipe(**manifest["posterior"], arrays=under("posterior/", arrays))
            posterior = Posterior(recipe, labels, posterior)
        tables = manifest["tables"]
        result = Result(
            items=restore_table(tables["items"], "items", arrays, labels.item_ids),
            annotators=restore_table(tables["annotators"], "annotators", arrays, labels.annotator_ids),
            confusions=confusion_array(labels, arrays["confusions"]) if "confusions" in arrays else None,
            posterior=posterior,
            latents=restore_latents(manifest["latents"], arrays, labels),
            extras=under("extras/", arrays),
            annotations=labels,
            history=pd.DataFrame(manifest["history"]),
            has_features=manifest["model"]["example"] is not None,
            notes=tuple(manifest["notes"]),
            warnings=tuple(manifest["warnings"]),
            **{
                name: manifest[name]
                for name in ("task", "method", "inference", "settings", "arguments", "details")
            },
        )
    return result, StoredModel(manifest["model"], under("model/", arrays), source)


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
        raise InputError(f"The run cannot be opened: {file} is {state} ({error}). {_COPY_AGAIN}") from error


def _json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be stored in run.json")
