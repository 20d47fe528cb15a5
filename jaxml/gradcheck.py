"""jax.grad against the hand formula and finite differences, entry by entry."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxml import devices, newton
from jaxml.objective import Objective, concrete
from jaxml.problem import Plain, Problem, plain, slope_of, starting_point, values
from jaxml.results.errors import GradientError
from jaxml.results.gradient_check import GradientCheck
from jaxml.runtime import progress

EPS = np.finfo(float).eps
SAMPLE_ROWS = 1024
RATIO = 4.0  # between one finite-difference step and the next


def compare(
    autodiff: np.ndarray, formula: np.ndarray, tolerance: np.ndarray, names: Sequence[str]
) -> GradientCheck:
    """Two flat gradients, each entry to its own absolute tolerance. NaN fails."""
    gap = abs(autodiff - formula)
    (wrong,) = np.nonzero(~(np.isfinite(gap) & (gap <= tolerance)))
    error = _relative(gap, autodiff, formula, 1e8 * tolerance)
    status = "failed" if len(wrong) else "passed"
    return GradientCheck(status, wrong, autodiff, formula, None, error, names)


def require(*checks: GradientCheck) -> GradientCheck:
    """The first check, provided that none failed."""
    for check in checks:
        if not check:
            raise GradientError(check)
    return checks[0]


def cross_check(
    J: Objective, beta: np.ndarray, theta: np.ndarray, autodiff: Any = None, w: Any = None
) -> GradientCheck | None:
    """A result's check: at its θ on all rows, and at a seeded point on a sample of them.

    `autodiff` is what the run itself used, by whatever shortcut: its last gradient, or the Problem
    that it solved. That may be one of a batch, with its own λ and the weights `w` on J's rows.
    """
    if J.loss.derivative is None:
        return None
    names, sizes, run = J.names, _term_sizes(J), J
    point = _seeded_point(sample := _sample(J), sizes, theta)
    if w is not None:
        run = replace(J, weights=w, mass=w.sum(), lam=autodiff.lam[int(J.features.intercept) :])

    def by_autodiff(problem: Problem, beta: np.ndarray, theta: np.ndarray) -> Any:
        # β is given beside θ because θ, over raw powers, may hold too few digits to recover it.
        return slope_of(problem.over_theta(J).split(), 0 * theta, (beta, theta))[1]

    def at(J: Objective, beta: np.ndarray, theta: np.ndarray, autodiff: Any) -> GradientCheck:
        formula, error = J.by_hand(beta, theta)
        tolerance = 1e-8 * _size(J, beta, theta, error, sizes)
        return compare(np.asarray(autodiff), formula, tolerance, names)

    if not isinstance(autodiff, np.ndarray):
        autodiff = by_autodiff(autodiff or Problem.of(J), beta, theta)
    # At the minimum a flipped sign or a missing 1/m is invisible, hence the second point.
    elsewhere = J.to_basis(point), point
    second = by_autodiff(Problem.of(sample), *elsewhere)  # JAX works on both while NumPy does
    return require(at(run, beta, theta, autodiff), at(sample, *elsewhere, second))


def cross_check_batch(
    J: Objective, batch: Problem, found: Any, weights: Callable[[int], np.ndarray]
) -> GradientCheck | None:
    """The check of a batch's first converged fit, if any. weights(i) are set i's on J's rows."""
    for i, j in np.argwhere(found.status == newton.CONVERGED)[:1]:
        return cross_check(
            J, found.x[i, j], J.to_theta(found.x[i, j]), batch.pick(i, j), weights(i)
        )
    return None


def _sample(J: Objective) -> Objective:
    """J on evenly spaced rows, the same on every host."""
    if len(J.terms) <= SAMPLE_ROWS and J.mesh is None:
        return J
    index = np.linspace(0, len(J.rows()[1]) - 1, SAMPLE_ROWS).astype(int)
    terms, y, w = devices.gather([a[index] for a in J.rows()], J.mesh)[0]
    rows = {"terms": terms, "y": y, "weights": w, "present": w > 0, "mass": w.sum()}
    return replace(J, **rows, where=None, cache={})


def _term_sizes(J: Objective) -> np.ndarray:
    """A bound on the root mean square of each term."""
    return type(J.to_basis)(*map(abs, J.to_basis)).transposed(J.norms)


def _seeded_point(J: Objective, sizes: np.ndarray, theta: Any = None) -> np.ndarray:
    """A θ away from zero in which every term has a like share of a z of ordinary size."""
    entries = np.sin(1.0 + 2.4 * np.arange(J.size))  # as good as random, and costs no generator
    point = (entries + np.sign(entries) / 2) / (np.sqrt(J.size) * np.where(sizes > 0, sizes, 1))
    if J.loss.quadratic:
        return point * (max(devices.gather(max(J.y.max(), -J.y.min()), J.mesh)) or 1.0)
    if J.loss.most_curvature is not None:
        return point
    # A user's loss may have its branches, or its whole domain, near y or near the run's own θ.
    level = devices.gather(np.median(J.rows()[1]), J.mesh)[0]
    centre = level * (np.arange(J.size) == 0) * J.features.intercept if theta is None else theta
    near = centre + np.outer([0.1 * abs(level), 1e-2, 1e-4], point)
    points = np.vstack([point, centre + point, near])
    costs = np.nan_to_num(values(Problem.of(J).over_theta(J), points), nan=np.inf, posinf=np.inf)
    return points[
        costs[:2].argmin() if np.isfinite(costs[:2]).any() else np.isfinite(costs).argmax()
    ]


def _size(J: Objective, beta: np.ndarray, theta: np.ndarray, error: Any, sizes: Any) -> np.ndarray:
    """The size of what is added up in each entry of the gradient, which sets its rounding."""
    nudge = 1e-5 * (J.norms @ abs(beta))  # rounding in z matters where h − y is next to nothing
    if J.loss.most_curvature is not None:
        error += J.loss.most_curvature * nudge
    elif J.loss.derivative is not None:
        error += abs(J.by_hand(beta + nudge * (np.arange(J.size) == 0), theta)[1] - error)
        error += 1e-6 * np.nan_to_num(J.by_hand(0 * beta, theta)[1], posinf=0)
    return error * sizes + J.penalties / J.mass * abs(theta)


@devices.precise()
def check_gradient(
    J: Any, formula: Callable[[Any], Any] | None = None, theta: Any = None
) -> GradientCheck:
    """Compare jax.grad(J) with a hand-derived `formula(theta)` and with finite differences.

    J is a cost, whose own formula and a seeded θ are the defaults, or a plain function of a
    pytree. The check fails on any entry that is off by 0.1% or is NaN, and is inconclusive
    where an error of that size could hide: at a minimum, at a kink, or under rounding.
    """
    bound = isinstance(J, Objective)
    J = concrete(J, "check_gradient") if bound else J
    with devices.together(J.mesh if bound else None):
        x, layout = starting_point(J, theta, "theta")
        if formula is not None and not callable(formula):
            raise ValueError("formula must be a function of theta that returns the gradient")
    if bound:
        sizes = _term_sizes(J)
        x = _seeded_point(J, sizes) if theta is None else x
        target, names, powers = Problem.of(J).over_theta(J), J.names, np.arange(-11, 3)
        unit = abs(x) + 1 / np.where(sizes > 0, sizes, 1)
        formula = formula or (J.formula if J.loss.derivative else None)
    else:  # nothing is known about the units, so the steps range widely
        target, names, powers = plain(J, x, layout), layout.names, np.arange(-24, 18)
        unit = np.where(x != 0, abs(x), 1)
    value, autodiff = map(np.asarray, jax.jit(type(target).slope)(target, x))
    autodiff = np.where(np.isfinite(value), autodiff, np.nan)  # no slope is right where J is NaN
    with np.errstate(all="ignore"):
        numeric, doubt, kink, torn = _differences(target, x, value, autodiff, unit, powers)
        by_hand = None if formula is None else _flat_formula(formula(layout.tree(x.copy())), layout)
        rounding = np.where(kink, 0, doubt)
        if bound and J.loss.derivative:
            beta = J.to_basis(x)
            rounding = 1e-13 * _size(J, beta, x, J.by_hand(beta, x)[1], _term_sizes(J))
        return _verdict(autodiff, by_hand, numeric, doubt, kink, torn, rounding, names)


def _flat_formula(gradient: Any, layout: Any) -> np.ndarray:
    if jax.tree_util.treedef_is_leaf(layout.structure):
        gradient = np.asarray(gradient)
    leaves, structure = jax.tree.flatten(gradient)
    shapes = tuple(map(np.shape, leaves))
    if (structure, shapes) != (layout.structure, layout.shapes):
        raise ValueError(f"formula must return theta's structure and shape, not shapes {shapes}")
    return np.concatenate([np.ravel(leaf) for leaf in leaves]).astype(float)


def _differences(
    target: Problem | Plain, x: np.ndarray, value: Any, autodiff: Any, unit: Any, powers: Any
) -> tuple[np.ndarray, ...]:
    """Each entry's central difference at its best step, its doubt, whether it has a kink, and
    whether the steps are torn between two answers."""
    steps, sides = x[:, None] + np.outer(unit, RATIO**powers), []
    steps -= x[:, None]  # steps that x + step holds exactly
    with progress.bar(len(x), "finite differences") as bar:
        for j, step in enumerate(steps):
            points = np.tile(x, (2 * len(step), 1))
            points[:, j] += np.concatenate([step, -step])
            sides.append(values(target, points).reshape(2, -1))
            bar.update()
    up, down = np.stack(sides, 1)
    slopes, bends = (up - down) / (2 * steps), (up + down - 2 * value) / steps
    rounding = 4 * EPS * (abs(up) + abs(down)) / steps
    # A smooth J bends in proportion to the step; what is left of a bend at step zero is a kink.
    kinks = abs(RATIO * bends[:, :-1] - bends[:, 1:]) / (RATIO - 1)
    change = abs(np.diff(slopes)) + kinks
    doubts = np.nan_to_num(change[:, :-1] + change[:, 1:] + rounding[:, :-2], nan=np.inf)
    slopes, entries = slopes[:, :-2], np.arange(len(x))
    relative = np.nan_to_num(doubts / abs(slopes), nan=np.inf, posinf=np.inf)
    # The shortest step that is good enough, or better than the next: a long one sees only a trend.
    turning = (relative <= 1e-2) & (relative <= np.roll(relative, -1, 1))
    best = np.argmax((relative <= 1e-7) | turning, 1)
    found = relative[entries, best] <= 1e-2
    best = np.where(found, best, np.argmin(doubts[:, powers[:-2] <= 0], 1))
    # A kink shows as a bend that stays the same over several steps in a row.
    sharp = (kinks > 100 * rounding[:, :-1]) & (kinks > abs(bends[:, :-1]) / 2)
    kink = (sharp[:, :-2] & sharp[:, 1:-1] & sharp[:, 2:]).any(1) & ~found
    # Cancellation inside J can make short steps agree on a wrong slope, so accuse autodiff only
    # if no other step is as sure that it is right.
    gaps = abs(slopes - autodiff[:, None])
    gap, rivals = gaps[entries, best], np.where(relative <= 1e-2, gaps + doubts, np.inf)
    torn = found & (gap > 1e-4 * abs(autodiff)) & (rivals.min(1) < gap / 2)
    best = np.where(torn, rivals.argmin(1), best)
    return slopes[entries, best], doubts[entries, best], kink, torn


def _verdict(
    autodiff: np.ndarray,
    formula: np.ndarray | None,
    numeric: np.ndarray,
    doubt: np.ndarray,
    kink: np.ndarray,
    torn: np.ndarray,
    rounding: np.ndarray,
    names: Sequence[str],
) -> GradientCheck:
    size, gap = abs(autodiff), abs(autodiff - numeric)
    measured = (doubt < 1e-4 * abs(numeric)) & ~kink & ~torn
    wrong = ~np.isfinite(autodiff) | (measured & (gap > 1e-4 * size + 3 * doubt))
    confirmed = measured
    if formula is not None:
        gap = np.maximum(np.where(measured, gap, 0), apart := abs(autodiff - formula))
        wrong |= ~np.isfinite(formula) | ((apart > 1e-5 * size + 10 * rounding) & ~kink)
        agreed = (apart <= 1e-5 * size) & (rounding <= 1e-4 * size) & ~kink
        confirmed = agreed | (measured & (apart <= 1e-4 * size))
    # An entry that is exactly zero by every route is right, but only others can show a 0.1% error.
    zero = (autodiff == 0) & (abs(numeric) <= doubt) & ~kink & (formula is None or formula == 0)
    unsure = np.flatnonzero(~(confirmed | (zero & confirmed.any())))
    status, note = "failed" if wrong.any() else "inconclusive" if len(unsure) else "passed", ""
    if status == "inconclusive":
        cause = "J has a kink there" if kink[unsure[0]] else "it is lost in rounding"
        note = f"{names[unsure[0]]} cannot be judged: {cause}. Try another theta."
    error = _relative(gap, autodiff, numeric if formula is None else formula, 0)
    faults = np.flatnonzero(wrong)
    return GradientCheck(status, faults, autodiff, formula, numeric, error, names, note)


def _relative(gap: np.ndarray, a: np.ndarray, b: np.ndarray, floor: Any) -> float:
    size = np.maximum(np.maximum(abs(a), abs(b)), floor)
    return float((gap / (size + (size == 0))).max())
