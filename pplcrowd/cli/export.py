"""pplcrowd export"""

from pathlib import Path
from typing import Annotated

from pplcrowd.cli import options as o
from pplcrowd.cli.output import Overwrite, check_output, say
from pplcrowd.errors import InputError


def export(
    run: o.Run,
    out: Annotated[Path, o.option("--out", "The ONNX file to write.", "FILE")],
    overwrite: Overwrite = False,
) -> None:
    """Write a run's model for new items as ONNX, to be served without pplcrowd."""
    from pplcrowd.estimators.aggregator import Aggregator
    from pplcrowd.estimators.loading import load

    check_output(out, overwrite, run)
    estimator = load(run, device="cpu")
    if isinstance(estimator, Aggregator):
        raise InputError(
            f"{run} was fitted without features, so it has no model for new items to export. "
            "Fit again with --features, --texts or --images."
        )
    estimator.to_onnx(out)
    say(f"Wrote {out}. Its input is called features. {estimator.to_module()[0].description}")
