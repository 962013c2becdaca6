"""pplcrowd predict"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pplcrowd.cli import options as o
from pplcrowd.cli.inputs import Inputs, Reading, comma_list
from pplcrowd.cli.output import Overwrite, check_output, say
from pplcrowd.errors import InputError
from pplcrowd.tasks import find_task

_LABELS = "The crowd's labels of the new items. Can be repeated."
_TOKENS = "For a tagging run, the text to tag: one token a line, and an empty line after each sentence."
_ANSWERS = "Write the chance of each answer that people would give, in place of the true label."
_WHO = "With --answers, the annotators whose answers to predict. Default: the whole crowd."


def predict(
    run: o.Run,
    *,
    out: o.OutFile,
    labels: Annotated[list[Path] | None, o.option("--labels", _LABELS, "FILE", o.ITEMS)] = None,
    features: o.Features = None,
    texts: o.Texts = None,
    images: o.Images = None,
    tokens: Annotated[Path | None, o.option("--tokens", _TOKENS, "FILE", o.ITEMS)] = None,
    answers: Annotated[bool, o.flag("--answers", _ANSWERS)] = False,
    annotators: Annotated[str | None, o.option("--annotators", _WHO, "A,B,...")] = None,
    annotator_features: o.AnnotatorFeatures = None,
    reading: Reading,
    device: o.Device = "auto",
    overwrite: Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Label new items from their features, from the crowd's labels of them, or from both."""
    from pplcrowd.data.io.tables import read_table
    from pplcrowd.data.io.writing import write_csv
    from pplcrowd.data.notes import count, notes_of
    from pplcrowd.estimators.loading import load
    from pplcrowd.results.folder import EarlierRun

    inputs = Inputs.among(locals() | vars(reading))
    paths = {"features": features, "texts": texts, "images": images, "tokens": tokens}
    if len(given := list(filter(None, paths.values()))) > 1 or not (given or labels):
        raise InputError(
            "Name the new items with exactly one of --features, --texts, --images and --tokens, or give the crowd's "
            "labels of them with --labels, or do both."
        )
    if not labels and replace(reading, encoding=None) != Reading():
        raise InputError("The flags for reading labels need --labels. Add it, or leave them out.")
    if labels and tokens:
        raise InputError("Leave out --tokens: a file of tags has the tokens in its first column.")
    if labels and answers:
        raise InputError("--answers predicts from the items' features alone. Leave out --labels.")
    if annotators is not None and not answers:
        raise InputError("--annotators names those whose answers to predict, so it needs --answers.")
    check_output(out, overwrite, run, annotator_features, *given, *(labels or ()))
    estimator = load(run, device=device).set_params(verbose=not quiet)
    task = find_task(estimator.result_.task)
    inputs = replace(inputs, task=task.name, earlier=EarlierRun.at(run))
    if annotator_features:
        estimator.set_params(annotator_features=read_table(annotator_features, inputs.encoding))
    if labels:
        X, votes, _ = inputs.read(quiet)
        task.write_labels(table := estimator.predict_from_labels(votes, X), out)
        notes = [*notes_of(table), f"Wrote {count(len(table), 'label')} to {out}."]
    elif not estimator.result_.has_features:
        raise InputError(
            f"{run} was fitted without features, so it has no model for new items. Its inferred labels are in "
            "labels.csv. To label new items from the crowd's votes on them, pass --labels. To predict from "
            "features, fit again with --features, --texts or --images."
        )
    elif not answers:
        notes = task.write_predictions(estimator, task.read_features(reading.encoding, **paths), out)
    elif hasattr(estimator, "predict_answers"):
        X = task.read_features(reading.encoding, **paths)
        write_csv(table := estimator.predict_answers(X, comma_list(annotators)).rename_axis("item"), out)
        notes = [
            *notes_of(X),
            *notes_of(table),
            f"Wrote the likely answers to {len(table):,} items to {out}.",
        ]
    else:
        raise InputError(f"--answers is for classes and levels, and the task of {run} is {task.name}.")
    say(*() if quiet else notes)
