"""The sequence likelihoods against sums written out by hand."""

import itertools
import math

import numpy as np
import pytest
import torch
from pyro import poutine
from torch import nn

from pplcrowd import TaggedSentences
from pplcrowd.data import CrowdData
from pplcrowd.inference.guide import Guide
from pplcrowd.inference.scope import isolated
from pplcrowd.models import FixedPredictor
from pplcrowd.models.label_model import Given
from pplcrowd.tasks.tagging.annotators import label_evidence
from pplcrowd.tasks.tagging.crf_ma import OneReliable
from pplcrowd.tasks.tagging.model import RandomField, SequenceModel, step_rules
from pplcrowd.tasks.tagging.previous_tag import PreviousTag
from pplcrowd.tasks.tagging.training import decode

TAGS = ["O", "B-X", "I-X"]
ANSWERS = [
    {"a": ["B-X", "I-X", "O"], "b": ["O", "B-X", "I-X"]},
    {"a": [None, "I-X"], "b": ["O", "O"]},
    {"b": ["B-X", None]},
]


def crowd(answers, **more):
    tagged = TaggedSentences.from_lists([["w"] * len(each["b"]) for each in answers], answers)
    return CrowdData(tagged.annotations, previous=tagged.previous(), lengths=tagged.lengths, **more)


def valid_paths(length):
    paths = itertools.product(range(3), repeat=length)
    return [path for path in paths if (0, 2) not in itertools.pairwise((0, *path))]


def random_model(data, scores):
    model = SequenceModel(FixedPredictor(scores), PreviousTag(TAGS), TAGS).build(data.sizes)
    values = {name: torch.randn_like(value) for name, value in Guide(model, data.labels).median().items()}
    return model, values


@pytest.mark.parametrize("gold", [None, np.array([-1, 2, -1, 0, 1, -1, -1])])
def test_likelihood_gradient_and_posterior_equal_the_sum_over_every_true_sequence(gold):
    data = crowd(ANSWERS, gold=gold)
    labels = data.labels
    with isolated():
        torch.manual_seed(0)
        scores = torch.randn(7, 3, requires_grad=True)
        model, values = random_model(data, scores)
        with Given(values):
            ours = poutine.trace(model).get_trace(labels).nodes["labels"]["fn"].log_factor
            marginals, _ = decode(scores + label_evidence(model, data, values), data, model.rules)
            transition = model.annotators.log_transition(model.before_labels(labels)[1]).exp()

    expected, expected_marginals = 0.0, torch.zeros(7, 3)
    for tokens in ([0, 1, 2], [3, 4], [5, 6]):
        paths = valid_paths(len(tokens))
        prior = torch.stack([scores[tokens, path].sum() for path in paths]).softmax(0)
        joint = []
        for path, term in zip(paths, prior, strict=True):
            truth = dict(zip(tokens, path, strict=True))
            for at, (token, label) in enumerate(zip(labels.item.tolist(), labels.label, strict=True)):
                if token in truth:
                    term = term * transition[at, truth[token], label]
            joint.append(term * (gold is None or all(gold[token] in (-1, truth[token]) for token in tokens)))
        expected = expected + sum(joint).log()
        for path, term in zip(paths, joint, strict=True):
            expected_marginals[tokens, path] += (term / sum(joint)).detach()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, scores), torch.autograd.grad(expected, scores))
    torch.testing.assert_close(marginals, expected_marginals)


def test_the_probabilities_of_all_valid_answers_sum_to_one():
    answers = [[TAGS[tag] for tag in path] for path in valid_paths(3)]
    data = crowd([{"a": first, "b": second} for first, second in itertools.product(answers, answers)])
    with isolated():
        torch.manual_seed(0)
        model, values = random_model(data, torch.randn(3, 3).repeat(len(data), 1))
        assert float(model.at(values, model.log_likelihood, data.labels).exp().sum()) == pytest.approx(
            1, abs=1e-4
        )


def test_crf_ma_is_a_mixture_over_those_who_tagged_the_whole_sentence():
    torch.manual_seed(0)
    data, field = crowd(ANSWERS, x=torch.randn(7, 4)), RandomField(nn.Identity(), 4, 3)
    nn.init.normal_(field.steps)
    mixture = OneReliable(nn.ModuleDict({"predictor": field}), step_rules(TAGS), 2)
    mixture.log_trust.copy_(torch.tensor([0.7, 0.3]).log())
    scores, steps = field.classify(data.full().x)[0].detach(), field.steps.detach()

    def probability(tokens, path):
        weight = {
            each: math.exp(scores[tokens, each].sum() + steps[(3, *each[:-1]), each].sum())
            for each in valid_paths(len(tokens))
        }
        return weight[path] / sum(weight.values())

    first = 0.7 * probability([0, 1, 2], (1, 2, 0)), 0.3 * probability([0, 1, 2], (0, 1, 2))
    expected = math.log(sum(first)) + math.log(0.3 * probability([3, 4], (0, 0)))
    assert -7 * mixture(data.full()).item() == pytest.approx(expected, rel=1e-5)
    beliefs = mixture.beliefs(data.full())
    assert beliefs[0].tolist() == pytest.approx([first[1] / sum(first), first[0] / sum(first), 0], abs=1e-5)
    assert beliefs[4].tolist() == [1, 0, 0]
