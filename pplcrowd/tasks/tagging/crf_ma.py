"""CRF-MA (Rodrigues, Pereira and Ribeiro 2014): in each sentence one annotator is right, and the rest is noise."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pplcrowd.data.batch import Batch
from pplcrowd.errors import InputError
from pplcrowd.inference.problem import Fitted, Problem, Procedure
from pplcrowd.models.crowd import RULED_OUT, clamp
from pplcrowd.tasks.classification.aggregation import counted_estimates
from pplcrowd.tasks.tagging.bio import marks_spans
from pplcrowd.tasks.tagging.chain import Chain
from pplcrowd.tasks.tagging.model import RandomField, layout_of, tag_chain
from pplcrowd.tasks.tagging.published import TaggingFit, token_classifier
from pplcrowd.tasks.tagging.training import in_order, span_agreement

_ROUNDS = 2


class OneReliable(nn.Module):
    """−log Σ_r π_r p(y_r | x) per token, for `model.predictor`, a `RandomField`. `log_trust` is log π.

    Noise is uniform, so it is the same factor in every term and drops out. The gradient is that of EM's
    M-step. Only those who tagged a whole sentence can be the one who is right. Gold replaces the crowd.
    """

    log_trust: Tensor

    def __init__(self, model: nn.ModuleDict, rules: Tensor, n_annotators: int) -> None:
        super().__init__()
        self.model, self.rules = model, rules
        self.register_buffer("log_trust", rules.new_zeros(n_annotators))

    def forward(self, batch: Batch) -> Tensor:
        chain = self.chain(batch)
        terms, complete = self.terms(chain, batch)
        log_likelihood = torch.where(complete.any(1), terms.logsumexp(1), 0.0)
        if batch.gold is not None:
            known = chain.given(clamp(torch.zeros_like(chain.scores), batch.gold))
            has_gold = chain.layout.total((batch.gold >= 0).long()) > 0
            log_likelihood = torch.where(has_gold, known.log_partition - chain.log_partition, log_likelihood)
        return -log_likelihood.sum() / len(batch)

    def chain(self, batch: Batch) -> Chain:
        predictor: Any = self.model["predictor"]
        return tag_chain(predictor(batch)[0], layout_of(batch), self.rules + predictor.steps)

    def terms(self, chain: Chain, batch: Batch) -> tuple[Tensor, Tensor]:
        """(sentences, R) log π_r p(y_r | x), and whether r tagged the whole sentence."""
        assert batch.previous is not None
        shape = (len(chain.layout.lengths), len(self.log_trust))
        steps = torch.cat([chain.transitions, chain.start[None], torch.zeros_like(chain.start)[None]])
        scores = chain.scores[batch.item, batch.label] + steps[batch.previous, batch.label]
        cell = chain.layout.sentence[batch.item] * shape[1] + batch.annotator
        totals, counts = (
            scores.new_zeros(shape[0] * shape[1]).index_add(0, cell, values).view(shape)
            for values in (scores, torch.ones_like(scores))
        )
        complete = counts == chain.layout.lengths[:, None]
        terms = totals - chain.log_partition[:, None] + self.log_trust
        return terms.masked_fill(~complete, RULED_OUT), complete

    @torch.no_grad()
    def beliefs(self, batch: Batch) -> Tensor:
        """(B, C) the annotators' tags, weighted by the chance that each is the one who is right.

        Where nobody tagged the whole sentence, the field's own marginals count as one more vote.
        """
        chain = self.chain(batch)
        terms, complete = self.terms(chain, batch)
        sentence, settled = chain.layout.sentence, complete.any(1)
        weight = torch.where(settled[:, None], terms.softmax(1), 1.0)[sentence[batch.item], batch.annotator]
        votes = chain.marginals * ~settled[sentence, None]
        assert batch.label is not None
        votes.index_put_((batch.item, batch.label), weight, accumulate=True)
        return votes / votes.sum(1, keepdim=True)


def _fit(problem: Problem) -> Fitted:
    fit, data, labels = TaggingFit(problem), problem.data, problem.data.annotations
    assert data.lengths is not None and labels.classes is not None
    sentence = np.repeat(np.arange(len(data)), data.lengths)[labels.item]
    cells, counts = np.unique(sentence * labels.n_annotators + labels.annotator, return_counts=True)
    if not (counts == data.lengths[cells // labels.n_annotators]).any():
        raise InputError(
            "crf-ma needs sentences that one annotator tagged in full, and there are none. Use auto."
        )
    fit.on_votes(fit.early)
    mixture, path = OneReliable(fit.model, fit.rules, labels.n_annotators), fit.votes
    for part in np.array_split(np.arange(fit.late), min(_ROUNDS, fit.late)):
        best = path.cpu().numpy()
        if marks_spans(fit.tags):
            skill = span_agreement(labels, data.lengths, labels.classes[best])["f1"].to_numpy()
        else:
            right = np.bincount(labels.annotator, labels.label == best[labels.item])
            skill = right / np.bincount(labels.annotator)
        mixture.log_trust.copy_(torch.tensor(skill + 1e-3).log().log_softmax(0))
        fit.run("EM", mixture, len(part))
        probabilities, path = fit.decode(torch.cat([mixture.beliefs(batch) for batch in in_order(data)]))
    return fit.result(counted_estimates(data, probabilities), path)


CRF_MA = Procedure(_fit, partial(token_classifier, kind=RandomField))
