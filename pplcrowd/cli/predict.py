"""pplcrowd predict"""

from pathlib import Path

from pplcrowd.cli.output import say
from pplcrowd.errors import InputError
from pplcrowd.estimators.aggregator import Aggregator
from pplcrowd.estimators.loading import load
from pplcrowd.registry import TASKS
from pplcrowd.tasks import find_task


def run_predict(
    run: Path,
    out: Path,
    features: Path | None,
    texts: Path | None,
    images: Path | None,
    tokens: Path | None,
    encoding: str | None,
    device: str,
    quiet: bool,
) -> None:
    given = [path for path in (features, texts, images, tokens) if path is not None]
    if len(given) != 1:
        raise InputError("Give exactly one of --features, --texts, --images and --tokens.")
    check_output(out, run, *given)
    estimator = load(run, device=device)
    if isinstance(estimator, Aggregator):
        raise InputError(
            f"{run} was fitted without features, so it has no model for new items. Its inferred labels are in "
            "labels.csv. To predict, fit again with --features, --texts or --images."
        )
    task = find_task(estimator.result_.task)
    X = task.read_features(encoding, features=features, texts=texts, images=images, tokens=tokens)
    for note in task.write_predictions(estimator.set_params(verbose=not quiet), X, out):
        if not quiet:
            say(note)


def check_output(out: Path, run: Path, *inputs: Path) -> None:
    """An output file must not take the place of an input, or of a part of the run."""
    parts = (
        "annotators.csv",
        "shares.csv",
        "annotations.parquet",
        "posterior.nc",
        "model.safetensors",
        "run.json",
        "report.html",
    )
    kept = [*inputs, *(run / name for name in (*parts, *(find_task(task).labels_file for task in TASKS)))]
    if out.resolve() in [path.resolve() for path in kept]:
        raise InputError(f"--out {out} would replace one of the inputs. Choose another file.")
