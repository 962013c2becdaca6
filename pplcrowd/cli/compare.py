"""pplcrowd compare"""

from typing import Any

import pandas as pd

from pplcrowd.cli.inputs import Inputs, comma_list
from pplcrowd.estimators.comparison import compare
from pplcrowd.tasks import find_task


def run_compare(inputs: Inputs, methods: str | None, arguments: dict[str, Any], quiet: bool) -> None:
    X, labels, gold = inputs.read(quiet)
    arguments = arguments | {"encoder": inputs.encoder, "verbose": not quiet}
    table = compare(labels, X, methods=comma_list(methods), gold=gold, task=inputs.task, **arguments)
    shown = {
        name: [
            f"{mean:.3f} ± {error:.3f}" for mean, error in zip(table[name], table[f"{name}_se"], strict=True)
        ]
        for name in table.columns
        if not name.endswith("_se")
    }
    print(pd.DataFrame(shown, index=table.index).reset_index().to_string(index=False))
    validation = find_task(inputs.task).cross_validation
    score, reference, measure = validation.score_meaning, validation.reference_name, validation.gold_meaning
    print(f"\nThe score is the mean {score}, ± its standard error. Higher is better.")
    print(f"The gain is the score minus that of {reference}. One under two standard errors may be luck.")
    if "gold_inferred" in table:
        print(
            f"gold_inferred is the {measure} of the inferred labels on the gold items. No fit saw the gold."
        )
    if "gold_predicted" in table:
        print(
            "gold_predicted is the same for predictions from the features alone, of items that the fit did not see."
        )
