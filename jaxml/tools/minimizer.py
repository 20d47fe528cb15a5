"""`minimizer`: the exact minimum as a function for JAX to transform."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxml import costs
from jaxml.checks import certificate
from jaxml.objective.batch import Batch
from jaxml.objective.objective import Objective, fresh, require_cost
from jaxml.runtime import forks, hosts, programs
from jaxml.runtime.arrays import Array, epsilon, namespace
from jaxml.solvers import newton, rank
from jaxml.solvers.newton import Rule, State
from jaxml.tools.minima import require_room

MOST_STEPS = 2000
MOST_PROPOSALS = 120  # enough for a stray value of 1e40 to creep into place


class _Run(NamedTuple):
    state: State
    steps: Any  # the last three are traced scalars
    proposals: Any
    is_minimum: Any


def minimizer(J: Objective) -> jax.Array:
    """θ at the minimum, as a JAX array of shape (J.size,) in the caller's precision; NaN where
    the certificate accepts none.

    jit, vmap and grad pass through it, to whatever `J.replace` was given. The derivative is the
    implicit one: it comes from ∇J(θ) = 0, not from the solver's steps.

    >>> J = jaxml.linear([-1, 1], [-2, 2])  # its slope is 4 / (2 + λ)
    >>> round(float(jax.grad(lambda lam: jaxml.minimizer(J.replace(lam=lam))[1])(2.0)), 4)
    -0.25
    """
    J = require_cost(J, "minimizer")
    forks.require_usable_jax()
    hosts.require_one("minimizer", J.rows.place)
    require_room(J.size)
    # What only the host calls must not make a new program.
    family = replace(J.family, hand_loss=None, hand_slope=None, hypothesis=None)
    batch = J.batch()
    arrays = J.rows.resident(), batch.mass, batch.penalty, batch.noise, J.coordinates.to_theta
    with jax.default_matmul_precision("highest"):
        static = programs.Static((family, batch.intercept))
        return programs.call(_theta, static, *jax.tree.map(fresh, arrays), tuned=False)


def _theta(
    static: Any, rows: Any, mass: Array, penalty: Any, noise: Array, to_theta: Any
) -> jax.Array:
    family, intercept = static
    batch = Batch(
        family=family, rows=rows, mass=mass, penalty=penalty, noise=noise, intercept=intercept
    )
    rows, mass, penalty, noise = jax.lax.stop_gradient((rows, mass, penalty, noise))
    span, u = _minimum(batch._replace(rows=rows, mass=mass, penalty=penalty, noise=noise))
    u = jnp.where(jnp.all(penalty.lam >= 0), u, jnp.nan)

    def cost(u: Array) -> jax.Array:
        rows, beta = batch.rows, span @ u
        theta, lam = batch.penalty.theta(beta[None, None]), batch.penalty.lam
        z, loss = rows.x @ beta, family.loss.on_rows(rows.w)
        return costs.cost(loss, z, rows.y, rows.w, theta, lam, batch.mass[0, 0])

    def solve_linear(times_hessian: Any, v: Array) -> jax.Array:
        return jnp.linalg.solve(jax.jacfwd(times_hessian)(v) + jnp.diag(~span.any(0)), v)

    return to_theta(span @ jax.lax.custom_root(jax.grad(cost), u, lambda _, u: u, solve_linear))


def _minimum(batch: Batch) -> tuple[Array, jax.Array]:
    """Well-conditioned coordinates, and the minimum in them. It is NaN unless certified."""
    frame = rank.whiten(batch)
    inside, span = batch.within(frame.span), frame.span
    rule = Rule(is_convex=batch.family.is_convex, tolerance=epsilon(span) ** 1.25)

    def step(run: _Run) -> _Run:
        trial = inside.evaluate(run.state.trial, hessian=True)
        return run._replace(state=newton.advance(run.state, trial, rule), steps=run.steps + 1)

    def is_running(run: _Run) -> Array:
        return run.state.running.all() & (run.steps < MOST_STEPS)

    def propose(run: _Run) -> _Run:
        """Go on until Newton's method stops, and ask the certificate."""
        resumed = run.state._replace(running=np.ones((1, 1), bool))
        run = jax.lax.while_loop(is_running, step, run._replace(state=resumed))
        beta = run.state.answer @ span.T
        cost, gradient, _ = batch.evaluate(beta)
        there = frame if batch.family.is_quadratic else rank.whiten(batch, beta)
        is_minimum = certificate.is_minimum_in_frame(batch, beta, gradient, abs(cost), there)
        return run._replace(proposals=run.proposals + 1, is_minimum=is_minimum.all())

    def is_refused(run: _Run) -> Array:
        return ~run.is_minimum & (run.steps < MOST_STEPS) & (run.proposals < MOST_PROPOSALS)

    start = newton.begin(namespace(span).zeros((1, 1, batch.terms), span.dtype))
    first = _Run(state=start, steps=np.int32(0), proposals=np.int32(0), is_minimum=np.False_)
    state, _, _, is_minimum = jax.lax.while_loop(is_refused, propose, first)
    return span, jnp.where(is_minimum, state.answer[0, 0], jnp.nan)
