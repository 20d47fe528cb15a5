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

from jaxml.checks import by_hand
from jaxml.checks.by_hand import ByHand
from jaxml.models.family import Loss
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, larger
from jaxml.rows.rows import Rows
from jaxml.runtime import plan
from jaxml.runtime.arrays import Array, diagonal, epsilon, namespace, plus_diagonal
from jaxml.solvers import newton, rank, separation
from jaxml.solvers.rank import Frame

# Each limit is a power of the floats' spacing; the comments give it for float64.
LEFT_TO_GAIN = 0.77  # 1e-12 of J
MOST_MOVE = 0.32  # 1e-5 of 1 + |z|: far inside the ½ that the proof needs, wherever D > 0
SATURATED = 750  # past this |z|, e⁻ᶻ is exactly zero, and a row need only stay out there
MOST_ROUNDING = 0.2  # in a move of z, itself and not a power: the true move is then below ½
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
    unused: np.ndarray


def certify(batch: Batch, beta: np.ndarray, frame: Frame | None = None) -> Verdict:
    """Whether each β is its fit's minimum. A `frame` is for one fit, and is itself checked."""
    typical_y = batch.rows.typical_y()
    batch = by_hand.on_trusted_rows(batch)
    found = by_hand.evaluate(batch, beta)
    if frame is not None:
        is_minimum = is_minimum_in_frame(batch, beta, found.gradient, found.size, frame)
        return Verdict(is_minimum=is_minimum, unused=np.zeros(beta.shape, bool), by_hand=found)

    rows, unused = batch.rows, _unused(batch, beta, found.gradient)
    claim = _Claim(beta=beta, gradient=found.gradient, size=found.size, unused=unused)
    count = None
    if batch.family.is_convex and rows.is_local and not rows.is_stacked:
        count = plan.certificate_sample(rows.length, rows.terms)
    is_minimum = _is_minimum(batch, rows if count is None else rows.sample(count), claim, typical_y)
    if count is not None:  # the subset may have missed a rare column
        for i, j in np.argwhere(~is_minimum & np.isfinite(found.cost)):
            one, own = batch.one(i, j), _Claim(*(part[i : i + 1, j : j + 1] for part in claim))
            is_minimum[i, j] = _is_minimum(one, one.rows, own, typical_y).item()
    return Verdict(is_minimum=is_minimum, unused=unused, by_hand=found)


def is_minimum_in_frame(
    batch: Batch, beta: Array, gradient: Array, size: Array, frame: Frame
) -> Array:
    """The certificate for one fit that may be ill conditioned, in NumPy or traced."""
    xp, eps, span = namespace(beta), epsilon(beta), frame.span
    is_whole = _leaves_nothing_out(batch, beta, frame)
    if not span.size:
        return is_whole & xp.isfinite(size)
    is_padding = ~span.any(0)
    hessian = plus_diagonal(_hessian(batch, beta, span), is_padding.astype(beta.dtype))
    step, is_definite = _newton_step(hessian, gradient @ span, eps**LEAST_IN_A_FRAME)
    gain_by_rounding, step_by_rounding = _by_rounding(batch, beta, span, hessian)

    gain = xp.vecdot(gradient @ span, step)
    is_minimum = is_whole & is_definite & (gain <= eps**LEFT_TO_GAIN * size + gain_by_rounding)
    if batch.family.can_run_off:
        arguments = beta, span, step, step_by_rounding
        is_minimum &= batch.rows.reduce(_excess_move_in_frame, *arguments, combine=larger) <= 0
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
    z_sizes, gradient_sizes = batch.rows.reduce(_rounding, batch.family.loss, beta)
    of_beta = (8 * eps) ** 2 * (z_sizes / batch.mass + 2 * penalty.value(abs(beta)))
    gradient_sizes = gradient_sizes / batch.mass + penalty.to_beta(penalty.slope(abs(beta)))
    gradient = 2 * eps * gradient_sizes @ abs(span)
    step = gradient / diagonal(hessian)
    return of_beta + namespace(beta).vecdot(gradient, step), step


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


def _is_minimum(batch: Batch, subset: Rows, claim: _Claim, typical_y: float) -> np.ndarray:
    """The three questions, for fits that are well conditioned over the terms as they are. The
    Hessian comes from the `subset` of the rows."""
    beta, eps = claim.beta, epsilon(claim.beta)
    hessian = plus_diagonal(_hessian(batch.on(subset), beta, None), claim.unused)
    curvatures = diagonal(hessian)
    # A term that keeps under eight digits above X's own rounding is left to the careful way.
    weight = curvatures[..., :1] if batch.intercept else 1.0
    least = eps**LEAST_EIGENVALUE + weight * (1e8 * batch.noise) ** 2 / curvatures
    step, is_definite = _newton_step(hessian, claim.gradient, least)

    # An exact fit's J is all rounding, but one stray row's rounding must not excuse the others.
    z_size = np.vecdot(np.sqrt(abs(curvatures)), abs(beta)).clip(max=1e3 * abs(typical_y))
    allowed = eps**LEFT_TO_GAIN * claim.size + (8 * eps * z_size) ** 2
    is_minimum = (
        is_definite & (np.vecdot(claim.gradient, step) <= allowed) & np.isfinite(claim.size)
    )
    if batch.family.can_run_off:
        excess = batch.rows.reduce(_excess_move, beta, step, fits=batch.fits, combine=larger)
        is_minimum &= excess <= 0
    return is_minimum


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
    sizes = abs(block.times(beta))
    return (1 + sizes) * namespace(beta).where(sizes > SATURATED, 1e-2, epsilon(beta) ** MOST_MOVE)


def _largest_excess(block: Block, excess: Array) -> Array:
    return namespace(excess).where(block.w > 0, excess, 0).max(-1).clip(0)


def _excess_move(block: Block, beta: Array, step: Array) -> Array:
    """How far δ moves a row's z beyond what is allowed."""
    moves = abs(block.times(step))
    if isinstance(moves, np.ndarray) and moves.max() <= epsilon(beta) ** MOST_MOVE:
        return np.zeros(beta.shape[:-1])  # whatever z is, which spares its product
    return _largest_excess(block, moves - _allowed_move(block, beta))


def _excess_move_in_frame(
    block: Block, beta: Array, span: Array, step: Array, rounding: Array
) -> Array:
    """Likewise. Rounding may account for a move, but must itself stay inside the proof's ½."""
    along, allowed = block.within(span), _allowed_move(block, beta)
    by_rounding = along.absolute().times(rounding)
    by_rounding += 8 * epsilon(beta) * block.absolute().times(abs(beta))
    excess = abs(along.times(step)) - by_rounding - allowed
    return _largest_excess(
        block, namespace(beta).maximum(excess, by_rounding - MOST_ROUNDING - allowed)
    )


def _restless_rows(block: Block, loss: Loss, beta: Array, directions: Array) -> Array:
    """How many rows the directions move, other than those that rest at a loss of zero. A loss
    that only fades, as e⁻ᶻ does until it underflows, is tiny but not zero at |z| = 20."""
    xp, x, z = namespace(beta), block.matrix, block.times(beta)
    rounding = 1e-9 * abs(x).sum(1, keepdims=True) * abs(directions).max(0)
    is_moved = (abs(x @ directions) > rounding).any(1)
    here, at_twenty = loss.derivatives(xp.hstack([z, 20 * xp.sign(z)]), block.y, block.w).value[0]
    fades = (at_twenty > 0) & (at_twenty < 1e-6)
    return xp.sum((block.w.ravel() > 0) & is_moved & ((here != 0) | fades))


def _count_moves(
    block: Block, loss: Loss, beta: np.ndarray, direction: np.ndarray, noise: float
) -> tuple[np.intp, np.intp]:
    """The rows whose loss falls for ever along the direction, and those that it sets back."""
    x = block.matrix
    moves = x @ direction
    rounding = 4 * noise + 1e-12 * (1 + abs(x) @ (direction != 0))
    is_moved = (block.w.ravel() > 0) & (abs(moves) > rounding)
    fall = separation.fall_for_ever(block, loss, beta, moves)
    # A hinge's loss falls too, but reaches its lowest. A row that runs off still slopes further on.
    z = block.times(beta)
    ahead = z + np.sign(moves) * 2 * abs(z).clip(5)
    still_falls = loss.derivatives(ahead, block.y, block.w).slope.ravel() * moves < 0
    return np.count_nonzero(is_moved & (fall > 0) & still_falls), np.count_nonzero(
        is_moved & ~(fall >= 0)
    )
