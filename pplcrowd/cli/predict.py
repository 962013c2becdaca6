"""pplcrowd predict"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pplcrowd.cli import options as o
from pplcrowd.cli.fit import AnnotatorFeatures
from pplcrowd.cli.inputs import Inputs
from pplcrowd.cli.output import Overwrite, check_output, say
from pplcrowd.cli.reading import Reading
from pplcrowd.errors import InputError
from pplcrowd.tasks import find_task


def predict(
    run: o.Run,
    *,
    out: Annotated[Path, o.option("--out", "The file to write.", "FILE")],
    labels: Annotated[
        list[Path] | None,
        o.option("--labels", "The crowd's labels of the new items. Can be repeated.", "FILE", o.ITEMS),
    ] = None,
    features: o.Features = None,
    texts: o.Texts = None,
    images: o.Images = None,
    tokens: Annotated[
        Path | None,
        o.option(
            "--tokens",
            "For a tagging run, the text to tag: one token a line, and an empty line after each sentence.",
            "FILE",
            o.ITEMS,
        ),
    ] = None,
    annotator_features: AnnotatorFeatures = None,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Label new items from their features, from the crowd's labels of them, or from both."""
    from pplcrowd.data.io.tables import read_table
    from pplcrowd.data.notes import count
    from pplcrowd.estimators.aggregator import Aggregator
    from pplcrowd.estimators.loading import load
    from pplcrowd.results.folder import EarlierRun

    inputs = Inputs.among(locals() | vars(reading))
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
    check_output(out, overwrite, run, annotator_features, *given, *(inputs.labels or ()))
    estimator = load(run, device=device).set_params(verbose=not quiet)
    task = find_task(estimator.result_.task)
    if inputs.labels:
        if tokens is not None:
            raise InputError("Leave out --tokens: a file of tags has the tokens in its first column.")
        inputs = replace(inputs, task=task.name, earlier=EarlierRun.at(run))
        X, votes, _ = inputs.read(quiet)
        if annotator_features:
            estimator.set_params(annotator_features=read_table(annotator_features, inputs.encoding))
        table = estimator.predict_from_labels(votes, X)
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
