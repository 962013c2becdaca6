"""Being fitted to one fold of scikit-learn's cross-validation, which tells an estimator nothing of the fold."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pplcrowd.data.annotations import Annotations, as_annotations
from pplcrowd.data.gold import as_gold
from pplcrowd.data.ids import match_ids
from pplcrowd.errors import InputError


@dataclass(frozen=True)
class Fold:
    y: Any
    """The labels of all the folds."""
    rows: np.ndarray
    """Which of their rows this fit has."""
    scorers: list[Any]

    @classmethod
    def around(cls, labels: Annotations) -> "Fold | None":
        """The fold that these labels are, read from scikit-learn's frame on the call stack; None outside one."""
        for frame, _ in traceback.walk_stack(None):
            module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
            if function in ("_fit_and_score", "_fit_and_predict") and str(module).startswith("sklearn."):
                y, rows, scorer = (frame.f_locals.get(name) for name in ("y", "train", "scorer"))
                if rows is not None and len(rows) == labels.n_rows:
                    return cls(y, np.asarray(rows), list(getattr(scorer, "_scorers", {"": scorer}).values()))
        return None

    def check_scoring(self) -> None:
        """scikit-learn's metrics would fail after the fit, with an error that does not say why."""
        if not pd.api.types.is_list_like(first := np.asarray(self.y, dtype=object)[0]) or len(first) == 1:
            return
        for metric in (getattr(scorer, "_score_func", None) for scorer in self.scorers):
            if getattr(metric, "__module__", "").startswith("sklearn.metrics"):
                raise InputError(
                    f"scikit-learn's {metric.__name__} needs one true label for each row, and y has a column for each "  # type: ignore[union-attr]
                    "annotator. Leave out scoring=: the estimator's own score is then used, which for classes is the "
                    "accuracy against all the held-out labels. Or give scoring= a function of (estimator, X, y)."
                )

    def own_gold(self, gold: Any, labels: Annotations) -> Any:
        """The gold of this fold's rows, by the ids that they have in `labels`. None if it has none."""
        assert labels.row_ids is not None
        if not pd.DataFrame(gold if np.ndim(gold) == 1 else [0]).notna().any(axis=None):
            return None
        if _is_vector(gold):  # scikit-learn has cut it to the fold
            return gold
        given, is_named = as_gold(gold, labels.task), isinstance(self.y, pd.DataFrame | pd.Series)
        place = match_ids(given.index, labels.row_ids if is_named else pd.Index(self.rows))
        if (place < 0).all():
            everywhere = pd.Index(as_annotations(self.y, labels.task).row_ids)
            return None if (match_ids(given.index, everywhere) >= 0).any() else gold
        return given[place >= 0].set_axis(labels.row_ids[place[place >= 0]])


def gold_for(labels: Annotations, gold: Any) -> Any:
    """`gold` for the labels of a wide table: a vector goes by row, and a fold takes only its own part."""
    if labels.row_ids is None:
        return gold
    if (fold := Fold.around(labels)) is not None:
        fold.check_scoring()
        gold = None if gold is None else fold.own_gold(gold, labels)
    if _is_vector(gold) and len(gold) == labels.n_rows:
        values = gold.detach().cpu().numpy() if hasattr(gold, "detach") else gold
        return pd.Series(values if isinstance(values, np.ndarray) else list(values), labels.row_ids)
    return gold


def _is_vector(gold: Any) -> bool:
    """Whether the gold has an entry for each row, and no ids."""
    return np.ndim(gold) == 1 and not isinstance(gold, pd.Series | Mapping)
