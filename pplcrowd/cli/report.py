"""pplcrowd report, and the summary that `fit` ends with."""

import shutil
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from pplcrowd.cli import options as o
from pplcrowd.cli.output import printable, say

if TYPE_CHECKING:
    from pplcrowd.results.result import Result


def print_summary(result: "Result", out: Path) -> None:
    from pplcrowd.analysis.overview import summary
    from pplcrowd.analysis.report import REPORT

    lines = summary(result).split("\n")
    if sys.stdout.isatty():
        width = min(120, shutil.get_terminal_size().columns)
        lines = [textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False) for line in lines]
    report = f" Open {out / REPORT} for the details and the next steps." if (out / REPORT).exists() else ""
    print(printable("\n".join([*lines, f"The run is in {out}.{report}"])))


def report(run: o.Run) -> None:
    """Write a run's report.html again."""
    from pplcrowd.analysis.report import REPORT, write_report

    write_report(run, run / REPORT)
    say(f"Wrote {run / REPORT}.")
