import itertools

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from pplcrowd.tasks.tagging.bio import allowed_steps
from pplcrowd.tasks.tagging.chain import Chain, Layout

TAGS = ["O", "B-X", "I-X"]


def random_chain(lengths, seed, constrained, spread=2.0):
    generator = torch.Generator().manual_seed(seed)
    scores = (spread * torch.randn(sum(lengths), 3, generator=generator).double()).requires_grad_()
    steps = torch.randn(4, 3, generator=generator).double().requires_grad_()
    masked = steps.masked_fill(~torch.from_numpy(allowed_steps(TAGS)), -torch.inf) if constrained else steps
    return Chain(scores, Layout(np.array(lengths)), masked[:-1], masked[-1]), scores, steps


def every_path(chain):
    """For each sentence, all its paths (paths, length) and their scores, one by one."""
    for scores in chain.scores.split(chain.layout.lengths.tolist()):
        paths = torch.tensor(list(itertools.product(range(3), repeat=len(scores))))
        total = chain.start[paths[:, 0]] + scores[torch.arange(len(scores)), paths].sum(1)
        yield paths, total + chain.transitions[paths[:, :-1], paths[:, 1:]].sum(1)


@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=4),
    st.integers(0, 999),
    st.booleans(),
    st.sampled_from([2.0, 2000.0]),
)
def test_sums_gradients_marginals_and_best_path_equal_brute_force(lengths, seed, constrained, spread):
    chain, scores, steps = random_chain(lengths, seed, constrained, spread)
    tables = list(every_path(chain))
    expected = torch.stack([total.logsumexp(0) for _, total in tables])
    torch.testing.assert_close(chain.log_partition, expected)

    weights = torch.arange(1.0, len(lengths) + 1).double()
    ours = torch.autograd.grad(chain.log_partition @ weights, [scores, steps], retain_graph=True)
    torch.testing.assert_close(ours, torch.autograd.grad(expected @ weights, [scores, steps]))

    one_hot = torch.eye(3).double()
    marginals = [torch.einsum("p,ptc->tc", total.softmax(0), one_hot[paths]) for paths, total in tables]
    torch.testing.assert_close(chain.marginals, torch.cat(marginals))

    best = torch.cat([paths[total.argmax()] for paths, total in tables])
    assert chain.best().tolist() == best.tolist()


def test_forbidding_all_tags_but_one_gives_that_path_and_finite_gradients():
    chain, scores, steps = random_chain([3, 2], seed=2, constrained=True)
    path = torch.tensor([1, 2, 0, 0, 1])
    clamped = chain.given(torch.eye(3)[path].log())
    assert clamped.best().tolist() == path.tolist()
    expected = scores[range(5), path].sum() + steps[[3, 1, 2, 3, 0], path].sum()
    torch.testing.assert_close(clamped.log_partition.sum(), expected)
    gradients = torch.autograd.grad(clamped.log_partition.sum(), [scores, steps])
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_very_long_sentence_keeps_its_precision_in_float32():
    scores = 30 * torch.randn(3000, 3, generator=torch.Generator().manual_seed(0))
    chain = Chain(scores, Layout(np.array([3000])), torch.zeros(3, 3), torch.zeros(3))
    torch.testing.assert_close(chain.marginals, scores.softmax(-1))
