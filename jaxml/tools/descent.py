"""Gradient descent: one loop, run for one learning rate by `descend` and for many by `sweep`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.checks.cross_check import check_descent, check_elsewhere
from jaxml.columns import inputs
from jaxml.objective.objective import Objective, concrete
from jaxml.objective.plain import Layout, flat_point, plain_function
from jaxml.objective.plain import PlainFunction as Plain
from jaxml.objective.traced import TracedCost as Problem
from jaxml.objective.traced import values
from jaxml.results.errors import FitError
from jaxml.results.fit import Fit
from jaxml.results.gradient_check import GradientCheck
from jaxml.results.statuses import DIVERGED
from jaxml.results.sweep import Sweep
from jaxml.runtime import devices, hosts, plan, programs, progress, threads, tracing
from jaxml.runtime.precision import precise
from jaxml.tools import outcomes

Optimizer = Callable[[Any], Any] | None  # None is plain descent, which needs no optax
MOST_RECORDED = plan.MOST_RECORDED


def _step(
    target: Problem | Plain, optimizer: Optimizer, layout: Layout, runs: int, run: Any
) -> tuple[Any, Any, Any, Any]:
    """θ ← θ − α ∇J(θ), or what the optimiser makes of ∇J. Gives J and ∇J at the old θ too."""
    rate, x, state = run
    cost, gradient = target.value_and_gradient(x, runs)
    if optimizer is None:
        return cost, gradient, x - rate * gradient, state
    import optax

    theta, slope = layout.tree(x), layout.tree(gradient)
    extras = {
        "value": cost,
        "grad": slope,
        "value_fn": lambda t: target.value(layout.flat(t), runs),
    }
    update = optax.with_extra_args_support(optimizer(rate)).update
    change, state = update(slope, state, theta, **extras)
    return cost, gradient, x + layout.flat(change), state


def _stretch(static: Any, target: Any, runs: Any, count: Any, batches: Any) -> Any:
    """`count` steps of every run, with the costs (and, to `keep`, each θ) before each step."""
    optimizer, layout, room, keep = static
    rates, x, state = runs

    def step(i: Any, carry: Any) -> Any:
        x, state, before = carry
        rows = target if batches is None else _mini_batch(target, batches[0][i], batches[1])
        update = jax.vmap(partial(_step, rows, optimizer, layout, len(rates)))
        cost, gradient, moved, state = update((rates, x, state))
        costs = before.costs.at[:, i].set(cost)
        path = before.path.at[:, i].set(x) if keep else before.path
        return moved, state, Runs(costs, x, gradient, jnp.sum(gradient * (x - moved), 1), path)

    empty = Runs(
        jnp.zeros((len(x), room)), x, x, rates, jnp.zeros((len(x), room * keep, x.shape[1]))
    )
    x, state, records = jax.lax.fori_loop(0, count, step, (x, state, empty))
    return (rates, x, state), records


def _run_stretch(static: Any, target: Any, count: int, batches: Any, runs: Any) -> Any:
    return jax.block_until_ready(programs.call(_stretch, static, target, runs, count, batches))


def _first_states(static: Any, rates: Any, x: Any) -> Any:
    optimizer, layout = static
    return jax.vmap(lambda rate, x: optimizer(rate).init(layout.tree(x)))(rates, x)


def _mini_batch(problem: Problem, index: Any, boost: Any) -> Problem:
    """The rows at `index`, weighted up so that their cost is on average the whole J."""
    rows = problem.rows
    rows = replace(rows, x=rows.x[index], y=rows.y[index], w=rows.w[index] * boost, mesh=None)
    return problem._replace(rows=rows)


class Runs(NamedTuple):
    costs: Any  # rates × (steps + 1)
    ends: Any  # each run's last θ, flat
    gradients: Any  # jax.grad there
    promises: Any  # how far J would fall in one more step, if it were a plane
    path: Any  # rates × (steps + 1) × θ, if kept


@dataclass(frozen=True)
class Descent:
    """What `sweep` and `descend` both set up: the cost on the device, a start, an optimiser."""

    J: Objective | None
    target: Problem | Plain
    start: np.ndarray
    layout: Layout
    optimizer: Optimizer
    shape: outcomes.Shape | None  # of a convex cost

    @property
    def stable_rate(self) -> float | None:
        return self.shape.stable_rate if self.shape and self.optimizer is None else None

    def run(self, rates: np.ndarray, steps: int, keep: bool = False, batches: Any = None) -> Runs:
        target, size, where = self.target, len(self.start), self.J and self.J.rows.place
        work = (target.work if batches is None else 100 * batches.size * size) * (len(rates) + 8)
        count = 1
        if isinstance(target, Problem) and work > 2**24 and devices.is_host(where):
            count = max(min(plan.threads(), len(rates) // 4), 1)
            if count > 1:  # blocks that fit the cache of one core
                target = target._replace(
                    rows=replace(target.rows, block_numbers=plan.CPU_BLOCK // 32)
                )
        target = target if batches is None else Problem.of(batches.J)
        lanes = [self._begin(some) for some in np.resize(rates, (count, -(-len(rates) // count)))]
        # Stretches of a fraction of a second leave room for a progress bar and for Ctrl-C.
        speed = 4e9 * devices.block_numbers(where) / plan.CPU_BLOCK
        room = int(np.clip(min(speed // work, 2**24 // (size * len(rates))), 1, 1024))
        static = programs.Static((self.optimizer, self.layout, room, keep))
        costs = np.empty((len(rates), steps + 1))
        path = np.empty((len(rates), (steps + 1) * keep, size))
        with progress.bar(steps + 1, "steps") as bar:
            for done in range(0, steps + 1, room):  # the extra step measures the last θ
                todo, drawn = min(room, steps + 1 - done), batches and batches.draw(room)
                advance = partial(_run_stretch, static, target, todo, drawn)
                lanes, records = zip(*threads.side_by_side(advance, lanes), strict=True)
                last = Runs(
                    *(np.concatenate(parts)[: len(rates)] for parts in zip(*records, strict=True))
                )
                costs[:, done : done + todo] = last.costs[:, :todo]
                path[:, done : done + todo] = last.path[:, :todo]
                bar.update(todo)
        return last._replace(costs=costs, path=path)  # pyright: ignore[reportPossiblyUnboundVariable]

    def _begin(self, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        x, static = (
            np.tile(self.start, (len(rates), 1)),
            programs.Static((self.optimizer, self.layout)),
        )
        return (
            rates,
            x,
            None if self.optimizer is None else programs.call(_first_states, static, rates, x),
        )

    def good_rate(self) -> float:
        """A rate of about the right size: 1/L where L is known, else the best in a short trial."""
        if self.stable_rate is not None:
            return self.stable_rate / 2
        rates = np.logspace(-30, 15, 91)
        costs = np.nan_to_num(self.run(rates, 15).costs, nan=np.inf)
        ends = costs[:, -5:].max(1)
        return float(rates[np.argmin(ends)]) if ends.min() < costs[0, 0] else 0.01

    def judge(self, rates: np.ndarray, runs: Runs, noisy: bool = False) -> outcomes.Verdict:
        lowest = outcomes.lowest(self.J, self.target, self.shape, *runs[:3])
        # Past 2/L a quadratic is sure to blow up, and a loss of bounded slope only by its penalty.
        limit = self.shape.limit if self.shape and self.stable_rate and not noisy else None
        noisy = noisy or self.optimizer is not None
        return outcomes.judge(rates, runs.costs, runs.promises, *lowest, limit, noisy)

    def check(self, runs: Runs, best: int | None, noisy: bool = False) -> GradientCheck | None:
        if self.J is None:
            return None
        if best is None:  # a run that blew up has no digits left to compare
            return check_elsewhere(self.J, self.J.coordinates.to_basis(self.start))
        theta, gradient = runs.ends[best], runs.gradients[best]
        if noisy:
            gradient = np.asarray(programs.call(Problem.value_and_gradient, self.target, theta)[1])
        return check_descent(self.J, theta, runs.costs[best, -1], gradient)


def _checked(optimizer: Any, layout: Layout, start: np.ndarray) -> Optimizer:
    if optimizer is None:
        return None
    import optax

    if optimizer is optax.sgd:
        return None
    if not (hasattr(optimizer, "__call__") and hasattr(optimizer(0.1), "update")):  # noqa: B004
        raise ValueError(
            "optimizer must be a function of the rate, such as optax.adam or"
            " lambda rate: optax.sgd(rate, momentum=0.9), not a built optimiser"
        )

    def one_step(rate: Any, x: Any) -> Any:
        state = optimizer(rate).init(layout.tree(x))
        return _step(
            Plain(tracing.Traced(lambda t: jnp.sum(layout.flat(t)), ()), layout),
            optimizer,
            layout,
            1,
            (rate, x, state),
        )

    # Optimisers that compute the same share a program, and one that has changed does not.
    traced = tracing.trace("optimizer", one_step, np.float64(0.1), start)[0]
    return tracing.Traced(optimizer, traced.fingerprint)


class _Batches:
    """Mini-batches that go through the rows in a new seeded order for each epoch."""

    def __init__(self, J: Objective, size: int, seed: int) -> None:
        self.J, self.rows, self.size = J, J.rows.length, size
        self.random, self.waiting = np.random.default_rng(seed), np.zeros(0, int)

    def draw(self, steps: int) -> tuple[np.ndarray, float]:
        wanted = steps * self.size
        epochs = range(len(self.waiting), wanted, self.rows)
        order = np.concatenate(
            [self.waiting, *(self.random.permutation(self.rows) for _ in epochs)]
        )
        self.waiting = order[wanted:]
        return order[:wanted].reshape(steps, -1), self.rows / self.size


def _prepare(
    J: Any, tool: str, init: Any, optimizer: Any, rates: Any, steps: Any
) -> tuple[Descent, Any, int]:
    """Check what `sweep` and `descend` share, on all hosts together."""
    bound = concrete(J, tool) if isinstance(J, Objective) else None
    with hosts.together(bound and bound.rows.place) as shared:
        if bound:
            start, layout = flat_point(init, "init", bound.size)
        else:
            target, start = plain_function(J, init, "init")
            layout = target.layout
        optimizer, steps = _checked(optimizer, layout, start), inputs.whole("steps", steps, 0)
        if rates is not None:
            rates = inputs.grid("rates" if tool == "sweep" else "rate", rates, zero=False)
        count = 1 if rates is None else len(rates)
        if tool == "descend" and count > 1:
            raise ValueError("rate must be one number; jaxml.sweep takes several")
        if steps * (len(start) if tool == "descend" else count) > MOST_RECORDED:
            raise ValueError(f"steps={steps:,} would record more than {MOST_RECORDED:,} numbers")
        shared.update(rates=rates, steps=steps, init=start)
    shape = outcomes.Shape.of(bound) if bound and bound.family.most_curvature else None
    if bound:
        target = Problem.of(bound, shape and shape.rows)
    return Descent(bound, target, start, layout, optimizer, shape), rates, steps


@precise()
def sweep(
    J: Any,
    rates: Any = None,
    *,
    steps: int = 200,
    init: Any = None,
    optimizer: Optimizer = None,
) -> Sweep:
    """Gradient descent at every learning rate in one compiled run, with a status for each.

    With no rates it picks a range from too small to too large. `optimizer` is any optax
    optimiser, given as a function of the rate. J is a cost, or a plain function with `init`.
    """
    descent, rates, steps = _prepare(J, "sweep", init, optimizer, rates, steps)
    if rates is None:
        exact = bool(descent.J and descent.stable_rate and descent.J.family.is_quadratic)
        rates = outcomes.rates_around(descent.good_rate(), exact)
    runs = descent.run(rates, steps)
    verdict = descent.judge(rates, runs)
    best, J = verdict.best, descent.J
    check = descent.check(runs, best)
    return Sweep(
        rates,
        runs.costs,
        descent.layout.tree(runs.ends),
        verdict.statuses,
        None if best is None else float(rates[best]),
        descent.stable_rate,
        check,
        J and J.classes,
        devices.describe(J and J.rows.place),
        outcomes.advice(verdict, steps, descent.shape),
    )


@precise()
def descend(
    J: Any,
    rate: float | None = None,
    *,
    steps: int = 1000,
    init: Any = None,
    optimizer: Optimizer = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Fit:
    """Exactly `steps` updates θ ← θ − α ∇J(θ), keeping J and θ at each one.

    With no rate it finds one that lowers J. With `batch_size`, each update sees that many rows,
    and `costs` is still J on all of them. Raises FitError if the run diverges.
    """
    descent, rates, steps = _prepare(J, "descend", init, optimizer, rate, steps)
    J, seed = descent.J, inputs.whole("seed", seed, 0)
    if batch_size is not None:
        if J is None:
            raise ValueError("batch_size needs a cost with rows, not a plain function")
        hosts.require_one("descend with batch_size", J.rows.place)
        batch_size = batch_size if inputs.whole("batch_size", batch_size) < J.rows.length else None

    def attempt(rates: np.ndarray) -> tuple[np.ndarray, Runs, outcomes.Verdict]:
        runs = descent.run(rates, steps, True, batch_size and _Batches(J, batch_size, seed))
        if batch_size:
            runs = runs._replace(costs=values(descent.target, runs.path[0])[None])
        return rates, runs, descent.judge(rates, runs, noisy=bool(batch_size))

    rates, runs, verdict = attempt(np.array([descent.good_rate()]) if rates is None else rates)
    for _ in range(20 if rate is None else 0):
        if verdict.statuses[0] != DIVERGED and runs.costs[0, -1] <= runs.costs[0, 0]:
            break
        rates, runs, verdict = attempt(rates / 4)
    theta, status, costs = runs.ends[0], verdict.statuses[0], runs.costs[0]
    with np.errstate(all="ignore"):
        model = J and J.model(J.coordinates.to_basis(theta))
    result = Fit(
        descent.layout.tree(theta),
        float(costs[-1]),
        costs,
        descent.layout.tree(runs.path[0]),
        status,
        None if status == DIVERGED else descent.check(runs, 0, bool(batch_size)),
        J.names if J else descent.layout.names,
        model,
        devices.describe(J and J.rows.place),
        float(rates[0]),
        outcomes.advice(verdict, steps, descent.shape, bool(batch_size) and status != DIVERGED),
    )
    if status == DIVERGED:
        stable = descent.stable_rate
        limit = f" (below {stable:.3g} is stable)" if stable and not batch_size else ""
        cure = ', or scale="range"' if J and J.scale is None else ""
        message = f"diverged: J blew up at rate {rates[0]:.3g}. Use a lower rate{limit}{cure}."
        raise FitError(message if np.isfinite(costs[0]) else outcomes.NO_START, status, result)
    return result
