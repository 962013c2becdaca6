"""pplcrowd fit"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from pplcrowd.cli import options as o
from pplcrowd.cli.inputs import Inputs
from pplcrowd.cli.output import Overwrite, say
from pplcrowd.cli.reading import Reading
from pplcrowd.cli.report import print_summary
from pplcrowd.errors import InputError


def fit(
    context: typer.Context,
    labels: o.Labels,
    *,
    out: Annotated[Path, o.option("--out", "The run folder to write.", "RUN")],
    features: o.Features = None,
    texts: o.Texts = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    gold: Annotated[
        Path | None,
        o.option(
            "--gold",
            "True labels of some items, from someone you trust: a table with the columns 'item' and 'label'.",
            "FILE",
            o.ITEMS,
        ),
    ] = None,
    task: o.Task = "classification",
    method: Annotated[
        str,
        o.option(
            "--method", "The method to fit. `pplcrowd methods` lists them. Default: auto.", "NAME", o.FITTING
        ),
    ] = "auto",
    inference: Annotated[
        str | None,
        o.option(
            "--inference",
            "How to fit it: map or em for a point estimate, svi or nuts for a posterior. Default: the method decides.",
            "NAME",
            o.FITTING,
        ),
    ] = None,
    epochs: o.Epochs = None,
    reading: Reading,
    annotator_groups: Annotated[
        Path | None,
        o.option(
            "--annotator-groups",
            "Annotators who are not independent, such as variants of one language model: a table with the "
            "columns 'annotator' and 'group'. Each group counts as one voice.",
            "FILE",
            o.FITTING,
        ),
    ] = None,
    start_from: Annotated[
        Path | None,
        o.option(
            "--start-from",
            "An earlier run to start from. Its gold, excluded annotators and flags for reading labels carry over.",
            "RUN",
            o.FITTING,
        ),
    ] = None,
    append: Annotated[
        bool,
        o.flag(
            "--append", "Fit LABELS together with the labels of the run that --start-from names.", o.FITTING
        ),
    ] = False,
    forget: Annotated[
        list[str] | None,
        o.option(
            "--forget",
            "What not to carry over from the earlier run: gold, exclusions, groups or reading. Can be repeated.",
            "WHAT",
            o.FITTING,
        ),
    ] = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    mixed_precision: Annotated[
        bool,
        o.flag(
            "--mixed-precision", "Train networks with 16-bit numbers, which saves memory on a GPU.", o.FITTING
        ),
    ] = False,
    overwrite: Overwrite = False,
    resume: Annotated[bool, o.flag("--resume", "Go on with a fit that was interrupted.")] = False,
    quiet: o.Quiet = False,
) -> None:
    """Infer true labels and annotator reliability; with features, also a model for new items."""
    inputs, forget = Inputs.among(locals() | vars(reading)), forget or []
    from pplcrowd.data.annotator_groups import as_groups
    from pplcrowd.data.io.tables import read_table
    from pplcrowd.estimators.loading import new_estimator
    from pplcrowd.inference.training.distributed import Processes
    from pplcrowd.results.checkpoint import discard, has_checkpoints
    from pplcrowd.results.folder import EarlierRun, partial_folder
    from pplcrowd.results.later_labels import check_carrying, check_task

    arguments: dict[str, Any] = {"method": method, "inference": inference, "epochs": epochs}
    arguments |= {"random_state": seed, "device": device, "mixed_precision": mixed_precision}
    arguments["annotator_groups"] = annotator_groups
    task_is_stated = getattr(context.get_parameter_source("task"), "name", "") != "DEFAULT"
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
            X, y, truth = inputs.read(quiet)
            if leads and not resume:  # only now, so that a mistyped input loses nothing
                discard(partial)
            estimator.fit(
                *([] if X is None else [X]),
                y,
                gold=truth,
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
    from pplcrowd.results.checkpoint import has_checkpoints
    from pplcrowd.results.folder import check_destination, partial_folder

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
