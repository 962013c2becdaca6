"""Kernel ridge regression, with every leave-one-out fit in closed form."""

from typing import NamedTuple

import torch
from torch import Tensor


class RidgeFit(NamedTuple):
    coefficients: Tensor
    """(M, K) of the similarities to the landmarks."""
    intercept: Tensor
    """(K,)"""
    held_out: Tensor
    """(N, K) each item's prediction from the fit to all the others."""


class KernelRidge:
    """One eigendecomposition serves every penalty and every set of targets.

    `similarity`, (N, M), is the kernel between the items and M landmarks, and `among_landmarks` is (M, M). With
    fewer landmarks than items this is the Nyström approximation. Given the items' `weights`, (N,), the fit is
    weighted and has an intercept. Without them the targets are taken to be centred. Directions whose eigenvalue
    is under `floor` times the largest are rounding error, and are dropped.
    """

    def __init__(
        self, similarity: Tensor, among_landmarks: Tensor, weights: Tensor | None = None, floor: float = 1e-6
    ) -> None:
        spectrum, axes = torch.linalg.eigh(among_landmarks)
        kept = spectrum > floor * spectrum[-1]
        self.spectrum, self.to_basis = spectrum[kept], axes[:, kept] / spectrum[kept].sqrt()
        self.weights = similarity.new_ones(len(similarity)) if weights is None else weights
        self.averaging = 0 * self.weights if weights is None else weights / weights.sum()
        self.centre = self.averaging @ similarity
        self.basis = (similarity - self.centre) @ self.to_basis
        if len(among_landmarks) < len(similarity) or weights is not None:
            self.spectrum, rotation = torch.linalg.eigh((self.basis.T * self.weights) @ self.basis)
            self.basis, self.to_basis = self.basis @ rotation, self.to_basis @ rotation

    def fit(self, targets: Tensor, penalty: float) -> RidgeFit:
        """To targets of shape (N, K)."""
        mean, shrinkage = self.averaging @ targets, 1 / (self.spectrum.clamp(min=0) + penalty)
        solution = shrinkage[:, None] * (self.basis.T @ (self.weights[:, None] * (targets - mean)))
        leverage = (self.weights * (self.basis.square() @ shrinkage) + self.averaging)[:, None]
        if leverage.dtype != torch.float64:  # single precision cannot tell a greater leverage from 1
            leverage = leverage.clamp(max=0.999)
        coefficients = self.to_basis @ solution
        held_out = (self.basis @ solution + mean - leverage * targets) / (1 - leverage)
        return RidgeFit(coefficients, mean - self.centre @ coefficients, held_out)
