"""A short way to the certificate's answer, where λ penalises every term but the intercept.

A convex J then curves at least as much as its penalty. So once the intercept has taken its own
Newton step, what is left to gain is at most gᵀΛ⁻¹g, and no Hessian is needed. The bound is loose:
it can refuse a sound fit, which then goes the long way, but it cannot accept a wrong one.
"""

import numpy as np

from jaxml.checks.by_hand import ByHand
from jaxml.models.family import Loss
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block


def left_to_gain(batch: Batch, beta: np.ndarray, found: ByHand) -> tuple[np.ndarray, np.ndarray]:
    """For each fit of a plain ridge, a bound on gᵀH⁻¹g, and how far the intercept would move."""
    penalty, first, gradient = batch.penalty, int(batch.intercept), found.gradient
    move = np.zeros(batch.shape)
    if batch.intercept:
        rows = batch.rows.for_products()
        column = rows.reduce(_first_column, batch.family.loss, beta, fits=batch.fits)
        move = gradient[..., 0] * batch.mass / column[..., 0]
        gradient = gradient - column * (move / batch.mass)[..., None]
    in_theta = gradient / penalty.to_theta
    if penalty.evening is not None:
        in_theta = penalty.evening.inverse().transposed()(in_theta)
    of_terms = (in_theta**2 * penalty.mass / penalty.lam)[..., first:].sum(-1)
    return move * found.gradient[..., 0] + of_terms, abs(move)


def _first_column(block: Block, loss: Loss, beta: np.ndarray) -> np.ndarray:
    """Σ w·loss″·x, which is the intercept's column of the Hessian."""
    return block.sum_of_rows(block.w * loss.derivatives(block.z(beta), block.y, block.w).curvature)
