"""What a fold predicts for a level that its training rows lack, or are too few to fix.

With no penalty any effect for that level is a minimum, and a solver's choice would depend on which
level is the reference. So take the one nearest the mean of the other levels, as a slight λ would.
"""

import numpy as np

from jaxml.columns import categories
from jaxml.columns.features import by_class
from jaxml.objective.batch import Batch
from jaxml.objective.objective import Objective
from jaxml.rows.block import Block
from jaxml.tools.ways.outcomes import Minima


def averaged(
    J: Objective, batch: Batch, found: Minima, kept: np.ndarray | bool = True
) -> np.ndarray:
    """β for each fit, with the same z on its own rows. Terms that are not `kept` stay at zero."""
    levels, features = J.coordinates.levels, J.features
    if levels is None or not features.intercept:
        return found.beta
    added, is_fixed = levels.added, batch.penalty.is_penalised | np.logical_not(kept)
    is_open = np.broadcast_to(is_fixed @ abs(added) == 0, (*found.statuses.shape, added.shape[1]))
    if not is_open.any():
        return found.beta

    beta, to_raw, from_raw = found.beta.copy(), features.to_raw(), features.from_raw()
    sums = batch.rows.on_host().for_products().reduce(_sums, fits=len(beta))
    counts = from_raw.transposed(sums[:, 0])[:, categories.level_parts(features)]
    is_seen, is_added_seen = counts > 0.5, counts @ added > 0.5
    for i, j in np.argwhere(found.converged & is_open.any(-1)).tolist():
        own, ending = is_open[i, j], found.endings.get((i, j))
        free = [added[:, own & ~is_added_seen[i]]]
        if ending is not None and ending.free is not None and not ending.is_free_a_sample:
            free.append(to_raw(ending.free.T).T)
        is_level = added[:, own].any(1) & (np.arange(J.terms) > 0)
        change = _change(
            by_class(to_raw(beta[i, j]), J.terms),
            added=added[:, own & is_added_seen[i]],
            free=np.hstack(free),
            seen=is_level & is_seen[i],
            unseen=is_level & ~is_seen[i],
        )
        beta[i, j] += from_raw(change.ravel())
    return beta


def _change(
    theta: np.ndarray, *, added: np.ndarray, free: np.ndarray, seen: np.ndarray, unseen: np.ndarray
) -> np.ndarray:
    """What to add to each class's θ, which may move along `free` and in the `unseen` terms.

    If the reference levels' terms, made of `added`, have the coefficients t, then the others have
    γ = θ − free·s − added·t. Find the s and t that make t and the seen γ smallest, and let the
    unseen γ be zero.
    """
    free, count = free / np.linalg.norm(free, axis=0), added.shape[1]
    both = np.hstack([added, free])
    system = np.vstack([both[seen], np.eye(count, both.shape[1])])
    targets = np.vstack([theta[:, seen].T, np.zeros((count, len(theta)))])
    t_and_s = np.linalg.lstsq(system, targets, rcond=1e-9)[0].T
    gamma = theta - t_and_s @ both.T
    return -(gamma * unseen) - t_and_s[:, count:] @ free.T


def _sums(block: Block) -> np.ndarray:
    """Σ x over the rows that are present, whatever their weights: (sets, 1, terms)."""
    return block.sum_of_rows(1.0 * (block.w > 0).reshape(-1, 1, block.w.shape[-1]))
