"""pplcrowd fit"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from pplcrowd.cli.inputs import Inputs
from pplcrowd.cli.output import say
from pplcrowd.cli.report import print_summary
from pplcrowd.data.annotator_groups import as_groups
from pplcrowd.data.io.tables import read_table
from pplcrowd.errors import InputError
from pplcrowd.estimators.loading import new_estimator
from pplcrowd.inference.training.distributed import Processes
from pplcrowd.results.checkpoint import discard, has_checkpoints
from pplcrowd.results.folder import EarlierRun, check_destination, partial_folder
from pplcrowd.results.later_labels import check_carrying, check_task


def run_fit(
    inputs: Inputs,
    arguments: dict[str, Any],
    out: Path,
    start_from: Path | None,
    overwrite: bool,
    resume: bool,
    quiet: bool,
    append: bool,
    forget: list[str],
    task_is_stated: bool,
) -> None:
    check_carrying(start_from is not None, append, forget)
    if start_from is not None:
        earlier = EarlierRun.at(start_from)
        check_task(earlier.task, inputs.task if task_is_stated else earlier.task)
        earlier = replace(earlier, reading={}) if "reading" in forget else earlier
        inputs = replace(inputs, earlier=earlier, task=earlier.task)
    elif not task_is_stated and (run := inputs.run) is not None:
        inputs = replace(inputs, task=EarlierRun.at(run).task)
    leads = Processes.find().rank == 0  # under torchrun, one process prints and writes
    partial, quiet = partial_folder(out), quiet or not leads
    arguments = arguments | {"encoder": inputs.encoder, "verbose": not quiet, "checkpoint": partial}
    if groups := arguments.get("annotator_groups"):
        arguments["annotator_groups"] = as_groups(read_table(groups, inputs.encoding))
    estimator = new_estimator(inputs.task, inputs.has_features, **arguments)
    if arguments["mixed_precision"] and "mixed_precision" not in estimator.get_params():
        raise InputError(
            "--mixed-precision is for a network, and without features there is none. Leave it out."
        )
    if groups and "annotator_groups" not in estimator.get_params():
        raise InputError(f"--annotator-groups is for classes, and the task is {inputs.task}. Leave it out.")
    estimator.check_settings()
    if leads:
        _check_folders(out, overwrite, resume, quiet)

    try:
        with warnings.catch_warnings():
            if not leads:
                warnings.simplefilter("ignore")
            X, labels, gold = inputs.read(quiet)
            if leads and not resume:  # only now, so that a mistyped input loses nothing
                discard(partial)
            estimator.fit(
                *([] if X is None else [X]),
                labels,
                gold=gold,
                start_from=start_from,
                keep_checkpoint=True,
                append=append,
                forget=forget,
            )
        if leads:
            estimator.save(out, overwrite, report=True)
            discard(partial)
    except KeyboardInterrupt:
        if leads and has_checkpoints(partial):
            say(
                f"The fit was interrupted, and its progress is kept in {partial}. "
                "To go on, repeat the command with --resume."
            )
        elif leads:
            say("The fit was interrupted before there was any progress to keep.")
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
            else f"There is nothing to resume in {partial}, so the fit starts anew."
        )
