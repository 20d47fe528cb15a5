"""The lasso on many terms: solve it on the few that matter, and then ask the others."""

from collections.abc import Callable

import numpy as np

from jaxml.columns.features import by_class
from jaxml.objective.batch import Batch
from jaxml.runtime import plan

MOST_ROUNDS = 300  # a few are usual; a fit that nearly goes through every row swaps terms for long

Solver = Callable[[Batch, np.ndarray], np.ndarray]  # (one fit, a start) → its β


class TooManyKept(ValueError):
    """The minimum is past the limit of the exact solver."""


def propose(batch: Batch, start: np.ndarray, solver: Solver) -> np.ndarray:
    """β for one fit, whose penalty is diagonal."""
    assert batch.penalty.l1 is not None
    batch, beta = batch.shortest(), start
    corners = batch.penalty.corners(np.zeros(batch.terms)).ravel()
    was_solved = np.zeros(batch.terms, bool)
    for number in range(MOST_ROUNDS):
        slopes = abs(by_class(batch.evaluate(beta).gradient.ravel(), batch.terms)).max(0)
        if number > 0 and not (slopes > (1 + 1e-9) * corners)[~was_solved].any():
            break
        is_in_use = by_class(beta.ravel(), batch.terms).any(0) | (corners == 0)
        # Those that nearly want to join come too, which usually saves a round.
        eagerness = np.where(is_in_use, np.inf, slopes / corners)
        count = plan.working_set(int(is_in_use.sum()))
        chosen = np.sort(np.argsort(-eagerness, kind="stable")[:count])
        was_solved = np.isin(np.arange(batch.terms), chosen)

        inside, entries = batch.keeping(chosen), np.tile(was_solved, batch.columns)
        if np.count_nonzero(beta) > plan.MOST_LASSO_TERMS:
            raise TooManyKept(
                f"the lasso keeps more than {plan.MOST_LASSO_TERMS:,} coefficients, the limit of"
                " its exact solver; raise l1, or use lam or descend"
            )
        plan.require_room(inside.size)
        found = solver(inside.on(inside.rows.for_many_passes()), beta[..., entries])
        beta = batch.zeros()
        beta[..., entries] = found
    return beta
