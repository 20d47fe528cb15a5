"""The cost J with its data bound."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import Mesh

from jaxml import costs, devices, formulas, losses
from jaxml.columns import inputs
from jaxml.columns.features import Features, Map
from jaxml.columns.indexes import RowOrder
from jaxml.results.model import Model
from jaxml.runtime.threads import sum_of_blocks

jax.tree_util.register_dataclass(
    Features, ["centre", "spread"], ["columns", "intercept", "products"]
)
STATIC = ("loss", "scale", "classes", "where", "row_orders")


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Objective:
    """J(θ) = (1/m) [Σ w·loss(θᵀx, y) + (λ/2) Σ_{j≥1} θⱼ²], as an immutable pytree."""

    terms: np.ndarray  # the basis (see features.py), then rows of weight zero as padding
    y: np.ndarray
    weights: np.ndarray
    present: np.ndarray  # which of the caller's rows have a weight, and so are in `terms`
    mass: float  # m = Σw
    norms: np.ndarray  # the root mean square of each column of `terms`
    noise: np.ndarray  # how much of each column may be rounding in X itself
    lam: Any
    features: Features
    scales: np.ndarray  # what `scale` divides each term by
    to_basis: Map  # θ to β
    to_theta: Map  # β to θ
    loss: losses.Loss
    scale: str | None
    classes: tuple[Any, Any] | None
    where: Any  # a mesh, a device, or None for JAX's default
    row_orders: tuple[RowOrder, ...] = ()  # of the pandas objects that it was built from
    cache: dict[Any, Any] = field(default_factory=dict)  # of what the rows alone decide

    def __call__(self, theta: Any) -> jax.Array:
        """J(θ), in the caller's precision."""
        devices.one_host("J(theta)", self.mesh)
        J, theta = jax.tree.map(jnp.asarray, self), self._shaped(jnp.asarray(theta))
        with jax.default_matmul_precision("highest"):  # not TF32
            z = J.terms @ J.to_basis(theta)
        return costs.cost(J.loss.on_rows(J.weights), z, J.y, J.weights, theta, J.penalties, J.mass)

    def formula(self, theta: Any) -> np.ndarray:
        """The hand-derived gradient, in NumPy."""
        theta = self._shaped(inputs.numbers("theta", theta).astype(float))
        return self.by_hand(self.to_basis(theta), theta)[0]

    @np.errstate(invalid="ignore", over="ignore")  # a NaN fails the check that asked for it
    def by_hand(self, beta: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, float]:
        """The hand-derived gradient where θ is β over the basis, and the size of h − y there."""
        derivative, (terms, y, w) = self.loss.derivative, self.rows()
        if derivative is None:
            raise ValueError("this cost has no formula; give jaxml.custom its derivative=")

        def on_block(b: slice) -> np.ndarray:
            error = np.where(w[b] > 0, derivative(terms[b] @ beta, y[b]), 0.0)
            return np.concatenate(
                [formulas.error_sums(error, terms[b], w[b]), [w[b] * error @ error]]
            )

        with devices.together(self.mesh):
            own = sum_of_blocks(on_block, len(y), self.size // 4 + 1)
        total = np.add.reduce(devices.gather(own, self.mesh))
        sums = self.to_basis.transposed(total[:-1])
        return formulas.gradient(sums, theta, self.penalties, self.mass), np.sqrt(
            total[-1] / self.mass
        )

    def replace(self, *, lam: Any) -> "Objective":
        """The same cost with another λ, which may be traced. The data is shared."""
        return dataclasses.replace(self, lam=checked_lam(lam, self.features, self.mesh))

    @property
    def size(self) -> int:
        """The length of θ."""
        return self.terms.shape[1]

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each entry of θ."""
        return self.features.names

    @property
    def penalties(self) -> Any:
        """λⱼ for each entry of θ: zero for the intercept."""
        spared = int(self.features.intercept)
        if isinstance(self.lam, jax.Array):
            return jnp.zeros(self.size).at[spared:].set(self.lam)
        penalties = np.zeros(self.size)
        penalties[spared:] = self.lam
        return penalties

    @property
    def mesh(self) -> Mesh | None:
        return self.where if isinstance(self.where, Mesh) else None

    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """This host's terms, targets and weights, without the padding."""
        count = np.count_nonzero(self.present)
        return self.terms[:count], self.y[:count], self.weights[:count]

    def placed(self) -> tuple[Any, ...]:
        """The padded rows on the device. They are sent once, and a CPU uses them in place."""
        if self.where is None and self.terms.size <= 2**15:  # a call takes these quicker itself
            return self.terms.view(), self.y.view(), self.weights.view()
        where = self.where or jax.default_device.value
        if where not in self.cache:
            arrays = self.terms, self.y, self.weights
            self.cache[where] = tuple(devices.place(a, self.where) for a in arrays)
        return self.cache[where]

    def model(self, beta: np.ndarray) -> Model:
        return Model(self.loss.kind, self.features, beta, self.classes, self.loss.hypothesis)

    def _shaped(self, theta: Any) -> Any:
        if theta.shape != (self.size,):
            raise ValueError(f"theta must have shape ({self.size},), not {theta.shape}")
        return theta

    def __repr__(self) -> str:
        positive = f", class 1 is {self.classes[1]!r}" if self.classes else ""
        return f"Cost: {self.loss.kind}, {self.size} parameters, scale={self.scale!r}{positive}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        # Fresh views: JAX remembers a float32 copy of any array it has seen in 32-bit mode.
        def fresh(leaf: Any) -> Any:
            return leaf.view() if type(leaf) is np.ndarray else leaf

        children = [getattr(self, f.name) for f in dataclasses.fields(self)[: -1 - len(STATIC)]]
        return jax.tree.map(fresh, children), tuple(getattr(self, name) for name in STATIC)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: list[Any]) -> "Objective":
        return cls(*children, *static)


def concrete(J: Any, tool: str) -> Objective:
    """J as the tools need it: float64 NumPy arrays, whatever JAX has done to it since."""
    if not isinstance(J, Objective):
        raise ValueError(f"{tool} needs a cost from jaxml.linear, logistic or custom, not {J!r}")
    if isinstance(J.terms, Tracer) or isinstance(J.lam, Tracer):
        raise ValueError(f"{tool} cannot run under jit, vmap or grad; jaxml.minimizer(J) can")
    if J.terms.dtype != np.float64:
        raise ValueError(
            f"J has decayed to {J.terms.dtype}, as JAX does outside 64-bit mode;"
            f" give {tool} the J that you built, not one that has passed through JAX"
        )
    J.loss.require_unchanged()
    return J if isinstance(J.terms, np.ndarray) else jax.tree.map(np.asarray, J)


def checked_lam(lam: Any, features: Features, mesh: Mesh | None) -> Any:
    count = len(features.terms) - features.intercept
    if isinstance(lam, list | tuple) and any(isinstance(one, Tracer) for one in lam):
        lam = jnp.array(lam)
    with devices.together(mesh):
        if not isinstance(lam, Tracer):
            lam = inputs.finite("lam", inputs.numbers("lam", lam).astype(float))
            if (lam < 0).any():
                raise ValueError(f"lam must not be negative, not {lam.min():g}")
        if lam.shape not in ((), (count,)):
            raise ValueError(
                f"lam must be one number, or one for each of the {count} terms (the intercept has"
                f" none), not shape {lam.shape}"
            )
    devices.agree({"lam": lam}, mesh)
    return lam
