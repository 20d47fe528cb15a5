"""A plain function for descent: θ stays a pytree of its own precision, and J may take rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax

from jaxml.columns import inputs
from jaxml.objective.parameters import Starts, Tree, take
from jaxml.objective.plain import traced_cost
from jaxml.runtime import plan
from jaxml.runtime.arrays import Array
from jaxml.runtime.tracing import Traced


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Trainable:
    """It answers to the same methods as a `TracedCost`, all of them traceable."""

    function: Traced  # of (θ's floats, its fixed arrays, a batch)
    data: Tree  # arrays with a row for each example, or None
    fixed: list[Array]  # of the run at hand
    rows_at_once: int | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, J: Callable[..., Any], starts: Starts, data: Tree) -> "Trainable":
        def function(theta: Tree, fixed: list[Array], batch: Tree) -> Array:
            whole = starts.whole(theta, fixed)
            return J(whole) if batch is None else J(whole, batch)

        theta, fixed = take((starts.theta, starts.fixed), 0)
        traced = traced_cost(function, theta, fixed, data, x64=starts.x64)
        return cls(function=traced, data=data, fixed=[])

    @property
    def length(self) -> int:
        return len(jax.tree.leaves(self.data)[0])

    @property
    def work(self) -> int:
        """A cautious guess, which keeps the steps between two looks at Ctrl-C few."""
        return max(2 * self.function.work, 2**18)

    @property
    def numbers(self) -> int:
        """About how many one gradient holds at a time. Most that it touches are soon dropped."""
        return self.function.work // 8 + 1

    def measured_on(self, data: Tree) -> "Trainable":
        """The function on rows where only its value is wanted, so that they can come in parts."""
        other = replace(self, data=data)
        at_once = plan.rows_measured_at_once(other.length, self.numbers / self.length)
        return replace(other, rows_at_once=at_once if at_once < other.length else None)

    def mini_batch(self, index: Array, rows: int) -> "Trainable":
        return replace(self, data=take(self.data, index), rows_at_once=None)

    def value(self, theta: Tree, runs: int = 1) -> Array:
        def on(batch: Tree) -> Array:
            return self.function(theta, self.fixed, batch)

        if self.rows_at_once is None:
            return on(self.data)
        count, left = divmod(self.length, self.rows_at_once)
        even = take(self.data, slice(left, None))
        parts = jax.tree.map(lambda a: a.reshape(count, self.rows_at_once, *a.shape[1:]), even)
        mean = jax.lax.map(on, parts).sum() * (self.rows_at_once / self.length)
        if left:
            mean += on(take(self.data, slice(left))) * (left / self.length)
        return mean

    def mean_loss(self, theta: Tree, runs: int = 1) -> Array:
        return self.value(theta)

    def value_and_gradient(self, theta: Tree, runs: int = 1) -> tuple[Array, Tree]:
        return jax.value_and_grad(self.value)(theta)


def checked_rows(name: str, data: Tree, like: Tree = None) -> Tree:
    """Arrays with a row for each example, sent to the device once. JAX's stay where they are."""
    named, structure = jax.tree.flatten_with_path(data)
    if not named:
        raise ValueError(f"{name} holds no arrays")
    if like is not None and structure.num_leaves != len(jax.tree.leaves(like)):
        raise ValueError(f"{name} must be laid out like data, {jax.tree.structure(like)}")
    arrays = {}
    for path, leaf in named:
        label = name + jax.tree_util.keystr(path)
        if not isinstance(leaf, jax.Array):
            leaf = jax.device_put(inputs.numbers(label, leaf).view())  # with no stale float32 copy
        if leaf.ndim == 0 or len(leaf) == 0:
            raise ValueError(
                f"{label} has no rows; {name} holds arrays with a row for each example"
            )
        arrays[label] = leaf
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{label} has {len(array)} rows" for label, array in arrays.items())
        raise ValueError(f"the arrays in {name} must have the same length, but {lengths}")
    if like is None:
        return structure.unflatten(arrays.values())
    for (label, array), other in zip(arrays.items(), jax.tree.leaves(like), strict=True):
        if array.shape[1:] != other.shape[1:]:
            raise ValueError(
                f"{label} has rows of shape {array.shape[1:]}, but data's have {other.shape[1:]}"
            )
    return structure.unflatten(arrays.values())
