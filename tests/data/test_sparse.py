import copy

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from pplcrowd.data.sparse import SparseRows, own_products, sum_rows
from pplcrowd.models.predictors.networks import mlp


def assert_same_with_gradients(ours, expected, inputs):
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)
    direction = torch.randn_like(expected)
    gradients = [torch.autograd.grad(output, inputs, direction) for output in (ours, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("n_terms", [7, 12_000])  # torch's sum, and the sparse product
@pytest.mark.parametrize(("picked", "weighted", "in_order"), [(1, 1, 1), (0, 0, 1), (1, 0, 0)])
def test_sum_rows_is_a_product_with_one_hot_rows(n_terms, picked, weighted, in_order):
    torch.manual_seed(0)
    table = torch.randn(5 if picked else n_terms, 3, dtype=torch.float64, requires_grad=True)
    picks, into = torch.randint(5, (n_terms,)) if picked else None, torch.randint(8, (n_terms,))
    into, weight = into.sort().values if in_order else into, torch.rand(n_terms) if weighted else None
    one_hot = torch.eye(10, dtype=torch.float64)[into].T * (1 if weight is None else weight)
    expected = one_hot @ (table[picks] if picked else table)
    assert_same_with_gradients(sum_rows(table, picks, into, 10, weight), expected, [table])
    twice = torch.vmap(lambda each: sum_rows(each, picks, into, 10, weight))(torch.stack([table, 2 * table]))
    torch.testing.assert_close(twice[1], 2 * expected)


def test_a_pick_outside_the_table_is_an_error():
    picks = torch.full((20_000,), 5)
    with pytest.raises(IndexError):
        sum_rows(torch.ones(5, 3), picks, torch.zeros_like(picks), 1)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6).filter(any), st.sampled_from([3, 4]))
@example([1, 0, 0, 1], 3)
def test_own_products_equal_one_product_for_each_label(counts, n_outputs):
    torch.manual_seed(0)
    owner = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    weight = torch.randn(len(counts), n_outputs, 8, requires_grad=True)
    table, picks = torch.randn(5, 8, requires_grad=True), torch.randint(5, (len(owner),))
    expected = torch.einsum("loh,lh->lo", weight[owner], table[picks])
    ours = own_products(weight, owner, table, picks)
    assert_same_with_gradients(ours, expected, [weight, table])


@pytest.fixture
def matrix():
    return sparse.random(6, 3000, 0.01, "csr", np.float32, random_state=0)


def test_a_linear_layer_never_makes_sparse_rows_dense(matrix, monkeypatch):
    network, dense = mlp(3000, (4,)).eval(), torch.from_numpy(matrix.toarray())
    monkeypatch.setattr(SparseRows, "densified", None)
    rows = SparseRows(matrix, torch.device("cpu"))
    assert_same_with_gradients(network(rows), network(dense), list(network.parameters()))
    torch.testing.assert_close(rows @ network[1].weight.T, dense @ network[1].weight.T)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x * 2,
        lambda x: x[1:3],
        lambda x: torch.cat([x, x]),
        lambda x: torch.tensor(x.numpy()),
        lambda x: torch.nn.functional.linear(x, weight=torch.ones(2, 3000)),
        lambda x: torch.ones(2, 6) @ x,
        lambda x: (x.add_(1), x @ torch.ones(3000, 2))[1],
        copy.deepcopy,
    ],
)
def test_to_all_else_sparse_rows_are_the_dense_matrix(matrix, use):
    torch.testing.assert_close(
        use(SparseRows(matrix, torch.device("cpu"))), use(torch.tensor(matrix.toarray()))
    )
