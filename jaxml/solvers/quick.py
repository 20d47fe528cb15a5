"""The quick way: Newton's method on the terms as they are, with every shortcut that fits.

It watches for nothing. Where a shortcut fails, the certificate refuses what it proposes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxml.objective.batch import Batch, Evaluation
from jaxml.runtime import plan
from jaxml.runtime.arrays import Array
from jaxml.solvers import newton
from jaxml.solvers.newton import Rule, State

OnMove = Callable[[State], None] | None

# Sound problems need under half as many. A user's loss may start where it has no curvature.
MOST_STEPS = 30
MOST_STEPS_IF_NOT_CONVEX = 60


class Tolerances(NamedTuple):
    """The part of J that a run may have left to gain before its last, untried step."""

    exact: float  # that step then squares it
    updated: float  # that step gains another digit or two


ONE_FIT = Tolerances(exact=1e-15, updated=1e-17)  # about ten digits of z, at least
MANY_FITS = Tolerances(exact=1e-9, updated=1e-13)  # about eight
ANY_LOSS = Tolerances(exact=1e-20, updated=1e-17)  # its last step may be damped
SAMPLE_TOLERANCE = 1e-4  # the sample's own minimum is further off than this


def takes_shortcut(batch: Batch) -> bool:
    """Whether `propose` would do anything but take exact Hessians on all rows."""
    return batch.compressed is not None or _sample_size(batch) is not None


def propose(batch: Batch, start: np.ndarray, on_move: OnMove = None) -> np.ndarray:
    """β for each fit: on compressed rows, or steered by a sample's Hessian, or else exactly."""
    count = _sample_size(batch)
    if count is None:
        return exactly(batch.shortest(), start, on_move)
    rough = _run_exactly(_pooled_sample(batch, count), start[:1], SAMPLE_TOLERANCE)
    if not rough.settled.any():
        return exactly(batch, start, on_move)
    # A larger sample gives a better start and Hessian, which saves several passes over all rows.
    sets = batch.shape[0]
    larger = _pooled_sample(batch, plan.second_sample(batch.rows.length, count))
    finer = _run_updated(larger, rough.answer, rough.hessian, SAMPLE_TOLERANCE).answer
    hessian = larger.hessian(finer).repeat(sets, 0)
    tolerance = tolerances(batch).updated
    state = _run_updated(batch, finer.repeat(sets, 0), hessian, tolerance, on_move)
    return batch.centred(state.answer)


def exactly(batch: Batch, start: np.ndarray, on_move: OnMove = None) -> np.ndarray:
    """β for each fit, with exact Hessians."""
    state = _run_exactly(batch, start, tolerances(batch).exact, on_move)
    # A term of zeros keeps nothing of its start.
    return batch.centred(np.where(state.metric > 0, state.answer, 0))


def patiently(batch: Batch, start: np.ndarray, on_move: OnMove = None) -> np.ndarray:
    """The last way for the lasso, whose corners rule out other coordinates: `exactly`, for as many
    steps as a stray value needs and to the last digit."""
    rule = rule_for(batch, start, 1e-24)
    state = newton.run(with_hessians(batch), newton.begin(start), rule, 300, on_move)
    return batch.centred(state.answer)


def rule_for(batch: Batch, x: Array, tolerance: float) -> Rule:
    corners = None if batch.penalty.l1 is None else batch.penalty.corners(x)
    return Rule(is_convex=batch.family.is_convex, tolerance=tolerance, corners=corners)


def with_hessians(
    batch: Batch, span: np.ndarray | None = None
) -> Callable[[np.ndarray], Evaluation]:
    """The evaluation with exact Hessians, which for squared loss are taken only once."""
    if not batch.family.is_quadratic:
        return lambda beta: batch.evaluate_centred(beta, hessian=True, span=span)
    hessian = batch.hessian(batch.zeros(), span)
    return lambda beta: batch.evaluate(beta, span=span)._replace(hessian=hessian)


def _run_exactly(
    batch: Batch, start: np.ndarray, tolerance: float, on_move: OnMove = None
) -> State:
    most_steps = MOST_STEPS if batch.family.is_convex else MOST_STEPS_IF_NOT_CONVEX
    rule = rule_for(batch, start, tolerance)
    return newton.run(with_hessians(batch), newton.begin(start), rule, most_steps, on_move)


def _run_updated(
    batch: Batch, start: np.ndarray, hessian: np.ndarray, tolerance: float, on_move: OnMove = None
) -> State:
    """With exact gradients, and BFGS updates of the Hessian given."""
    rule, state = rule_for(batch, start, tolerance), newton.begin(start, hessian)
    return newton.run(batch.evaluate_centred, state, rule, MOST_STEPS, on_move)


def tolerances(batch: Batch) -> Tolerances:
    if not batch.family.is_convex:
        return ANY_LOSS
    return ONE_FIT if batch.fits == 1 else MANY_FITS


def _sample_size(batch: Batch) -> int | None:
    """An accelerator takes exact Hessians with ease, and squared loss needs only one."""
    rows = batch.rows
    if batch.family.is_quadratic or rows.is_stacked or not rows.is_on_host:
        return None
    return plan.solver_sample(rows.length, batch.sampling_terms)


def _pooled_sample(batch: Batch, count: int) -> Batch:
    """One set that stands for all: their mean weights on a sample, and their mean penalty."""
    rows = batch.rows.sample(count).pooled()
    return batch._replace(rows=rows, mass=rows.masses(), penalty=batch.penalty.pooled())
