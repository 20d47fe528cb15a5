"""The one solver: Newton's method, damped in Levenberg and Marquardt's way. Pure JAX.

It runs in one of three modes. FAST gives up as DOUBTFUL once the Hessian is nearly singular.
UPDATED is FAST with a given Hessian and BFGS updates in place of exact ones. CAREFUL carries on,
and watches the rows for signs that no minimum exists.
"""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.columns.features import times
from jaxml.problem import Plain, Problem, batched, slope_of
from jaxml.results import statuses as results
from jaxml.runtime import progress

FAST, UPDATED, CAREFUL = "fast", "updated", "careful"
MOST_STEPS = {FAST: 60, UPDATED: 30, CAREFUL: 2000}
RUNNING, DOUBTFUL, CONVERGED, SLOW, DIVERGED, SEPARATED = range(6)
STATUSES: Any = np.array(
    [results.SLOW] * 2 + [results.CONVERGED, results.SLOW, results.DIVERGED, results.SEPARATED],
    object,
)
_TURN = Lock()


class State(NamedTuple):
    x: Any
    cost: Any
    gradient: Any
    hessian: Any
    metric: Any  # each entry's curvature so far: it makes damping and pivots free of units
    step: Any  # to be tried next
    gain: Any  # −gradient·step, the squared Newton decrement
    damping: Any
    misses: Any  # steps refused in a row
    stalls: Any  # times there was nothing to gain, yet no minimum
    first: Any  # the start's cost
    least: Any  # entries of x smaller than this count as zero
    tolerance: Any  # the part of J that a converged run may have left to gain
    tries: Any
    taken: Any
    status: Any
    trail: Any  # J and x at each step taken, as far as there is room


def begin(x: Any, hessian: Any = None, room: int = 1, tolerance: float | None = None) -> State:
    """The state before the first evaluation. x may have a batch's leading axes."""
    xp = jnp if isinstance(x, jax.Array) else np
    *batch, n = x.shape
    real, whole, none = xp.zeros(batch, x.dtype), xp.zeros(batch, np.int32), xp.zeros_like(x)
    hessian = xp.zeros((*batch, n, n), x.dtype) if hessian is None else hessian
    trail = xp.zeros((*batch, room, n + 1), x.dtype)
    wanted = real + (tolerance or np.finfo(x.dtype).eps ** 1.25)
    scalars = real, real, whole, whole, real, 1e-6 * abs(x), wanted, whole, whole, whole
    return State(x, real, none, hessian, none, none, *scalars, trail)


def _try_step(target: Any, s: State, slope: Any, mode: str, runs: int) -> State:
    """Evaluate x + step, move there if J fell, and adapt the damping to how well it went."""
    x, starting = s.x + s.step, s.tries == 0
    cost, gradient = slope
    if mode == UPDATED:
        hessian = _bfgs(s.hessian, s.step, gradient - s.gradient)
    elif isinstance(target, Problem) and target.loss.quadratic:
        hessian = s.hessian
    else:
        hessian = target.curvature(x, runs)

    expected = s.gain - s.step @ s.hessian @ s.step / 2
    eps, floor = jnp.finfo(x.dtype).eps, _floor(s)
    blur = eps**0.75 * abs(s.cost) + 50 * eps * abs(s.first) + jnp.sqrt(abs(s.cost) * floor) + floor
    # Where rounding blurs the fall in J, the slopes at both ends of the step still measure it.
    blurred = (abs(s.cost - cost) <= blur) & (expected <= blur)
    fall = jnp.where(blurred, -(s.gradient + gradient) @ s.step / 2, s.cost - cost)
    finite = jnp.isfinite(cost + gradient.sum() + hessian.sum())
    better = starting | (finite & (fall >= 1e-4 * expected))

    diagonal = abs(jnp.diag(hessian))
    moved = s._replace(
        x=x,
        cost=cost,
        gradient=gradient,
        hessian=hessian,
        metric=jnp.maximum(diagonal, s.metric / (4 if mode == CAREFUL else 1)),
        damping=s.damping / jnp.where(fall > 0.6 * expected, 8, 1),
        misses=0 * s.misses,
        first=jnp.where(starting, cost, s.first),
        taken=s.taken + 1,
        status=jnp.where(finite, s.status, DIVERGED),
        trail=None,
    )
    # Adding the curvature along the step to the damping halves the step; go further each time.
    along = s.gain / jnp.sum(_metric(s) * s.step**2)
    stayed = s._replace(damping=s.damping + along * 2.0**s.misses, misses=s.misses + 1, trail=None)
    chosen = jax.tree.map(partial(jnp.where, better), moved, stayed)
    entry = jnp.append(chosen.cost, chosen.x)
    trail = jax.lax.dynamic_update_index_in_dim(s.trail, entry, chosen.taken - 1, 0)
    return chosen._replace(tries=s.tries + 1, trail=trail)


def _bfgs(hessian: Array, step: Array, change: Array) -> Array:
    """The nearest Hessian that explains the gradient's change over the step."""
    guess = hessian @ step
    update = jnp.outer(change, change) / (change @ step) - jnp.outer(guess, guess) / (guess @ step)
    return jnp.where(change @ step > 0, hessian + update, hessian)


def _floor(s: State) -> Array:
    """The gain of a step that only changes x's last digits."""
    return (8 * jnp.finfo(s.x.dtype).eps) ** 2 * (
        abs(jnp.diag(s.hessian)) @ (abs(s.x) + s.least) ** 2
    )


def _metric(s: State) -> Array:
    return jnp.where(s.metric > 0, s.metric, jnp.where(s.metric.any(), s.metric.max(), 1))


def _next_step(s: State) -> tuple[State, Array]:
    """Solve (H + damping·metric) step = −gradient. Also gives the smallest squared pivot."""
    scale, eps = _metric(s) ** -0.5, jnp.finfo(s.x.dtype).eps
    idle = (s.metric == 0) & (s.gradient == 0)  # an entry that J does not depend on stays put
    matrix = scale[:, None] * s.hessian * scale

    def factor(attempt: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        damping = attempt[0]
        damped = matrix + jnp.diag(damping + idle)
        lower = jax.lax.linalg.cholesky(damped, symmetrize_input=False)
        return jnp.maximum(4 * damping, eps**0.75), damping, lower

    def failed(attempt: tuple[Array, Array, Array]) -> Array:
        return jnp.isnan(attempt[2][-1, -1]) & (attempt[0] < 1e30)

    _, damping, lower = jax.lax.while_loop(failed, factor, (s.damping, s.damping, matrix * jnp.nan))
    step = -scale * jax.scipy.linalg.cho_solve((lower, True), scale * s.gradient)
    pivot = jnp.min(jnp.diag(lower)) ** 2
    return s._replace(step=step, gain=-s.gradient @ step, damping=damping), pivot


def _watch(problem: Problem, s: State) -> tuple[Array, Array, Array]:
    """What the next step does to the rows: (it separates them, z still drifts, J is a plateau)."""

    def on_block(X: Array, y: Array, w: Array) -> Array:
        z, move = X @ s.x, jnp.where(w > 0, X @ s.step, 0)
        margin = jnp.nan_to_num((2 * y - 1) * move / jnp.linalg.norm(X, axis=1))
        drift = abs(move) / (1 + abs(z) + 1e-6 * (abs(X) @ abs(s.x)))
        return jnp.stack([margin, -margin, drift, abs(problem.row_derivatives(z, y, w)[0])]).max(1)

    ahead, back, drift, slope = problem.total(on_block, combine=jnp.maximum)
    # J falls for ever along a step that sets no row back and moves no penalised θ.
    sizes = (
        abs(problem.outer) if problem.outer.ndim == 1 else jnp.linalg.norm(problem.outer, axis=1)
    )
    penalised = jnp.where(problem.lam * sizes > 0, abs(times(problem.outer, s.step)) / sizes, 0)
    slack = jnp.finfo(s.x.dtype).eps ** 0.7
    separates = (jnp.maximum(back, penalised.max()) < slack * ahead) & (drift > 1e-3)
    return problem.loss.separable & separates, drift > 1e-3, (slope == 0) & (s.cost != 0)


def _advance(target: Problem | Plain, before: State, slope: Any, mode: str, runs: int) -> State:
    s, pivot = _next_step(_try_step(target, before, slope, mode, runs))
    eps = jnp.finfo(s.x.dtype).eps
    flat = s.gain <= s.tolerance * abs(s.cost) + _floor(s)
    if mode != UPDATED:  # exact steps that no longer help have met the gradient's rounding
        flat |= (s.gain <= eps**0.9 * abs(s.cost)) & (s.gain >= before.gain) & (s.tries > 1)
    # A heavily damped step gains little anywhere, and a saddle needs heavy damping.
    settled = flat & (s.damping <= jnp.maximum(1e-3 * pivot, eps**0.6))
    stalled, ends = flat & ~settled, []
    if mode != CAREFUL:
        assert isinstance(target, Problem)
        # No curvature at all is harmless in a column of zeros, and a warning anywhere else.
        unseen = (s.metric == 0) & ((s.x != 0) | (target.loss.most_curvature is None))
        ends = [(~(pivot > eps**0.55) | unseen.any(), DOUBTFUL)]
    elif isinstance(target, Problem) and not target.loss.quadratic:
        separates, drifts, plateau = _watch(target, s)
        runs_off = drifts & (flat | (s.gain <= s.tolerance * abs(s.first)))
        settled, stalled = settled & ~drifts, stalled | runs_off
        ends = [(separates | (runs_off & (s.stalls >= 12)), SEPARATED), (plateau & flat, SLOW)]
    spent = (s.stalls >= 12) | (s.tries >= MOST_STEPS[mode])
    ends += [(settled, CONVERGED), (spent, SLOW if mode == CAREFUL else DOUBTFUL)]
    status = s.status
    for condition, end in ends:
        status = jnp.where((status == RUNNING) & condition, end, status)
    return s._replace(status=status, stalls=s.stalls + stalled, damping=s.damping * ~flat)


@partial(jax.jit, static_argnames="mode")
@batched
def iterate(target: Problem | Plain, state: State, runs: int, mode: str, tries: Any) -> State:
    """Take steps until the run ends or has made `tries` evaluations in all."""
    if isinstance(target, Problem) and target.loss.quadratic:
        state = state._replace(
            hessian=target.curvature(jnp.zeros(target.size, state.x.dtype), runs)
        )
    return jax.lax.while_loop(
        lambda s: (s.status == RUNNING) & (s.tries < tries),
        lambda s: _advance(target, s, target.slope(s.x + s.step, runs), mode, runs),
        state,
    )


def may_overlap(problems: int, size: int) -> bool:
    """Whether a batch's factorisations may run beside another's.

    jaxlib 0.10 hands all but tiny batches to its thread pool and waits inside that pool, so
    several at once can deadlock.
    """
    return problems == 1 or problems * size**3 < 2e5


def _in_turn(state: State) -> Any:
    return nullcontext() if may_overlap(np.size(state.cost), state.x.shape[-1]) else _TURN


def run(target: Problem | Plain, state: State, mode: str) -> State:
    """`iterate` to the end, in stretches short enough to show progress and notice Ctrl-C."""
    hessians = not (isinstance(target, Problem) and target.loss.quadratic)
    work = target.work * np.size(state.cost) * (4 + hessians * state.x.shape[-1])
    stretch = min(max(20_000_000_000 // work, 1), MOST_STEPS[mode])
    with progress.bar(None, "Newton steps") as bar, _in_turn(state):
        for tries in range(stretch, MOST_STEPS[mode] + stretch, stretch):
            state = iterate(target, state, mode=mode, tries=tries)
            if (np.asarray(state.status) != RUNNING).all():
                break
            bar.update(stretch)
    return State(*map(np.asarray, state))


def refine(problem: Problem, state: State) -> State:
    """A run in UPDATED mode. Its passes over the rows are all the work, so cores share each."""
    parts = problem.split()
    rowless = replace(problem, terms=np.zeros((0, 0)), y=None, weights=problem.mass)
    with progress.bar(None, "quasi-Newton steps") as bar:
        while (state.status == RUNNING).any():
            slope = slope_of(parts, state.x + state.step)
            with _in_turn(state):
                state = State(*map(np.asarray, _update(rowless, (state, slope))))
            bar.update()
    return state


@jax.jit
@batched
def _update(problem: Problem, inputs: tuple[State, Any], runs: int) -> State:
    after = _advance(problem, *inputs, UPDATED, runs)
    return jax.tree.map(partial(jnp.where, inputs[0].status == RUNNING), after, inputs[0])


def answer(state: State) -> Any:
    """x, with the last step of a converged run: too small to evaluate, but it adds digits."""
    xp = jnp if isinstance(state.x, jax.Array) else np
    return xp.where((state.status == CONVERGED)[..., None], state.x + state.step, state.x)


def steps(state: State) -> np.ndarray:
    """The steps of one finished run, as rows of J and x."""
    trail = state.trail[: state.taken].copy()
    trail[-1, 1:] = answer(state)
    return trail
