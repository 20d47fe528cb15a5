"""Which directions a cost depends on, and coordinates in which it is well conditioned.

The Gram matrix squares the condition number, so this works on the rows themselves, by QR and SVD.
It takes a batch of one fit, in NumPy or traced. With classes, one frame serves each of them.
"""

from typing import NamedTuple

import numpy as np

from jaxml.columns.features import by_class
from jaxml.models.family import Derivatives, Loss
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, over_classes, triangle
from jaxml.runtime.arrays import Array, epsilon, namespace


class Frame(NamedTuple):
    """Directions of β, as columns. Under a trace, columns of zeros keep the shapes fixed."""

    span: Array  # β = span @ u, and J is well conditioned in u
    free: Array  # along these, the terms and the penalty change by no more than rounding
    spreads: Array  # (terms,): the size of each centred term with its penalty


def whiten(batch: Batch, beta: Array | None = None) -> Frame:
    """The frame of the weighted rows or, at a given β, that of the Hessian there."""
    R = batch.rows.reduce(
        _triangle, batch.family.loss, beta, fits=batch.columns**2, combine=triangle
    )
    R = R / batch.mass[0, 0] ** 0.5
    xp, identity = namespace(R), np.eye(batch.terms, dtype=R.dtype)
    means, weight = xp.zeros_like(R[0]), 1.0
    if batch.intercept:  # R's first row holds the means, and the others the centred columns
        weight = abs(R[0, 0])
        means = xp.where((weight > 0) & (identity[0] == 0), R[0] / R[0, 0], 0)
    centring = identity - identity[:, :1] * means
    centred = xp.nan_to_num(xp.concatenate([batch.penalty.root(), R @ centring]))

    # A term that varies by no more than its rounding is free by itself.
    noise = weight * batch.noise + 50 * epsilon(R) * xp.linalg.norm(R, axis=0)
    spreads = xp.linalg.norm(centred, axis=0)
    varies = spreads > noise
    spreads = xp.where(varies, spreads, 1)
    standardising = xp.where(varies, 1 / spreads, 0)
    axes, sizes, is_seen = _principal_axes(centred * standardising, noise * standardising, varies)
    axes = centring @ (standardising[:, None] * axes)
    free = xp.hstack([xp.where(is_seen, 0, axes), xp.where(varies, 0, centring)])

    # Leave good coordinates alone: turning would smear one column's stray value over the others.
    is_good = xp.all(is_seen & (sizes > epsilon(R) ** 0.19))  # 1e-3 in float64
    is_good &= xp.all(weight * abs(means) * standardising < 10)
    span = xp.where(is_good, identity * standardising, axes / xp.where(is_seen, sizes, np.inf))
    if xp is np:
        span, free = span[:, span.any(0)], free[:, free.any(0)]
    return Frame(span=span, free=free, spreads=spreads)


def _principal_axes(columns: Array, noise: Array, varies: Array) -> tuple[Array, Array, Array]:
    """The SVD's axes and sizes for the unit columns that vary, and which rise above the noise.

    Each other column gets a size that no real axis can have, so that it mixes with none, and then
    an axis of zeros.
    """
    xp, apart = namespace(columns), 2 * len(varies) ** 0.5
    marked = xp.concatenate([columns, xp.diag(xp.where(varies, 0, apart)).astype(columns.dtype)])
    _, sizes, turn = xp.linalg.svd(marked, full_matrices=False)
    is_real = sizes < 0.75 * apart
    axes = xp.where(is_real & varies[:, None], turn.T, 0)
    largest = xp.where(is_real, sizes, 0).max()
    return axes, sizes, sizes > noise @ abs(axes) + 50 * epsilon(columns) * largest


def is_free(batch: Batch, directions: Array) -> Array:
    """Whether the directions really change no row, by multiplying them out on levelled rows.

    One heavy or stray row can make the others look like rounding, and so can a vast penalty.
    """
    xp, eps = namespace(directions), epsilon(directions)
    moves, squares, count = batch.rows.level().reduce(_extent, directions)
    allowed = 4 * batch.noise + eps**0.57 * xp.sqrt(squares / count)  # 1e-9 of a term's size
    return xp.all(xp.sqrt(moves / count) <= allowed @ abs(directions))


def smallest(beta: np.ndarray, frame: Frame, intercept: bool) -> np.ndarray:
    """Of all the β that differ along free directions, the smallest over standardised terms."""
    spreads = frame.spreads.copy()
    if intercept:
        spreads[0] = 0
    standardised = spreads[:, None] * frame.free
    standardised[abs(standardised) < 1e-13] = 0  # rounding, which a stray value's spread inflates
    each = by_class(beta.ravel(), len(spreads))
    along = np.linalg.lstsq(standardised, (spreads * each).T)[0]
    return beta - (frame.free @ along).T.ravel()


def firmness(rows: Derivatives, z: Array) -> Array:
    """A trace of curvature for a row that has only a slope, as Huber's loss far from y. Such a
    row can hold a flat minimum in place, and a row with neither cannot."""
    return 1e-9 * abs(rows.slope) / (1 + abs(z))


def _triangle(block: Block, loss: Loss, beta: Array | None) -> Array:
    weights = block.w
    if beta is not None:
        z = block.z(beta)
        rows = loss.derivatives(z, block.y, block.w)
        weights = weights * over_classes(abs(rows.own_curvature) + firmness(rows, z))
    return triangle(block.matrix * weights.reshape(-1, 1) ** 0.5)


def _extent(block: Block, directions: Array) -> tuple[Array, Array, Array]:
    x, w = block.matrix, block.w.ravel()
    return w @ (x @ directions) ** 2, w @ x**2, w.sum()
