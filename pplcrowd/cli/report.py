"""pplcrowd report, and the summary that `fit` ends with."""

import textwrap
from pathlib import Path

from pplcrowd.analysis.overview import Overview
from pplcrowd.analysis.report import REPORT, write_report
from pplcrowd.cli.output import printable, say
from pplcrowd.results.result import Result


def print_summary(result: Result, out: Path) -> None:
    overview = Overview.of(result)
    alpha = "" if overview.agreement == "unknown" else f" (Krippendorff's alpha {overview.alpha:.2f})"
    lines = [
        f"Method: {result.method}. Inference: {result.inference}. Agreement is {overview.agreement}{alpha}."
    ]
    lines += textwrap.wrap(" ".join(overview.estimates()), 100, break_on_hyphens=False)
    for action in overview.actions():
        text = f"{action.finding}. {action.advice}"
        lines.append(
            textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
        )
    lines.append(
        f"The run is in {out}."
        + (f" Open {out / REPORT} for the details." if (out / REPORT).exists() else "")
    )
    print(printable("\n".join(lines)))


def run_report(run: Path) -> None:
    write_report(run, run / REPORT)
    say(f"Wrote {run / REPORT}.")
