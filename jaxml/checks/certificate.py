"""The certificate: a solver proposes, and this decides.

It works from each fit's own rows, weights and penalty, and takes nothing from the solver but β
and, from the careful way, coordinates. With g the hand-derived gradient on all rows, H the Hessian
at β and δ = H⁻¹g, it asks that

1. H is clearly positive definite, so that δ means something;
2. gᵀδ, twice what is left to gain, is rounding beside J;
3. where rows can run off, δ moves no row's z. Then the slopes e − D·xᵀδ have zero gradient and
   keep the sign of every row's slope e, so no direction separates the rows (Stiemke's lemma).

For a convex loss, H may come from a subset of the rows, not scaled up: that H is smaller, so it
can only overstate δ.
"""

from typing import NamedTuple

import numpy as np

from jaxml.checks import by_hand
from jaxml.checks.by_hand import ByHand
from jaxml.models.family import Loss
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, larger
from jaxml.runtime import plan
from jaxml.runtime.arrays import Array, diagonal, epsilon, namespace, plus_diagonal
from jaxml.solvers import newton, rank, separation
from jaxml.solvers.rank import Frame

# Each limit is a power of the floats' spacing; the comments give it for float64.
LEFT_TO_GAIN = 0.77  # 1e-12 of J
MOST_MOVE = 0.32  # 1e-5 of 1 + |z|: far inside the ½ that the proof needs, wherever D > 0
LEAST_EIGENVALUE = 0.5  # 1e-8, of H at a unit diagonal: rounding in g is then of no account
LEAST_IN_A_FRAME = 0.75  # 2e-12; there, rounding in g is measured instead


class Verdict(NamedTuple):
    """For each fit of a batch."""

    is_minimum: np.ndarray
    unused: np.ndarray  # (…, terms): terms that are zero in all its rows and have no penalty
    by_hand: ByHand


def certify(batch: Batch, beta: np.ndarray, frame: Frame | None = None) -> Verdict:
    """Whether each β is its fit's minimum. A `frame` is for one fit, and is itself checked."""
    batch = by_hand.on_trusted_rows(batch)
    found = by_hand.evaluate(batch, beta)
    if frame is not None:
        is_minimum = is_minimum_in_frame(batch, beta, found.gradient, found.size, frame)
        return Verdict(is_minimum=is_minimum, unused=np.zeros(beta.shape, bool), by_hand=found)

    rows, unused = batch.rows, _unused(batch, beta, found.gradient)
    count = None
    if batch.family.is_convex and rows.is_local and not rows.is_stacked:
        count = plan.certificate_sample(rows.length, rows.terms)
    subset = batch if count is None else batch.on(rows.sample(count))
    is_minimum = _is_minimum(subset, beta, found.gradient, found.size, unused)
    if count is not None:  # the subset may have missed a rare column
        for i, j in np.argwhere(~is_minimum & np.isfinite(found.cost)):
            at = slice(i, i + 1), slice(j, j + 1)
            evidence = beta[at], found.gradient[at], found.size[at], unused[at]
            is_minimum[at] = _is_minimum(batch.one(i, j), *evidence)
    return Verdict(is_minimum=is_minimum, unused=unused, by_hand=found)


def is_minimum_in_frame(
    batch: Batch, beta: Array, gradient: Array, size: Array, frame: Frame
) -> Array:
    """The certificate for one fit that may be ill conditioned, in NumPy or traced."""
    xp, eps, span = namespace(beta), epsilon(beta), frame.span
    is_padding = ~span.any(0)
    is_whole = (~is_padding).sum() + frame.free.any(0).sum() >= batch.terms
    if frame.free.size:
        is_whole &= rank.is_free(batch, frame.free)
    if not span.size:
        return is_whole & xp.isfinite(size)
    hessian = plus_diagonal(_hessian(batch, beta, span), is_padding.astype(beta.dtype))
    step, is_definite = _newton_step(hessian, gradient @ span, eps**LEAST_IN_A_FRAME)

    # What rounding alone would leave: of β in J, and of the gradient's sums in δ.
    in_z, in_sums = batch.rows.reduce(_rounding, batch.family.loss, beta)
    penalty = batch.penalty.absolute()
    in_cost = (8 * eps) ** 2 * (in_z / batch.mass + 2 * penalty.value(abs(beta)))
    in_sums = in_sums / batch.mass + penalty.to_beta(penalty.slope(abs(beta)))
    in_gradient = 2 * eps * in_sums @ abs(span)
    in_step = in_gradient / diagonal(hessian)
    floor = in_cost + xp.vecdot(in_gradient, in_step)

    gain = xp.vecdot(gradient @ span, step)
    is_minimum = is_whole & is_definite & (gain <= eps**LEFT_TO_GAIN * size + floor)
    if batch.family.can_run_off:
        excess = batch.rows.reduce(_excess_move_in_frame, beta, span, step, in_step, combine=larger)
        is_minimum &= excess <= 0
    return is_minimum


def has_no_slope(batch: Batch, beta: np.ndarray, gradient: np.ndarray) -> bool:
    """Whether each entry of one fit's gradient is rounding beside the terms that it adds up.
    This vouches for the directions that a solution in the span of the rows has left out."""
    in_z, in_sums = batch.rows.reduce(_rounding, batch.family.loss, beta)
    penalty, norms = batch.penalty.absolute(), np.sqrt(batch.rows.reduce(_squares))
    sizes = (in_sums + 1e-4 * np.sqrt(in_z) * norms) / batch.mass
    sizes = sizes + penalty.to_beta(penalty.slope(abs(beta)))
    return bool((abs(gradient) <= 1e-8 * sizes).all())


def separates(batch: Batch, beta: np.ndarray, direction: np.ndarray) -> bool:
    """Whether the direction proves that one fit has no minimum: it moves no penalised θ, sets
    no row back, and lets some row's loss fall for ever."""
    direction = without_rounding(direction)
    penalty, as_batch = batch.penalty, direction[None, None]
    moved = abs(penalty.theta(as_batch)) > 1e-10 * penalty.absolute().theta(abs(as_batch))
    if (moved & (penalty.lam > 0)).any():
        return False
    arguments = batch.family.loss, beta, direction, batch.noise @ abs(direction)
    falling, set_back = batch.rows.on_host().reduce(_count_moves, *arguments)
    return bool(falling > 0 and set_back == 0)


def without_rounding(direction: np.ndarray) -> np.ndarray:
    """The direction with a largest entry of 1, and zeros where it held only rounding."""
    direction = direction / abs(direction).max()
    return np.where(abs(direction) > 1e-13, direction, 0)


def _is_minimum(
    batch: Batch, beta: np.ndarray, gradient: np.ndarray, size: np.ndarray, unused: np.ndarray
) -> np.ndarray:
    """The three questions, for fits that are well conditioned over the terms as they are."""
    eps = epsilon(beta)
    hessian = plus_diagonal(_hessian(batch, beta, None), unused)
    curvatures = diagonal(hessian)
    # A term that keeps under eight digits above X's own rounding is left to the careful way.
    weight = curvatures[..., :1] if batch.intercept else 1.0
    least = eps**LEAST_EIGENVALUE + weight * (1e8 * batch.noise) ** 2 / curvatures
    step, is_definite = _newton_step(hessian, gradient, least)
    floor = (8 * eps * np.vecdot(np.sqrt(abs(curvatures)), abs(beta))) ** 2
    is_minimum = is_definite & (np.vecdot(gradient, step) <= eps**LEFT_TO_GAIN * size + floor)
    if batch.family.can_run_off:
        excess = batch.rows.reduce(_excess_move, beta, step, fits=batch.fits, combine=larger)
        is_minimum &= excess <= 0
    return is_minimum & np.isfinite(size)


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
    return scale * newton.solve(lowered, scale * gradient), is_definite


def _unused(batch: Batch, beta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    penalty = batch.penalty
    unused = (gradient == 0) & (beta == 0)
    if not unused.any():
        return unused
    is_empty = batch.rows.reduce(_squares, fits=batch.shape[0]) == 0
    return unused & is_empty & (penalty.absolute().to_beta(penalty.lam) == 0)


def _squares(block: Block) -> Array:
    return block._replace(x=block.x**2).sum_of_rows(block.w.reshape(-1, 1, block.w.shape[-1]))


def _firmness(block: Block, loss: Loss, beta: Array, span: Array | None) -> Array:
    z = block.times(beta)
    return block.within(span).gram(
        block.w * rank.firmness(loss.derivatives(z, block.y, block.w), z)
    )


def _rounding(block: Block, loss: Loss, beta: Array) -> tuple[Array, Array]:
    """Σ w·D (|x|·|β|)² and Σ w·|e|·|x|: the sizes of what z and the gradient add up."""
    rows, absolute = loss.derivatives(block.times(beta), block.y, block.w), block.absolute()
    in_z = (block.w * abs(rows.curvature) * absolute.times(abs(beta)) ** 2).sum(-1)
    return in_z, absolute.sum_of_rows(block.w * abs(rows.slope))


def _allowed_move(block: Block, beta: Array) -> Array:
    return epsilon(beta) ** MOST_MOVE * (1 + abs(block.times(beta)))


def _largest_excess(block: Block, excess: Array) -> Array:
    return namespace(excess).where(block.w > 0, excess, 0).max(-1).clip(0)


def _excess_move(block: Block, beta: Array, step: Array) -> Array:
    """How far δ moves a row's z beyond what is allowed."""
    return _largest_excess(block, abs(block.times(step)) - _allowed_move(block, beta))


def _excess_move_in_frame(
    block: Block, beta: Array, span: Array, step: Array, rounding: Array
) -> Array:
    """Likewise. Rounding may account for a move, but must itself stay inside the proof's ½."""
    along, allowed = block.within(span), _allowed_move(block, beta)
    by_rounding = along.absolute().times(rounding)
    by_rounding += 8 * epsilon(beta) * block.absolute().times(abs(beta))
    excess = abs(along.times(step)) - by_rounding - allowed
    return _largest_excess(block, namespace(beta).maximum(excess, by_rounding - 0.2 - allowed))


def _count_moves(
    block: Block, loss: Loss, beta: np.ndarray, direction: np.ndarray, noise: float
) -> tuple[np.intp, np.intp]:
    """The rows whose loss falls for ever along the direction, and those that it sets back."""
    x = block.x.reshape(block.x.shape[-2:])
    moves = x @ direction
    rounding = 4 * noise + 1e-12 * (1 + abs(x) @ (direction != 0))
    is_moved = (block.w.ravel() > 0) & (abs(moves) > rounding)
    fall = separation.fall_for_ever(block, loss, beta, moves)
    return np.count_nonzero(is_moved & (fall > 0)), np.count_nonzero(is_moved & ~(fall >= 0))
