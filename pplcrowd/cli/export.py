"""pplcrowd export"""

import json
from pathlib import Path
from typing import Annotated

from pplcrowd.cli import options as o
from pplcrowd.cli.output import Overwrite, check_output, say
from pplcrowd.errors import InputError, some

_FORMATS = ("onnx", "label-studio", "coco")
_FORMAT = (
    "onnx for the model for new items, to be served without pplcrowd; label-studio for the inferred labels, as "
    "predictions; coco for the inferred boxes. Default: onnx."
)
_NAME = "The name of the {} in your Label Studio project, if the labels did not come from there. Default: {}."
_FROM, _TO = _NAME.format("control", "label"), _NAME.format("object", "text or image")


def export(
    run: o.Run,
    out: o.OutFile,
    format: Annotated[str, o.option("--format", _FORMAT, "FORMAT")] = "onnx",
    from_name: Annotated[str | None, o.option("--from-name", _FROM, "NAME")] = None,
    to_name: Annotated[str | None, o.option("--to-name", _TO, "NAME")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a run's model as ONNX, or its inferred labels for Label Studio or as COCO."""
    if format not in _FORMATS:
        raise InputError(f"--format takes {some(_FORMATS)}, not {format!r}.")
    if (from_name or to_name) and format != "label-studio":
        raise InputError("--from-name and --to-name are for --format label-studio.")
    check_output(out, overwrite, run)
    if format == "onnx":
        return _write_model(run, out)
    from pplcrowd.data.io.writing import write_whole
    from pplcrowd.results.folder import load_run
    from pplcrowd.tasks import find_task

    result = load_run(run)[0]
    exporter = find_task(result.task).exporter(result)
    content = exporter.coco() if format == "coco" else exporter.label_studio(from_name, to_name)
    write_whole(out, json.dumps(content).encode())
    say(f"Wrote the inferred labels to {out}.")


def _write_model(run: Path, out: Path) -> None:
    from pplcrowd.estimators.aggregator import Aggregator
    from pplcrowd.estimators.loading import load

    estimator = load(run, device="cpu")
    if isinstance(estimator, Aggregator):
        raise InputError(
            f"{run} was fitted without features, so it has no model for new items to export. Fit again with "
            "--features, --texts or --images or, to export its inferred labels, pass --format label-studio."
        )
    estimator.to_onnx(out)
    say(f"Wrote {out}. Its input is called features. {estimator.to_module()[0].description}")
