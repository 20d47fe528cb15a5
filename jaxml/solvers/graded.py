"""Coordinates for a penalty on raw powers far from zero, such as a polynomial in years.

There θ = Tβ adds up terms of 1e40 that must cancel, and the penalty's rounding hides the rows.
But the highest power alone needs the smallest θ, and each lower one that joins it costs far more.
Orthonormal directions in that order make the penalty nearly diagonal, with nothing to cancel.
"""

import numpy as np

from jaxml.objective.batch import Batch
from jaxml.objective.coordinates import graded_qr


def regraded(batch: Batch) -> tuple[Batch, np.ndarray] | None:
    """One fit over u with β = span @ u, and that span; None if its penalty needs no such care."""
    penalty, first = batch.penalty, int(batch.intercept)
    if not penalty.has_ridge or penalty.to_theta.shape != (batch.terms,) * 2:
        return None
    from scipy.linalg import solve_triangular

    identity = np.eye(batch.terms - first)
    to_basis = solve_triangular(penalty.to_theta[first:, first:], identity, check_finite=False)
    order = np.argsort(-abs(to_basis).max(0), kind="stable")
    Q, R = graded_qr(to_basis[:, order])
    if not (np.isfinite(R).all() and np.diag(R).all()):
        return None
    span, to_theta = np.eye(batch.terms), np.eye(batch.terms)
    span[first:, first:] = Q
    to_theta[first + order, first:] = solve_triangular(R, identity)
    inside = batch.within(span)
    return inside._replace(penalty=penalty._replace(to_theta=to_theta)), span
