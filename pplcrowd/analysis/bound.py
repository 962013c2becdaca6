"""The lower bound on the minimax error rate in Li, Sun and Li (2022), Theorem 1."""

from typing import Any

import numpy as np
from scipy.special import entr

from pplcrowd.errors import InputError

_FLOOR = 1e-30  # a transition of exactly 0 would make a divergence infinite


def minimax_bound(probabilities: Any, transitions: Any) -> float:
    """Theorem 1 of Li, Sun and Li (2022), as Eq. 11 and 12 print it.

    The bound is (Σ_n F_n − log 2) / (N² log C), with F_n = H(ρ_n) − Σ_r Σ_i Σ_j ρ_ni ρ_nj KL(T_nr[i] ‖ T_nr[j]).

    It is below 1/N whatever the crowd, and negative once the annotators tell the classes apart at all
    well. So it can compare two fits to the same items, but it does not estimate an error rate.

    Args:
        probabilities: ρ, of shape (N, C), such as `clf.predict_proba(X)`.
        transitions: T, of shape (N, R, C, C) such as `clf.transitions(X)`, or (R, C, C) such as `clf.confusions_`.

    Returns:
        The bound.
    """
    rho, matrices = np.asarray(probabilities, dtype=float), np.asarray(transitions, dtype=float)
    if rho.ndim != 2 or not len(rho) or rho.shape[1] < 2:
        raise InputError(f"probabilities must be items × classes, with two classes or more, not {rho.shape}.")
    n_items, n_classes = rho.shape
    shapes = [(*items, *matrices.shape[-3:-2], n_classes, n_classes) for items in ((), (n_items,))]
    if matrices.ndim < 3 or matrices.shape not in shapes:
        wanted = f"annotators × {n_classes} × {n_classes}, or that for each of the {n_items} items"
        raise InputError(f"transitions must be {wanted}, not {matrices.shape}.")
    for name, rows in (("probabilities", rho), ("transitions", matrices)):
        if not ((rows >= 0).all() and np.allclose(rows.sum(-1), 1, atol=1e-3)):
            raise InputError(f"Each row of {name} must be a distribution: not negative, and summing to 1.")
    cross = np.einsum("...rik,...rjk->...ij", matrices, np.log(np.maximum(matrices, _FLOOR)), optimize=True)
    divergence = np.einsum("...ii->...i", cross)[..., None] - cross
    terms = entr(rho).sum(1) - (rho[:, None] @ divergence @ rho[..., None]).ravel()
    return float((terms.sum() - np.log(2)) / (n_items**2 * np.log(n_classes)))
