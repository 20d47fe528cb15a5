"""One block of rows, and the ways in which results from two blocks combine."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxml.runtime import plan
from jaxml.runtime.arrays import Array, namespace


class Block(NamedTuple):
    """Some rows, as NumPy or JAX arrays. A row of weight zero is absent.

    Many fits are made at once, laid out as (sets, variants): each set has its own weights, or
    even its own rows, and its variants differ in λ. Whatever the sets share lacks their axis.
    """

    x: Array  # (rows, terms) or (sets, rows, terms)
    y: Array  # (rows,) or (sets, 1, rows)
    w: Array  # (rows,) or (sets, 1, rows)

    def times(self, beta: Array) -> Array:
        """z = βᵀx for each fit and row: (sets, variants, terms) to (sets, variants, rows)."""
        return _product(beta, self.x.swapaxes(-1, -2))

    def total(self, values: Array) -> Array:
        """Σ w·value for each fit: (sets, variants, rows) to (sets, variants)."""
        return (
            np.vecdot(values, self.w)
            if isinstance(values, np.ndarray)
            else (values * self.w).sum(-1)
        )

    def sum_of_rows(self, factors: Array) -> Array:
        """Σ factor·x for each fit: (sets, variants, rows) to (sets, variants, terms)."""
        return _product(factors, self.x)

    def gram(self, factors: Array) -> Array:
        """Σ factor·xxᵀ for each fit: (sets, variants, rows) to (sets, variants, terms, terms)."""
        x, fits = self.x, factors.shape[:-1]
        rows, terms = x.shape[-2:]
        if x.ndim == 3:
            x = x[:, None]
        elif plan.worth_pairing(terms, math.prod(fits)):
            pairs = (x[:, :, None] * x[:, None, :]).reshape(rows, terms * terms)
            return _product(factors, pairs).reshape(*fits, terms, terms)
        elif isinstance(x, np.ndarray):  # one at a time, so that each stays in the cache
            grams = [_gram(x, row) for row in factors.reshape(-1, rows)]
            return np.array(grams).reshape(*fits, terms, terms)
        return (x.swapaxes(-1, -2) * factors[..., None, :]) @ x

    @property
    def matrix(self) -> Array:
        """x as (rows, terms), in a block of one set."""
        return self.x.reshape(self.x.shape[-2:])

    def within(self, span: Array | None) -> "Block":
        """The block in other coordinates: x @ span."""
        return self if span is None else self._replace(x=self.x @ span)

    def absolute(self) -> "Block":
        """The block with |x| for x, whose sums bound the rounding in this one's."""
        return self._replace(x=abs(self.x))


def _product(per_fit: Array, matrix: Array) -> Array:
    if matrix.ndim == 3 or per_fit.ndim < 3 or len(per_fit) == 1:
        return per_fit @ matrix
    sets, variants, inner = per_fit.shape  # NumPy would take a product for each set
    return (per_fit.reshape(sets * variants, inner) @ matrix).reshape(sets, variants, -1)


def _gram(x: np.ndarray, factors: np.ndarray) -> np.ndarray:
    if x.size < plan.NUMPY_BLOCK // 4 or not factors.min() >= 0:
        return (x.T * factors) @ x
    rooted = x * np.sqrt(factors)[:, None]
    return rooted.T @ rooted  # BLAS computes only half of a symmetric product


def row_lengths(x: Array) -> Array:
    """What levelling divides each row by: its largest entry, where that is above 1."""
    return abs(x).max(-1).clip(1)


def assemble(
    x: Array, y: Array, w: Array, counts: Array | None, basis: Array | None, levelled: bool
) -> Block:
    """The block that slices of a source's arrays stand for. `Rows` explains the last three."""
    if counts is not None:
        w = w * counts
    if levelled:
        x = x / row_lengths(x)[..., None]
        w = (w > 0).astype(x.dtype)
    if basis is not None:
        x = x @ basis
    return Block(x=x, y=y if y.ndim == 1 else y[:, None], w=w if w.ndim == 1 else w[:, None])


# A reduction may start from zeros, so combining with zeros must change nothing.
Combine: TypeAlias = Callable[[Array, Array], Array]


def add(first: Array, second: Array) -> Array:
    return first + second


def larger(first: Array, second: Array) -> Array:
    """For quantities that are not negative."""
    return namespace(first).maximum(first, second)


def triangle(*parts: Array) -> Array:
    """The square R of the parts' rows together, by Householder QR: RᵀR = Σ partᵀpart."""
    xp = namespace(parts[0])
    R = xp.linalg.qr(xp.concatenate(parts), mode="r")
    return xp.pad(R, ((0, R.shape[1] - len(R)), (0, 0))) if len(R) < R.shape[1] else R
