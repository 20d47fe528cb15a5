"""A plain function's θ for descent: the floats, which move, apart from the leaves that stay."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.columns import inputs
from jaxml.objective.plain import Layout, as_point
from jaxml.runtime import precision
from jaxml.runtime.arrays import Array

Tree: TypeAlias = Any  # a pytree of arrays


@dataclass(frozen=True, kw_only=True)
class Starts:
    """Where runs begin. Each array has a row for each start."""

    theta: Tree  # the floats, with None in place of the other leaves
    fixed: list[np.ndarray]  # arrays of integers, and the bits of keys
    example: Tree  # the whole first start, which also holds the leaves that are no arrays
    x64: bool  # whether to run in 64-bit mode

    @classmethod
    def of_vectors(cls, vectors: Sequence[np.ndarray]) -> "Starts":
        return cls(theta=np.stack(vectors), fixed=[], example=vectors[0], x64=True)

    @classmethod
    def of_trees(cls, points: Sequence[Tree]) -> "Starts":
        """The floats keep their precision. A Python float has none, so it follows the arrays."""
        points = [_with_floats(as_point(point, "init")) for point in points]
        leaves = jax.tree.leaves(points[0])
        types = [leaf.dtype for leaf in leaves if _is_float(leaf) and hasattr(leaf, "dtype")]
        is_wide = not types or np.dtype(float) in types

        def floats(*leaves: Any) -> np.ndarray | None:
            if not _is_float(leaves[0]):
                return None
            dtype = getattr(leaves[0], "dtype", float if is_wide else np.float32)
            values = [inputs.finite("init", inputs.array("init", leaf)) for leaf in leaves]
            return np.stack(values).astype(dtype, copy=False)

        of_each_start = zip(*map(jax.tree.leaves, points), strict=True)
        fixed = [np.stack([*map(_bits, same)]) for same in of_each_start if _is_fixed(same[0])]
        starts = cls(
            theta=jax.tree.map(floats, *points),
            fixed=fixed,
            example=points[0],
            x64=is_wide or precision.callers_x64(),
        )
        if starts.size == 0:
            raise ValueError("init holds no numbers")
        return starts

    @property
    def size(self) -> int:
        """How many numbers move."""
        return sum(leaf[0].size for leaf in jax.tree.leaves(self.theta))

    @property
    def dtype(self) -> np.dtype:
        """That of the rates, which must not widen θ."""
        is_wide = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(self.theta))
        return np.dtype(np.float64 if is_wide else np.float32)

    @property
    def eps(self) -> float:
        """The rounding of the narrowest float."""
        return max(float(jnp.finfo(leaf.dtype).eps) for leaf in jax.tree.leaves(self.theta))

    @property
    def layout(self) -> Layout:
        leaves, structure = jax.tree.flatten(self.theta)
        return Layout(structure=structure, shapes=tuple(leaf.shape[1:] for leaf in leaves))

    def whole(self, theta: Tree, fixed: Sequence[Array]) -> Tree:
        """One θ as the user's function takes it."""
        floats, arrays = iter(jax.tree.leaves(theta)), iter(fixed)

        def fill(example: Any) -> Any:
            if _is_float(example):
                return next(floats)
            if _is_key(example):
                return jax.random.wrap_key_data(
                    jnp.asarray(next(arrays)), impl=jax.random.key_impl(example)
                )
            return next(arrays) if _is_fixed(example) else example

        return jax.tree.map(fill, self.example)

    def stacked(self, thetas: Tree, starts: np.ndarray) -> Tree:
        """Whole θ along a leading axis, given the start that each came from."""

        def repeat(leaf: Any) -> Any:
            return np.full(len(starts), leaf) if isinstance(leaf, int) else leaf

        return jax.tree.map(repeat, self.whole(thetas, take(self.fixed, starts)))


def take(tree: Tree, index: int | slice | np.ndarray) -> Tree:
    """The same rows of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index, ...], tree)


def _with_floats(point: Tree) -> Tree:
    """Where nothing is a float, as in init=[0, 0], the integers are meant as floats."""
    point = jax.tree.map(_from_table, point)
    if any(map(_is_float, jax.tree.leaves(point))):
        return point
    return jax.tree.map(lambda leaf: inputs.numbers("init", leaf).astype(float), point)


def _from_table(leaf: Any) -> Any:
    """A column of a data frame, or the like, as an array."""
    if hasattr(leaf, "__array__") and not isinstance(leaf, jax.Array):
        return inputs.array("init", leaf)
    return leaf


def _is_float(leaf: Any) -> bool:
    if isinstance(leaf, complex) or _is_of_type(leaf, jnp.complexfloating):
        raise ValueError("init holds complex numbers")
    return isinstance(leaf, float) or _is_of_type(leaf, jnp.floating)


def _is_key(leaf: Any) -> bool:
    return _is_of_type(leaf, jax.dtypes.prng_key)


def _is_fixed(leaf: Any) -> bool:
    """Whether a leaf is an array that stays. Each seed may have its own."""
    return _is_key(leaf) or _is_of_type(leaf, jnp.integer) or _is_of_type(leaf, jnp.bool_)


def _is_of_type(leaf: Any, kind: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic) and jnp.issubdtype(
        leaf.dtype, kind
    )


def _bits(leaf: Array) -> np.ndarray:
    return inputs.array("init", jax.random.key_data(leaf) if _is_key(leaf) else leaf)
