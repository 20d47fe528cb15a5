"""The penalty (1/2m) Σ λⱼθⱼ², as a function of the coordinates β that the rows are stored in."""

from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from jaxml import costs
from jaxml.runtime.arrays import Array, namespace, plus_diagonal
from jaxml.runtime.precision import precise


@cache
def _curvature() -> float:
    """The penalty is quadratic, so this one number from autodiff gives its slope everywhere."""
    with precise():
        return float(jax.jit(jax.grad(jax.grad(costs.ridge)))(1.0))


class Penalty(NamedTuple):
    """The penalties of a batch of fits, laid out as (sets, variants)."""

    lam: Array  # (sets, variants, entries)
    mass: Array  # (sets, 1, 1): m
    to_theta: Array  # β to θ: (sets or 1, entries, terms), or (terms,) for a diagonal

    @property
    def is_diagonal(self) -> bool:
        return self.to_theta.ndim == 1

    @property
    def is_zero(self) -> bool:
        return isinstance(self.lam, np.ndarray) and not np.count_nonzero(self.lam)

    def theta(self, beta: Array) -> Array:
        return beta * self.to_theta if self.is_diagonal else beta @ self.to_theta.swapaxes(1, 2)

    def to_beta(self, gradient: Array) -> Array:
        """A gradient in θ as one in β."""
        return gradient * self.to_theta if self.is_diagonal else gradient @ self.to_theta

    def value(self, beta: Array) -> Array:
        return namespace(beta).vecdot(self.lam / self.mass, costs.ridge(self.theta(beta)))

    def slope(self, beta: Array) -> Array:
        """The gradient in θ."""
        return self._curvatures() * self.theta(beta)

    def added_to(self, hessians: Array) -> Array:
        """The Hessians in β with the penalty's own. A NumPy array may be changed in place."""
        if self.is_diagonal:
            return plus_diagonal(hessians, self._curvatures() * self.to_theta**2)
        matrices = self.to_theta[:, None]
        return hessians + (matrices.swapaxes(2, 3) * self._curvatures()[:, :, None]) @ matrices

    def root(self) -> Array:
        """For one fit, the rows (entries, terms) whose Gram matrix is the penalty's Hessian."""
        return (self.lam / self.mass)[0, 0, :, None] ** 0.5 * self.matrix()

    def matrix(self) -> Array:
        """For one fit, `to_theta` written out."""
        if self.is_diagonal:
            return self.to_theta * np.eye(len(self.to_theta), dtype=self.to_theta.dtype)
        return self.to_theta[0]

    def absolute(self) -> "Penalty":
        """The penalty without cancellation in θ, which bounds this one's rounding."""
        return self._replace(to_theta=abs(self.to_theta))

    def within(self, span: Array) -> "Penalty":
        """The same penalty over u, where β = span @ u."""
        if self.is_diagonal:
            return self._replace(to_theta=(self.to_theta[:, None] * span)[None])
        return self._replace(to_theta=self.to_theta @ span)

    def of(self, sets: slice, variants: slice) -> "Penalty":
        is_shared = self.is_diagonal or len(self.to_theta) == 1
        to_theta = self.to_theta if is_shared else self.to_theta[sets]
        return Penalty(lam=self.lam[sets, variants], mass=self.mass[sets], to_theta=to_theta)

    def _curvatures(self) -> Array:
        return self.lam if self.is_zero else self.lam * (_curvature() / self.mass)
