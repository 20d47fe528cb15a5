"""The cost J with its data bound, as users hold it."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from numpy.typing import ArrayLike

from jaxml import costs, formulas
from jaxml.columns import indexes, inputs
from jaxml.columns.features import Features
from jaxml.models import custom
from jaxml.models.family import Family, HandFormula
from jaxml.objective import replacements
from jaxml.objective.batch import Batch
from jaxml.objective.coordinates import Coordinates
from jaxml.objective.levels import Levels
from jaxml.objective.originals import Originals
from jaxml.objective.penalty import Penalty
from jaxml.results.model import Model
from jaxml.rows.block import Block
from jaxml.rows.rows import Rows
from jaxml.runtime import devices, hosts
from jaxml.runtime.arrays import Array, namespace
from jaxml.runtime.precision import precise

jax.tree_util.register_dataclass(
    Features, data_fields=["centre", "spread"], meta_fields=["columns", "intercept", "products"]
)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Objective:
    """J(θ) = (1/m) [Σ w·loss(θᵀx, y) + (λ/2) Σ_{j≥1} θⱼ²], as an immutable pytree.

    `jaxml.linear`, `jaxml.logistic` and `jaxml.custom` build one.
    """

    family: Family
    rows: Rows  # over the basis; see columns/features.py
    present: np.ndarray  # which of the caller's rows had a weight, and so are in `rows`
    mass: Array  # m = Σw, of shape ()
    lam: Array  # one λ, or one for each term but the intercept
    features: Features
    coordinates: Coordinates
    originals: Originals
    scale: str | None
    classes: tuple[Any, Any] | None
    row_orders: tuple[indexes.RowOrder, ...]  # of the pandas objects that it was built from

    def __call__(self, theta: ArrayLike) -> jax.Array:
        """J at θ, of shape (J.size,), in the caller's precision."""
        hosts.require_one("J(theta)", self.rows.place)
        point = self._shaped(jnp.asarray(theta))
        rows, to_basis = self.rows.resident(), jax.tree.map(fresh, self.coordinates.to_basis)
        with jax.default_matmul_precision("highest"):  # not TF32
            z = rows.x @ to_basis(point)
        loss = self.family.loss.on_rows(rows.w)
        penalised = point if self.levels is None else jax.tree.map(fresh, self.levels).evened(point)
        return costs.cost(loss, z, rows.y, rows.w, penalised, self.penalties, fresh(self.mass))

    @precise()
    def formula(self, theta: ArrayLike) -> np.ndarray:
        """The hand-derived gradient at θ, in NumPy: (1/m) Σ w (h − y) x + (λ/m) θ."""
        point = self._shaped(inputs.numbers("theta", theta).astype(float))
        if self.family.hand_slope is None:
            raise ValueError("this cost has no formula; give jaxml.custom its derivative=")
        to_basis = self.coordinates.to_basis
        sums = self.rows.on_host().reduce(_hand_sums, self.family.hand_slope, to_basis(point))
        if self.levels is None:
            of_penalty = formulas.penalty_gradient(point, self.penalties, self.mass)
        else:
            of_penalty = formulas.penalty_gradient(
                self.levels.evened(point), self.penalties, self.mass
            )
            of_penalty = self.levels.transposed(of_penalty)
        return to_basis.transposed(sums) / self.mass + of_penalty

    def replace(
        self,
        *,
        lam: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        y: ArrayLike | None = None,
    ) -> "Objective":
        """The same cost with another λ, other weights or other targets. Each may be traced.

        `weights` and `y` have one value for each row of X. The terms are shared, and keep their
        scaling. This is the influence of each row on θ:

            jax.jacrev(lambda w: jaxml.minimizer(J.replace(weights=w)))(jnp.ones(len(X)))
        """
        changes: dict[str, Any] = {}
        padded = self.rows.w.shape[0]
        new_y = new_w = None
        with hosts.together(self.rows.place) as shared:
            indexes.require_same_order(self.row_orders, y=y, weights=weights)
            if lam is not None:
                changes["lam"] = shared["lam"] = replacements.checked_lam(lam, self.features)
            if y is not None:
                new_y = replacements.padded_y(y, self.classes, self.present, padded)
            if weights is not None:
                new_w = replacements.padded_weights(weights, self.present, padded)
        if new_w is not None:
            changes["mass"] = sum(hosts.gather(new_w.sum(), self.rows.place))
        if new_y is not None or new_w is not None:
            changes["rows"] = self.rows.with_values(y=new_y, w=new_w)
        return replace(self, **changes)

    @property
    def size(self) -> int:
        """The length of θ."""
        return self.rows.terms

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each entry of θ."""
        return self.features.names

    @property
    def penalties(self) -> Array:
        """λⱼ for each entry of θ: zero for the intercept."""
        xp, spared = namespace(self.lam), int(self.features.intercept)
        each = self.lam * xp.ones(self.size - spared, self.lam.dtype)
        return xp.concatenate([xp.zeros(spared, each.dtype), each])

    @property
    def levels(self) -> Levels | None:
        """What makes the penalty treat all levels alike. A λ for each term is taken as it is."""
        return self.coordinates.levels if self.lam.ndim == 0 else None

    @property
    def device(self) -> str:
        return devices.describe(self.rows.place)

    def batch(self) -> Batch:
        """J as a batch of one fit."""
        return self.batch_on(self.rows, self.mass.reshape(1, 1), self.penalties[None, None])

    def batch_on(self, rows: Rows, mass: Array, lam: Array, *, rescale: bool = False) -> Batch:
        """J's model on other sets of its rows, of `mass` (sets, 1), with λ (sets, variants, size).

        With `rescale` each set learns its own scaling, which changes only its penalty.
        """
        coordinates, levels, mix = self.coordinates, self.levels, self.coordinates.to_theta.mix
        is_penalised = not isinstance(lam, np.ndarray) or lam.any()
        scale = self.scale if rescale and is_penalised else None
        ratios = None if scale is None else coordinates.rescaling(rows, scale)
        if levels is not None and is_penalised:
            if scale is not None:
                levels = levels.rescaled(rows, scale, coordinates.raw_terms)
            to_theta = levels.times(mix, ratios)
        else:
            to_theta = mix if mix.ndim == 1 else mix[None]
            lam = lam if ratios is None else lam * ratios[:, None] ** 2
        return Batch(
            family=self.family,
            rows=rows,
            mass=mass,
            penalty=Penalty(lam=lam, mass=mass[..., None], to_theta=to_theta),
            noise=self.coordinates.noise,
            intercept=self.features.intercept,
        )

    def model(self, beta: np.ndarray) -> Model:
        return Model(
            kind=self.family.name,
            features=self.features,
            beta=beta,
            classes=self.classes,
            hypothesis=self.family.hypothesis,
        )

    def _shaped(self, theta: Any) -> Any:
        if theta.shape != (self.size,):
            raise ValueError(f"theta must have shape ({self.size},), not {theta.shape}")
        return theta

    def __repr__(self) -> str:
        positive = f", class 1 is {self.classes[1]!r}" if self.classes else ""
        return f"Cost: {self.family.name}, {self.size} parameters, scale={self.scale!r}{positive}"

    def tree_flatten(self) -> tuple[tuple[dict[str, Any]], tuple[Any, ...]]:
        rows = self.rows
        names = "present", "mass", "lam", "features", "coordinates", "originals"
        children = {name: getattr(self, name) for name in names} | {
            "rows": (rows.x, rows.y, rows.w)
        }
        static = self.family, self.scale, self.classes, self.row_orders, rows.length, rows.place
        return (jax.tree.map(fresh, children),), static

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: tuple[Any]) -> "Objective":
        family, scale, classes, row_orders, length, place = static
        fields = dict(children[0])
        x, y, w = fields.pop("rows")
        rows = Rows(x=x, y=y, w=w, length=length, place=place)
        return cls(
            family=family, scale=scale, classes=classes, row_orders=row_orders, rows=rows, **fields
        )


def fresh(leaf: Any) -> Any:
    """A new view: JAX remembers a float32 copy of any array that it has seen in 32-bit mode."""
    return leaf.view() if type(leaf) is np.ndarray else leaf


def require_cost(J: object, tool: str) -> Objective:
    if not isinstance(J, Objective):
        raise ValueError(f"{tool} needs a cost from jaxml.linear, logistic or custom, not {J!r}")
    custom.require_unchanged(J.family)
    return J


def concrete(J: object, tool: str) -> Objective:
    """J as the tools need it: float64 NumPy arrays, whatever JAX has done to it since."""
    J = require_cost(J, tool)
    changeable = J.rows.x, J.rows.y, J.rows.w, J.lam
    if all(isinstance(array, np.ndarray) for array in changeable) and J.rows.x.dtype == np.float64:
        return J
    if any(isinstance(array, Tracer) for array in changeable):
        raise ValueError(f"{tool} cannot run under jit, vmap or grad; jaxml.minimizer(J) can")
    if J.rows.x.dtype != np.float64:
        raise ValueError(
            f"J has decayed to {J.rows.x.dtype}, as JAX does outside 64-bit mode;"
            f" give {tool} the J that you built, not one that has passed through JAX"
        )
    return jax.tree.map(np.asarray, J)


def _hand_sums(block: Block, slope: HandFormula, beta: np.ndarray) -> np.ndarray:
    """Σ w (h − y) x."""
    errors = np.where(block.w > 0, slope(block.times(beta), block.y), 0.0)
    return block.sum_of_rows(block.w * errors)
