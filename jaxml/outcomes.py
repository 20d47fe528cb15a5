"""How a descent ended and why, and which rates are worth trying."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxml import factors, newton, solving
from jaxml.fitting import local_minimum
from jaxml.objective import Objective
from jaxml.problem import Plain, Problem
from jaxml.results.statuses import CONVERGED, DIVERGED, OSCILLATING, SEPARATED, SLOW

TOLERANCE = 1e-10  # of the starting cost: what a converged run may have left to gain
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
        terms, _, w = J.rows()
        tall = len(w) > J.size or J.mesh is not None
        R = factors.triangle(J) if tall else None
        root = J.to_basis.transposed(terms * np.sqrt(w)[:, None] if R is None else R[:, :-1])
        rows = factors.as_rows(R) if R is not None and J.loss.quadratic else None
        return cls(
            J, rows, root * np.sqrt((J.loss.most_curvature or 0) / J.mass), J.penalties / J.mass
        )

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
        if self.J.loss.quadratic:
            return self.stable_rate or np.inf
        # The loss's slope is bounded, so only the penalty's shrinking factor 1 − αλ/m can blow up.
        return 2 / self.extra.max() if self.extra.any() else np.inf


def rates_around(good: float, exact: bool) -> np.ndarray:
    """Rates from too small to too large. Where the edge is `exact`, it lies at twice `good`."""
    factors = [0.3, 1, 1.8, 2.2, 6] if exact else [0.3, 1, 3, 10, 30, 100, 1000]
    return np.array([float(f"{good * factor:.2g}") for factor in [0.003, 0.03, 0.1, *factors]])


def lowest(
    J: Objective | None, target: Any, shape: Shape | None, costs: Any, ends: Any, gradients: Any
) -> tuple[np.ndarray, np.ndarray]:
    """For each run, the minimum that it is heading for (or NaN) and the solver's status there."""
    minima, statuses = np.full(len(costs), np.nan), np.full(len(costs), SLOW, object)

    def search(x: Any) -> tuple[float, str]:
        if J is not None:
            start = None if x is None else J.to_basis(x)
            solution = solving.solve(Problem.of(J, shape and shape.rows), start)[0]
            return float(solution.cost), newton.STATUSES[solution.status]
        return _by_gradients(target, x) if len(x) > MOST_DENSE else local_minimum(target, x)[1:3]

    if shape is not None:  # a convex J has one minimum for all
        with np.errstate(all="ignore"):  # a run has at least ‖∇J‖² / 2L left to gain
            left = np.sum(gradients**2, 1) * (shape.stable_rate or 0) / 4
            rounding = 1e-29 * (abs(shape.J.to_basis(ends)) @ shape.J.norms) ** 2  # of an exact fit
        close, loss = (left < 2 * TOLERANCE * costs[:, 0] + rounding + 1e-300).any(), shape.J.loss
        if close or (loss.separable and not solving.sample_overlaps(Problem.of(shape.J))):
            minima[:], statuses[:] = search(None)
        return minima + np.where(costs[:, -1] <= rounding, rounding, 0), statuses
    with np.errstate(invalid="ignore"):
        level = abs(costs[:, -1] - costs[:, -2:][:, 0]) <= 1e-6 * abs(costs).max(1)
    for rank, run in enumerate(np.argsort(np.nan_to_num(costs[:, -1], nan=np.inf))):
        if np.isfinite(costs[run, -1]) and (rank == 0 or level[run]):
            minima[run], statuses[run] = search(ends[run])
    return minima, statuses


def _by_gradients(target: Plain, x: np.ndarray) -> tuple[float, str]:
    """The minimum that one Newton step predicts, by conjugate gradients with no Hessian."""
    (cost, gradient), product = jax.linearize(target.slope, x)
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
    limit: float | None,
    noisy: bool,
) -> Verdict:
    """A status for each curve, from how far it ends above the minimum and how its tail moves.

    A `noisy` run, with mini-batches or momentum, ripples even when all is well.
    """
    start, final, quarter = costs[:, 0], costs[:, -1], max(costs.shape[1] // 4, 2)
    size = np.fmax(abs(start), start - minima)
    blur = np.fmax(TOLERANCE * size, 1e-14 * abs(minima))
    near = (costs - minima[:, None] <= blur[:, None]) & (solved == CONVERGED)[:, None]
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
