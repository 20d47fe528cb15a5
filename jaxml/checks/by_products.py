"""The certificate's three questions, for one fit whose Hessian is too large to write out.

Conjugate gradients can overlook a direction in which H is nearly flat, and with it most of what is
left to gain. So they are first set a problem whose answer is known: to find a random vector p from
Hp. That holds some of every direction. If they find p they have met them all, and their least
curvature μ is H's own. What a residual r can still hide is then at most ‖r‖²/μ of the gain.
If part of p stays unfound, it must move no row, and the minimum is not unique.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxml.checks import by_hand, certificate, moves
from jaxml.checks.by_hand import ByHand
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, larger
from jaxml.runtime import plan
from jaxml.runtime.arrays import each_class
from jaxml.solvers import conjugate
from jaxml.solvers.products import Common, Products, Whitening

UNFOUND = 1e-3  # of one direction's share of p, which is about 1; so one probe in 1,000 could err
LEAST_RESIDUAL = 1e-14  # of the first: beyond it there is only rounding
SAFETY = 4  # μ is taken to be this many times smaller than it seems
MOST_HIDDEN_MOVE = 0.2  # of a z: the true move is then below the ½ that Stiemke's lemma needs


class Verdict(NamedTuple):
    is_minimum: bool
    by_hand: ByHand
    unfound: np.ndarray | None  # (size,): a direction of β in which H is flat, if there is one


def certify(batch: Batch, beta: np.ndarray, common: Common) -> Verdict:
    """Whether β is the minimum."""
    found = by_hand.evaluate(batch, beta)
    if plan.worth_a_ridge_bound(batch.terms) and certificate.by_its_ridge(batch, beta, found):
        return Verdict(is_minimum=True, by_hand=found, unfound=None)
    hessian = Products(batch=batch, beta=beta, common=common)
    white, unused = hessian.undamped, certificate.unused_terms(batch, beta, found.gradient)
    if not np.isfinite(found.size) or (unused != (hessian.diagonal == 0)).any():
        return Verdict(is_minimum=False, by_hand=found, unfound=None)

    def times(u: np.ndarray) -> np.ndarray:
        return white.transposed(hessian.times(white.to_beta(u)))

    probe = batch.centred(np.random.default_rng(0).normal(size=beta.shape)) * ~unused
    last = _search_for(probe, times)
    unfound = None
    if not np.linalg.norm(probe - last.x) <= UNFOUND:
        left = probe - last.x
        is_free = _is_free(batch, white.to_beta(left).ravel())
        unfound = white.to_beta(np.where(abs(left) > 1e-9, left, 0)).ravel()
        if last.curvature < -1e-10 or not last.lengths or not is_free:
            return Verdict(is_minimum=False, by_hand=found, unfound=unfound)
    flattest = last.flattest / SAFETY

    allowed = certificate.allowed_gain(beta, found.size, hessian.diagonal, batch.rows.typical_y())
    enough = np.sqrt(flattest * allowed.item() / 2)
    if batch.family.can_run_off:
        enough = min(enough, MOST_HIDDEN_MOVE * flattest / _reach(batch, white))
    gradient = white.transposed(found.gradient)
    solved = conjugate.solve(times, gradient, enough, plan.MOST_PRODUCTS)
    gain = np.vdot(gradient, solved.x) + solved.residual**2 / flattest
    is_minimum = solved.residual <= enough and gain <= allowed.item()
    if is_minimum and batch.family.can_run_off and solved.lengths:
        is_minimum = moves.are_small(batch, beta, white.to_beta(solved.x)).item()
    if unused.any():
        unfound = (0 if unfound is None else unfound) + unused.ravel() * abs(white.scale).max()
    return Verdict(is_minimum=bool(is_minimum), by_hand=found, unfound=unfound)


def _search_for(probe: np.ndarray, times: Callable[[np.ndarray], np.ndarray]) -> conjugate.Iterate:
    product = times(probe)
    exhausted = LEAST_RESIDUAL * np.linalg.norm(product)
    for latest in conjugate.iterates(times, product, plan.MOST_PRODUCTS):
        if np.linalg.norm(probe - latest.x) <= UNFOUND or latest.residual <= exhausted:
            break
    return latest  # pyright: ignore[reportPossiblyUnboundVariable]


def _is_free(batch: Batch, direction: np.ndarray) -> bool:
    """Whether the direction changes no row and no penalty, but for the rounding in finding it."""
    along, penalty = direction[None, None], batch.penalty
    move, size = batch.rows.reduce(
        _largest_move_and_size, along, fits=batch.columns, combine=larger
    )
    theta = abs(penalty.theta(along))
    is_penalised = each_class(penalty.is_penalised, theta)
    return bool(move <= 1e-9 * size) and not (theta > 1e-7 * theta.max())[is_penalised].any()


def _reach(batch: Batch, white: Whitening) -> float:
    """A bound on how far a z moves, or with classes a difference of two, when u moves by 1."""
    lengths = white.lengths()[None, None]
    return min(batch.columns, 2) * float(batch.rows.reduce(_largest_size, lengths, combine=larger))


def _largest_move_and_size(block: Block, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (abs(block.times(direction)) * (block.w > 0)).max(), _largest_size(block, abs(direction))


def _largest_size(block: Block, sizes: np.ndarray) -> np.ndarray:
    return (block.absolute().times(sizes) * (block.w > 0)).max()
