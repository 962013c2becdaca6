"""pplcrowd fit"""

import shutil
import sys
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Annotated, Any

import typer

from pplcrowd.cli import options as o
from pplcrowd.cli.inputs import Inputs, Reading, comma_list
from pplcrowd.cli.output import Overwrite, check_inputs_spared, printable, say
from pplcrowd.errors import InputError

_TRUTH, _EARLIER = "What you know to be true", "Going on from an earlier run"
_GOLD = "True labels of some items, from someone you trust: a table with the columns 'item' and 'label'."
_RANDOM = "The gold items, or the experts' items, were drawn at random. They then correct the rest and give intervals."
_EXPERT = "An annotator whose labels are the reference. Can be repeated."
_ITEM_TABLE = "Further columns about the items, such as their source: a table with a column 'item'."
_METHOD = "The method to fit. `pplcrowd methods` lists them. Default: auto."
_INFERENCE = "map or em for a point estimate, svi or nuts for a posterior. Default: the method decides."
_GROUPS = "Annotators who count as one, such as variants of a model: a table with the columns 'annotator' and 'group'."
_LABEL_FEATURES = "Further columns of the labels that the annotator model may read, such as the time taken."
_MIXED = "Train networks with 16-bit numbers, which saves memory on a GPU."
_START = "An earlier run to start from. Its gold, exclusions and flags for reading labels carry over."
_APPEND = "Fit LABELS together with the labels of the run that --start-from names."
_FORGET = "What not to carry over from the earlier run: gold, exclusions, groups or reading. Can be repeated."
AnnotatorGroups = Annotated[Path | None, o.option("--annotator-groups", _GROUPS, "FILE", o.FITTING)]
LabelFeatures = Annotated[str | None, o.option("--label-features", _LABEL_FEATURES, "A,B,...", o.FITTING)]


@dataclass(frozen=True)
class Model:
    """The flags that are arguments of the estimator."""

    method: Annotated[str, o.option("--method", _METHOD, "NAME", o.FITTING)] = "auto"
    inference: Annotated[str | None, o.option("--inference", _INFERENCE, "NAME", o.FITTING)] = None
    epochs: o.Epochs = None
    annotator_groups: AnnotatorGroups = None
    annotator_features: o.AnnotatorFeatures = None
    label_features: LabelFeatures = None
    seed: o.Seed = 0
    device: o.Device = "auto"
    mixed_precision: Annotated[bool, o.flag("--mixed-precision", _MIXED, o.FITTING)] = False

    def estimator(self, inputs: Inputs, **more: Any) -> Any:
        from pplcrowd.data.io.tables import read_table
        from pplcrowd.data.side_tables import as_groups
        from pplcrowd.estimators.loading import new_estimator

        arguments = vars(self) | more | {"random_state": self.seed, "encoder": inputs.encoder}
        arguments["label_features"] = comma_list(self.label_features)
        if self.annotator_groups:
            arguments["annotator_groups"] = as_groups(read_table(self.annotator_groups, inputs.encoding))
        if self.annotator_features:
            arguments["annotator_features"] = read_table(self.annotator_features, inputs.encoding)
        estimator = new_estimator(inputs.task, inputs.has_features, **arguments)
        if self.mixed_precision and "mixed_precision" not in estimator.get_params():
            raise InputError("--mixed-precision is for a network, and this fit has none. Leave it out.")
        if self.annotator_groups and "annotator_groups" not in estimator.get_params():
            raise InputError(f"--annotator-groups is not for the task {inputs.task}. Leave it out.")
        estimator.check_settings()
        return estimator


def fit(
    context: typer.Context,
    labels: o.Labels,
    *,
    out: Annotated[Path | None, o.option("--out", "The run folder to write.", "RUN")] = None,
    features: o.Features = None,
    texts: o.Texts = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    item_table: Annotated[Path | None, o.option("--item-table", _ITEM_TABLE, "FILE", o.ITEMS)] = None,
    by: o.By = None,
    paired_by: o.PairedBy = None,
    gold: Annotated[Path | None, o.option("--gold", _GOLD, "FILE", _TRUTH)] = None,
    random_gold: Annotated[bool, o.flag("--random-gold", _RANDOM, _TRUTH)] = False,
    expert: Annotated[list[str] | None, o.option("--expert", _EXPERT, "ID", _TRUTH)] = None,
    task: o.Task = "classification",
    model: Model,
    reading: Reading,
    start_from: Annotated[Path | None, o.option("--start-from", _START, "RUN", _EARLIER)] = None,
    append: Annotated[bool, o.flag("--append", _APPEND, _EARLIER)] = False,
    forget: Annotated[list[str] | None, o.option("--forget", _FORGET, "WHAT", _EARLIER)] = None,
    dry_run: Annotated[bool, o.flag("--dry-run", "Show how the labels are read, and fit nothing.")] = False,
    overwrite: Overwrite = False,
    resume: Annotated[bool, o.flag("--resume", "Go on with a fit that was interrupted.")] = False,
    quiet: o.Quiet = False,
) -> None:
    """Infer true labels and annotator reliability; with features, also a model for new items.

    With --by, the summary and the report also have the estimates of each group, and their differences.
    """
    inputs = Inputs.among(locals() | vars(reading))
    task_is_stated = getattr(context.get_parameter_source("task"), "name", "") != "DEFAULT"
    inputs = _following(inputs, task_is_stated, start_from, append, forget or [])
    if dry_run:
        from pplcrowd.data.io.label_files import preview

        return print(printable(preview(inputs.read(quiet)[1])))
    if out is None:
        raise InputError("Name the run folder with --out, or pass --dry-run to see how the labels are read.")
    from pplcrowd.analysis.estimate import check_grouping
    from pplcrowd.data.io.tables import read_table
    from pplcrowd.data.origin import annotations_of
    from pplcrowd.data.side_tables import with_item_table
    from pplcrowd.inference.training.distributed import Processes
    from pplcrowd.results.checkpoint import discard
    from pplcrowd.results.folder import RUN_FILES, is_run, locked, partial_folder

    leads = Processes.find().rank == 0  # under torchrun, one process prints and writes
    partial, quiet = partial_folder(out), quiet or not leads
    estimator = model.estimator(inputs, verbose=not quiet, checkpoint=partial)
    tables = {"item-table": item_table, "annotator-groups": model.annotator_groups}
    tables["annotator-features"] = model.annotator_features
    with ExitStack() as stack:
        if leads:
            _check_folders(out, overwrite, resume, quiet)
            given = filter(None, (*labels, gold, features, texts, *tables.values()))
            check_inputs_spared([out / name for name in RUN_FILES], filterfalse(is_run, given))
            if is_run(out) and out.resolve() in [path.resolve() for path in (start_from, *labels) if path]:
                stack.enter_context(locked(out))
            stack.enter_context(_interruptible(partial))
        else:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
        X, y, truth = inputs.read(quiet)
        X, y = _as_arguments(inputs, X, y, tables)
        of_items = item_table and read_table(item_table, inputs.encoding)
        if (by or paired_by) and not append:
            check_grouping(annotations_of(with_item_table(y, of_items)), by, paired_by)
        if leads and not resume:  # only now, so that a mistyped input loses nothing
            discard(partial)
        reference = {"gold": truth, "random_gold": random_gold, "experts": expert or ()}
        earlier = {"start_from": start_from, "append": append, "forget": forget or ()}
        estimator.fit(*X, y, **reference, **earlier, item_table=of_items, keep_checkpoint=True)
        if by or paired_by:
            check_grouping(estimator.result_.annotations, by, paired_by)
            estimator.result_.details["estimate"] = {"by": by, "paired_by": paired_by}
        if leads:
            estimator.save(out, overwrite, report=True)
            discard(partial)
    if not quiet:
        say(*estimator.result_.notes)
        _print_summary(estimator.summary(), out)


def _following(
    inputs: Inputs, task_is_stated: bool, start_from: Path | None, append: bool, forget: list[str]
) -> Inputs:
    """The inputs with the task and the reading flags of the run that they follow, if there is one."""
    from pplcrowd.results.folder import EarlierRun
    from pplcrowd.results.later_labels import check_carrying, check_task

    check_carrying(start_from is not None, append, forget)
    if start_from is not None:
        earlier = EarlierRun.at(start_from)
        check_task(earlier.task, inputs.task if task_is_stated else earlier.task)
        earlier = replace(earlier, reading={}) if "reading" in forget else earlier
        return replace(inputs, earlier=earlier, task=earlier.task)
    if not task_is_stated and (run := inputs.run) is not None:
        return replace(inputs, task=EarlierRun.at(run).task)
    return inputs


def _as_arguments(inputs: Inputs, X: Any, y: Any, tables: dict[str, Path | None]) -> tuple[list[Any], Any]:
    """The arguments of `fit` before the labels, and the labels with a record of the further files that were read."""
    from pplcrowd.data.origin import annotations_of, changed
    from pplcrowd.tasks import find_task

    origin = annotations_of(y).origin
    y = changed(y, origin=replace(origin, beside=origin.beside | origin.with_beside(**tables).beside))
    if X is None or find_task(inputs.task).estimator is not None:
        return [] if X is None else [X], y
    if inputs.images is None or inputs.encoder:
        raise InputError(f"The task {inputs.task} takes no features but --images, to show in the report.")
    pictures = {name: str(path.absolute()) for path in X for name in (path.stem, path.name)}
    names = y.item_ids.astype(str).str.replace(r"^.*[/\\]", "", regex=True)  # an export has a path or a URL
    return [], changed(y, content=names.to_series(y.item_ids).map(pictures).dropna())


@contextmanager
def _interruptible(partial: Path) -> Iterator[None]:
    from pplcrowd.results.checkpoint import has_checkpoints

    try:
        yield
    except KeyboardInterrupt:
        kept = f", and its progress is kept in {partial}. To go on, repeat the command with --resume."
        say(f"The fit was interrupted{kept if has_checkpoints(partial) else ' with no progress to keep.'}")
        raise SystemExit(130) from None


def _check_folders(out: Path, overwrite: bool, resume: bool, quiet: bool) -> None:
    from pplcrowd.results.checkpoint import has_checkpoints
    from pplcrowd.results.folder import check_destination, partial_folder

    check_destination(out, overwrite)
    if (found := has_checkpoints(partial := partial_folder(out))) and not (resume or overwrite):
        raise InputError(
            f"{partial} holds an unfinished fit. Pass --resume to go on with it, or --overwrite to start anew."
        )
    if resume and not quiet:
        anew = f"There is nothing to resume in {partial}, so the fit starts anew."
        say(f"Resuming from {partial}." if found else anew)


def _print_summary(summary: str, out: Path) -> None:
    lines, report = summary.split("\n"), out / "report.html"
    if sys.stdout.isatty():
        width = min(120, shutil.get_terminal_size().columns)
        lines = [textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False) for line in lines]
    more = f" Open {report} for the details and the next steps." if report.exists() else ""
    print(printable("\n".join([*lines, f"The run is in {out}.{more}"])))
