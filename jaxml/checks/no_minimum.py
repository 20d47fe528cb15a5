"""The proof that a fit has no minimum: a direction along which J falls for ever."""

import numpy as np

from jaxml.models.family import Loss
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, over_classes
from jaxml.runtime.arrays import (
    each_class,
)
from jaxml.solvers import separation


def separates(batch: Batch, beta: np.ndarray, direction: np.ndarray) -> bool:
    """Whether the direction proves that one fit has no minimum: it moves no penalised θ, sets
    no row back, and lets some row's loss fall for ever. Its largest entry is 1."""
    penalty, as_batch = batch.penalty, direction[None, None]
    moved = abs(penalty.theta(as_batch)) > 1e-10 * penalty.absolute().theta(abs(as_batch))
    if (moved & each_class(penalty.is_penalised, moved)).any():
        return False
    rows, noise = (
        batch.rows.on_host().for_products(),
        each_class(batch.noise, direction) @ abs(direction),
    )
    if batch.columns > 1:
        falling, set_back = rows.reduce(_count_leads, direction, noise, fits=batch.columns)
    else:
        falling, set_back = rows.reduce(_count_moves, batch.family.loss, beta, direction, noise)
    return bool(falling > 0 and set_back == 0)


def _count_moves(
    block: Block, loss: Loss, beta: np.ndarray, direction: np.ndarray, noise: float
) -> tuple[np.intp, np.intp]:
    """The rows whose loss falls for ever along the direction, and those that it sets back."""
    moves = block.times(direction).ravel()
    rounding = 4 * noise + 1e-12 * (1 + block.absolute().times(1.0 * (direction != 0)).ravel())
    is_moved = (block.w.ravel() > 0) & (abs(moves) > rounding)
    fall = separation.fall_for_ever(block, loss, beta, moves)
    # A hinge's loss falls too, but reaches its lowest. A row that runs off still slopes further on.
    z = block.z(beta)
    ahead = z + np.sign(moves) * 2 * abs(z).clip(5)
    still_falls = loss.derivatives(ahead, block.y, block.w).slope.ravel() * moves < 0
    return np.count_nonzero(is_moved & (fall > 0) & still_falls), np.count_nonzero(
        is_moved & ~(fall >= 0)
    )


def _count_leads(block: Block, direction: np.ndarray, noise: float) -> tuple[np.intp, np.intp]:
    """`_count_moves` for classes."""
    leads = separation.leads(block, direction)
    entries = over_classes(block.absolute().times(1.0 * (direction != 0)[None, None])).ravel()
    is_moved = (block.w.ravel() > 0) & (abs(leads) > 4 * noise + 1e-12 * (1 + entries))
    return np.count_nonzero(is_moved & (leads > 0)), np.count_nonzero(is_moved & (leads < 0))
