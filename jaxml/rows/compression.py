"""Fewer rows with the same squared loss.

If RᵀR = Σ w [x y]ᵀ[x y], then squared loss on the few rows of R has the value, the gradient and
the Hessian that it has on all the rows.
"""

import numpy as np

from jaxml.rows.block import Block, triangle
from jaxml.rows.rows import Rows
from jaxml.rows.sparse import Sparse
from jaxml.runtime.arrays import Array, namespace

# Squaring loses as many digits as this has zeros. It bounds the Gram matrix's lowest eigenvalue,
# at a unit diagonal; Cholesky's pivots would not, for all can be large where that is tiny.
LEAST_EIGENVALUE = 1e-5


def compress(rows: Rows, intercept: bool) -> np.ndarray:
    """R for one set of rows: from their Gram matrix where that is harmless, and otherwise by QR."""
    y_centre = rows.typical_y() if intercept else 0.0  # like the terms, y keeps more digits centred
    xx, xy, yy = rows.for_products().reduce(_products, y_centre)
    R = _from_gram(np.block([[xx, xy[:, None]], [xy, yy]]))
    if R is None:
        R = rows.reduce(_triangle, y_centre, combine=triangle).copy()
    R[:, -1] += y_centre * R[:, 0]
    return R


def as_rows(R: np.ndarray) -> Rows:
    """R, or a stack with one for each set, as terms, targets and weights."""
    return Rows.on_host_only(x=R[..., :-1], y=R[..., -1], w=np.ones(R.shape[:-1]))


def _from_gram(gram: np.ndarray) -> np.ndarray | None:
    norms = np.sqrt(np.diag(gram))
    divisors = np.where(norms > 0, norms, 1)
    unit = gram / np.outer(divisors, divisors) + np.diag(norms == 0)
    try:
        np.linalg.cholesky(unit - LEAST_EIGENVALUE * np.eye(len(unit)))
    except np.linalg.LinAlgError:
        return None
    return np.linalg.cholesky(unit, upper=True) * norms


def _rooted(block: Block, y_centre: float) -> tuple[Array, Array]:
    """√w·x and √w·y."""
    x, y, w = block.matrix, block.y_less_offset.ravel() - y_centre, block.w.ravel()
    if isinstance(w, np.ndarray) and (w == 1).all():
        return x, y
    return x * w[:, None] ** 0.5, y * w**0.5


def _products(block: Block, y_centre: float) -> tuple[Array, Array, Array]:
    if isinstance(block.x, Sparse):
        y, w = block.y_less_offset.ravel() - y_centre, block.w.ravel()
        return block.x.gram(w), block.x.sum_of_rows(w * y), w @ y**2
    x, y = _rooted(block, y_centre)
    return x.T @ x, y @ x, y @ y


def _triangle(block: Block, y_centre: float) -> Array:
    x, y = _rooted(block, y_centre)
    return triangle(namespace(x).concatenate([x, y[:, None]], axis=1))
