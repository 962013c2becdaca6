"""The folder in which an unfinished fit keeps its progress. It holds JSON and safetensors, and no pickle."""

import contextlib
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from pplcrowd.data.io.writing import write_whole
from pplcrowd.errors import CrowdWarning, InputError

_MANIFEST = "pplcrowd-checkpoint.json"
_START_ANEW = "To start anew, delete that folder (on the command line, pass --overwrite without --resume)."


class CheckpointFolder:
    """Made on the first write. `describe()` says what the fit is of, part by part, as JSON values."""

    def __init__(self, path: Path, describe: Callable[[], dict[str, Any]]) -> None:
        self.path, self._describe = path, describe
        self._is_ours = self._has_warned = False

    def open(self) -> None:
        """Take up what the folder holds, or refuse it if it is another fit's."""
        stored = described_fit(self.path)
        if stored is None:
            return
        own = json.loads(json.dumps(self._describe()))
        if changed := [part for part in own if own[part] != stored.get(part)]:
            raise InputError(
                f"{self.path} holds the checkpoints of another fit, which differs from this one in: "
                f"{', '.join(changed)}. To resume it, give the same input and settings. {_START_ANEW}"
            )
        self._is_ours = True

    def read(self, number: int) -> bytes:
        """Empty where the stage was not kept or its file is damaged: it is then trained again."""
        try:
            with safe_open(self._file(number), "numpy"):
                return self._file(number).read_bytes() if self._is_ours else b""
        except (OSError, SafetensorError):
            return b""

    def write(self, number: int, snapshot: bytes) -> None:
        """A failure leaves the earlier snapshots, and does not stop the fit."""
        try:
            if not self._is_ours:
                discard(self.path)
                self.path.mkdir(parents=True, exist_ok=True)
                write_whole(self.path / _MANIFEST, json.dumps({"fit": self._describe()}, indent=1).encode())
                self._is_ours = True
            write_whole(self._file(number), snapshot)
        except (OSError, InputError) as error:
            if not self._has_warned:
                reason = getattr(error.__cause__ or error, "strerror", error)
                message = f"No checkpoint could be written to {self.path} ({reason}). The fit goes on."
                warnings.warn(message, CrowdWarning, stacklevel=2)
            self._has_warned = True

    def _file(self, number: int) -> Path:
        return self.path / f"pplcrowd-stage-{number}.safetensors"


def has_checkpoints(path: Path) -> bool:
    return (path / _MANIFEST).is_file()


def described_fit(path: Path) -> dict[str, Any] | None:
    """What the checkpoints in `path` are of; None if there are none."""
    if not has_checkpoints(path):
        return None
    try:
        return dict(json.loads((path / _MANIFEST).read_bytes())["fit"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The checkpoints in {path} are damaged ({error}). {_START_ANEW}") from error


def discard(path: Path) -> None:
    """Remove the checkpoints, and the folder if it holds nothing else."""
    with contextlib.suppress(OSError):
        files = [*path.glob("pplcrowd-stage-*.safetensors*"), *path.glob(f"{_MANIFEST}*")]
        for file in files:
            file.unlink()
        if files:
            path.rmdir()
