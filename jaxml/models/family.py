"""What a model is: a loss, its hand formulas, a hypothesis, and facts that solvers may use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.costs import RowLoss
from jaxml.runtime import plan, programs
from jaxml.runtime.arrays import Array

HandFormula: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Derivatives(NamedTuple):
    """Each row's loss, and its first and second derivatives in z."""

    value: Array
    slope: Array
    curvature: Array


@jax.tree_util.register_static
@dataclass(frozen=True)
class Loss:
    """loss(z, y) in jax.numpy. It is all that a compiled program knows of a model."""

    function: RowLoss
    is_finite: bool  # wherever z is, so that a weight of zero is enough to remove a row

    def on_rows(self, w: Array) -> RowLoss:
        """The loss, made harmless on rows of weight zero, where a user's may well be infinite."""
        if self.is_finite:
            return self.function
        return lambda z, y: jnp.where(w > 0, self.function(jnp.where(w > 0, z, 0), y), 0)

    def derivatives(self, z: Array, y: Array, w: Array) -> Derivatives:
        """By autodiff, for arrays of NumPy or JAX. y and w broadcast against z."""
        if not isinstance(z, np.ndarray):
            return differentiate(self.on_rows(w), z, y)
        found = self._by_compiled_program(z, y)
        if self.is_finite:
            return Derivatives(*found)
        return Derivatives(*(np.where(w > 0, part, 0) for part in found))

    def _by_compiled_program(self, z: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """A function of z alone needs no program for each shape: it takes flat stretches."""
        length = plan.loss_length(z.size)
        flat_z, flat_y = pairs = np.empty((2, length * -(-z.size // length)))
        flat_z[: z.size].reshape(z.shape)[...] = z
        flat_y[: z.size].reshape(z.shape)[...] = y
        pairs[:, z.size :] = 0
        program = programs.program(
            _stretch, (self, length), is_small=plan.is_small_program(2 * length)
        )
        if z.size <= length:
            found = map(np.asarray, program(self, flat_z, flat_y))
        else:
            stretches = zip(flat_z.reshape(-1, length), flat_y.reshape(-1, length), strict=True)
            parts = [program(self, *stretch) for stretch in stretches]
            found = map(np.concatenate, zip(*parts, strict=True))
        return [part[: z.size].reshape(z.shape) for part in found]


def differentiate(loss: RowLoss, z: Array, y: Array) -> Derivatives:
    """Each row's loss depends on its own z alone, so a sum's gradient holds every row's slope."""

    def total(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = loss(z, jnp.broadcast_to(y, z.shape))
        return values.sum(), values

    slopes = jax.grad(total, has_aux=True)
    slope, curvature, value = jax.jvp(slopes, (z,), (jnp.ones_like(z),), has_aux=True)
    return Derivatives(value=value, slope=slope, curvature=curvature)


def _stretch(loss: Loss, z: Array, y: Array) -> tuple[Array, ...]:
    return tuple(differentiate(loss.function, z, y))


@dataclass(frozen=True, kw_only=True)
class Family:
    """One kind of model, such as linear or logistic regression."""

    name: str
    loss: Loss
    hand_loss: HandFormula | None = None  # from `formulas`; a user's loss has none
    hand_slope: HandFormula | None = None  # d loss / dz
    hypothesis: Callable[[np.ndarray], np.ndarray] | None = None  # of a user's loss
    has_classes: bool = False  # y holds two labels, which become 0 and 1

    # Facts for solvers. The defaults claim nothing.
    implies_variance: bool = False  # the loss is a negative log-likelihood, but for a scale
    is_convex: bool = False
    is_quadratic: bool = False  # (z − y)² / 2, so that rows compress exactly
    most_curvature: float | None = None  # a bound on d² loss / dz²
    can_run_off: bool = True  # a row's loss may fall for ever as its z grows, or as it falls
