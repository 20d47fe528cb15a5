"""Newton's method, damped in Levenberg and Marquardt's way.

`advance` is a pure step from a state and an evaluation to the next state. It never sees rows. It
runs in NumPy for the tools and under `lax.while_loop` for `minimizer`, on one problem or on a
batch with leading axes. The Hessian is a matrix or, for one large problem, its `Products`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxml.objective.batch import Evaluation
from jaxml.runtime import progress
from jaxml.runtime.arrays import Array, diagonal, epsilon, namespace, plus_diagonal, solve
from jaxml.solvers import lasso
from jaxml.solvers.products import Products

MOST_STALLS = 12
USUAL_STEPS = 10  # a run that needs more probably has no minimum


class Rule(NamedTuple):
    """What the solver may assume, and when it stops."""

    is_convex: bool
    tolerance: float | None  # stop once this part of J is all that is left to gain; None for never
    resolution: Array | float = 0.0  # entries of x smaller than this count as zero
    corners: Array | None = None  # J holds Σ cⱼ|xⱼ|, which its gradient and Hessian leave out


class State(NamedTuple):
    x: Array
    cost: Array
    gradient: Array
    hessian: Array
    metric: Array  # each entry's recent curvature, which makes the damping free of units
    step: Array  # to be tried next
    gain: Array  # −gradient·step: the squared Newton decrement, twice what the step should gain
    damping: Array
    misses: Array  # steps refused in a row
    stalls: Array  # times that only damping made the gain small
    first_cost: Array
    running: Array
    settled: Array  # it stopped because nothing was left to gain

    @property
    def trial(self) -> Array:
        """Where to evaluate next."""
        return self.x + self.step

    @property
    def answer(self) -> Array:
        """x, with a settled run's last step: too small to be worth trying, but it adds digits."""
        return namespace(self.x).where(self.settled[..., None], self.trial, self.x)


def begin(x: Array, hessian: Array | None = None) -> State:
    """The state before the first evaluation. Give a `hessian` if evaluations will bring none."""
    xp = namespace(x)
    zero, zeros = xp.zeros(x.shape[:-1], x.dtype), xp.zeros_like(x)
    return State(
        x=x,
        cost=zero + np.inf,
        gradient=zeros,
        hessian=xp.zeros(x.shape + x.shape[-1:], x.dtype) if hessian is None else hessian,
        metric=zeros,
        step=zeros,
        gain=zero,
        damping=zero,
        misses=zero,
        stalls=zero,
        first_cost=zero + np.inf,
        running=zero == 0,
        settled=zero != 0,
    )


def advance(state: State, trial: Evaluation, rule: Rule) -> State:
    """Move to `state.trial` if J fell there, and plan the next step."""
    if trial.hessian is None:
        trial = trial._replace(hessian=_bfgs(state, trial.gradient))
    planned = _plan_step(_try_step(state, trial, rule), state.gain, rule)
    return _choose(state.running, planned, state)


def run(
    evaluate: Callable[[np.ndarray], Evaluation],
    state: State,
    rule: Rule,
    most_steps: int,
    on_move: Callable[[State], None] | None = None,
) -> State:
    """`advance` in NumPy until the runs stop. A large batch does not wait for its last few."""
    with progress.bar(None, "Newton steps") as bar:
        for steps in range(1, most_steps + 1):
            state = advance(state, evaluate(state.trial), rule)
            bar.update()
            if on_move is not None and not np.count_nonzero(state.misses):
                on_move(state)
            left_behind = state.running.size // 100 if steps >= USUAL_STEPS else 0
            if np.count_nonzero(state.running) <= left_behind:
                break
    return state


def _try_step(state: State, trial: Evaluation, rule: Rule) -> State:
    """Take the step or refuse it, and adapt the damping to how well it went."""
    assert trial.hessian is not None
    xp, step = namespace(state.x), state.step
    curvatures = abs(_diagonal(trial.hessian))
    is_finite = xp.isfinite(trial.cost + (trial.gradient + curvatures).sum(-1))
    expected = state.gain - xp.vecdot(step, _times(state.hessian, step)) / 2
    fall = state.cost - trial.cost
    went_well = is_finite & (fall > 0.6 * expected)
    moved = state._replace(
        x=state.trial,
        cost=trial.cost,
        gradient=trial.gradient,
        hessian=trial.hessian,
        metric=xp.maximum(curvatures, state.metric / 4),
        damping=state.damping / 8,
        misses=xp.zeros_like(state.misses),
        first_cost=xp.where(state.first_cost == np.inf, trial.cost, state.first_cost),
    )
    if _is_surely(went_well):
        return moved

    fall = _fall_below_rounding(state, trial, expected, rule)
    moved = moved._replace(damping=xp.where(fall > 0.6 * expected, moved.damping, state.damping))
    # Adding the curvature along the step to the damping halves the step; go further each time.
    along = state.gain / xp.vecdot(_units(state.metric) * step, step)
    stayed = state._replace(
        damping=state.damping + along * 2**state.misses, misses=state.misses + 1
    )
    return _choose(is_finite & (fall >= 1e-4 * expected), moved, stayed)


def _fall_below_rounding(state: State, trial: Evaluation, expected: Array, rule: Rule) -> Array:
    """How far J fell. Where rounding blurs that, the slopes at the step's ends still measure it,
    and a step too small even for them is taken on trust."""
    xp, eps, size = namespace(state.x), epsilon(state.x), abs(state.cost)
    floor, fall = _rounding_floor(state, rule), state.cost - trial.cost
    blur = eps**0.75 * size + 50 * eps * abs(state.first_cost) + xp.sqrt(size * floor) + floor
    by_slopes = _gain((state.gradient + trial.gradient) / 2, state.x, state.step, rule)
    finer = xp.where(expected <= eps**1.5 * size, expected, by_slopes)
    return xp.where((abs(fall) <= blur) & (expected <= blur), finer, fall)


def _bfgs(state: State, gradient: Array) -> Array:
    """The nearest Hessian that explains how the gradient changed over the step."""
    xp, change = namespace(state.x), gradient - state.gradient
    guess = _times(state.hessian, state.step)
    measured, guessed = xp.vecdot(change, state.step), xp.vecdot(guess, state.step)
    curves_up = (measured > 0) & (guessed > 0)
    vectors = xp.stack([change, guess], -1)
    factors = xp.where(curves_up[..., None], xp.stack([1 / measured, -1 / guessed], -1), 0)
    return state.hessian + (vectors * factors[..., None, :]) @ vectors.swapaxes(-1, -2)


def _plan_step(state: State, last_gain: Array, rule: Rule) -> State:
    """Solve (H + damping·metric) step = −gradient, and decide whether to stop."""
    xp, eps = namespace(state.x), epsilon(state.x)
    scale = _units(state.metric) ** -0.5
    step, damping, is_saddle = _damped_step(state, scale, rule)
    gain = _gain(state.gradient, state.x, step, rule)
    state = state._replace(
        step=step, gain=gain, damping=damping, running=xp.isfinite(state.cost + gain)
    )
    if rule.tolerance is None:
        return state

    size = abs(state.cost)
    is_flat = gain <= rule.tolerance * size + _rounding_floor(state, rule)
    # Steps that no longer help have met the gradient's rounding.
    is_flat |= (gain <= eps**0.9 * size) & (gain >= last_gain) & (last_gain > 0)
    if _is_surely(~is_flat):
        return state
    # A heavily damped step gains little anywhere, and a saddle needs heavy damping.
    by_damping = damping * xp.vecdot(step / scale, step / scale)
    is_undamped = (damping <= eps**0.6) | (by_damping <= 1e-3 * gain)
    settled = state.running & is_flat & is_undamped & xp.logical_not(is_saddle)
    stalls = xp.where(is_flat & ~settled, state.stalls + 1, state.stalls)
    return state._replace(
        damping=xp.where(is_flat, 0, damping),
        stalls=stalls,
        running=state.running & ~settled & (stalls < MOST_STALLS),
        settled=settled,
    )


def _damped_step(state: State, scale: Array, rule: Rule) -> tuple[Array, Array, Array | bool]:
    """The step, the damping that it needed, and whether x is at a saddle."""
    xp, eps, damping = namespace(state.x), epsilon(state.x), state.damping
    if isinstance(state.hessian, Products):
        added = damping[..., None] / scale**2
        return -state.hessian.solve(state.gradient, added, state.cost.item()), damping, False
    matrix, is_saddle = state.hessian * (scale[..., None] * scale[..., None, :]), False
    if not rule.is_convex:
        lowest = xp.linalg.eigvalsh(xp.nan_to_num(matrix))[..., 0]
        damping = xp.maximum(damping, eps**0.75 - 2 * lowest)
        is_saddle = lowest < -(eps**0.6)
    # A trace of damping keeps a singular Hessian solvable.
    curvatures = diagonal(matrix)
    trace = xp.where(curvatures > 0, eps**0.9 * curvatures, eps**0.75)
    matrix = plus_diagonal(matrix, damping[..., None] + trace)
    if rule.corners is None:
        return -scale * solve(matrix, scale * state.gradient), damping, is_saddle
    return _lasso_step(state, matrix, scale, rule.corners), damping, is_saddle


def _lasso_step(state: State, matrix: Array, scale: Array, corners: Array) -> Array:
    x = state.x / scale
    model = lasso.Model(
        hessian=matrix, gradient=scale * state.gradient, x=x, corners=scale * corners
    )
    goal = lasso.minimum(model)
    return namespace(x).where(goal == 0, -state.x, scale * (goal - x))  # so that zeros are exact


def _gain(gradient: Array, x: Array, step: Array, rule: Rule) -> Array:
    """How far a step lowers J, if its smooth part has that gradient all the way."""
    if rule.corners is None:
        return -namespace(x).vecdot(gradient, step)
    return -(gradient * step + lasso.rise(rule.corners, x, step)).sum(-1)


def _rounding_floor(state: State, rule: Rule) -> Array:
    """The gain of a step that only changes x's last digits."""
    last_digits = 8 * epsilon(state.x) * (abs(state.x) + rule.resolution)
    return namespace(state.x).vecdot(abs(_diagonal(state.hessian)) * last_digits, last_digits)


def _units(metric: Array) -> Array:
    """The metric, where an entry that has shown no curvature borrows the largest of the others."""
    if _is_surely(metric > 0):
        return metric
    xp, largest = namespace(metric), metric.max(-1, keepdims=True)
    return xp.where(metric > 0, metric, xp.where(largest > 0, largest, 1))


def _diagonal(hessian: Array | Products) -> Array:
    return hessian.diagonal if isinstance(hessian, Products) else diagonal(hessian)


def _times(hessian: Array | Products, vectors: Array) -> Array:
    if isinstance(hessian, Products):
        return hessian.times(vectors) if vectors.any() else vectors
    return (hessian @ vectors[..., None])[..., 0]


def _is_surely(condition: Array) -> bool:
    """Whether the condition is known to hold throughout, so that its other case can be skipped.
    A traced one never is."""
    return namespace(condition) is np and np.count_nonzero(condition) == condition.size


def _choose(condition: Array, if_true: State, if_false: State) -> State:
    """One state or the other, for each run."""
    if _is_surely(condition):
        return if_true
    if _is_surely(~condition):
        return if_false
    where = namespace(condition).where

    def choose(first: Array, second: Array) -> Array:
        return where(
            condition.reshape(condition.shape + (1,) * (first.ndim - condition.ndim)), first, second
        )

    return State(*map(choose, if_true, if_false))
