"""A pytree θ as one flat float64 vector, with the leaves that are not floats held fixed."""

import sys
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.columns import inputs
from jaxml.results.gradient_check import Leaf


@dataclass(frozen=True)
class Parameters:
    """θ taken apart. "Its floats" are a list with an array for each of `leaves`."""

    structure: Any
    given: dict[Any, Any]  # every leaf by its path, fixed or not
    paths: list[Any]  # of the float leaves
    leaves: list[Leaf]
    floats: list[np.ndarray]  # in the precision that they came in

    @property
    def flat(self) -> np.ndarray:
        return np.concatenate([leaf.ravel().astype(float) for leaf in self.floats])

    def split(self, flat: Any) -> list[Any]:
        return [flat[leaf.entries].reshape(leaf.shape) for leaf in self.leaves]

    def tree(self, floats: list[Any]) -> Any:
        """θ with other floats."""
        leaves = self.given | dict(zip(self.paths, floats, strict=True))
        return jax.tree.unflatten(self.structure, leaves.values())

    def floats_of(self, gradient: Any) -> list[Any]:
        """What a formula returned for each float leaf. For the fixed ones it may say anything."""
        if self.paths == [()] and isinstance(gradient, list | tuple):
            traced = any(isinstance(entry, jax.Array) for entry in jax.tree.leaves(gradient))
            gradient = jnp.asarray(gradient) if traced else inputs.array("formula", gradient)
        found = dict(jax.tree.leaves_with_path(gradient))
        for path, leaf in zip(self.paths, self.leaves, strict=True):
            if path not in found or np.shape(found[path]) != leaf.shape:
                instead = f"shape {np.shape(found[path])}" if path in found else "nothing"
                raise ValueError(
                    f"formula must return theta's structure and shape: {leaf.name} has shape"
                    f" {leaf.shape}, and the formula gives {instead} for it"
                )
            if np.iscomplexobj(found[path]):
                raise ValueError(
                    f"formula returns complex numbers for {leaf.name}, but the gradient of a"
                    " real J is real"
                )
        for path in found.keys() - self.given.keys():
            raise ValueError(f"formula must return theta's structure, which has no {_name(path)}")
        return [found[path] for path in self.paths]


def take_apart(theta: Any) -> Parameters:
    """Check θ and find its floats."""
    if isinstance(theta, list) and all(isinstance(entry, int | float) for entry in theta):
        theta = np.array(theta, float)  # [0, 0] means a vector far more often than two leaves
    pairs, structure = jax.tree.flatten_with_path(theta)
    given = dict(pairs)
    settings = _equinox_settings(theta)
    for path, leaf in given.items():
        if _holds(leaf, jnp.complexfloating):
            raise ValueError(
                f"{_name(path)} holds complex numbers; pass their real and imaginary parts"
            )
    paths = [p for p, leaf in given.items() if _holds(leaf, jnp.floating) and p not in settings]
    floats = [inputs.array("theta", given[path]) for path in paths]
    if not paths:  # nothing else could be meant by a point such as (1, 2)
        paths = [path for path, leaf in given.items() if _holds(leaf, jnp.integer)]
        floats = [inputs.array("theta", given[path]).astype(float) for path in paths]
    leaves, start = [], 0
    for path, array in zip(paths, floats, strict=True):
        inputs.finite(_name(path), array.astype(float))
        leaves.append(Leaf(name=_name(path), shape=array.shape, start=start))
        start += array.size
    if start == 0:
        raise ValueError("theta holds no numbers")
    return Parameters(structure=structure, given=given, paths=paths, leaves=leaves, floats=floats)


def _name(path: Any) -> str:
    return f"theta{jax.tree_util.keystr(path)}"


def _holds(leaf: Any, kind: Any) -> bool:
    if isinstance(leaf, jax.Array):
        return jnp.issubdtype(leaf.dtype, kind)
    numeric = isinstance(leaf, int | float | complex) or hasattr(leaf, "__array__")
    return numeric and jnp.issubdtype(np.asarray(leaf).dtype, kind)


def _equinox_settings(theta: Any) -> set[Any]:
    """The paths of Python floats in Equinox modules: settings, such as a dropout rate."""
    module = getattr(sys.modules.get("equinox"), "Module", ())
    parts = jax.tree.leaves_with_path(theta, is_leaf=lambda part: isinstance(part, module))
    return {
        (*outer, *inner)
        for outer, part in parts
        if isinstance(part, module)
        for inner, leaf in jax.tree.leaves_with_path(part)
        if type(leaf) is float
    }
