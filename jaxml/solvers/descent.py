"""The one descent loop: a stretch of steps θ ← θ − α ∇J(θ), for many runs under one `vmap`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxml.objective.parameters import Tree
from jaxml.objective.traced import TracedCost
from jaxml.objective.trainable import Trainable
from jaxml.runtime.arrays import Array
from jaxml.runtime.tracing import Traced

Target: TypeAlias = TracedCost | Trainable


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Problem:
    """What all runs share."""

    target: Target  # J on all its rows, which may be compressed
    optimizer: Traced | None = None  # (rate, **options) → optax's; None is plain descent
    sampled: Target | None = None  # the rows that mini-batches are drawn from
    rows: int = 0  # how many those are
    held_out: Target | None = None
    keeps_path: bool = field(default=False, metadata={"static": True})


class Run(NamedTuple):
    """What sets one run apart. For many, each array has a leading axis."""

    rate: Array
    options: dict[str, Array]  # for the optimiser
    lam: Array | None  # a factor on the cost's λ
    fixed: list[Array]  # the arrays of a plain function's θ that do not move


class State(NamedTuple):
    theta: Tree
    memory: Tree  # the optimiser's own state
    gradient: Tree  # that the last step used


class Stretch(NamedTuple):
    """The steps of one call. The arrays have a fixed length, so that one program serves all."""

    length: int  # how many of them to take
    factors: Array  # on the rate
    is_measured: Array  # whether to take the losses that a step does not give for free
    batches: Array | None  # the rows of each step: (steps, size), or (steps, runs, size)


class Records(NamedTuple):
    """From before each step of a stretch, as (steps, runs, …)."""

    seen: Array  # J on the step's own rows
    cost: Array | None  # J on all rows, where those are more
    held_out: Array | None
    theta: Tree | None


def advance(problem: Problem, runs: Run, state: State, stretch: Stretch) -> tuple[State, Records]:
    """A stretch of steps for every run."""
    count, dtype = len(runs.rate), runs.rate.dtype

    def cost_on_all_rows(run: Run, theta: Tree) -> Array:
        return _own(problem.target, run).value(theta, count)

    def held_out_loss(run: Run, theta: Tree) -> Array:
        assert problem.held_out is not None
        return _own(problem.held_out, run).mean_loss(theta, count)

    def measure(loss: Callable[[Run, Tree], Array], i: Array, thetas: Tree) -> Array:
        def take(runs: Run, thetas: Tree) -> Array:
            return jax.vmap(loss)(runs, thetas).astype(dtype)

        def skip(runs: Run, thetas: Tree) -> jax.Array:
            return jnp.zeros(count, dtype)

        return jax.lax.cond(stretch.is_measured[i], take, skip, runs, thetas)

    def step(i: Array, carry: tuple[State, Records]) -> tuple[State, Records]:
        state, records = carry
        batch = None if stretch.batches is None else stretch.batches[i]
        batch_axis = 0 if batch is not None and batch.ndim == 2 else None

        def one(run: Run, state: State, batch: Array | None) -> tuple[Array, State]:
            return _step(problem, run, state, stretch.factors[i], batch, count)

        seen, moved = jax.vmap(one, (0, 0, batch_axis))(runs, state, batch)
        cost = held_out = None
        if batch is not None:
            cost = measure(cost_on_all_rows, i, state.theta)
        if problem.held_out is not None:
            held_out = measure(held_out_loss, i, state.theta)
        theta = state.theta if problem.keeps_path else None
        found = Records(seen=seen, cost=cost, held_out=held_out, theta=theta)
        return moved, jax.tree.map(lambda kept, new: kept.at[i].set(new), records, found)

    def room_for(array: Array) -> Tree:
        return jnp.zeros((len(stretch.factors), *array.shape), array.dtype)

    empty = Records(
        seen=room_for(runs.rate),
        cost=None if problem.sampled is None else room_for(runs.rate),
        held_out=None if problem.held_out is None else room_for(runs.rate),
        theta=jax.tree.map(room_for, state.theta) if problem.keeps_path else None,
    )
    return jax.lax.fori_loop(0, stretch.length, step, (state, empty))


def _step(
    problem: Problem, run: Run, state: State, factor: Array, batch: Array | None, runs: int
) -> tuple[Array, State]:
    """One step of one run, and J before it on the rows that it saw."""
    target = problem.target
    if problem.sampled is not None and batch is not None:
        target = problem.sampled.mini_batch(batch, problem.rows)
    target, rate = _own(target, run), run.rate * factor
    cost, gradient = target.value_and_gradient(state.theta, runs)
    memory = state.memory
    if problem.optimizer is None and isinstance(target, TracedCost) and target.l1 is not None:
        theta = target.proximal_step(state.theta, gradient, rate)
    elif problem.optimizer is None:
        theta = jax.tree.map(lambda t, g: t - rate * g, state.theta, gradient)
    else:
        theta, memory = update(
            problem.optimizer.function(rate, **run.options),
            state,
            cost,
            gradient,
            lambda theta: target.value(theta, runs),
        )
    moved = State(theta=theta, memory=memory, gradient=gradient)
    return cost.astype(rate.dtype), jax.tree.map(_typed_like, moved, state)


def update(
    optimizer: Any, state: State, cost: Array, gradient: Tree, value: Callable[[Tree], Array]
) -> tuple[Tree, Tree]:
    """θ and the memory after an optax optimiser's step. A line search uses the `value` of J."""
    import optax

    change, memory = optax.with_extra_args_support(optimizer).update(
        gradient, state.memory, state.theta, value=cost, grad=gradient, value_fn=value
    )
    return jax.tree.map(jnp.add, state.theta, change), memory


def first_memories(optimizer: Traced, runs: Run, thetas: Tree) -> Tree:
    def one(run: Run, theta: Tree) -> Tree:
        memory = optimizer.function(run.rate, **run.options).init(theta)
        return jax.tree.map(jnp.asarray, memory)

    memories = jax.vmap(one)(runs, thetas)
    return jax.tree.map(_typed_like, memories, memories)


def _own(target: Target, run: Run) -> Target:
    """The target as one run sees it."""
    if isinstance(target, Trainable):
        return replace(target, fixed=run.fixed)
    return target if run.lam is None else target.times_lam(run.lam)


def _typed_like(new: jax.Array, old: jax.Array) -> jax.Array:
    """A loop's state must keep its types, and a weak type would compile the loop again."""
    if jnp.issubdtype(old.dtype, jax.dtypes.prng_key):
        return new
    return jax.lax.convert_element_type(new, old.dtype)
