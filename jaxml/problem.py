"""A cost as the solvers see it: arrays on a device, with its derivatives from autodiff."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from jaxml import costs, devices, losses
from jaxml.columns import inputs
from jaxml.columns.features import Map, times
from jaxml.objective import Objective

STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """J as a function of the solver's own x: z = terms @ basis @ inner(x), and θ = outer @ x.

    A batch has `lam` of shape (sets, variants, n), with `weights` and `mass` for each set:
    folds × λ, say. Its sets share `terms` and `y`, or bring their own.
    """

    terms: Any
    y: Any
    weights: Any
    mass: Any
    lam: Any
    outer: Any  # a matrix or a diagonal; only the penalty uses θ, so θ₀ need not be right
    noise: Any  # how much of each column may be rounding in the input
    inner: Map | None
    basis: Any
    loss: losses.Loss = field(metadata=STATIC)
    intercept: bool = field(metadata=STATIC)
    mesh: Mesh | None = field(metadata=STATIC)
    block: int = field(metadata=STATIC)  # how many numbers a block may hold for each run

    @classmethod
    def of(cls, J: Objective, rows: Any = None) -> "Problem":
        """J over β, where it is well conditioned. `rows` stand in for its terms, y and weights."""
        mesh = J.mesh if rows is None else None
        terms, y, w = rows or J.placed()
        arrays = terms, y, w, J.mass, J.penalties, J.to_theta.mix, J.noise, None, None
        return cls(*arrays, J.loss, J.features.intercept, mesh, devices.block_size(terms))

    def over_theta(self, J: Objective) -> "Problem":
        """The same problem over J's own θ, as gradient descent needs it."""
        return replace(self, inner=J.to_basis, outer=np.ones(J.size))

    @property
    def size(self) -> int:
        return self.outer.shape[-1]

    @property
    def work(self) -> int:
        """The multiplications in one pass over the rows."""
        return self.terms.shape[-2] * self.terms.shape[-1]

    def within(self, span: Any) -> "Problem":
        """The same cost over u, where x = span @ u."""
        moved = replace(self, outer=times(self.outer, span.T).T, noise=self.noise @ abs(span))
        if self.basis is None and (self.work <= 2**22 or self.terms.shape[-2] < self.size):
            return replace(moved, terms=self.terms @ span)
        return replace(moved, basis=span if self.basis is None else self.basis @ span)

    def lane(self) -> "Problem":
        """The problem with blocks that fit the cache of one core, to run beside others."""
        return replace(self, block=self.block // (32 if self.lam.ndim == 1 else 16))

    def split(self) -> list["Problem"]:
        """Parts of the rows, one for each lane, whose costs add up to this one."""
        if self.mesh or self.terms.ndim == 3 or self.work < 2**20:
            return [self]
        count = devices.lanes(self.terms)
        where = self.terms.device if isinstance(self.terms, Array) else None
        if count == 1:
            return [jax.device_put(self, where)]  # or a batch's weights would travel at every step
        whole, parts = replace(self.lane(), lam=self.lam / count), []
        terms, y, w = map(np.asarray, (self.terms, self.y, self.weights))  # views, on a CPU
        for i in range(count):
            rows = slice(i * len(y) // count, (i + 1) * len(y) // count)
            parts.append(replace(whole, terms=terms[rows], y=y[rows], weights=w[..., rows]))
        return jax.device_put(parts, where)

    def total(self, f: Callable[..., Any], runs: int = 1, combine: Any = jnp.add) -> Any:
        """Combine f(X, y, w) over blocks sized for `runs` numbers a row beside the terms."""

        def on_block(terms: Array, y: Array, w: Array) -> Any:
            return f(terms if self.basis is None else terms @ self.basis, y, w)

        wanted = max(self.block // (self.terms.shape[1] + runs), 64)
        arrays = self.terms, self.y, self.weights
        return devices.total(on_block, arrays, wanted, self.mesh, combine)

    def slope(self, x: Array, runs: int = 1, origin: Any = None) -> tuple[Array, Array]:
        """J and jax.grad of J. `origin` is the β and θ that x = 0 stands for."""
        return self.total(lambda *rows: jax.value_and_grad(self._share)(x, *rows, origin), runs)

    def value(self, x: Array, runs: int = 1) -> Array:
        return self.total(lambda X, y, w: self._share(x, X, y, w, None), runs)

    def _share(self, x: Array, X: Array, y: Array, w: Array, origin: Any) -> Array:
        """The cost of one block, with an even share of the penalty."""
        beta, theta = x if self.inner is None else self.inner(x), times(self.outer, x)
        if origin is not None:
            beta, theta = origin[0] + beta, origin[1] + theta
        lam = self.lam * (len(X) / len(self.terms))
        return costs.cost(self.loss.on_rows(w), jnp.inner(beta, X), y, w, theta, lam, self.mass)

    def row_derivatives(self, z: Any, y: Any, w: Any) -> tuple[Array, Array]:
        """w·loss′ / m and w·loss″ / m for each row, by differentiating the cost in z."""
        none, loss = jnp.zeros(()), self.loss.on_rows(w)
        first = jax.grad(lambda z: costs.cost(loss, z, y, w, none, none, self.mass))
        return jax.jvp(first, (z,), (jnp.ones_like(z),))

    def curvature(self, x: Array, runs: int = 1) -> Array:
        """The Hessian: XᵀDX with D the second derivative of each row's loss, and the penalty's."""

        def on_block(X: Array, y: Array, w: Array) -> Array:
            return (X * self.row_derivatives(jnp.inner(x, X), y, w)[1][:, None]).T @ X

        # Many columns make the product itself the large array, so then blocks may be as long.
        roomy = replace(self, block=max(self.block, 2 * runs * self.size**2))
        hessian, lam = roomy.total(on_block, (runs - 1) * self.size), self.lam / self.mass
        if self.outer.ndim == 1:
            return hessian + jnp.diag(lam * self.outer**2)
        return hessian + self.outer.T @ (lam[:, None] * self.outer)

    def pick(self, sets: Any, variants: Any) -> "Problem":
        """One problem of a batch, or with slices a smaller batch."""
        own = {"terms": self.terms[sets], "y": self.y[sets]} if self.terms.ndim == 3 else {}
        lam = self.lam[sets, variants]
        return replace(self, weights=self.weights[sets], mass=self.mass[sets], lam=lam, **own)


def batched(f: Callable[..., Any]) -> Callable[..., Any]:
    """Let f(problem, x, runs=…) take a batch of problems too, with an x for each."""

    @wraps(f)
    def on_batch(problem: Any, x: Any, **options: Any) -> Any:
        if not isinstance(problem, Problem) or problem.lam.ndim == 1:
            return f(problem, x, runs=1, **options)
        shared, rows = jax.tree.map(lambda _: None, problem), 0 if problem.terms.ndim == 3 else None
        sets = replace(shared, terms=rows, y=rows, weights=0, mass=0, lam=0)
        runs = problem.lam.shape[0] * problem.lam.shape[1]
        variants = jax.vmap(lambda p, x: f(p, x, runs=runs, **options), (replace(shared, lam=0), 0))
        return jax.vmap(variants, (sets, 0))(problem, x)

    return on_batch


@jax.tree_util.register_static
@dataclass(frozen=True)
class Plain:
    """A user's function of a pytree θ. It answers to the same methods as a Problem."""

    function: losses.Traced

    @property
    def work(self) -> int:
        """A cautious guess, which keeps the steps between two looks at Ctrl-C few."""
        return max(16 * self.function.work, 2**20)

    def value(self, x: Any, runs: int = 1) -> Array:
        return self.function(x)

    def slope(self, x: Any, runs: int = 1) -> tuple[Array, Any]:
        return jax.value_and_grad(self.function)(x)

    def curvature(self, x: Array, runs: int = 1) -> Array:
        return jax.hessian(self.function)(x)


@partial(jax.jit, compiler_options=devices.WIDE_VECTORS)
@batched
def _slope(problem: Problem, point: Any, runs: int) -> tuple[Array, Array]:
    return problem.slope(point[0], runs, point[1])


def slope_of(parts: list[Problem], x: np.ndarray, origin: Any = None) -> Any:
    """J and its gradient for a problem or a batch that has been `split`."""
    shares = devices.side_by_side(lambda part: _slope(part, (x, origin)), parts)
    return shares[0] if len(parts) == 1 else tuple(np.sum(s, 0) for s in zip(*shares, strict=True))


@jax.jit
def _values(target: Problem | Plain, points: Any) -> Array:
    return jax.vmap(lambda x: target.value(x, len(points)))(points)


def values(target: Problem | Plain, points: np.ndarray) -> np.ndarray:
    """J at each of any number of points, a few at a time."""
    step = min(len(points), 128)
    some = np.resize(points, (-(-len(points) // step), step, points.shape[1]))
    with devices.precise():
        return np.concatenate([_values(target, part) for part in some])[: len(points)]


@dataclass(frozen=True)
class Layout:
    """How a pytree θ lies in a flat vector."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def tree(self, flat: Any) -> Any:
        """The pytree of a flat θ. Leading axes, such as steps, stay on every leaf."""
        ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self.shapes)])
        parts = zip(ends[:-1], ends[1:], self.shapes, strict=True)
        leaves = [flat[..., a:b].reshape(flat.shape[:-1] + shape) for a, b, shape in parts]
        return jax.tree.unflatten(self.structure, leaves)

    @staticmethod
    def flat(tree: Any) -> Array:
        return ravel_pytree(tree)[0]

    @property
    def names(self) -> list[str]:
        paths = jax.tree.leaves_with_path(
            jax.tree.unflatten(self.structure, range(len(self.shapes)))
        )
        return [
            f"theta{jax.tree_util.keystr(path)}{list(index) or ''}"
            for (path, _), shape in zip(paths, self.shapes, strict=True)
            for index in np.ndindex(shape)
        ]


def starting_point(J: Any, point: Any, name: str) -> tuple[np.ndarray, Layout]:
    """A checked θ as a flat vector, with its layout. An Objective's θ defaults to zero."""
    if isinstance(J, Objective):
        point = np.zeros(J.size) if point is None else inputs.numbers(name, point)
        if point.shape != (J.size,):
            raise ValueError(f"{name} must have shape ({J.size},), not {point.shape}")
    elif not callable(J):
        raise ValueError(f"J must be a cost or a function of theta, not {type(J).__name__}")
    elif point is None:
        raise ValueError(f"a plain function needs a starting point: pass {name}=")
    elif isinstance(point, list) and all(isinstance(v, int | float) for v in point):
        point = np.array(point)  # [0, 0] means a vector far more often than two scalar leaves
    leaves, structure = jax.tree.flatten(point)
    leaves = [inputs.numbers(name, leaf).astype(float) for leaf in leaves]
    if not sum(leaf.size for leaf in leaves):
        raise ValueError(f"{name} holds no numbers")
    flat = inputs.finite(name, np.concatenate([leaf.ravel() for leaf in leaves]))
    return flat, Layout(structure, tuple(leaf.shape for leaf in leaves))


def plain(function: Any, flat: np.ndarray, layout: Layout) -> Plain:
    """A user's function, as a function of the flat θ."""
    traced, shape = losses.trace("J", function, layout.tree(flat))
    if getattr(shape, "shape", None) != () or shape.dtype.kind != "f":
        raise ValueError(f"J must return one real number, not {shape}")
    return Plain(losses.Traced(lambda x: traced(layout.tree(x)), (traced, layout), traced.work))
