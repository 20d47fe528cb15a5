"""How a descent ended and why, and which rates are worth trying."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxml.objective.batch import Batch
from jaxml.objective.objective import Objective
from jaxml.objective.plain import PlainFunction as Plain
from jaxml.results.statuses import CONVERGED, DIVERGED, OSCILLATING, SEPARATED, SLOW
from jaxml.rows import compression
from jaxml.runtime import plan
from jaxml.solvers.local import local_minimum
from jaxml.tools import minima as solving

TOLERANCE = 1e-10  # of the starting cost: what a converged run may have left to gain
NEAR = 1e-4  # of the minimum: the most that it may end above it, unless that is rounding
MOST_DENSE = 1000  # parameters; beyond it, eigenvalues and Newton steps are found iteratively
NO_START = "diverged: J is not finite at the starting point. Check it, or pass another init."


@dataclass(frozen=True)
class Shape:
    """The steepest bowl that a convex J can be: its Hessian is at most rootᵀroot + diag(extra)."""

    J: Objective
    rows: Any  # fewer rows with the same cost, if there are such
    root: np.ndarray
    extra: np.ndarray

    @classmethod
    def of(cls, J: Objective) -> "Shape":
        rows, is_tall = None, J.rows.length > J.size or not J.rows.is_on_host
        if is_tall:
            R = compression.compress(J.rows, J.features.intercept)
            rows, root = compression.as_rows(R) if J.family.is_quadratic else None, R[:, :-1]
        else:
            block = J.rows.block()
            root = block.x * np.sqrt(block.w)[:, None]
        root = J.coordinates.to_basis.transposed(root) * np.sqrt(J.family.most_curvature / J.mass)
        return cls(J=J, rows=rows, root=root, extra=J.penalties / J.mass)

    @cached_property
    def curvatures(self) -> np.ndarray:
        """The Hessian's eigenvalues in rising order; with many parameters, only the largest."""
        if self.J.size <= MOST_DENSE:
            used = self.root.any(0) | (self.extra > 0)
            return np.linalg.eigvalsh(
                (self.root.T @ self.root + np.diag(self.extra))[used][:, used]
            )
        from scipy.sparse.linalg import LinearOperator, eigsh

        def product(v: np.ndarray) -> np.ndarray:
            return (self.root @ v) @ self.root + self.extra * v

        hessian = LinearOperator((self.J.size,) * 2, product, dtype=float)  # pyright: ignore
        return eigsh(hessian, 1, v0=np.sin(np.arange(1.0, self.J.size + 1)))[0]

    @property
    def stable_rate(self) -> float | None:
        """2 / L, for the largest curvature L."""
        return float(2 / self.curvatures[-1]) if self.curvatures.any() else None

    @property
    def limit(self) -> float:
        """The rate past which plain descent grows without bound, and short of which it cannot."""
        if self.J.family.is_quadratic:
            return self.stable_rate or np.inf
        # The loss's slope is bounded, so only the penalty's shrinking factor 1 − αλ/m can blow up.
        return 2 / self.extra.max() if self.extra.any() else np.inf


def rates_around(good: float, exact: bool) -> np.ndarray:
    """Rates from too small to too large. Where the edge is `exact`, it lies at twice `good`."""
    factors = [0.3, 1, 1.8, 2.2, 6] if exact else [0.3, 1, 3, 10, 30, 100, 1000]
    return np.array([float(f"{good * factor:.2g}") for factor in [0.003, 0.03, 0.1, *factors]])


def lowest(
    J: Objective | None, target: Any, shape: Shape | None, costs: Any, ends: Any, gradients: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each run, the minimum that it is heading for (or NaN), the solver's status there, and
    the rounding in its J."""
    minima, statuses = np.full(len(costs), np.nan), np.full(len(costs), SLOW, object)

    def search(x: Any) -> tuple[float, str]:
        if J is not None:
            start = None if x is None else J.coordinates.to_basis(x)[None, None]
            ending = solving.solve_one(J.batch()._replace(compressed=shape and shape.rows), start)
            return ending.by_hand.cost.item(), ending.status
        if len(x) > MOST_DENSE:
            return _by_gradients(target, x)
        found = local_minimum(target, x)
        return found.costs[-1], found.status

    rounding = 1e-20 * abs(costs[:, 0])
    if J is not None:
        in_z = 3e-15 * abs(J.coordinates.to_basis(ends)) @ J.coordinates.norms
        rounding = in_z * (in_z + np.sqrt(abs(costs[:, -1])))
    if shape is not None:  # a convex J has one minimum for all
        left = np.sum(gradients**2, 1) * (shape.stable_rate or 0) / 4  # at least ‖∇J‖² / 2L
        is_close = left < 2 * TOLERANCE * costs[:, 0] + rounding + 1e-300
        if is_close.any() or _may_be_separated(shape.J.batch()):
            minima[:], statuses[:] = search(None)
        return minima, statuses, rounding
    level = abs(costs[:, -1] - costs[:, -2:][:, 0]) <= 1e-6 * abs(costs).max(1)
    for rank, run in enumerate(np.argsort(np.nan_to_num(costs[:, -1], nan=np.inf))):
        if np.isfinite(costs[run, -1]) and (rank == 0 or level[run]):
            minima[run], statuses[run] = search(ends[run])
    return minima, statuses, rounding


def _may_be_separated(batch: Batch) -> bool:
    """Not if a sample of many rows has one certified minimum, which all of them then have too."""
    rows = batch.rows
    if not batch.family.can_run_off:
        return False
    count = plan.solver_sample(rows.length, rows.terms) if rows.is_local else None
    if count is None:
        return True
    sample = rows.sample(count)
    found = solving.solve(batch._replace(rows=sample, mass=sample.masses()), go_on=False)
    return not found.converged.all() or bool(found.endings)


def _by_gradients(target: Plain, x: np.ndarray) -> tuple[float, str]:
    """The minimum that one Newton step predicts, by conjugate gradients with no Hessian."""
    (cost, gradient), product = jax.linearize(target.value_and_gradient, x)
    step = jax.scipy.sparse.linalg.cg(lambda v: product(v)[1], gradient, maxiter=200)[0]
    gain, probe = float(gradient @ step), np.sin(np.arange(1.0, len(x) + 1))
    upward = gain >= 0 and probe @ product(probe)[1] > 0
    return float(cost) - gain / 2, CONVERGED if upward else SLOW


class Verdict(NamedTuple):
    statuses: np.ndarray
    best: int | None


@np.errstate(all="ignore")
def judge(
    rates: np.ndarray,
    costs: np.ndarray,
    promises: np.ndarray,
    minima: np.ndarray,
    solved: np.ndarray,
    rounding: np.ndarray,
    limit: float | None,
    noisy: bool,
) -> Verdict:
    """A status for each curve, from how far it ends above the minimum and how its tail moves.

    A `noisy` run, with mini-batches or momentum, ripples even when all is well.
    """
    start, final, quarter = costs[:, 0], costs[:, -1], max(costs.shape[1] // 4, 2)
    size = np.fmax(abs(start), start - minima)
    blur = np.fmax(TOLERANCE * size, 1e-14 * abs(minima))
    enough = np.fmax(np.fmin(blur, NEAR * abs(minima)), rounding)
    near = (costs - minima[:, None] <= enough[:, None]) & (solved == CONVERGED)[:, None]
    tail, head = costs[:, -quarter - 1 :], costs[:, : max(costs.shape[1] // 2, 1)]
    bumpy = (np.diff(tail) > 1e-12 * np.fmax(size, abs(final))[:, None]).any(1)
    if tail.shape[1] > 2:  # θ may flip from side to side while J stays the same
        bumpy |= (np.ptp(tail, axis=1) < 1e-6 * promises) & (promises > blur)
    if noisy and tail.shape[1] < costs.shape[1]:  # then ask only whether the trend is still down
        before = costs[:, -2 * quarter - 1 : -quarter]
        fading = np.ptp(tail, axis=1) < (before.max(1) - tail.min(1)) / 4
        bumpy &= ~fading & (tail.mean(1) + tail.std(1) >= before.mean(1))
    if limit is None:
        rises = tail[:, 2:] - tail[:, :-2] if tail.shape[1] > 3 else np.diff(tail)
        faster = (rises > 0).all(1) & (rises[:, -2:].sum(1) > 1.001 * rises[:, :2].sum(1))
        peak = abs(head).max(1) + np.ptp(head, axis=1)
        soaring = tail.max(1) > 100 * peak
        plunging = (solved != CONVERGED) & (final < -1e6 * peak) & (peak > 0)
        growing = (faster & (final > start)) | soaring | plunging
    else:
        growing = (rates > limit * (1 + 1e-12)) & (costs.shape[1] > 1)
    statuses = np.select(
        [~np.isfinite(costs).all(1), near[:, -1], growing, bumpy | (final > start + blur)],
        [DIVERGED, CONVERGED, DIVERGED, OSCILLATING],
        np.where(solved == SEPARATED, SEPARATED, SLOW),
    ).astype(object)
    converged, steady = statuses == CONVERGED, (statuses == SLOW) | (statuses == SEPARATED)
    if converged.any():
        arrivals = np.where(near, 0, np.arange(1, costs.shape[1] + 1)).max(1)
        return Verdict(statuses, int(np.lexsort([final, arrivals, ~converged])[0]))
    return Verdict(statuses, int(np.lexsort([final, ~steady])[0]) if steady.any() else None)


def advice(verdict: Verdict, steps: int, shape: Shape | None, noisy: bool = False) -> str:
    """What to change, where the best run did not converge."""
    status = None if verdict.best is None else verdict.statuses[verdict.best]
    if status == CONVERGED:
        return ""
    if status == SEPARATED:
        return "The classes are separated, so J has no minimum. Set lam above zero."
    if noisy and status is None:
        return "Mini-batches keep J jittering above its minimum: lower the rate or enlarge them."
    cure = "Use a lower rate." if status is None else "Take more steps, or use fit for the minimum."
    if shape is None or len(shape.curvatures) < 2:
        return cure
    condition = shape.curvatures[-1] / max(shape.curvatures[0], 1e-15 * shape.curvatures[-1])
    # Even at the best rate, descent needs about six times the condition number in steps.
    if 6 * condition < steps or condition < 20:
        return cure
    about = "over 1e15" if condition > 9e14 else f"{condition:.2g}"
    cause = f"Conditioning makes descent slow at any rate: the condition number is {about}."
    if shape.J.scale is None:
        return f'{cause} Pass scale="range" or scale="std".'
    other = 'try scale="std", ' * (shape.J.scale != "std")
    return f"{cause} With scale={shape.J.scale!r} already set, {other}take more steps or use fit."
