"""From columns to terms, without losing digits.

The model is written over the raw terms 1, a, b, a², ab, …, but raw powers of a timestamp have
lost their information once rounded. So rows are stored as the same products of *centred* columns,
which span the same functions: the basis. Three vectors describe one model: β over the basis,
θ over the scaled terms, and the coefficients over the raw terms. A `Map` turns one into another.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from jaxml.columns.frames import Columns

MAX_TERMS = 10_000  # of a polynomial, whose maps are dense; plain columns have no limit
MAX_DEGREE = 100


class Map(NamedTuple):
    """A linear map: `mix` (a matrix, or just its diagonal), then `offset`·v added to entry 0."""

    mix: Any
    offset: Any

    def __call__(self, v: Any) -> Any:
        first = np.arange(v.shape[-1]) == 0
        return times(self.mix, v) + first * (v @ self.offset)[..., None]

    def transposed(self, v: Any) -> Any:
        return times(self.mix.T, v) + v[..., :1] * self.offset


def times(mix: Any, v: Any) -> Any:
    """mix @ v along v's last axis, where a flat `mix` is a diagonal."""
    return v * mix if mix.ndim == 1 else v @ mix.T


@lru_cache(16)
def monomials(columns: int, degree: int, intercept: bool) -> dict[tuple[int, ...], int]:
    """Each term's position, keyed by its factors: (), (0,), (1,), (0, 0), (0, 1), …"""
    degrees = range(0 if intercept else 1, degree + 1)
    terms = (t for d in degrees for t in combinations_with_replacement(range(columns), d))
    return {term: position for position, term in enumerate(terms)}


@dataclass(frozen=True, eq=False)
class Features:
    """The basis: all products, up to `degree`, of the columns (x − centre) / spread."""

    columns: Columns
    degree: int
    intercept: bool
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def learn(
        cls, sample: np.ndarray, columns: Columns, degree: int, intercept: bool
    ) -> "Features":
        count = math.comb(sample.shape[1] + min(degree, MAX_DEGREE), min(degree, MAX_DEGREE))
        if degree > MAX_DEGREE or (degree > 1 and count > MAX_TERMS):
            raise ValueError(
                f"degree={degree} on {sample.shape[1]} columns gives too many terms to hold in"
                f" memory; the limits are {MAX_TERMS:,} terms and degree {MAX_DEGREE}"
            )
        ranked = np.sort(sample.T.astype(float))
        low, lower, centre, upper, high = ranked[:, (len(sample) - 1) * np.arange(5) // 4].T
        # Subtracting one of the column's own values and dividing by a power of two is exact
        # for whole numbers and timestamps, and leaves a constant column at exactly zero.
        width = np.where(upper > lower, upper - lower, high - low)
        if degree == 1:  # a shift can round small values, so make one only where it gains digits
            centre = np.where(abs(centre) > 2 * width, centre, 0.0)
        return cls(columns, degree, intercept, centre, np.ldexp(1.0, np.frexp(width)[1]))

    @property
    def terms(self) -> dict[tuple[int, ...], int]:
        return monomials(len(self.centre), self.degree, self.intercept)

    @property
    def names(self) -> tuple[str, ...]:
        names = self.columns.encoded
        taken = "intercept" in names

        def name(term: tuple[int, ...]) -> str:
            factors = (names[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items())
            return "*".join(factors) if term else "(intercept)" if taken else "intercept"

        if self.degree == 1:
            return (name(()),) * self.intercept + names
        return tuple(map(name, self.terms))

    def expand(self, X: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The basis at the rows of X."""
        out = np.empty((len(X), len(self.terms))) if out is None else out
        start, stop = int(self.intercept), self.intercept + X.shape[1]
        out[:, :start] = 1
        # With no intercept nothing could undo a shift, so each term keeps one factor uncentred.
        linear = out[:, start:stop]
        order = "F" if X.shape[1] < 12 else "K"  # NumPy likes long loops
        shifted = X
        if self.intercept and self.centre.any():
            shifted = np.subtract(X, self.centre, out=linear, order=order)
        np.multiply(shifted, 1 / self.spread, out=linear, order=order)
        if self.degree > 1:
            centred = (X - self.centre) / self.spread
            for columns, parents, factors in _products(X.shape[1], self.degree, self.intercept):
                np.multiply(out[:, parents], centred[:, factors], out=out[:, columns])
        return out

    def combine(self, X: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """expand(X) @ β, without writing out plain columns."""
        if self.degree > 1 or not self.intercept:
            return self.expand(X) @ beta
        return (X - self.centre) @ (beta[1:] / self.spread) + beta[0]

    def to_raw(self) -> Map:
        """β to the coefficients of the raw terms."""
        return self._substitution(1 / self.spread, -self.centre / self.spread)

    def from_raw(self) -> Map:
        """The coefficients of the raw terms to β."""
        return self._substitution(self.spread, self.centre)

    def _substitution(self, slope: np.ndarray, shift: np.ndarray) -> Map:
        """Multiply out every term after putting slope·x + shift in place of each column x."""
        terms = self.terms
        if self.degree == 1:
            if not self.intercept:
                return Map(slope, np.zeros_like(slope))
            return Map(np.concatenate([[1.0], slope]), np.concatenate([[0.0], shift]))
        lower = [term for term in terms if len(term) < self.degree]
        raised = [[terms[tuple(sorted((*t, j)))] for t in lower] for j in range(len(slope))]
        expansion = np.zeros((len(terms), len(terms)))
        for term, row in zip(terms, expansion, strict=True):
            if term and term[:-1] in terms:
                parent = expansion[terms[term[:-1]]]
                row[:] = shift[term[-1]] * parent
                row[raised[term[-1]]] += slope[term[-1]] * parent[: len(lower)]
            else:
                row[terms[term]] = slope[term[0]] if term else 1
        offset = np.zeros(len(terms))
        if self.intercept:
            offset[1:], expansion[1:, 0] = expansion[1:, 0], 0
        return Map(expansion.T, offset)

    def noise(self) -> np.ndarray:
        """How much of each basis column may be rounding in X itself."""
        column = np.finfo(float).eps * abs(self.centre) / self.spread
        if self.degree == 1:
            return np.concatenate([[0.0] * self.intercept, column])
        return np.array([column[list(term)].max(initial=0) for term in self.terms])


@lru_cache(16)
def _products(columns: int, degree: int, intercept: bool) -> list[tuple[slice, Any, Any]]:
    """For each degree above 1: where its terms go, and the term and column that make each."""
    terms, steps = monomials(columns, degree, intercept), []
    for d in range(2, degree + 1):
        new = [term for term in terms if len(term) == d]
        parents, factors = np.array([(terms[term[:-1]], term[-1]) for term in new]).T
        steps.append((slice(terms[new[0]], terms[new[-1]] + 1), parents, factors))
    return steps
