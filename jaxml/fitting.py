"""The exact minimum: `fit` as a result, and `minimizer` as a function for JAX to transform."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml import devices, factors, newton, solving
from jaxml.gradcheck import cross_check
from jaxml.objective import Objective, concrete
from jaxml.problem import Plain, Problem, plain, starting_point, values
from jaxml.results.errors import FitError
from jaxml.results.fit import Fit
from jaxml.results.statuses import CONVERGED, DIVERGED, SEPARATED, SLOW

ROOM = 200  # steps kept in a fit's path
NOT_UNIQUE = (
    "The coefficients are not unique: the data fix only {} of {} (constant or collinear terms, or"
    " too few rows).\nThese are the smallest over centred, standardised terms."
)
ADVICE = {
    SEPARATED: "No minimum exists: the classes are separated, wholly or in part (or some rows'"
    " loss falls for ever), so J keeps falling as θ grows. Set lam above zero, or drop the column"
    " that gives the answer away.",
    DIVERGED: "J or its derivatives are not finite at the starting point. Check the loss and y,"
    " or pass another init.",
    SLOW: "No minimum was reached: J falls without end, has a kink, or is flat here without being"
    " lowest. Pass another init, make J smooth, or use descend.",
}


@devices.precise()
def fit(J: Any, *, init: Any = None) -> Fit:
    """The minimum of a cost, or of a plain function from `init`, by Newton's method.

    Raises FitError unless the run converged. Where many θ are equally good, it returns the
    smallest over centred, standardised terms, and the summary says so.
    """
    if isinstance(J, Objective):
        return fit_terms(concrete(J, "fit"), None, init)
    x, layout = starting_point(J, init, "init")
    x, cost, status, trail = local_minimum(plain(J, x, layout), x)
    steps = trail[:, 0], layout.tree(trail[:, 1:])
    device = devices.describe(None)
    return _or_raise(Fit(layout.tree(x), cost, *steps, status, None, layout.names, None, device))


def fit_terms(J: Objective, kept: np.ndarray | None, init: Any = None) -> Fit:
    """`fit`, with the entries of θ that are not marked as `kept` held at zero."""
    with devices.together(J.mesh):
        start = np.zeros(J.size) if init is None else J.to_basis(starting_point(J, init, "init")[0])
    devices.agree({"init": start}, J.mesh)
    if (
        J.loss.separable
        and start.any()
        and max(devices.gather(abs(J.terms @ start).max(), J.mesh)) > 20
    ):
        start = 0 * start  # rows so far out have no curvature left, and could hide a separation
    problem = Problem.of(J, factors.compressed(J))
    span = None if kept is None else factors.term_span(J, kept)
    solution, trail = solving.solve(problem if span is None else problem.within(span), start, ROOM)
    betas = trail[:, 1:] if span is None else trail[:, 1:] @ span.T
    path = J.to_theta(betas) if kept is None else np.where(kept, J.to_theta(betas), 0)
    beta, theta, status = betas[-1].copy(), path[-1].copy(), newton.STATUSES[solution.status]
    check = cross_check(J, beta, theta, problem) if status == CONVERGED else None
    size = J.size if kept is None else kept.sum()
    note = NOT_UNIQUE.format(solution.rank, size) if solution.rank < size else ""
    model = J.model(beta) if kept is None else J.model(beta).keeping(kept)
    ending = status, check, J.names, model, devices.describe(J.where), None, note
    return _or_raise(Fit(theta, float(solution.cost), trail[:, 0].copy(), path, *ending))


def _or_raise(result: Fit) -> Fit:
    if result.status != CONVERGED:
        raise FitError(f"{result.status}: {ADVICE[result.status]}", result.status, result)
    return result


def local_minimum(target: Plain, x: np.ndarray) -> tuple[np.ndarray, float, str, np.ndarray]:
    """Newton's method on a plain function: θ, J, the status, and the steps as rows of J and θ."""
    solving.require_room(len(x))
    trails, reach, status = [], abs(x).max(), SLOW
    for _ in range(5):
        state = newton.run(target, newton.begin(x, None, ROOM), newton.CAREFUL)
        x, status = newton.answer(state), newton.STATUSES[state.status]
        trails.append(newton.steps(state))
        if status == DIVERGED or state.tries == newton.MOST_STEPS[newton.CAREFUL]:
            break
        # Derivatives cannot tell a minimum from a saddle's top, a shelf or a slope that has
        # levelled out, so look a little way along the flattest directions.
        flattest = np.linalg.eigh(state.hessian)[1].T[:3]
        lengths = np.outer([1, -1], [1e-6, 1e-4, 1e-2]).ravel() * (max(reach, abs(x).max()) or 1)
        points = x + np.concatenate([np.outer(lengths, d) for d in [*flattest, flattest.sum(0)]])
        rises = np.nan_to_num(values(target, points) - state.cost, nan=np.inf)
        blur = 1e-13 * abs(state.cost) + 1e-14 * (abs(np.diag(state.hessian)) @ x**2)
        if rises.min() >= -blur:
            ahead = values(target, x + 1e3 * state.step[None])[0] - state.cost
            drifts = abs(state.step).max() > 1e-3 * max(reach, abs(x).max()) and ahead <= blur
            # On a plateau nothing is known, unless J has just come down to exactly zero.
            level = rises.min() <= 0 and not state.hessian.any()
            landed = state.cost == 0 and 1 < state.taken < ROOM
            status = SLOW if drifts or (level and not landed) else status
            break
        x, status = points[rises.argmin()], SLOW
    trail = np.concatenate(trails)
    return trail[-1, 1:], float(trail[-1, 0]), status, trail


def minimizer(J: Objective) -> jax.Array:
    """θ at the minimum, as a JAX array in the caller's precision; NaN where there is none.

    jit, vmap and grad pass through it, so λ can be tuned by gradient with `J.replace(lam=…)`.
    The derivative is the implicit one: it comes from ∇J(θ) = 0, not from the solver's steps.
    """
    if not isinstance(J, Objective):
        raise ValueError(f"minimizer needs a cost from jaxml.linear, logistic or custom, not {J!r}")
    devices.one_host("minimizer", J.mesh)
    solving.require_room(J.size)
    J.loss.require_unchanged()
    with jax.default_matmul_precision("highest"):
        J = jax.tree.map(jnp.asarray, J)
        return J.to_theta(_minimum(Problem.of(J, (J.terms, J.y, J.weights))))


@jax.jit
def _minimum(problem: Problem) -> jax.Array:
    span = factors.whiten(jax.lax.stop_gradient(problem)).span
    inside, unused = problem.within(span), ~span.any(0)
    fixed, start = jax.lax.stop_gradient(inside), newton.begin(jnp.zeros(problem.size, span.dtype))
    most = newton.MOST_STEPS[newton.CAREFUL]
    state = newton.iterate(fixed, start, mode=newton.CAREFUL, tries=most)
    found = (state.status == newton.CONVERGED) & jnp.all(problem.lam >= 0)

    def solve_linear(times_hessian: Any, v: jax.Array) -> jax.Array:
        return jnp.linalg.solve(jax.jacfwd(times_hessian)(v) + jnp.diag(unused), v)

    u = jnp.where(found, newton.answer(state), jnp.nan)
    whole = replace(inside, block=max(inside.block, 2**40))
    return span @ jax.lax.custom_root(lambda u: whole.slope(u)[1], u, lambda _, u: u, solve_linear)
