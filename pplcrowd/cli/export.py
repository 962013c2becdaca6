"""pplcrowd export"""

from pathlib import Path

from pplcrowd.cli.output import say
from pplcrowd.cli.predict import check_output
from pplcrowd.errors import InputError
from pplcrowd.estimators.aggregator import Aggregator
from pplcrowd.estimators.loading import load


def run_export(run: Path, out: Path) -> None:
    check_output(out, run)
    estimator = load(run, device="cpu")
    if isinstance(estimator, Aggregator):
        raise InputError(
            f"{run} was fitted without features, so it has no model for new items to export. "
            "Fit again with --features, --texts or --images."
        )
    estimator.to_onnx(out)
    say(f"Wrote {out}. Its input is called features. {estimator.to_module()[0].description}")
