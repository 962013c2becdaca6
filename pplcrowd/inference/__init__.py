"""Fitting: the training loop, two-stage MAP and SVI, EM and NUTS; simulating and checking a model."""

from pplcrowd.inference.checking import check_annotator_model
from pplcrowd.inference.em import dawid_skene, vote_shares
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.nuts import sample_nuts
from pplcrowd.inference.simulation import simulate_crowd
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.training.loop import Trainer
from pplcrowd.inference.two_stage import Schedule, fit_model

__all__ = [
    "Guide",
    "Schedule",
    "Trainer",
    "check_annotator_model",
    "dawid_skene",
    "fit_model",
    "sample_nuts",
    "simulate_crowd",
    "true_label_posterior",
    "vote_shares",
]
