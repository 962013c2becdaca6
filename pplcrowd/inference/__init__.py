"""Fitting: the training loop, two-stage MAP and SVI, and EM. Tensors only."""

from pplcrowd.inference.em import dawid_skene, vote_shares
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.loop import Trainer
from pplcrowd.inference.summary import true_label_posterior
from pplcrowd.inference.two_stage import Schedule, fit_model

__all__ = ["Guide", "Schedule", "Trainer", "dawid_skene", "fit_model", "true_label_posterior", "vote_shares"]
