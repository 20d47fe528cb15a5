"""A user's plain function of a pytree θ, as a function of one flat vector."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxml.columns import inputs
from jaxml.runtime import tracing, widening
from jaxml.runtime.arrays import Array
from jaxml.runtime.precision import callers_x64
from jaxml.runtime.tracing import Traced


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """How a pytree θ lies in a flat vector."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def tree(self, flat: Array) -> Any:
        """The pytree of a flat θ. Leading axes, such as steps, stay on every leaf."""
        leaves, start = [], 0
        for shape in self.shapes:
            stop = start + int(np.prod(shape))
            leaves.append(flat[..., start:stop].reshape(flat.shape[:-1] + shape))
            start = stop
        return jax.tree.unflatten(self.structure, leaves)

    @staticmethod
    def flat(tree: Any) -> jax.Array:
        return ravel_pytree(tree)[0]

    @property
    def names(self) -> list[str]:
        numbered = jax.tree.unflatten(self.structure, range(len(self.shapes)))
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(numbered)]
        return [
            f"theta{path}{list(index) or ''}"
            for path, shape in zip(paths, self.shapes, strict=True)
            for index in np.ndindex(shape)
        ]


@jax.tree_util.register_static
@dataclass(frozen=True)
class PlainFunction:
    """It answers to the same methods as a `TracedCost`, all of them traceable."""

    function: Traced
    layout: Layout

    @classmethod
    def of(
        cls, function: Callable[[Any], Any], flat: np.ndarray, layout: Layout
    ) -> "PlainFunction":
        return cls(function=traced_cost(function, layout.tree(flat)), layout=layout)

    def value(self, x: Array, runs: int = 1) -> Array:
        return self.function(self.layout.tree(x))

    def value_and_gradient(self, x: Array, runs: int = 1) -> tuple[Array, Array]:
        return jax.value_and_grad(self.value)(x)


def traced_cost(function: Callable[..., Any], *arguments: Any, x64: bool = True) -> Traced:
    """A user's J, checked to return one number, and known by its value and gradient in the first
    argument. Every plain function passes through here."""

    if x64:
        function = partial(_in_float64, function, callers_x64())

    def checked(*arguments: Any) -> Any:
        value = function(*arguments)
        is_number = isinstance(value, float) or getattr(value, "shape", None) == ()
        if not is_number or not jnp.issubdtype(jnp.result_type(value), jnp.floating):
            raise ValueError(f"J must return one real number, not {jax.eval_shape(lambda: value)}")
        return value

    traced = tracing.trace("J", jax.value_and_grad(checked), *arguments, x64=x64)[0]
    return replace(traced, function=function)


def _in_float64(function: Callable[..., Any], x64: bool, *arguments: Any) -> Any:
    """The function as a user whose setting is `x64` runs it, but with every float widened."""
    examples = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), arguments)
    return widening.widen(function, *examples, x64=x64)(*arguments)


def as_point(point: Any, name: str) -> Any:
    """A plain function's θ, in which a list of numbers is a vector."""
    if point is None:
        raise ValueError(f"a plain function needs a starting point: pass {name}=")
    if isinstance(point, list) and all(isinstance(entry, int | float) for entry in point):
        return np.array(point)  # [0, 0] means a vector far more often than two scalar leaves
    return point


def require_function(J: object) -> None:
    if not callable(J):
        raise ValueError(f"J must be a cost or a function of theta, not {type(J).__name__}")


def flat_point(point: Any, name: str, size: int | None = None) -> tuple[np.ndarray, Layout]:
    """A checked θ as a flat vector, with its layout. Given a cost's `size`, θ defaults to zero."""
    if size is not None:
        point = np.zeros(size) if point is None else inputs.numbers(name, point)
        if point.shape != (size,):
            raise ValueError(f"{name} must have shape ({size},), not {point.shape}")
    else:
        point = as_point(point, name)
    leaves, structure = jax.tree.flatten(point)
    leaves = [inputs.numbers(name, leaf).astype(float) for leaf in leaves]
    if not sum(leaf.size for leaf in leaves):
        raise ValueError(f"{name} holds no numbers")
    flat = inputs.finite(name, np.concatenate([leaf.ravel() for leaf in leaves]))
    return flat, Layout(structure=structure, shapes=tuple(leaf.shape for leaf in leaves))


def plain_function(J: Any, point: Any, name: str) -> tuple[PlainFunction, np.ndarray]:
    """A user's function and starting point, checked."""
    require_function(J)
    flat, layout = flat_point(point, name)
    return PlainFunction.of(J, flat, layout), flat
