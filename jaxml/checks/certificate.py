"""The certificate: a solver proposes, and this decides.

It works from each fit's own rows, weights and penalty, and takes nothing from the solver but β
and, from the careful way, coordinates. With g the hand-derived gradient on all rows, H the Hessian
at β and δ = H⁻¹g, it asks that

1. H is clearly positive definite, so that δ means something;
2. gᵀδ, twice what is left to gain, is rounding beside J;
3. where rows can run off, δ moves no row's z. Then the slopes e − D·xᵀδ have zero gradient and
   keep the sign of every row's slope e, so no direction separates the rows (Stiemke's lemma).

For a convex loss, H may come from a subset of the rows, not scaled up: that H is smaller, so it
can only overstate gᵀδ. The third question is asked of all rows.
"""

from typing import NamedTuple

import numpy as np

from jaxml.checks import by_hand, by_ridge, corners, moves
from jaxml.checks.by_hand import ByHand
from jaxml.columns.features import by_class, times
from jaxml.models.family import Loss
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, over_classes
from jaxml.rows.rows import Rows
from jaxml.runtime import plan
from jaxml.runtime.arrays import (
    EPS,
    Array,
    diagonal,
    each_class,
    epsilon,
    namespace,
    plus_diagonal,
    solve,
)
from jaxml.solvers import rank
from jaxml.solvers.rank import Frame

# Each limit is a power of the floats' spacing; the comments give it for float64.
LEFT_TO_GAIN = 0.77  # 1e-12 of J
LEAST_EIGENVALUE = 0.5  # 1e-8, of H at a unit diagonal: rounding in g is then of no account
LEAST_IN_A_FRAME = 0.75  # 2e-12; there, rounding in g is measured instead


class Verdict(NamedTuple):
    """For each fit of a batch."""

    is_minimum: np.ndarray
    unused: np.ndarray  # (…, terms): terms that are zero in all its rows and have no penalty
    by_hand: ByHand


class _Claim(NamedTuple):
    """β for each fit, with what the hand formulas found there."""

    beta: np.ndarray
    gradient: np.ndarray
    size: np.ndarray  # of J
    is_held: np.ndarray  # entries that take no part in the Newton step


def certify(batch: Batch, beta: np.ndarray, frame: Frame | None = None) -> Verdict:
    """Whether each β is its fit's minimum. A `frame` is for one fit, and is itself checked."""
    typical_y = batch.rows.typical_y()
    batch = by_hand.on_trusted_rows(batch)
    found = by_hand.evaluate(batch, beta)
    if frame is not None:
        is_minimum = is_minimum_in_frame(batch, beta, found.gradient, found.size, frame)
        return Verdict(is_minimum=is_minimum, unused=np.zeros(beta.shape, bool), by_hand=found)

    # For least squares the bound is seldom too loose, and a path would need many Hessians.
    if plan.worth_a_ridge_bound(batch.terms) or (batch.family.is_quadratic and batch.shape[1] > 1):
        is_minimum = by_its_ridge(batch, beta, found)
        if is_minimum.all():
            return Verdict(is_minimum=is_minimum, unused=np.zeros(beta.shape, bool), by_hand=found)

    unused = unused_terms(batch, beta, found.gradient)
    is_minimum = _by_its_hessian(batch, beta, found, unused, typical_y)
    if batch.penalty.l1 is not None and batch.fits == 1 and not is_minimum.all():
        # Beside a column in large units, a small part of l1 can be less than the rounding in g.
        rounding = 32 * EPS * _gradient_sizes(batch, beta, 1.0)
        is_minimum = _by_its_hessian(batch, beta, found, unused, typical_y, rounding)
    return Verdict(is_minimum=is_minimum, unused=unused, by_hand=found)


def _by_its_hessian(
    batch: Batch,
    beta: np.ndarray,
    found: ByHand,
    unused: np.ndarray,
    typical_y: float,
    rounding: np.ndarray | float = 0.0,
) -> np.ndarray:
    """The three questions, with H from a subset of the rows first."""
    claim, may_be = _claim(batch, beta, found.gradient, found.size, rounding)
    claim, rows, count = claim._replace(is_held=claim.is_held | unused), batch.rows, None
    may_be &= np.isfinite(found.cost)
    if not may_be.any():
        return may_be
    if batch.family.is_convex and rows.is_local and not rows.is_stacked:
        count = plan.certificate_sample(rows.length, batch.sampling_terms)
    is_minimum = _is_minimum(batch, rows if count is None else rows.sample(count), claim, typical_y)
    if count is not None:  # the subset may have missed a rare column
        for i, j in np.argwhere(~is_minimum & may_be):
            one, own = batch.one(i, j), _Claim(*(part[i : i + 1, j : j + 1] for part in claim))
            is_minimum[i, j] = _is_minimum(one, one.rows, own, typical_y).item()
    return is_minimum & may_be


def by_its_ridge(batch: Batch, beta: np.ndarray, found: ByHand) -> np.ndarray:
    """The fits that their penalty alone vouches for. Only the intercept could run off."""
    if not batch.is_plain_ridge:
        return np.zeros(batch.shape, bool)
    gain, move = by_ridge.left_to_gain(batch, beta, found)
    stays = (move <= EPS**moves.MOST_MOVE) | (not batch.family.can_run_off)
    return stays & (gain <= EPS**LEFT_TO_GAIN * found.size) & np.isfinite(found.size)


def is_lasso_minimum(batch: Batch, beta: Array, gradient: Array, size: Array) -> Array:
    """The certificate for a traced lasso."""
    claim, may_be = _claim(batch, beta, gradient, size)
    return may_be & _is_minimum(batch, batch.rows, claim, np.inf)


def _claim(
    batch: Batch, beta: Array, gradient: Array, size: Array, rounding: Array | float = 0.0
) -> tuple[_Claim, Array]:
    """What the three questions are asked about, and whether the lasso's zeros have held."""
    is_held, zeros_hold = np.zeros(beta.shape, bool), np.ones(size.shape, bool)
    if batch.penalty.l1 is not None:
        gradient, is_held, zeros_hold = corners.conditions(batch, beta, gradient, rounding)
    return _Claim(beta=beta, gradient=gradient, size=size, is_held=is_held), zeros_hold


def is_minimum_in_frame(
    batch: Batch, beta: Array, gradient: Array, size: Array, frame: Frame
) -> Array:
    """The certificate for one fit that may be ill conditioned, in NumPy or traced."""
    xp, eps, span = namespace(beta), epsilon(beta), frame.span
    is_whole = _leaves_nothing_out(batch, beta, frame)
    if not span.size:
        return is_whole & xp.isfinite(size)
    gradient = times(span.T, gradient)
    is_padding = each_class(abs(span).sum(0) == 0, gradient)
    hessian = plus_diagonal(_hessian(batch, beta, span), is_padding.astype(beta.dtype))
    step, is_definite = _newton_step(hessian, gradient, eps**LEAST_IN_A_FRAME)
    gain_by_rounding, step_by_rounding = _by_rounding(batch, beta, span, hessian)

    gain = xp.vecdot(gradient, step)
    is_minimum = is_whole & is_definite & (gain <= eps**LEFT_TO_GAIN * size + gain_by_rounding)
    if batch.family.can_run_off:
        is_minimum &= moves.are_small_in_frame(batch, beta, span, step, step_by_rounding)
    return is_minimum


def _leaves_nothing_out(batch: Batch, beta: Array, frame: Frame) -> Array:
    """Whether J is level along every direction that the frame does not span: because those change
    no row, or only rows that rest at the bottom of a loss with a flat part."""
    is_whole = frame.span.any(0).sum() + frame.free.any(0).sum() >= batch.terms
    if not frame.free.size:
        return is_whole
    is_level = rank.is_free(batch, frame.free)
    if not batch.family.is_convex:
        is_level |= batch.rows.reduce(_restless_rows, batch.family.loss, beta, frame.free) == 0
    return is_whole & is_level


def _by_rounding(batch: Batch, beta: Array, span: Array, hessian: Array) -> tuple[Array, Array]:
    """The gain and the step that rounding alone could show: that of β, and of the gradient."""
    eps, penalty = epsilon(beta), batch.penalty.absolute()
    z_sizes, gradient_sizes = batch.rows.reduce(
        _rounding, batch.family.loss, beta, fits=batch.columns**2
    )
    of_beta = (8 * eps) ** 2 * (z_sizes / batch.mass + 2 * penalty.value(abs(beta)))
    gradient_sizes = gradient_sizes / batch.mass + penalty.to_beta(penalty.slope(abs(beta)))
    gradient = 2 * eps * times(abs(span).T, gradient_sizes)
    step = gradient / diagonal(hessian)
    return of_beta + namespace(beta).vecdot(gradient, step), step


def has_no_slope(batch: Batch, beta: np.ndarray, gradient: np.ndarray) -> bool:
    """Whether each entry of one fit's gradient is rounding beside the terms that it adds up.
    This vouches for the directions that a solution in the span of the rows has left out."""
    return bool((abs(gradient) <= 1e-8 * _gradient_sizes(batch, beta, 1e-4)).all())


def _gradient_sizes(batch: Batch, beta: np.ndarray, share_of_z: float) -> np.ndarray:
    """The size of what each entry of one fit's gradient adds up, with a share of what z does."""
    in_z, in_sums = batch.rows.reduce(_rounding, batch.family.loss, beta, fits=batch.columns**2)
    penalty, norms = batch.penalty.absolute(), np.sqrt(batch.rows.squares())
    sizes = (in_sums + share_of_z * np.sqrt(in_z) * each_class(norms, beta)) / batch.mass
    return sizes + penalty.to_beta(penalty.slope(abs(beta)))


def _is_minimum(batch: Batch, subset: Rows, claim: _Claim, typical_y: float) -> np.ndarray:
    """The three questions, for fits that are well conditioned over the terms as they are. The
    Hessian comes from the `subset` of the rows."""
    xp, beta = namespace(claim.beta), claim.beta
    step, is_definite, curvatures = _held_newton_step(batch.on(subset), claim)
    allowed = allowed_gain(beta, claim.size, curvatures, typical_y)
    is_minimum = (
        is_definite & (xp.vecdot(claim.gradient, step) <= allowed) & xp.isfinite(claim.size)
    )
    if batch.family.can_run_off:
        is_minimum &= moves.are_small(batch, beta, step)
    return is_minimum


def allowed_gain(beta: Array, size: Array, curvatures: Array, typical_y: float) -> Array:
    """The gᵀδ that is rounding beside a J of that `size`, given H's diagonal."""
    xp, eps = namespace(beta), epsilon(beta)
    # An exact fit's J is all rounding, but one stray row's rounding must not excuse the others.
    z_size = xp.vecdot(xp.sqrt(abs(curvatures)), abs(beta)).clip(max=1e3 * abs(typical_y))
    return eps**LEFT_TO_GAIN * size + (8 * eps * z_size) ** 2


def _held_newton_step(batch: Batch, claim: _Claim) -> tuple[Array, Array, Array]:
    """δ over the entries not held, whether their H is clearly definite, and its diagonal."""
    beta, gradient, _, is_held = claim
    xp, eps, noise, terms = namespace(beta), epsilon(beta), batch.noise, None
    entries = slice(None)
    if batch.penalty.l1 is not None and xp is np:  # most terms are held, and need no Hessian
        is_asked = ~by_class(is_held, batch.terms).all((0, 1, 2)) | (np.arange(batch.terms) == 0)
        terms, entries = np.flatnonzero(is_asked), np.tile(is_asked, batch.columns)
        gradient, is_held, noise = gradient[..., entries], is_held[..., entries], noise[terms]
    hessian = _hessian(batch, beta, terms)
    curvatures = diagonal(hessian).copy()
    if xp is not np or is_held.any():
        hessian = xp.where(is_held[..., None] | is_held[..., None, :], 0, hessian)
        hessian = plus_diagonal(hessian, is_held.astype(beta.dtype))

    # A term that keeps under eight digits above X's own rounding is left to the careful way.
    # The lasso has none, so it is allowed what a frame is.
    power, margin = (LEAST_EIGENVALUE, 1e8) if batch.penalty.l1 is None else (LEAST_IN_A_FRAME, 1e2)
    weight = curvatures[..., :1] if batch.intercept else 1.0
    blurred = weight * each_class(margin * noise, gradient) ** 2 / diagonal(hessian)
    step, is_definite = _newton_step(hessian, gradient, eps**power + xp.where(is_held, 0, blurred))
    if terms is None:
        return step, is_definite, curvatures
    whole = np.zeros((2, *beta.shape))
    whole[..., entries] = step, curvatures
    return whole[0], is_definite, whole[1]


def _hessian(batch: Batch, beta: Array, span: Array | None) -> Array:
    hessian = batch.hessian(beta, span)
    if batch.family.is_convex:
        return hessian
    firmness = batch.rows.reduce(_firmness, batch.family.loss, beta, span, fits=batch.gram_width)
    return hessian + firmness / batch.mass[..., None, None]


def _newton_step(hessian: Array, gradient: Array, least: Array | float) -> tuple[Array, Array]:
    """δ, and whether H at a unit diagonal stays positive definite once `least` is taken off it."""
    xp, curvatures = namespace(hessian), diagonal(hessian)
    scale = xp.where(curvatures > 0, curvatures, 1) ** -0.5
    unit = hessian * (scale[..., None] * scale[..., None, :])
    lowered = plus_diagonal(unit, xp.zeros_like(scale) - least)  # a smaller H is on the safe side
    try:
        is_definite = xp.isfinite(diagonal(xp.linalg.cholesky(lowered))).all(-1)
    except np.linalg.LinAlgError:  # NumPy does not say which of a batch failed
        is_definite = np.array(np.isfinite(lowered).all((-2, -1)))
        is_definite[is_definite] = np.linalg.eigvalsh(lowered[is_definite])[:, 0] > 0
        lowered[~is_definite] = np.eye(lowered.shape[-1])
    return scale * solve(lowered, scale * gradient), is_definite


def unused_terms(batch: Batch, beta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The entries whose terms are zero in all of a fit's rows, and have no penalty."""
    penalty = batch.penalty
    unused = (gradient == 0) & (beta == 0)
    if penalty.l1 is not None:
        unused &= ~batch.dropped(beta)
    if not unused.any():
        return unused
    is_empty = batch.rows.squares() == 0
    is_free = penalty.absolute().to_beta(1.0 * penalty.is_penalised) == 0
    return unused & each_class(is_empty & is_free, beta)


def _firmness(block: Block, loss: Loss, beta: Array, span: Array | None) -> Array:
    z = block.z(beta)
    return block.within(span).gram(
        block.w * rank.firmness(loss.derivatives(z, block.y, block.w), z)
    )


def _rounding(block: Block, loss: Loss, beta: Array) -> tuple[Array, Array]:
    """Σ w·D (|x|·|β|)² and Σ w·|e|·|x|: the sizes of what z and the gradient add up."""
    rows, absolute = loss.derivatives(block.z(beta), block.y, block.w), block.absolute()
    in_z = block.total(over_classes(abs(rows.own_curvature) * absolute.z(abs(beta)) ** 2))
    return in_z, absolute.sum_of_rows(block.w * abs(rows.slope))


def _restless_rows(block: Block, loss: Loss, beta: Array, directions: Array) -> Array:
    """How many rows the directions move, other than those that rest at a loss of zero. A loss
    that only fades, as e⁻ᶻ does until it underflows, is tiny but not zero at |z| = 20."""
    xp, x, z = namespace(beta), block.matrix, block.z(beta)
    rounding = 1e-9 * abs(x).sum(1, keepdims=True) * abs(directions).max(0)
    is_moved = (abs(x @ directions) > rounding).any(1)
    here, at_twenty = loss.derivatives(xp.hstack([z, 20 * xp.sign(z)]), block.y, block.w).value[0]
    fades = (at_twenty > 0) & (at_twenty < 1e-6)
    return xp.sum((block.w.ravel() > 0) & is_moved & ((here != 0) | fades))
