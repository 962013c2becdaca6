"""pplcrowd compare"""

from pathlib import Path
from typing import Annotated, Any

from pplcrowd.cli import options as o
from pplcrowd.cli.inputs import Inputs, Reading, comma_list
from pplcrowd.tasks import find_task

_GOLD = "True labels to score the methods on. No fit sees them."
_METHODS = "The methods to rank. Default: a few usual ones."


def compare(
    labels: o.Labels,
    *,
    features: o.Features = None,
    texts: o.Texts = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    gold: Annotated[Path | None, o.option("--gold", _GOLD, "FILE", o.ITEMS)] = None,
    task: o.Task = "classification",
    methods: Annotated[str | None, o.option("--methods", _METHODS, "A,B,...", o.FITTING)] = None,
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
    asked = comma_list(methods)
    table = comparison.compare(labels, X, methods=asked, gold=truth, task=inputs.task, **arguments)
    names, form = table.columns[::2], "{:.3f} ± {:.3f}".format
    shown = pd.DataFrame({name: table[name].combine(table[f"{name}_se"], form) for name in names})
    print(shown.reset_index().to_string(index=False))
    how = find_task(inputs.task).validation()
    reference = (how.methods if X is None else how.methods_with_features)[0]
    print(f"\nThe score is the mean {how.score_meaning}, ± its standard error. Higher is better.")
    print(f"The gain is the score minus that of {reference}. One under two standard errors may be luck.")
    if "gold_inferred" in table:
        print(f"gold_inferred is the {how.gold_meaning} of the inferred labels. No fit saw the gold.")
    if "gold_predicted" in table:
        print("gold_predicted is the same for predictions of unseen items from their features.")
