"""pplcrowd predict"""

from pathlib import Path

from pplcrowd.cli.inputs import notes_of, read_items
from pplcrowd.cli.output import say
from pplcrowd.data.io.tables import write_csv
from pplcrowd.errors import InputError
from pplcrowd.estimators.loading import load


def run_predict(
    run: Path,
    out: Path,
    features: Path | None,
    texts: Path | None,
    images: Path | None,
    tokens: Path | None,
    device: str,
    quiet: bool,
) -> None:
    given = [path for path in (features, texts, images, tokens) if path is not None]
    if len(given) != 1:
        raise InputError("Give exactly one of --features, --texts, --images and --tokens.")
    check_output(out, run, *given)
    estimator = load(run, device=device)
    if estimator._preprocessor is None:
        raise InputError(
            f"{run} was fitted without features, so it has no model for new items. Its inferred labels are in "
            "labels.csv. To predict, fit again with --features, --texts or --images."
        )
    task = estimator.result_.task
    if (task == "tagging") != (tokens is not None):
        raise InputError(f"{run} is a {task} run, and --tokens is for tagging runs, which take nothing else.")
    estimator._preprocessor.progress = not quiet
    if tokens is not None:
        from pplcrowd.cli.tagging import predict_tags

        predict_tags(estimator, tokens, out, quiet)
        return
    X = read_items(features, texts, images)
    table = estimator.predict_table(X)
    write_csv(table, out)
    if not quiet:
        for note in (
            *notes_of(X),
            *estimator._preprocessor.notes,
            f"Wrote {len(table):,} predictions to {out}.",
        ):
            say(note)


def check_output(out: Path, run: Path, *inputs: Path) -> None:
    """An output file must not take the place of an input, or of a part of the run."""
    parts = ("labels.csv", "labels.conll", "annotators.csv", "annotations.parquet", "posterior.nc")
    kept = [*inputs, *(run / name for name in (*parts, "model.safetensors", "run.json", "report.html"))]
    if out.resolve() in [path.resolve() for path in kept]:
        raise InputError(f"--out {out} would replace one of the inputs. Choose another file.")
