"""pplcrowd score"""

from pathlib import Path

import pandas as pd

from pplcrowd.analysis.scores import classification_scores, regression_scores, shared_items
from pplcrowd.data.gold import check_gold_classes, read_gold
from pplcrowd.data.ids import match_classes, match_ids
from pplcrowd.data.io.tables import read_table, to_numbers


def run_score(result: Path, gold: Path) -> None:
    if result.is_dir():
        result = next((path for path in [result / "labels.conll"] if path.exists()), result / "labels.csv")
    if _is_conll(result):
        from pplcrowd.cli.tagging import score_tags

        scores = score_tags(result, gold)
    else:
        scores = _table_scores(result, gold)
    for name, value in scores.items():
        print(f"{name} {value}" if isinstance(value, int) else f"{name} {value:.4f}")


def _is_conll(path: Path) -> bool:
    """A table's first line names its item column; a CoNLL file's has a token and its tag."""
    if path.suffix == ".conll":
        return True
    with path.open("rb") as file:
        first = next((line.split() for line in file.read(4096).splitlines() if line.strip()), [])
    return (
        len(first) > 1
        and not first[0].startswith(b"item,")
        and (first[-1] == b"O" or first[-1][:2] in (b"B-", b"I-"))
    )


def _table_scores(result: Path, gold: Path) -> dict[str, float]:
    table = read_table(result)
    task = "regression" if "sd" in table.columns else "classification"
    labels, truth = read_gold(result, task), read_gold(gold, task)

    def column(name: str) -> pd.Series:
        return pd.Series(
            to_numbers(name, table)[match_ids(labels.index, pd.Index(table["item"]))], labels.index
        )

    if task == "regression":
        return regression_scores(labels, truth, column("sd") if "item" in table.columns else None)
    rows, known = shared_items(labels.index, truth)
    given = labels.unique()
    names = [name for name in table.columns if name.startswith("p_")]
    check_gold_classes(known, [name.removeprefix("p_") for name in names] or given)
    right = match_classes(known, given) == match_classes(labels, given, exact=True)[rows]
    scores = {"n_items": len(rows), "accuracy": float(right.mean())}
    if names and "item" in table.columns:
        probabilities = pd.DataFrame({name.removeprefix("p_"): column(name) for name in names})
        scores = classification_scores(probabilities, truth) | scores  # the label column may have been edited
    return scores
