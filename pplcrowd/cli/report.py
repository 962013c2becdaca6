"""pplcrowd report, and the summary that `fit` ends with."""

from pathlib import Path
from typing import Any

from pplcrowd.results.result import Result


def save_with_report(estimator: Any, out: Path, overwrite: bool) -> None:
    estimator._save(out, overwrite, {})


def print_summary(result: Result, out: Path) -> None:
    print(f"Fitted {result.method} by {result.inference}. The run is in {out}.")
