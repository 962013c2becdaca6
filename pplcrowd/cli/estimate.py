"""pplcrowd estimate"""

from pathlib import Path
from typing import Annotated

from pplcrowd.cli import options as o
from pplcrowd.cli.output import Overwrite, check_output, printable, say
from pplcrowd.errors import InputError

_TABLES = ("groups", "differences", "in_general", "annotators", "more_gold")


def estimate(
    run: o.Run,
    by: o.By = None,
    paired_by: o.PairedBy = None,
    out: Annotated[Path | None, o.option("--out", "A folder for all the tables, as CSV.", "FOLDER")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Estimate shares or means by group, and say which differences are real."""
    from pplcrowd.analysis.estimate import estimate as estimate_of
    from pplcrowd.data.io.writing import write_csv

    files = {} if out is None else {name: out.expanduser() / f"{name}.csv" for name in _TABLES}
    if out is not None and out.expanduser().is_file():
        raise InputError(f"--out takes a folder for the tables, and {out} is a file.")
    for file in files.values():
        check_output(file, overwrite, run)
    found = estimate_of(run, by, paired_by)
    for file, table in {file: getattr(found, name) for name, file in files.items()}.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        write_csv(table, file, index=False)
    print(printable(repr(found)))
    if files:
        say(f"Wrote {', '.join(file.name for file in files.values())} to {out}.")
