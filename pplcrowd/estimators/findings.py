"""What a fitted estimator shows of its result."""

from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import nn

from pplcrowd.analysis.overview import summary
from pplcrowd.errors import InputError, memory_explained
from pplcrowd.models.label_model import Values
from pplcrowd.results.latents import named_latents, with_estimates
from pplcrowd.results.posterior import as_arviz
from pplcrowd.results.result import Result
from pplcrowd.tasks.task import Task


class _NotFitted(NotFittedError, InputError):
    pass


class Findings(BaseEstimator):
    """The attributes that `CrowdEstimator` has after a fit."""

    method: Any
    result_: Result
    model_: nn.Module | None
    _latents: Values
    _classes: Any = None
    _has_features = False

    @property
    def _task(self) -> Task:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return "result_" in vars(self)

    def _fitted(self) -> Result:
        if not self.__sklearn_is_fitted__():
            raise _NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.result_

    @property
    def classes_(self) -> np.ndarray:
        """The names of the classes, levels or tags, in the order of every array."""
        if self._classes is None:
            raise AttributeError(
                f"Only a fit to classes, levels or tags has classes_, and this {self!r} is none."
            )
        return self._classes

    @property
    def items_(self) -> pd.DataFrame:
        """By item: the inferred label and how sure it is."""
        return self._task.inferred(self._fitted())

    @property
    def annotators_(self) -> pd.DataFrame:
        """By annotator: their reliability, with 90% intervals where the fit has a posterior."""
        return self._fitted().annotators

    @property
    def shares_(self) -> pd.DataFrame:
        """By class, its `share` of the items, and `share_low` and `share_high`, the ends of a 90% interval.

        For ratings there is one row, "mean". `attrs["basis"]` is "gold" if the interval comes from at least 10 random
        gold items, and then holds however wrong the model is. Otherwise it is "model", and the interval assumes that
        the model is about right.
        """
        figures = self._task.figures(self._fitted())
        if figures.shares is None:
            raise AttributeError(f"A {self._task.name} fit has no class shares.")
        figures.shares.attrs["basis"] = figures.shares_basis
        return figures.shares

    @property
    def confusions_(self) -> xr.DataArray:
        """(annotator, true_class, given_class)."""
        confusions = self._fitted().confusions
        if confusions is None:
            raise AttributeError(f"A {self._task.name} fit has no confusion matrices. See annotators_.")
        return confusions

    @property
    def latents_(self) -> xr.Dataset:
        """One value of each variable of the posterior, under your ids and class names, after any inference.

        The model's own latents are at the mode after MAP, at the guide's median after SVI, and at the mean of the
        draws after NUTS. `accuracy`, `confusion` and the like are those of `annotators_` and `confusions_`.
        """
        result = self._fitted()
        own = result.latents
        if own is None:
            own = named_latents(self.model_ or nn.Module(), result.annotations, self._latents)
        return with_estimates(result, own, self._has_features)

    @property
    def history_(self) -> pd.DataFrame:
        """The loss of each epoch."""
        return self._fitted().history

    @property
    def details_(self) -> dict[str, Any]:
        """What the method chose and why."""
        return self._fitted().details

    def summary(self) -> str:
        """What the fit found, in the words that `pplcrowd fit` prints. A notebook shows it for a fitted estimator."""
        return summary(self._fitted())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        text = f"{self!r}\n{self.summary()}"
        return {"text/plain": text, "text/html": f'<pre style="white-space: pre-wrap">{escape(text)}</pre>'}

    @property
    def _repr_html_(self) -> Callable[[], str]:
        return lambda: self._repr_mimebundle_().get("text/html", "")

    @memory_explained()
    def to_arviz(self) -> Any:
        """The posterior: `InferenceData` under ArviZ 0.x, `xarray.DataTree` from 1.0 on."""
        result = self._fitted()
        if result.posterior is None:
            method = self._task.find_method(self.method)
            kinds = method.without_features if not self._has_features else method.with_features
            ways = [f"inference={kind!r}" for kind in kinds if kind in ("svi", "nuts")]
            raise InputError(
                f"{result.method} fitted by {result.inference} is a point estimate and has no posterior. "
                f"To get one, fit again with {' or '.join(ways) or 'the method auto, whose inference is svi'}."
            )
        return as_arviz(result.posterior)
