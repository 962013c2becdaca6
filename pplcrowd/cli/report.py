"""pplcrowd report"""

from pplcrowd.cli import options as o
from pplcrowd.cli.output import say


def report(run: o.Run) -> None:
    """Write a run's report.html again."""
    from pplcrowd.analysis.report import REPORT, write_report

    write_report(run, run / REPORT)
    say(f"Wrote {run / REPORT}.")
