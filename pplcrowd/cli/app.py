"""The commands and their flags."""

from pathlib import Path
from typing import Annotated

import typer

from pplcrowd import __version__
from pplcrowd.cli import options as o
from pplcrowd.cli.help import App
from pplcrowd.cli.inputs import Inputs

app = App(
    help="Learn from labels that several people gave and disagreed on.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _version(asked: bool) -> None:
    if asked:
        print(f"pplcrowd {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    pass


@app.command()
def demo(out: Annotated[Path | None, o.option("--out", "Also save the run here.", "RUN")] = None) -> None:
    """Learn digits from a simulated crowd, and compare with majority vote. Needs no download."""
    from pplcrowd.cli.demo import run_demo

    run_demo(out)


@app.command()
def fit(
    context: typer.Context,
    labels: o.Labels,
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
    item_column: o.ItemColumn = None,
    annotator_column: o.AnnotatorColumn = None,
    label_column: o.LabelColumn = None,
    layout: o.Layout = None,
    annotator_per_file: o.AnnotatorPerFile = False,
    missing: o.Missing = None,
    classes: o.Classes = None,
    exact_labels: o.ExactLabels = False,
    ignore_export_gold: o.IgnoreExportGold = False,
    encoding: o.Encoding = None,
    exclude_annotator: o.Exclude = None,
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
    overwrite: Annotated[bool, o.flag("--overwrite", "Replace the run at --out.")] = False,
    resume: Annotated[bool, o.flag("--resume", "Go on with a fit that was interrupted.")] = False,
    quiet: o.Quiet = False,
) -> None:
    """Infer true labels and annotator reliability; with features, also a model for new items."""
    from pplcrowd.cli.fit import run_fit

    arguments: dict[str, object] = {"method": method, "inference": inference, "epochs": epochs}
    arguments |= {"random_state": seed, "device": device, "mixed_precision": mixed_precision}
    arguments["annotator_groups"] = annotator_groups
    task_is_stated = getattr(context.get_parameter_source("task"), "name", "") != "DEFAULT"
    inputs = Inputs.among(locals())
    run_fit(
        inputs, arguments, out, start_from, overwrite, resume, quiet, append, forget or [], task_is_stated
    )


@app.command()
def predict(
    run: o.Run,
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
    encoding: o.Encoding = None,
    item_column: o.ItemColumn = None,
    annotator_column: o.AnnotatorColumn = None,
    label_column: o.LabelColumn = None,
    layout: o.Layout = None,
    annotator_per_file: o.AnnotatorPerFile = False,
    missing: o.Missing = None,
    exclude_annotator: o.Exclude = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
) -> None:
    """Label new items from their features, from the crowd's labels of them, or from both."""
    from pplcrowd.cli.predict import run_predict

    run_predict(run, out, Inputs.among(locals()), tokens, device, quiet)


@app.command()
def export(run: o.Run, out: Annotated[Path, o.option("--out", "The ONNX file to write.", "FILE")]) -> None:
    """Write a run's model for new items as ONNX, to be served without pplcrowd."""
    from pplcrowd.cli.export import run_export

    run_export(run, out)


@app.command()
def compare(
    labels: o.Labels,
    features: o.Features = None,
    texts: o.Texts = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    gold: Annotated[
        Path | None,
        o.option("--gold", "True labels to score the methods on. No fit sees them.", "FILE", o.ITEMS),
    ] = None,
    task: o.Task = "classification",
    methods: Annotated[
        str | None,
        o.option("--methods", "The methods to rank. Default: a few usual ones.", "A,B,...", o.FITTING),
    ] = None,
    epochs: o.Epochs = None,
    item_column: o.ItemColumn = None,
    annotator_column: o.AnnotatorColumn = None,
    label_column: o.LabelColumn = None,
    layout: o.Layout = None,
    annotator_per_file: o.AnnotatorPerFile = False,
    missing: o.Missing = None,
    classes: o.Classes = None,
    exact_labels: o.ExactLabels = False,
    ignore_export_gold: o.IgnoreExportGold = False,
    encoding: o.Encoding = None,
    exclude_annotator: o.Exclude = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
) -> None:
    """Rank methods on your data by how well each predicts crowd labels that it was not shown."""
    from pplcrowd.cli.compare import run_compare

    run_compare(
        Inputs.among(locals()), methods, {"epochs": epochs, "random_state": seed, "device": device}, quiet
    )


@app.command()
def score(
    result: Annotated[
        Path,
        typer.Argument(
            help="A run folder, its file of labels, or a file that predict wrote.", show_default=False
        ),
    ],
    gold: Annotated[
        Path, o.option("--gold", "The true labels: a table with the columns 'item' and 'label'.", "FILE")
    ],
    encoding: o.Encoding = None,
) -> None:
    """Score inferred labels or predictions against gold."""
    from pplcrowd.cli.score import run_score

    run_score(result, gold, encoding)


@app.command()
def suggest(
    run: o.Run,
    budget: Annotated[int, o.option("--budget", "How many labels to ask for.", "N")],
    out: Annotated[Path, o.option("--out", "The table to write, with a row for each request.", "FILE")],
    annotators: Annotated[
        str | None, o.option("--annotators", "The annotators who can be asked. Default: everyone.", "A,B,...")
    ] = None,
    per_annotator: Annotated[
        int | None, o.option("--per-annotator", "The most labels to ask of one annotator.", "N")
    ] = None,
) -> None:
    """Choose which items to send to which annotators next, so that more labels help most."""
    from pplcrowd.cli.suggest import run_suggest

    run_suggest(run, budget, annotators, per_annotator, out)


@app.command()
def review(
    run: o.Run,
    budget: Annotated[int, o.option("--budget", "How many items the expert will label.", "N")],
    out: Annotated[
        Path,
        o.option(
            "--out",
            "The .csv or .xlsx sheet to write. Filled in, it goes to fit as --gold.",
            "FILE",
        ),
    ],
    seed: Annotated[int, o.option("--seed", "The same seed draws the same items. Default: 0.", "N")] = 0,
    overwrite: Annotated[bool, o.flag("--overwrite", "Replace the file at --out.")] = False,
) -> None:
    """Write a sheet of doubtful and random items for an expert to label."""
    from pplcrowd.cli.review import run_review

    run_review(run, budget, out, seed, overwrite)


@app.command()
def report(run: o.Run) -> None:
    """Write a run's report.html again."""
    from pplcrowd.cli.report import run_report

    run_report(run)


@app.command()
def methods() -> None:
    """List the methods."""
    from pplcrowd.cli.methods import run_methods

    run_methods()
