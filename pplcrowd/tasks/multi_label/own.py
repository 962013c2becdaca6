"""A user's own annotator model for sets of tags. Its labels are not weighed, and its results are not calibrated."""

import copy
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
from torch import Tensor

from pplcrowd.data.annotations import Annotations
from pplcrowd.data.batch import CrowdData, Sizes, to_device, to_host
from pplcrowd.inference.fit import fit_latents, posterior_draws
from pplcrowd.inference.new_items import NewItems
from pplcrowd.inference.problem import Fitted, Problem
from pplcrowd.inference.relabel import random_gold
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.weights import Weighing
from pplcrowd.models.annotators.base import AnnotatorModel, Context
from pplcrowd.results.export import mean_true_values, sum_up
from pplcrowd.results.table_store import under
from pplcrowd.tasks.averaged import N_DRAWS, Features, Member
from pplcrowd.tasks.multi_label.auto import Tags
from pplcrowd.tasks.multi_label.model import TagSetModel
from pplcrowd.tasks.multi_label.tag_sets import set_names


class _MeanRates(AnnotatorModel):
    """Annotators who tick at given `rates`, (R, K, 2): for each tag if it is absent, and if it is present."""

    def __init__(self, rates: Tensor) -> None:
        super().__init__()
        self.rates = rates

    def build(self, sizes: Sizes) -> None:
        pass

    def answers(self, true: Tensor, context: Context) -> Any:
        invent, notice = self.rates[context.annotator].unbind(2)
        return dist.Bernoulli(invent.lerp(notice, true))


class Own(Tags):
    def fit(self, problem: Problem) -> Fitted:
        labels, features = problem.data.annotations, Features()
        if problem.data.x is not None:
            features = self.fit_features(problem, *self.weighed(problem, Weighing.of(labels))[:2])
        data = problem.data.replace(features=False, gold=random_gold(problem.data))
        model = TagSetModel(labels, None, features.scores, copy.deepcopy(problem.settings.method))
        guide = fit_latents(problem, model, data)
        draws = posterior_draws(problem, model, guide, data, N_DRAWS)
        blind = mean_true_values(model, data, draws).cpu().numpy()
        final = to_device(self.with_gold(problem.data, blind), data.device)
        summed = sum_up(model, data, draws, problem.inference, true_values=final)
        estimates = self.estimates(labels, summed, {})
        estimates.extras["tick_rates"] = summed.means["tick_rate"]
        return self.fitted(problem, estimates, blind, [Member(model, guide, data)], features)

    def label_new(self, new: NewItems) -> pd.DataFrame:
        """From each annotator's mean rates for each tag. A newcomer has the mean of those."""
        rates, labels = new.by_annotator(new.result.extras["tick_rates"]), new.data.annotations
        annotators = _MeanRates(to_device(rates, new.data.device))
        model = TagSetModel(new.result.annotations, None, self.new_scores(new), annotators)
        model.build(new.data.sizes, new.data.device).read(labels)
        found = true_label_posterior(model, new.data.replace(features=False), [under("/", new.latents)])
        return self.table(labels, self.with_gold(new.data, to_host(found)))

    def trial(self, annotators: AnnotatorModel, rng: np.random.Generator) -> tuple[TagSetModel, CrowdData]:
        """A small design on which `check_annotator_model` tries the model. Each set of three tags is a class."""
        names = set_names(rng.random((300 * 11, 3)) < 0.4, np.array(["a", "b", "c"], dtype=object))
        seen = rng.permuted(np.tile(np.arange(11) < 4, (300, 1)), axis=1)
        labels = Annotations.from_wide(pd.DataFrame(names.reshape(300, 11)).where(seen), task="multi-label")
        data = CrowdData(labels)
        return TagSetModel(labels, annotators=annotators).build(data.sizes), data


OWN = Own()
