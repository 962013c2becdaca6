"""pplcrowd predict"""

from dataclasses import replace
from pathlib import Path

from pplcrowd.cli.inputs import Inputs
from pplcrowd.cli.output import say
from pplcrowd.data.notes import count
from pplcrowd.errors import InputError
from pplcrowd.estimators.aggregator import Aggregator
from pplcrowd.estimators.loading import load
from pplcrowd.registry import TASKS
from pplcrowd.results.folder import EarlierRun
from pplcrowd.tasks import find_task


def run_predict(run: Path, out: Path, inputs: Inputs, tokens: Path | None, device: str, quiet: bool) -> None:
    paths = {"features": inputs.features, "texts": inputs.texts, "images": inputs.images, "tokens": tokens}
    given = [path for path in paths.values() if path is not None]
    if len(given) > 1 or not (given or inputs.labels):
        raise InputError(
            "Name the new items with exactly one of --features, --texts, --images and --tokens, or give the crowd's "
            "labels of them with --labels, or do both."
        )
    if not inputs.labels and (
        inputs.exclude_annotator or any((inputs.reading | {"encoding": None}).values())
    ):
        raise InputError("The flags for reading labels need --labels. Add it, or leave them out.")
    check_output(out, run, *given, *(inputs.labels or ()))
    estimator = load(run, device=device).set_params(verbose=not quiet)
    task = find_task(estimator.result_.task)
    if inputs.labels:
        if tokens is not None:
            raise InputError("Leave out --tokens: a file of tags has the tokens in its first column.")
        inputs = replace(inputs, task=task.name, earlier=EarlierRun.at(run))
        X, labels, _ = inputs.read(quiet)
        table = estimator.predict_from_labels(labels, X)
        task.write_labels(table, out)
        notes = [*table.attrs["notes"], f"Wrote {count(len(table), 'label')} to {out}."]
    elif isinstance(estimator, Aggregator):
        raise InputError(
            f"{run} was fitted without features, so it has no model for new items. Its inferred labels are in "
            "labels.csv. To label new items from the crowd's votes on them, pass --labels. To predict from "
            "features, fit again with --features, --texts or --images."
        )
    else:
        notes = task.write_predictions(
            estimator, task.read_features(inputs.reading["encoding"], **paths), out
        )
    for note in () if quiet else notes:
        say(note)


def check_output(out: Path, run: Path, *inputs: Path) -> None:
    """An output file must not take the place of an input, or of a part of the run."""
    parts = (
        "annotators.csv",
        "shares.csv",
        "groups.csv",
        "annotations.parquet",
        "posterior.nc",
        "model.safetensors",
        "run.json",
        "report.html",
    )
    kept = [*inputs, *(run / name for name in (*parts, *(find_task(task).labels_file for task in TASKS)))]
    if out.resolve() in [path.resolve() for path in kept]:
        raise InputError(f"--out {out} would replace one of the inputs. Choose another file.")
