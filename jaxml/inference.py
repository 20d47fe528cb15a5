"""Standard errors of the coefficients, from the autodiff Hessian."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml import batches, devices, factors, solving
from jaxml.columns import inputs
from jaxml.columns.features import times
from jaxml.fitting import fit
from jaxml.objective import Objective
from jaxml.problem import Problem
from jaxml.results.fit import Fit


def standard_errors(J: Objective, *, robust: bool = False) -> np.ndarray:
    """The standard error of each of `fit(J).coefficients`; NaN for one that is not identified.

    The covariance is the sandwich H⁻¹ V H⁻¹. V, the gradient's variance, is what the model
    implies, or with `robust` (and always for a custom loss) what the rows show: HC0. For a
    penalised fit this measures the spread of the estimate, not its bias from shrinkage.
    """
    J = batches.studied(J, "standard_errors")
    inputs.counts("standard_errors", J.weights)
    solving.require_room(J.size)
    return errors_of(J, fit(J), inputs.choice("robust", robust, (True, False)))


@devices.precise()
def errors_of(J: Objective, result: Fit, robust: bool = False) -> np.ndarray:
    """`standard_errors`, for a fit that has been made already."""
    assert result.model is not None
    problem, robust = Problem.of(J), robust or J.loss.most_curvature is None
    compressed = factors.as_rows(factors.triangle(J)) if len(J.terms) > 8 * J.size else None
    frame = factors.Frame(*map(np.asarray, factors.whiten(Problem.of(J, compressed))))
    moments = _moments(problem, frame.span, result.model.beta, robust)
    curvature, squares, mean, loss = map(np.asarray, moments)
    penalty = np.sqrt(problem.lam / J.mass)[:, None] * times(problem.outer, frame.span.T).T
    hessian, spare = curvature + penalty.T @ penalty, J.mass - np.count_nonzero(frame.sizes)
    if robust:  # under a penalty the rows' gradients do not add up to zero, so centre them
        variance = squares - np.outer(mean, mean)
        variance *= 1 if spare > 0 or J.penalties.any() else np.nan
    elif J.loss.quadratic:
        variance = curvature * (2 * loss * J.mass / spare if spare > 0 else np.nan)  # σ²
    else:
        variance = curvature
    # A user's loss may also have no curvature in a direction that the terms do span.
    unit = np.where(np.diag(hessian) > 0, np.diag(hessian), 1) ** -0.5
    sizes, axes = np.linalg.eigh(unit[:, None] * hessian * unit)
    axes, curved, to_raw = unit[:, None] * axes, sizes > 1e-13, J.features.to_raw()
    along = to_raw((frame.span @ axes).T).T
    reach = along[:, curved] / sizes[curved] @ axes[:, curved].T
    errors = np.sqrt(np.maximum(np.sum(reach @ variance * reach, 1), 0) / J.mass)
    loose = _leans(to_raw(frame.directions.T).T, frame.sizes == 0) | _leans(along, ~curved)
    return np.where(loose, np.nan, errors)


def _leans(parts: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Which coefficients, given as parts along directions, move along a `free` one."""
    return np.linalg.norm(parts[:, free], axis=1) > 1e-9 * np.linalg.norm(parts, axis=1)


@jax.jit(static_argnames="robust")
def _moments(problem: Problem, span: Any, beta: Any, robust: bool) -> Any:
    """Means over the rows, with x along `span`: loss″·xxᵀ, loss′²·xxᵀ, loss′·x and the loss."""

    def on_block(terms: jax.Array, y: jax.Array, w: jax.Array) -> Any:
        X, (first, second) = terms @ span, problem.row_derivatives(terms @ beta, y, w)
        squared = first**2 * problem.mass / jnp.where(w > 0, w, 1)
        return (X.T * second) @ X, (X.T * squared) @ X if robust else 0.0, first @ X

    return *problem.total(on_block, problem.size), replace(problem, lam=0.0).value(beta)
