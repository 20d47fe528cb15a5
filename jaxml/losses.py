"""A model is a loss, its hand derivative, a hypothesis, and the traits that solvers may use."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxml import costs, formulas
from jaxml.devices import precise

ROWS = 7  # that a user's loss is traced on
LOSS = "loss(z, y), which is given a few rows at a time,"


@dataclass(frozen=True)
class Loss:
    """Compiled programs are keyed on a Loss, so the NumPy-side functions take no part in ==."""

    kind: str
    value: costs.RowLoss
    derivative: Callable[..., Any] | None = field(default=None, compare=False)
    hypothesis: Callable[..., Any] | None = field(default=None, compare=False)
    quadratic: bool = False  # (z − y)² / 2, so that rows compress exactly
    separable: bool = False  # falls for ever as (2y − 1)·z grows
    most_curvature: float | None = None  # the largest d² loss / dz², where known; implies convex

    def require_unchanged(self) -> None:
        """A program compiled now must not be filed under what a user's loss used to compute."""
        if isinstance(was := self.value, Traced):
            now = trace(LOSS, was.function, *np.ones((2, ROWS)))[0]
            if now.fingerprint[1] != was.fingerprint[1]:
                raise ValueError(
                    "loss closes over a value that has changed since J was built (or an array that"
                    " JAX has since cut to float32); build J again, or use functools.partial"
                )

    def on_rows(self, w: Any) -> costs.RowLoss:
        """The loss, made harmless on rows of weight zero, where a user's may well be infinite."""
        if self.most_curvature is not None:
            return self.value
        return lambda z, y: jnp.where(w > 0, self.value(jnp.where(w > 0, z, 0), y), 0)


SQUARED = Loss(
    "linear", costs.squared_loss, formulas.linear_error, quadratic=True, most_curvature=1
)
LOG = Loss("logistic", costs.log_loss, formulas.logistic_error, separable=True, most_curvature=0.25)


@dataclass(frozen=True)
class Traced:
    """A user's function, equal to another only while it computes the same thing.

    jit caches on the function object, so it would go on using the old value of a global or an
    array that the function closes over. The fingerprint changes when they do.
    """

    function: Callable[..., Any] = field(compare=False)
    fingerprint: tuple[Any, ...]
    work: int = field(default=0, compare=False)  # roughly, the numbers that one call touches

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def trace(name: str, function: Any, *args: Any) -> tuple[Traced, Any]:
    """The function with its fingerprint, and the shape of what it returns."""
    if not callable(function):
        raise ValueError(f"{name} must be a function, not {type(function).__name__}")
    try:
        with precise():
            program, shape = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*args)
    except jax.errors.JAXTypeError as error:
        raise ValueError(
            f"{name} must be written in jax.numpy, with jnp.where in place of `if`,"
            " so that JAX can differentiate it"
        ) from error
    except TypeError as error:
        raise ValueError(f"{name} cannot be called as jaxml calls it: {error}") from error
    digest = hashlib.sha1(re.sub(r"0x\w+", "", str(program)).encode())
    for constant in program.consts:
        if isinstance(constant, Tracer):
            raise ValueError(f"{name} closes over a traced value; call this outside jit and grad")
        is_key = jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    arrays = (v.aval for step in program.eqns for v in (*step.invars, *step.outvars))
    work = sum(getattr(array, "size", 1) for array in arrays)
    return Traced(function, (id(function), digest.digest()), work), shape


def users(loss: Any, derivative: Any, hypothesis: Any) -> Loss:
    for name, function in ("derivative", derivative), ("hypothesis", hypothesis):
        if function is not None and not callable(function):
            raise ValueError(f"{name} must be a function, not {type(function).__name__}")
    z = np.ones(ROWS)
    value, shape = trace(LOSS, loss, z, z)
    if getattr(shape, "shape", None) != z.shape or shape.dtype.kind != "f":
        raise ValueError(
            "loss(z, y) must return one real number per row, with no sum or mean,"
            f" but for {len(z)} rows it returned {shape}"
        )
    if derivative is not None:
        derivative = precise()(derivative)  # it may be written in jax.numpy
        with np.errstate(all="ignore"):
            if np.shape(derivative(z, z)) != z.shape:
                raise ValueError("derivative(z, y) must return one number per row")
    return Loss("custom", value, derivative, hypothesis)
