"""Factorisations of the rows: fewer rows for the same cost, and better coordinates to solve in."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from jaxml import devices
from jaxml.blocks import THREADS, side_by_side
from jaxml.objective import Objective
from jaxml.problem import Problem

LAPACK: Any = scipy.linalg.lapack


def triangle(J: Objective, index: np.ndarray | None = None) -> np.ndarray:
    """R with RᵀR = Σ w [x y]ᵀ[x y] over J's rows, or those at `index`.

    Squared loss on R's few rows has the value and the gradient that it has on all of them.
    """
    if index is None and "triangle" in J.cache:
        return J.cache["triangle"]
    terms, y, w = J.rows()
    count, size = len(y if index is None else index), J.size + 1
    shift = y[len(y) // 2] * J.features.intercept  # like the terms, y keeps more digits centred
    step = max(2**16 // size, 4 * size)

    def blocks(starts: range) -> Iterator[np.ndarray]:
        for start in starts:
            rows = slice(start, start + step) if index is None else index[start : start + step]
            block = np.concatenate([terms[rows], y[rows, None] - shift], 1)
            yield block if (w[rows] == 1).all() else block * np.sqrt(w[rows])[:, None]

    def products(starts: range) -> np.ndarray:
        return sum((block.T @ block for block in blocks(starts)), np.zeros((size, size)))

    starts = range(0, count, step)
    lanes = [starts[i::THREADS] for i in range(THREADS)] if len(starts) >= 4 * THREADS else [starts]
    gram = np.sum(side_by_side(products, lanes), 0)
    norms = np.sqrt(np.diag(gram))
    divisor = np.where(norms > 0, norms, 1)
    R, failed = LAPACK.dpotrf(gram / np.outer(divisor, divisor) + np.diag(norms == 0))
    harmless = not failed and np.diag(R).min() > 3e-3  # squaring has cost at most five digits
    R = R * norms if harmless else stacked(blocks(starts))
    R[:, -1] += shift * R[:, 0]
    R = stacked(devices.gather(R, J.mesh)) if devices.spans_hosts(J.mesh) else R
    return J.cache.setdefault("triangle", R) if index is None else R


def stacked(parts: Iterable[np.ndarray]) -> np.ndarray:
    """The R of several sets of rows together, by Householder QR of one set at a time."""
    R = None
    for part in parts:
        R = np.zeros((part.shape[1],) * 2, order="F") if R is None else R
        R = LAPACK.dtpqrt(0, min(16, len(R)), R, part, overwrite_a=True)[0]
    return np.ascontiguousarray(R)


def compressed(J: Objective) -> Any:
    """Rows to solve a large least-squares problem on, or None where J's own will do."""
    tall = len(J.terms) > 4 * J.size and J.terms.size > 2**16
    return as_rows(triangle(J)) if J.loss.quadratic and any(devices.gather(tall, J.mesh)) else None


def as_rows(R: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R, or a stack of them, as terms, targets and weights."""
    return R[..., :-1], R[..., -1], np.ones(R.shape[:-1])


class Frame(NamedTuple):
    """Coordinates u with x = span @ u, in which the terms and the penalty are well conditioned."""

    span: Any  # with a zero column for each direction that J does not depend on
    back: Any  # x to u
    directions: Any  # an orthonormal set, in units of each column's spread
    sizes: Any  # how much J depends on each of them; zero for not at all


@jax.jit
def whiten(problem: Problem) -> Frame:
    """Decide the rank, by QR and SVD of the centred and standardised terms. Traceable."""
    n, eps = problem.size, jnp.finfo(problem.terms.dtype).eps

    def upper(*parts: Array) -> Array:
        R = jnp.linalg.qr(jnp.vstack(parts), mode="r")
        return jnp.pad(R, ((0, n - len(R)), (0, 0)))

    R = problem.total(lambda X, y, w: upper(X * jnp.sqrt(w / problem.mass)[:, None]), combine=upper)
    shift = jnp.zeros((n, n), R.dtype)
    if problem.intercept:  # R's first row holds the means, and the rest the centred columns
        shift = shift.at[0, 1:].set(R[0, 1:] / R[0, 0])
    outer = jnp.diag(problem.outer) if problem.outer.ndim == 1 else problem.outer
    stack = jnp.vstack([jnp.sqrt(problem.lam / problem.mass)[:, None] * outer, R - R[0, 0] * shift])
    norms = jnp.linalg.norm(stack, axis=0)
    noise = problem.noise + 50 * eps * jnp.linalg.norm(R, axis=0)
    varies = norms > noise
    norms = jnp.where(varies, norms, 1)
    _, sizes, turn = jnp.linalg.svd(stack * varies / norms, full_matrices=False)
    seen = sizes > abs(turn) @ (varies * noise / norms) + 50 * eps * sizes[0]
    directions = (jnp.eye(n) - shift) @ (turn / norms).T
    span = directions * jnp.where(seen, 1 / sizes, 0)
    back = (sizes * seen)[:, None] * turn * norms @ (jnp.eye(n) + shift)
    # Leave good coordinates alone: rotating would smear one column's outlier over the others.
    good = (jnp.sum(sizes > 1e-3) == varies.sum()) & (seen.sum() == varies.sum())
    good &= jnp.all(abs(shift[0]) * varies < 10 * norms)
    same = jnp.diag(varies).astype(R.dtype)
    return Frame(jnp.where(good, same, span), jnp.where(good, same, back), directions, sizes * seen)


def term_span(J: Objective, kept: np.ndarray) -> np.ndarray:
    """Orthonormal directions of β that leave θ at zero for every term not marked as `kept`."""
    if J.to_basis.mix.ndim == 1:
        return np.diag(kept * 1.0)
    columns = J.to_basis.mix[:, kept]
    order = np.argsort(-abs(columns / abs(columns).max(0)).max(1), kind="stable")  # as in row_span
    span = np.zeros((J.size, J.size))
    span[order, : kept.sum()] = np.linalg.qr(columns[order])[0]
    return span


def row_span(problem: Problem) -> np.ndarray:
    """With far more columns than rows: the few directions of x in which the minimum lies.

    They are the intercept and the rows themselves, divided by λ where there is a penalty and
    by the variance where there is none. The latter picks the smallest standardised θ.
    """
    first, w = int(problem.intercept), np.asarray(problem.weights)
    outer = problem.outer[(slice(first, None),) * problem.outer.ndim]

    def undo_outer(v: np.ndarray, trans: int) -> np.ndarray:
        if outer.ndim == 1:
            return v / outer[:, None]
        return scipy.linalg.solve_triangular(outer, v, trans)

    raw = undo_outer(np.asarray(problem.terms)[w > 0, first:].T, 1)  # a row for each entry of θ
    w, lam, spans = w[w > 0] / w.sum(), problem.lam[first:], []
    terms = raw - first * (raw @ w)[:, None]
    spread = np.sqrt(terms**2 @ w)
    varies = spread > 1e-14 * abs(raw).max(1)
    for part in filter(np.any, [varies & (lam > 0), varies & (lam == 0)]):
        root = np.where(lam > 0, np.sqrt(lam), spread)
        # Householder QR is accurate in every row if the largest rows come first.
        order = np.flatnonzero(part)[np.argsort(-spread[part] / root[part], kind="stable")]
        U = terms[order] / spread[order, None]
        if not lam[part].any():  # without a penalty, a direction that is only rounding must go
            U, sizes, _ = np.linalg.svd(U, full_matrices=False)
            U = U[:, sizes > 1e-12 * sizes[0]]
        U = np.linalg.qr(U * (spread[order] / root[order])[:, None])[0]
        spans.append(np.zeros((len(lam), U.shape[1])))
        spans[-1][order] = U / root[order, None]
    span = undo_outer(np.hstack([*spans, np.zeros((len(lam), 1))]), 0)
    span = np.pad(span, ((first, 0), (first, -(span.shape[1] + first) % 32)))  # few shapes
    span[:first, :first] = 1
    return span
