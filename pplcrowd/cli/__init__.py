"""The command line. Each command imports its work only when it runs, so that `--help` is quick."""

import io
import sys
import warnings
from typing import Any

from pplcrowd.cli.output import said, say
from pplcrowd.errors import CrowdError, CrowdWarning, memory_explained


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0, or with 2 and a plain message when the input or the call is at fault."""
    from pplcrowd.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # an id or a formula may be outside the terminal's code page
        sys.stdout.reconfigure(errors="replace")
    said.clear()
    with warnings.catch_warnings():
        show_other = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
            if issubclass(category, CrowdWarning):
                say(str(message), prefix="Warning: ")
            else:
                show_other(message, category, *rest, **named)

        warnings.simplefilter("always", CrowdWarning)
        warnings.showwarning = show
        try:
            with memory_explained():
                app(arguments, prog_name="pplcrowd")
        except (CrowdError, OSError) as error:
            say(str(error), prefix="Error: ")
            sys.exit(2)
