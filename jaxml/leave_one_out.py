"""Leave-one-out for squared loss, in closed form.

Without row i, its residual is r / (1 − h), where r is its residual in the fit to all rows and
h = w xᵀ(XᵀWX + Λ)⁻¹x is its leverage.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml import batches, factors, newton, solving
from jaxml.blocks import in_blocks
from jaxml.columns.features import times
from jaxml.gradcheck import cross_check_batch
from jaxml.objective import Objective
from jaxml.problem import Problem


def leave_one_out(J: Objective, lams: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each λ: the training loss, the held-out loss, and (in one row) the solver's codes."""
    if len(J.rows()[1]) < 2:
        raise ValueError("leave-one-out needs at least two rows")
    tall = len(J.rows()[1]) > J.size
    rows = [a[None] for a in (factors.as_rows(factors.triangle(J)) if tall else J.rows())]
    batch = batches.own_rows(J, rows, [J.mass])
    batch = replace(batch, lam=(lams[:, None] * J.replace(lam=1).penalties)[None])
    found, held_out = solving.solve_batch(batch), np.zeros(len(lams))
    cross_check_batch(J, batch, found, lambda _: J.weights)
    # One set of axes serves λ within a factor of about 1e5 of its own, at little loss of digits.
    with np.errstate(divide="ignore"):
        bands = np.floor(np.log10(lams / lams[lams > 0].min(initial=np.inf)) / 10)
    for band in np.unique(bands):
        some = np.flatnonzero(bands == band)
        middle = np.sqrt(lams[some].min()) * np.sqrt(lams[some].max())
        one = replace(batch.pick(0, 0), lam=J.replace(lam=middle).penalties)
        axes, by_rows, by_penalty = _axes(one)
        curvature = by_rows[:, None] + by_penalty[:, None] * lams[some] / (middle or 1)
        inverse = np.divide(1, J.mass * curvature, out=0 * curvature, where=curvature > 0)
        given = axes, inverse, found.x[0, some].T
        held_out[some] = _held_out(Problem.of(J), *given, 1e-6)
        if np.isnan(held_out[some]).any():
            held_out[some] = _with_refits(J, batch.lam[0, some], *given)
    held_out[found.status[0] != newton.CONVERGED] = np.nan
    return batches.mean_loss(batch, found.x)[0], held_out, found.status


def _with_refits(J: Objective, lam: np.ndarray, axes: Any, inverse: Any, betas: Any) -> np.ndarray:
    """`_held_out` where 1 − h has lost its digits in some rows. Those are really left out."""
    terms, y, w = J.rows()
    leverages = in_blocks(lambda b: w[b] * ((terms[b] @ axes) ** 2 @ inverse).max(1), *terms.shape)
    spare = 1 - np.concatenate(leverages)
    # With more columns than rows every 1 − h is small, but then it is accurate for longer too.
    hard = np.flatnonzero(spare <= (1e-6 if np.sum(spare <= 1e-6) < len(w) / 2 else 1e-10))
    others = replace(Problem.of(J), weights=J.weights - batches.weights_on(J, [hard])[0])
    total = np.array(_held_out(others, axes, inverse, betas, 0.0))
    for row in hard:
        rest = np.delete(np.arange(len(w)), row)
        ((_, batch),) = batches.subsets(replace(J, scale=None), [rest])
        z = solving.solve_batch(replace(batch, lam=lam[None])).x[0] @ terms[row]
        total += w[row] * J.loss.value(z, y[row]) / J.mass
    return total


def _axes(problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Axes that make both parts of the Hessian diagonal, and the rows' and penalty's diagonals."""
    span = factors.row_span(problem) if solving.is_wide(problem) else np.eye(problem.size)
    _, _, directions, sizes = map(np.asarray, factors.whiten(problem.within(span)))
    white = span @ directions * np.divide(1, sizes, out=0 * sizes, where=sizes > 0)
    rows = np.sqrt(problem.weights / problem.mass)[:, None] * problem.terms @ white
    penalty = np.sqrt(problem.lam / problem.mass) * times(problem.outer, white.T)
    turn = np.linalg.eigh(rows.T @ rows - np.diag(2.0 * (sizes == 0)))[1]
    return white @ turn, np.sum((rows @ turn) ** 2, 0), np.sum((turn.T @ penalty) ** 2, 1)


@jax.jit
def _held_out(problem: Problem, axes: Any, inverse: Any, betas: Any, least: Any) -> jax.Array:
    def on_block(X: jax.Array, y: jax.Array, w: jax.Array) -> jax.Array:
        y, w = y[:, None], w[:, None]
        spare = 1 - w * ((X @ axes) ** 2 @ inverse)
        z = y + (X @ betas - y) / jnp.where(spare > least, spare, jnp.nan)
        return jnp.sum(w * problem.loss.value(z, y), 0)

    return problem.total(on_block, problem.size + 2 * betas.shape[1]) / problem.mass
