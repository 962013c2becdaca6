import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge as ReferenceKernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise_kernels

from pplcrowd.inference.kernel_ridge import KernelRidge


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_leave_one_out_scores_equal_refits_without_each_item(name):
    torch.manual_seed(0)
    X, targets, landmarks = torch.randn(25, 4), torch.randn(25, 3), torch.randperm(25)

    def features(rows):
        return torch.tensor(pairwise_kernels(rows.numpy(), X[landmarks].numpy(), name)).float()

    fit = KernelRidge(features(X), features(X[landmarks])).fit(targets, 0.3)
    reference = ReferenceKernelRidge(alpha=0.3, kernel=name)
    refits = [
        reference.fit(np.delete(X.numpy(), i, 0), np.delete(targets.numpy(), i, 0)).predict(X[[i]])[0]
        for i in range(25)
    ]
    np.testing.assert_allclose(fit.held_out, refits, atol=2e-3)
    whole = reference.fit(X, targets).predict(X)
    np.testing.assert_allclose(features(X) @ fit.coefficients + fit.intercept, whole, atol=2e-3)


def test_with_weights_it_is_weighted_ridge_with_an_intercept():
    rng = np.random.default_rng(0)
    X, targets, weights = rng.normal(size=(20, 5)), rng.normal(3, 1, (20, 1)), rng.uniform(0.5, 2, 20)
    fit = KernelRidge(*map(torch.tensor, (X, np.eye(5), weights))).fit(torch.tensor(targets), 0.7)
    for item in range(20):
        rest = np.arange(20) != item
        refit = Ridge(0.7).fit(X[rest], targets[rest, 0], weights[rest])
        assert fit.held_out[item, 0].item() == pytest.approx(refit.predict(X[[item]])[0])
    whole = Ridge(0.7).fit(X, targets[:, 0], weights)
    np.testing.assert_allclose([*fit.coefficients[:, 0], *fit.intercept], [*whole.coef_, whole.intercept_])
