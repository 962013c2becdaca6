"""pplcrowd compare"""

from pathlib import Path
from typing import Annotated, Any

from pplcrowd.cli import options as o
from pplcrowd.cli.inputs import Inputs, comma_list
from pplcrowd.cli.reading import Reading
from pplcrowd.tasks import find_task


def compare(
    labels: o.Labels,
    *,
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
    reading: Reading,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
) -> None:
    """Rank methods on your data by how well each predicts crowd labels that it was not shown."""
    import pandas as pd

    from pplcrowd.estimators import comparison

    inputs = Inputs.among(locals() | vars(reading))
    X, labels, truth = inputs.read(quiet)
    arguments: dict[str, Any] = {"epochs": epochs, "random_state": seed, "device": device}
    arguments |= {"encoder": inputs.encoder, "verbose": not quiet}
    table = comparison.compare(
        labels, X, methods=comma_list(methods), gold=truth, task=inputs.task, **arguments
    )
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
