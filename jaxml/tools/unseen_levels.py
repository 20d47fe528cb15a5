"""What a fold predicts for a level that none of its training rows has.

With no penalty any effect for that level is a minimum, and a solver's choice would depend on which
level is the reference. So take the mean effect of the levels that it saw, as a slight λ would.
"""

import numpy as np

from jaxml.columns import categories
from jaxml.columns.features import by_class
from jaxml.objective.batch import Batch
from jaxml.objective.objective import Objective
from jaxml.rows.block import Block


def averaged(
    J: Objective, batch: Batch, beta: np.ndarray, kept: np.ndarray | bool = True
) -> np.ndarray:
    """β for each fit, with the same z on its own rows. Terms that are not `kept` stay at zero."""
    levels, features = J.coordinates.levels, J.features
    if levels is None or not features.intercept:
        return beta
    added, is_fixed = levels.added, batch.penalty.is_penalised | np.logical_not(kept)
    is_open = is_fixed @ abs(added) == 0  # for each fit and added term
    if not is_open.any():
        return beta

    to_raw, from_raw = features.to_raw(), features.from_raw()
    sums = batch.rows.on_host().for_products().reduce(_sums, fits=len(beta))
    counts = from_raw.transposed(sums[:, 0])[:, categories.level_parts(features)]
    is_seen, is_added_seen = counts > 0.5, counts @ added > 0.5
    beta, is_open = beta.copy(), np.broadcast_to(is_open, (*beta.shape[:2], added.shape[1]))
    for i in np.flatnonzero(~is_seen.all(1) | ~is_added_seen.all(1)):
        for j, own in enumerate(is_open[i]):
            theta = by_class(to_raw(beta[i, j]), J.terms)
            change = _change(theta, added[:, own], is_seen[i], is_added_seen[i, own])
            beta[i, j] += from_raw(change.ravel())
    return beta


def _change(
    theta: np.ndarray, added: np.ndarray, is_seen: np.ndarray, is_added_seen: np.ndarray
) -> np.ndarray:
    """What to add to each class's θ, where the reference levels' terms are made of `added`.

    Give those terms the coefficients t, and the others γ = θ − added·t. Choose t to make those
    that were seen smallest, the intercept aside, and then set those that were not to zero.
    """
    among_seen = added[1:] * is_seen[1:, None]
    normal = among_seen.T @ among_seen + np.diag(is_added_seen)
    t = np.linalg.lstsq(normal, among_seen.T @ theta[:, 1:].T)[0].T
    gamma = theta - t @ added.T
    is_left_out = ~is_seen & added.any(1)
    return -(gamma * is_left_out) - (t * ~is_added_seen) @ added.T


def _sums(block: Block) -> np.ndarray:
    """Σ x over the rows that are present, whatever their weights: (sets, 1, terms)."""
    return block.sum_of_rows(1.0 * (block.w > 0).reshape(-1, 1, block.w.shape[-1]))
