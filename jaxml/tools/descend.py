"""`descend`: one descent, with its path."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxml.objective.objective import Objective
from jaxml.objective.parameters import Tree, take
from jaxml.results.errors import FitError
from jaxml.results.fit import Fit
from jaxml.results.statuses import DIVERGED
from jaxml.runtime import devices
from jaxml.runtime.precision import precise
from jaxml.solvers.runs import History, Settings
from jaxml.tools import descent_advice
from jaxml.tools.descent_options import Optimizer, Schedule
from jaxml.tools.descent_setup import Descents, prepare
from jaxml.tools.descent_verdict import Verdict, cross_check, judge

MOST_ATTEMPTS = 20  # at finding a rate, each a quarter of the one before


@precise()
def descend(
    J: Objective | Callable[..., Any],
    rate: float | None = None,
    *,
    steps: int = 1000,
    init: Tree = None,
    optimizer: Optimizer | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    data: Tree = None,
    held_out: Tree = None,
    schedule: Schedule | None = None,
    every: int = 1,
) -> Fit:
    """Exactly `steps` updates θ ← θ − α ∇J(θ), keeping J and θ at every `every`-th and the last.

    With no rate it finds one that lowers J. The other arguments are those of `sweep`, whose run
    with this `seed` it repeats. Raises FitError if the run diverges.

    >>> run = jaxml.descend(jaxml.linear([1, 2, 3], [3, 5, 7]), 0.1, steps=100)
    >>> run.costs.shape, run.path.shape
    ((101,), (101, 2))
    """
    descents, rates = prepare(
        "descend",
        J,
        rate,
        steps=steps,
        init=init,
        optimizer=optimizer,
        batch_size=batch_size,
        first_seed=seed,
        data=data,
        held_out=held_out,
        schedule=schedule,
        every=every,
    )
    if rates is None:
        settings, history, verdict = _at_a_rate_that_works(descents)
    else:
        settings, history, verdict = _attempt(descents, rates[0])
    result = _result(descents, settings, history, verdict)
    if result.status == DIVERGED:
        message = descent_advice.why_diverged(descents, history, settings.rates[0])
        raise FitError(message, DIVERGED, result)
    return result


def _attempt(descents: Descents, rate: float) -> tuple[Settings, History, Verdict]:
    settings = descents.settings(np.array([rate]))
    history = descents.run(settings)
    return settings, history, judge(descents, settings, history)


def _at_a_rate_that_works(descents: Descents) -> tuple[Settings, History, Verdict]:
    settings, history, verdict = _attempt(descents, descents.good_rate())
    for _ in range(MOST_ATTEMPTS):
        start, final = history.costs[0, [0, -1]]
        has_fallen = verdict.statuses[0] != DIVERGED and final <= start
        if has_fallen or not np.isfinite(start) or history.has_bad_gradient[0]:
            break  # no rate mends a bad start or a bad gradient
        settings, history, verdict = _attempt(descents, settings.rates[0] / 4)
    return settings, history, verdict


def _result(descents: Descents, settings: Settings, history: History, verdict: Verdict) -> Fit:
    J, starts, steps = descents.J, descents.starts, descents.timetable.recorded
    theta, status = take(history.theta, 0), verdict.statuses[0]
    run = None if status == DIVERGED else 0
    return Fit(
        theta=starts.whole(theta, take(starts.fixed, 0)),
        cost=float(history.costs[0, -1]),
        costs=history.costs[0],
        path=starts.stacked(take(history.path, 0), np.zeros(len(steps), int)),
        steps=steps,
        held_out=None if history.held_out is None else history.held_out[0],
        status=status,
        check=None if run is None else cross_check(descents, settings, history, run),
        names=starts.layout.names if J is None else J.names,
        model=None if J is None else J.model(J.coordinates.to_basis(theta)),
        device=devices.describe(descents.place),
        rate=float(settings.rates[0]),
        note=descent_advice.note(descents, history, verdict, run),
    )
