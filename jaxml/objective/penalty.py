"""The penalty (1/m) Σ (λⱼθⱼ²/2 + l1ⱼ|θⱼ|), as a function of the β that the rows are stored over.

Its slope and Hessian are those of the smooth part. Solvers treat the corners of |θⱼ| themselves.
"""

from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from jaxml import costs
from jaxml.columns.features import times
from jaxml.objective.levels import Evening
from jaxml.runtime.arrays import Array, each_class, namespace, plus_diagonal
from jaxml.runtime.precision import precise


@cache
def _curvature() -> float:
    """The penalty is quadratic, so this one number from autodiff gives its slope everywhere."""
    with precise():
        return float(jax.jit(jax.grad(jax.grad(costs.ridge)))(1.0))


class Penalty(NamedTuple):
    """The penalties of a batch of fits, laid out as (sets, variants). Classes share them."""

    lam: Array  # (sets, variants, entries)
    mass: Array  # (sets, 1, 1): m
    to_theta: Array  # β to θ: (entries, terms), or (terms,) for a diagonal
    evening: Evening | None = None  # U, where λ acts on Uθ
    l1: Array | None = None  # like lam

    @property
    def is_diagonal(self) -> bool:
        return self.to_theta.ndim == 1 and self.evening is None

    @property
    def has_ridge(self) -> bool:
        return not isinstance(self.lam, np.ndarray) or bool(np.count_nonzero(self.lam))

    @property
    def is_penalised(self) -> Array:
        """For each fit and entry."""
        return self.lam > 0 if self.l1 is None else (self.lam > 0) | (self.l1 > 0)

    def theta(self, beta: Array) -> Array:
        """θ as λ acts on it."""
        theta = times(self.to_theta, beta)
        return theta if self.evening is None else self.evening(theta)

    def to_beta(self, gradient: Array) -> Array:
        """A gradient in that θ as one in β."""
        if self.evening is not None:
            gradient = self.evening.transposed()(gradient)
        return times(self.to_theta.T, gradient)

    def value(self, beta: Array) -> Array:
        vecdot, theta = namespace(beta).vecdot, self.theta(beta)
        ridge = vecdot(each_class(self.lam / self.mass, theta), costs.ridge(theta))
        if self.l1 is None:
            return ridge
        theta = times(self.to_theta, beta)
        return ridge + vecdot(each_class(self.l1 / self.mass, theta), costs.lasso(theta))

    def slope(self, beta: Array) -> Array:
        """The gradient in θ."""
        theta = self.theta(beta)
        return each_class(self._curvatures(), theta) * theta

    def corners(self, beta: Array) -> Array:
        """With a diagonal `to_theta`, what multiplies each |βⱼ| in J."""
        assert self.l1 is not None
        return each_class(self.l1 / self.mass * abs(self.to_theta), beta)

    def added_to(self, hessians: Array) -> Array:
        """The Hessians in β with the penalty's own. A NumPy array may be changed in place."""
        if not self.has_ridge:
            return hessians
        if self.is_diagonal:
            entries = self._curvatures() * self.to_theta**2
            return plus_diagonal(hessians, each_class(entries, hessians))
        matrices = self._matrices()[:, None]
        own = (matrices.swapaxes(2, 3) * self._curvatures()[:, :, None]) @ matrices
        classes = np.eye(hessians.shape[-1] // own.shape[-1], dtype=own.dtype)
        return hessians + namespace(own).kron(classes, own)

    def about_diagonal(self) -> Array:
        """For one fit with a diagonal `to_theta`, that of the Hessian, or a little more."""
        ratios = 1 if self.evening is None else self.evening.diagonal[0, 0]
        return self._curvatures()[0, 0] * (ratios * self.to_theta) ** 2

    def root(self) -> Array:
        """For one fit, the rows (entries, terms) whose Gram matrix is the penalty's Hessian."""
        return (self.lam / self.mass)[0, 0, :, None] ** 0.5 * self.matrix()

    def matrix(self) -> Array:
        """For one fit, the map of `theta` written out."""
        return self._matrices()[0]

    def written_out(self) -> "Penalty":
        """With a matrix for `to_theta`."""
        return self.within(np.eye(self.to_theta.shape[-1], dtype=self.to_theta.dtype))

    def absolute(self) -> "Penalty":
        """The smooth part without cancellation in θ, which bounds this one's rounding."""
        evening = None if self.evening is None else self.evening.absolute()
        return self._replace(to_theta=abs(self.to_theta), evening=evening, l1=None)

    def within(self, span: Array) -> "Penalty":
        """The same penalty over u, where β = span @ u. A flat span lists entries of β."""
        if span.ndim == 1:
            return self.keeping(span)
        return self._replace(to_theta=times(self.to_theta, span.T).T)

    def keeping(self, terms: np.ndarray) -> "Penalty":
        """The penalty on those entries of β, with the others at zero."""
        if self.to_theta.ndim == 2:
            return self._replace(to_theta=self.to_theta[:, terms])
        return self._replace(
            lam=self.lam[..., terms],
            to_theta=self.to_theta[terms],
            evening=None if self.evening is None else self.evening.keeping(terms),
            l1=None if self.l1 is None else self.l1[..., terms],
        )

    def of(self, sets: slice, variants: slice) -> "Penalty":
        return self._replace(
            lam=self.lam[sets, variants],
            mass=self.mass[sets],
            evening=None if self.evening is None else self.evening.of_sets(sets),
            l1=None if self.l1 is None else self.l1[sets, variants],
        )

    def pooled(self) -> "Penalty":
        """One set, with about the mean penalty of all."""
        return self._replace(
            lam=(self.lam / self.mass).mean(0, keepdims=True),
            mass=np.ones((1, 1, 1)),
            evening=None if self.evening is None else self.evening.of_sets(slice(1)),
            l1=None if self.l1 is None else (self.l1 / self.mass).mean(0, keepdims=True),
        )

    def _matrices(self) -> Array:
        """(sets or 1, entries, terms)."""
        identity = np.eye(self.to_theta.shape[-1], dtype=self.to_theta.dtype)
        return self.theta(identity[None]).swapaxes(1, 2)

    def _curvatures(self) -> Array:
        return self.lam * (_curvature() / self.mass) if self.has_ridge else self.lam
