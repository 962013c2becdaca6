"""A new annotator model, checked, and compared with the built-in ones by leave-one-item-out likelihood."""

import arviz as az
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample

from pplcrowd import Aggregator
from pplcrowd.inference import check_annotator_model, simulate_crowd
from pplcrowd.models import AnnotatorModel


class Ordinal(AnnotatorModel):
    """Grades on a scale: each annotator is harsh or lenient, and near misses beat far ones."""

    def build(self, sizes):
        each = [sizes.n_annotators]
        self.leniency = PyroSample(dist.Normal(0.0, 0.4).expand(each).to_event(1))
        self.sharpness = PyroSample(dist.LogNormal(0.3, 0.5).expand(each).to_event(1))

    def log_prob(self, label, context):
        grades = torch.arange(self.sizes.n_classes, device=label.device)
        who = context.annotator[:, None, None]
        miss = grades - grades[:, None] - self.leniency[who]  # (labels, true grade, given grade)
        log_p = (-self.sharpness[who] * miss**2).log_softmax(-1)
        return log_p[torch.arange(len(label), device=label.device), :, label]  # (labels, true grade)


check = check_annotator_model(Ordinal())
print(check)

crowd = simulate_crowd(Ordinal(), n_items=200, n_annotators=10, n_classes=5, random_state=0)
methods = {"ordinal": Ordinal(), "one-coin": "one-coin", "hierarchical": "hierarchical"}
fits = {name: Aggregator(method, random_state=0).fit(crowd.labels) for name, method in methods.items()}
ranking = az.compare({name: fit.to_arviz() for name, fit in fits.items()})
print(ranking.iloc[:, :5].round(1))
