"""pplcrowd fit"""

from pathlib import Path
from typing import Any

from pplcrowd.cli.inputs import Inputs
from pplcrowd.cli.output import say
from pplcrowd.cli.report import print_summary, save_with_report
from pplcrowd.errors import InputError
from pplcrowd.estimators.loading import estimator_class
from pplcrowd.estimators.methods import check_call, find_method
from pplcrowd.results.folder import check_destination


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
    arguments = arguments | {"task": inputs.task, "encoder": inputs.encoder, "verbose": not quiet}
    takes = estimator.get_params()
    if arguments["mixed_precision"] and "mixed_precision" not in takes:
        raise InputError("--mixed-precision is for a network, and without features there is none.")
    estimator.set_params(**{name: value for name, value in arguments.items() if name in takes})
    check_call(method, estimator._settings(), inputs.has_features or inputs.task == "tagging")
    check_destination(out, overwrite)

    X, labels, gold = inputs.read(quiet)
    estimator._fit(X, labels, gold, start_from)
    save_with_report(estimator, out, overwrite)
    if not quiet:
        for note in estimator.result_.notes:
            say(note)
        print_summary(estimator.result_, out)
