"""`sweep`: many descents at once."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxml.objective.objective import Objective
from jaxml.objective.parameters import Tree
from jaxml.results.sweep import Sweep
from jaxml.runtime import devices
from jaxml.runtime.precision import precise
from jaxml.tools import descent_advice
from jaxml.tools.descent_options import Optimizer, Schedule, optimizer_name
from jaxml.tools.descent_setup import Descents, prepare
from jaxml.tools.descent_verdict import cross_check, judge


@precise()
def sweep(
    J: Objective | Callable[..., Any],
    rates: ArrayLike | None = None,
    *,
    steps: int = 200,
    init: Tree = None,
    optimizer: Optimizer | None = None,
    grid: Mapping[str, ArrayLike] | None = None,
    seeds: int = 1,
    batch_size: int | None = None,
    data: Tree = None,
    held_out: Tree = None,
    schedule: Schedule | None = None,
    every: int = 1,
) -> Sweep:
    """Descent θ ← θ − α ∇J(θ) for every rate, grid setting and seed, with a status for each run.

    Args:
        J: a cost; or a plain function J(theta), or J(theta, batch) with `data`.
        rates: the α to try. By default, a range from too small to too large.
        init: the first θ, or a function that makes it from `jax.random.key(seed)`.
        optimizer: an optax optimiser as a function of the rate. By default, plain descent.
        grid: name → values, passed as `optimizer(rate, **one)`. "lam" is a cost's λ.
        seeds: how many. A run's seed orders its mini-batches, and makes its `init`.
        batch_size: the rows in each step. `costs` is still J on all of them.
        data: a pytree of arrays with a row for each example.
        held_out: more rows, like `data`, or (X, y) for a cost. Their mean loss picks the best.
        schedule: step → a factor on the rate.
        every: record every so many steps, and the last.

    The result's `costs` and `held_out` have shape (runs, recorded steps).

    >>> J = jaxml.linear([1, 2, 3], [3, 5, 7], scale="std")
    >>> jaxml.sweep(J, [0.001, 0.5, 2.5]).statuses.tolist()
    ['slow', 'converged', 'diverged']
    """
    descents, rates = prepare(
        "sweep",
        J,
        rates,
        steps=steps,
        init=init,
        optimizer=optimizer,
        grid=grid,
        seeds=seeds,
        batch_size=batch_size,
        data=data,
        held_out=held_out,
        schedule=schedule,
        every=every,
    )
    if rates is None:
        rates = _default_rates(descents)
    settings, table = descents.settings(rates), descents.table(rates)
    history = descents.run(settings)
    verdict = judge(descents, settings, history)
    best = None
    if verdict.best is not None:
        best = {name: float(table[name][verdict.best]) for name in table if name != "seed"}
    return Sweep(
        settings=table,
        steps=descents.timetable.recorded,
        costs=history.costs,
        held_out=history.held_out,
        thetas=descents.starts.stacked(history.theta, settings.starts),
        statuses=verdict.statuses,
        best=best,
        stable_rate=descents.stable_rate,
        optimizer=optimizer_name(descents.problem.optimizer),
        check=cross_check(descents, settings, history, verdict.best),
        classes=None if descents.J is None else descents.J.classes,
        device=devices.describe(descents.place),
        note=descent_advice.note(descents, history, verdict, verdict.best),
    )


def _default_rates(descents: Descents) -> np.ndarray:
    """From too small to too large. For squared loss the edge is known: twice the good rate."""
    factors = [0.003, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000]
    if descents.stable_rate and descents.J is not None and descents.J.family.is_quadratic:
        factors = [0.003, 0.03, 0.1, 0.3, 1, 1.8, 2.2, 6]
    good = descents.good_rate()
    return np.array([float(f"{good * factor:.2g}") for factor in factors])
