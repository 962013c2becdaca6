"""pplcrowd fit"""

import warnings
from pathlib import Path
from typing import Any

from pplcrowd.cli.inputs import Inputs
from pplcrowd.cli.output import say
from pplcrowd.cli.report import print_summary, save_with_report
from pplcrowd.errors import InputError
from pplcrowd.estimators.loading import estimator_class
from pplcrowd.inference.training.distributed import Processes
from pplcrowd.methods.table import check_call, find_method
from pplcrowd.results.checkpoint import discard, has_checkpoints
from pplcrowd.results.folder import check_destination, partial_folder


def run_fit(
    inputs: Inputs,
    arguments: dict[str, Any],
    out: Path,
    start_from: Path | None,
    overwrite: bool,
    resume: bool,
    quiet: bool,
) -> None:
    method = find_method(inputs.task, arguments["method"])
    estimator = estimator_class(inputs.task, inputs.has_features)()
    leads, partial = (
        Processes.find().rank == 0,
        partial_folder(out),
    )  # under torchrun, one process prints and writes
    quiet = quiet or not leads
    arguments = arguments | {"task": inputs.task, "encoder": inputs.encoder}
    arguments |= {"verbose": not quiet, "checkpoint": partial}
    takes = estimator.get_params()
    if arguments["mixed_precision"] and "mixed_precision" not in takes:
        raise InputError("--mixed-precision is for a network, and without features there is none.")
    estimator.set_params(**{name: value for name, value in arguments.items() if name in takes})
    check_call(method, estimator._settings(), inputs.has_features or inputs.task == "tagging")
    if leads:
        _check_folders(out, overwrite, resume, quiet)

    try:
        with warnings.catch_warnings():
            if not leads:
                warnings.simplefilter("ignore")
            X, labels, gold = inputs.read(quiet)
            if leads and not resume:  # only now, so that a mistyped input loses nothing
                discard(partial)
            estimator._fit(X, labels, gold, start_from, keep_checkpoints=True)
        if leads:
            save_with_report(estimator, out, overwrite)
            discard(partial)
    except KeyboardInterrupt:
        if leads and has_checkpoints(partial):
            say(
                f"Interrupted. The progress is kept in {partial}. To go on, repeat the command with --resume."
            )
        elif leads:
            say("Interrupted, before there was any progress to keep.")
        raise SystemExit(130) from None
    if not quiet:
        for note in estimator.result_.notes:
            say(note)
        print_summary(estimator.result_, out)


def _check_folders(out: Path, overwrite: bool, resume: bool, quiet: bool) -> None:
    check_destination(out, overwrite)
    partial = partial_folder(out)
    if has_checkpoints(partial) and not (resume or overwrite):
        raise InputError(
            f"{partial} holds an unfinished fit. Pass --resume to go on with it, or --overwrite to start anew."
        )
    if resume and not quiet:
        found = has_checkpoints(partial)
        say(
            f"Resuming from {partial}."
            if found
            else f"There is nothing to resume in {partial}. Starting anew."
        )
