"""`fit`: the exact minimum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxml.checks.cross_check import check_elsewhere, cross_check
from jaxml.objective.objective import Objective, concrete
from jaxml.objective.plain import flat_point, plain_function
from jaxml.results.errors import FitError
from jaxml.results.fit import Fit
from jaxml.results.statuses import CONVERGED, DIVERGED, SLOW
from jaxml.rows.rows import Rows
from jaxml.runtime import devices, hosts
from jaxml.runtime.precision import precise
from jaxml.solvers.local import local_minimum
from jaxml.tools import advice, minima

MOST_RECORDED = 200  # steps in a fit's path


@precise()
def fit(J: Objective | Callable[[Any], Any], *, init: Any = None) -> Fit:
    """The minimum of a cost, or of a plain function from `init`, by Newton's method:
    θ ← θ − H⁻¹∇J, which needs no rate and no scaling.

    Raises FitError unless the certificate accepts the minimum. Where many θ are equally good, it
    returns the smallest over centred, standardised terms, and the summary says so.

    >>> jaxml.fit(jaxml.linear([1, 2, 3], [3, 5, 7])).coefficients.round(9)
    array([1., 2.])
    """
    if not isinstance(J, Objective):
        return _fit_function(J, init)
    J, start = concrete(J, "fit"), None
    with hosts.together(J.rows.place) as shared:
        if init is not None:
            start = J.coordinates.to_basis(flat_point(init, "init", J.size)[0])[None, None]
        shared["init"] = start
    return fit_cost(J, start=start)


def fit_cost(
    J: Objective,
    *,
    start: np.ndarray | None = None,
    kept: np.ndarray | None = None,
    compressed: Rows | None = None,
) -> Fit:
    """`fit` from the β `start`, or with θ held at zero for every term that is not `kept`.
    A study that has `compressed` J's rows already can pass them."""
    batch, trail = J.batch()._replace(compressed=compressed).with_compression(), minima.Trail()
    if kept is None:
        ending = minima.solve_one(batch, start, trail)
        betas = np.array([beta for _, beta in trail[:-1]] + [ending.beta.ravel()])
        path, size, known = J.coordinates.to_theta(betas), J.size, ending.by_hand
    else:
        span = J.coordinates.span_of(kept)
        ending = minima.solve_one(batch.within(span), None, trail).out_of(span)
        betas = np.array([span @ u for _, u in trail[:-1]] + [ending.beta.ravel()])
        path, size, known = np.where(kept, J.coordinates.to_theta(betas), 0), kept.sum(), None

    check = None
    if ending.status == CONVERGED:
        solved = batch if ending.was_quick else J.batch()
        check = cross_check(J, solved, betas[-1][None, None], known)
    elif ending.status == SLOW and J.family.hand_loss is not None:
        check_elsewhere(J)  # the certificate goes by the hand formulas, so they may be the cause
    costs = np.array([cost for cost, _ in trail[:-1]] + [ending.by_hand.cost.item()])
    model = J.model(betas[-1].copy())
    result = Fit(
        theta=path[-1].copy(),
        cost=float(costs[-1]),
        costs=_shortened(costs),
        path=_shortened(path),
        status=ending.status,
        check=check,
        names=J.names,
        model=model if kept is None else model.keeping(kept),
        device=J.device,
        note=advice.not_unique(ending, size),
    )
    if ending.status != CONVERGED:
        raise FitError(f"{ending.status}: {advice.why(J, ending)}", ending.status, result)
    return result


def _fit_function(function: Any, init: Any) -> Fit:
    target, start = plain_function(function, init, "init")
    minima.require_room(len(start))
    found, layout = local_minimum(target, start), target.layout
    result = Fit(
        theta=layout.tree(found.path[-1].copy()),
        cost=float(found.costs[-1]),
        costs=_shortened(found.costs),
        path=layout.tree(_shortened(found.path)),
        status=found.status,
        check=None,
        names=layout.names,
        model=None,
        device=devices.describe(None),
    )
    if found.status != CONVERGED:
        cause = advice.NOT_FINITE if found.status == DIVERGED else advice.NO_MINIMUM
        raise FitError(f"{found.status}: {cause}", found.status, result)
    return result


def _shortened(steps: np.ndarray) -> np.ndarray:
    """The first steps and the last."""
    if len(steps) <= MOST_RECORDED:
        return steps
    return np.concatenate([steps[: MOST_RECORDED - 1], steps[-1:]])
