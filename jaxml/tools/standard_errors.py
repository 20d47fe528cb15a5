"""`standard_errors`: the spread of the coefficients, from the autodiff Hessian."""

import numpy as np

from jaxml.columns import inputs
from jaxml.models.family import Loss
from jaxml.objective.coordinates import moved_terms
from jaxml.objective.objective import Objective
from jaxml.results.fit import Fit
from jaxml.rows import compression
from jaxml.rows.block import Block
from jaxml.runtime import plan
from jaxml.runtime.arrays import Array
from jaxml.runtime.precision import precise
from jaxml.solvers import rank
from jaxml.tools import minima, studies
from jaxml.tools.fit import fit_cost


@precise()
def standard_errors(J: Objective, *, robust: bool = False) -> np.ndarray:
    """The standard error of each of `fit(J).coefficients`; NaN for one that is not identified.

    The covariance is the sandwich H⁻¹ V H⁻¹ / m. V, the variance of a row's gradient, is what the
    model implies, or with `robust` (and always for a custom loss) what the rows show: HC0. For a
    penalised fit this measures the spread of the estimate, not its bias from shrinkage.

    >>> jaxml.standard_errors(jaxml.linear([0, 0, 1, 1], [0, 2, 5, 7])).round(3)
    array([1.   , 1.414])
    """
    J = studies.studied(J, "standard_errors")
    robust = inputs.choice("robust", robust, (True, False))
    inputs.counts("standard_errors", J.rows.weights)
    minima.require_room(J.size)
    return errors_of(J, fit_cost(J), robust)


@precise()
def errors_of(J: Objective, result: Fit, robust: bool = False) -> np.ndarray:
    """`standard_errors`, for a fit that has been made already."""
    assert result.model is not None
    batch, beta = J.batch(), result.model.beta[None, None]
    shortened = J.rows  # with the same Gram matrix
    if plan.worth_compressing(J.rows.length, J.size, passes=1):
        shortened = compression.as_rows(compression.compress(J.rows, batch.intercept))
    frame = rank.whiten(batch.on(shortened))
    span, penalty = frame.span, batch.penalty.within(frame.span)
    is_robust = robust or not J.family.implies_variance
    rows = shortened if J.family.is_quadratic and not is_robust else J.rows
    loss, curvature = (
        sums[0, 0] / J.mass for sums in rows.reduce(_sums, J.family.loss, beta, span)
    )
    spare_rows = J.mass - span.shape[1]

    variance = curvature
    if is_robust:  # under a penalty the rows' gradients do not add up to zero, so centre them
        mean, squares = (s[0, 0] / J.mass for s in rows.reduce(_slopes, J.family.loss, beta, span))
        variance = squares - np.outer(mean, mean)
        if spare_rows <= 0 and penalty.is_zero:
            variance = variance * np.nan
    elif J.family.is_quadratic:
        variance = curvature * (2 * loss * J.mass / spare_rows if spare_rows > 0 else np.nan)  # σ²

    # A user's loss may have no curvature in a direction that the terms do span.
    hessian = penalty.added_to(curvature[None, None].copy())[0, 0]
    unit = np.where(np.diag(hessian) > 0, np.diag(hessian), 1) ** -0.5
    sizes, axes = np.linalg.eigh(unit[:, None] * hessian * unit)
    axes, is_curved = unit[:, None] * axes, sizes > 1e-13
    along = J.features.to_raw()((span @ axes[:, is_curved]).T).T
    reach = along / sizes[is_curved] @ axes[:, is_curved].T  # the raw coefficients of H⁻¹
    errors = np.sqrt(np.maximum(np.vecdot(reach @ variance, reach), 0) / J.mass)
    free = np.hstack([frame.free, span @ axes[:, ~is_curved]])
    return np.where(moved_terms(J.features, free), np.nan, errors)


def _sums(block: Block, loss: Loss, beta: Array, span: Array) -> tuple[Array, Array]:
    """Σ w·loss and Σ w·loss″·xxᵀ, with x along `span`."""
    rows = loss.derivatives(block.times(beta), block.y, block.w)
    return (block.w * rows.value).sum(-1), block.within(span).gram(block.w * rows.curvature)


def _slopes(block: Block, loss: Loss, beta: Array, span: Array) -> tuple[Array, Array]:
    """Σ w·loss′·x and Σ w·loss′²·xxᵀ likewise."""
    slopes, along = loss.derivatives(block.times(beta), block.y, block.w).slope, block.within(span)
    return along.sum_of_rows(block.w * slopes), along.gram(block.w * slopes**2)
