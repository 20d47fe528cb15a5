"""J over its own θ as a pytree, for code that is compiled whole: descent and finite differences."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxml import costs
from jaxml.columns.features import Map
from jaxml.models.family import Loss
from jaxml.objective.levels import Levels
from jaxml.objective.objective import Objective, fresh
from jaxml.objective.plain import PlainFunction
from jaxml.rows.block import Block
from jaxml.rows.resident import ResidentRows
from jaxml.rows.rows import Rows
from jaxml.runtime import plan, programs
from jaxml.runtime.arrays import Array


class TracedCost(NamedTuple):
    """Its methods take one θ. Under `vmap`, `runs` says how many share each block of rows."""

    loss: Loss
    rows: ResidentRows
    mass: Array
    lam: Array  # for each entry of θ
    to_basis: Map
    levels: Levels | None

    @classmethod
    def of(cls, J: Objective, rows: Rows | None = None) -> "TracedCost":
        """`rows` stand in for J's own, as compressed ones may."""
        return cls(
            loss=J.family.loss,
            rows=(J.rows if rows is None else rows).resident(),
            mass=J.mass.view(),
            lam=J.penalties,
            to_basis=Map(*(part.view() for part in J.coordinates.to_basis)),
            levels=jax.tree.map(fresh, J.levels),
        )

    @property
    def work(self) -> int:
        """The multiplications in one pass over the rows."""
        return self.rows.x.size

    def times_lam(self, factor: Array) -> "TracedCost":
        return self._replace(lam=factor * self.lam)

    def mini_batch(self, index: Array, rows: int) -> "TracedCost":
        """The rows at `index`, weighted up so that their cost is on average that of all `rows`."""
        x, y, w = self.rows.x[index], self.rows.y[index], self.rows.w[index]
        return self._replace(rows=replace(self.rows, x=x, y=y, w=w * rows / len(index), mesh=None))

    def in_blocks_of(self, numbers: int) -> "TracedCost":
        return self._replace(rows=replace(self.rows, block_numbers=numbers))

    def mean_loss(self, theta: Array, runs: int = 1) -> Array:
        """J without its penalty."""
        return self.rows.reduce(_loss, self.loss, self.to_basis(theta), self.mass, fits=runs)

    def value(self, theta: Array, runs: int = 1) -> Array:
        return self.mean_loss(theta, runs) + self._penalty(theta)

    def value_and_gradient(self, theta: Array, runs: int = 1) -> tuple[Array, Array]:
        """Each block is differentiated as it is read, so that none has to be kept."""
        beta, to_theta = jax.vjp(self.to_basis, theta)
        loss, in_beta = self.rows.reduce(_loss_and_gradient, self.loss, beta, self.mass, fits=runs)
        penalty, of_penalty = jax.value_and_grad(self._penalty)(theta)
        return loss + penalty, to_theta(in_beta)[0] + of_penalty

    def _penalty(self, theta: Array) -> Array:
        penalised = theta if self.levels is None else self.levels.evened(theta)
        return (self.lam * costs.ridge(penalised)).sum() / self.mass


def values(target: TracedCost | PlainFunction, points: np.ndarray) -> np.ndarray:
    """J at each of any number of points, (points, size), a few at a time."""
    at_once = min(len(points), plan.POINTS_AT_ONCE)
    groups = np.resize(points, (-(-len(points) // at_once), at_once, points.shape[1]))
    return np.concatenate([programs.call(_values, target, group) for group in groups])[
        : len(points)
    ]


def _values(target: TracedCost | PlainFunction, points: Array) -> Array:
    return jax.vmap(lambda theta: target.value(theta, len(points)))(points)


def _loss(block: Block, loss: Loss, beta: Array, mass: Array) -> Array:
    """This block's share of the mean loss."""
    losses = loss.on_rows(block.w)(jnp.inner(beta, block.x), jnp.asarray(block.y))
    return (block.w * losses).sum() / mass


_loss_and_gradient = jax.value_and_grad(_loss, argnums=2)
