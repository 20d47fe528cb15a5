"""`cross_validate`: the held-out loss for each λ, and the fit at the best one."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxml.columns import inputs
from jaxml.columns.features import times
from jaxml.objective.objective import Objective
from jaxml.results.studies import Validation
from jaxml.rows.block import Block
from jaxml.runtime import plan
from jaxml.runtime.precision import precise
from jaxml.tools import advice, minima, studies
from jaxml.tools.fit import fit_cost
from jaxml.tools.folds import Folds, held_rows, none_fitted, worst
from jaxml.tools.leave_one_out import Curve, leave_one_out


@precise()
def cross_validate(
    J: Objective, lams: ArrayLike | None = None, *, folds: Any = 5, seed: int = 0
) -> Validation:
    """The mean held-out loss, (1/m) Σ w·loss, for each λ, and the fit to all rows at the best.

    `folds` is a count, a label for each row, or "loo": the closed form for a linear model, which
    keeps the scaling of all rows. Otherwise each fold learns its own scaling.

    >>> J = jaxml.linear([1, 2, 3, 4, 5, 6], [2, 4, 7, 8, 9, 12])
    >>> jaxml.cross_validate(J, [0.1, 100], folds=3).best_lam
    0.1
    """
    J = studies.studied(J, "cross_validate")
    lams = _default_lams(J) if lams is None else inputs.grid("lams", lams, zero=True)
    J = J.replace(lam=1.0)  # each λ is a multiple of this penalty
    if isinstance(folds, str) and folds == "loo" and J.family.is_quadratic:
        curve = leave_one_out(J, lams)
    else:
        curve = _by_folds(Folds(J, held_rows(J, folds, seed), len(lams)), lams)

    # The strongest penalty's failure is the one that no other λ would cure.
    failure = curve.failures[max(curve.failures, key=lambda j: lams[j])] if curve.failures else None
    if not np.isfinite(curve.held_out).any():
        raise none_fitted(J, "every λ", failure)
    best, notes = float(lams[np.nanargmin(curve.held_out)]), []
    if len(set(lams)) > 1 and best in (lams.min(), lams.max()):
        side = "larger" if best == lams.max() else "smaller"
        way = f"a {side} one may be better still" if best else "no penalty helps"
        notes.append(f"The best λ is at the edge of the grid: {way}.")
    if failure is not None:
        failed = f"{len(curve.failures)} of the values failed in some fold and were passed over."
        notes.append(f"{failed} {advice.why(J, failure)}")
    return Validation(
        fit=fit_cost(J.replace(lam=best), compressed=curve.compressed),
        lams=lams,
        train=curve.train,
        held_out=curve.held_out,
        statuses=curve.statuses,
        best_lam=best,
        note="\n".join(notes),
    )


def _by_folds(folds: Folds, lams: np.ndarray) -> Curve:
    J, statuses, failures = folds.J, [], {}
    train, held_out = np.zeros((2, len(lams)))
    for some, batch in folds.training(np.outer(lams, J.penalties)):
        found = minima.solve(batch)
        if some.start == 0:
            studies.check_one(J, batch, found)
        losses = np.where(found.converged, folds.held_out(some, found.beta), np.nan)
        train += batch.mass[:, 0] @ found.loss
        held_out += folds.masses[some] @ losses
        statuses.append(found.statuses)
        failures |= found.failures()
    return Curve(
        train=train / (J.mass * (len(folds.held) - 1)),
        held_out=held_out / J.mass,
        statuses=worst(np.concatenate(statuses)),
        failures=failures,
        compressed=folds.compressed(),
    )


def _default_lams(J: Objective) -> np.ndarray:
    """From a λ that no term feels to one that flattens them all, in the terms' own units."""
    sample = J.rows.sample(min(plan.GRID_SAMPLE, J.rows.length)).block()
    basis, mix = sample.x, J.coordinates.to_basis.mix
    if J.features.intercept:
        basis = basis - basis.mean(0)
    spreads = np.sqrt(np.mean(times(mix.T, basis) ** 2, 0))
    spreads = spreads[spreads > 1e-12 * times(abs(mix).T, J.coordinates.norms)]
    if not len(spreads):
        spreads = np.ones(1)
    # The loss's curvature turns a term's variance into the λ that halves its coefficient.
    curvature = J.family.most_curvature
    if curvature is None:
        curvature = _typical_curvature(J, sample)
    lowest, highest = np.log10(curvature * J.mass * np.array([spreads.min(), spreads.max()]) ** 2)
    lowest = np.floor(lowest - max(7, np.log10(J.mass) + 2))
    highest = np.ceil(highest + np.log10(J.size) + 1)
    return np.logspace(lowest, highest, min(int(highest - lowest) * 3 + 1, 61))


def _typical_curvature(J: Objective, block: Block) -> float:
    """The mean d² loss / dz² of a user's loss, at its fit with no penalty."""
    beta = minima.solve_one(J.replace(lam=0).batch()).beta
    curvatures = J.family.loss.derivatives(block.times(beta), block.y, block.w).curvature
    curvature = float(np.average(curvatures.ravel(), weights=block.w))
    return curvature if 1e-12 < curvature < np.inf else 1.0
