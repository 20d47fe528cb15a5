"""J and its gradient from the hand formulas, in NumPy, on the host's own copy of the rows."""

from typing import NamedTuple

import numpy as np

from jaxml import formulas
from jaxml.models.family import Family
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, triangle
from jaxml.rows.rows import Rows
from jaxml.runtime.arrays import scattered
from jaxml.solvers import newton

# How far compressed rows may be from the real ones, relative to their size in any one direction.
COMPRESSION_ERROR = 1e-9


class ByHand(NamedTuple):
    """For each fit of a batch."""

    loss: np.ndarray  # (1/m) Σ w·loss
    cost: np.ndarray  # J: that and the penalty
    gradient: np.ndarray  # in β
    size: np.ndarray  # J with |loss| for the loss, which a user's may cancel in


def evaluate(batch: Batch, beta: np.ndarray) -> ByHand:
    """A user's loss has no hand value, so autodiff stands in for it, taken afresh."""
    rows, penalty = batch.rows.on_host(), batch.penalty
    loss, size, sums = rows.reduce(_sums, batch.family, beta, fits=batch.fits)
    loss, size, gradient = loss / batch.mass, size / batch.mass, sums / batch.mass[..., None]
    if penalty.is_zero:
        return ByHand(loss=loss, cost=loss, gradient=gradient, size=size)
    theta = penalty.theta(beta)
    of_penalty = formulas.penalty(theta, penalty.lam, penalty.mass[..., 0])
    gradient += penalty.to_beta(formulas.penalty_gradient(theta, penalty.lam, penalty.mass))
    return ByHand(loss=loss, cost=loss + of_penalty, gradient=gradient, size=size + of_penalty)


def mean_loss(batch: Batch, beta: np.ndarray) -> np.ndarray:
    """(1/m) Σ w·loss for each fit: a held-out loss, if the batch holds those rows."""
    rows = on_trusted_rows(batch).rows.on_host()
    return rows.reduce(_losses, batch.family, beta, fits=beta[..., 0].size) / batch.mass


def on_trusted_rows(batch: Batch) -> Batch:
    """The batch on its compressed rows, if they pass a probe and that spares several passes."""
    if batch.compressed is None or batch.shape[1] == 1:
        return batch
    return batch.shortest() if _is_faithful(batch.compressed, batch.rows) else batch


def _is_faithful(compressed: Rows, rows: Rows) -> bool:
    """Freivalds's probe of RᵀR = AᵀWA with A = [x y], for each set.

    In the coordinates where RᵀR is the identity, AᵀWA must leave a dense vector unchanged. An
    error in any one direction would show, however little of the rows lies along it.
    """
    block = compressed.block()
    R = np.concatenate([block.x, block.y.reshape(*block.x.shape[:-1], 1)], axis=-1)
    R = R.reshape(-1, *R.shape[-2:])
    if R.shape[1] > R.shape[2]:  # it is read in fewer coordinates
        R = np.array([triangle(one) for one in R])
    probe = np.broadcast_to(scattered(R.shape[-1]), R.shape[:-1])
    direction = newton.solve(R, probe)
    products = rows.on_host().reduce(_gram_times, direction[:, None], fits=len(R))
    returned = newton.solve(R.swapaxes(1, 2), products[:, 0])
    return bool(abs(returned - probe).max() <= COMPRESSION_ERROR)


def _gram_times(block: Block, direction: np.ndarray) -> np.ndarray:
    along = block.w * (block.times(direction[..., :-1]) + direction[..., -1:] * block.y)
    return np.concatenate([block.sum_of_rows(along), np.vecdot(along, block.y)[..., None]], axis=-1)


def _sums(
    block: Block, family: Family, beta: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ w·loss, Σ w·|loss| and Σ w (h − y) x."""
    z, y, w = block.times(beta), block.y, block.w
    if family.hand_loss is None or family.hand_slope is None:
        losses, errors, _ = family.loss.derivatives(z, y, w)
        return np.vecdot(losses, w), np.vecdot(abs(losses), w), block.sum_of_rows(w * errors)
    total = np.vecdot(family.hand_loss(z, y), w)
    return total, total, block.sum_of_rows(w * family.hand_slope(z, y))


def _losses(block: Block, family: Family, beta: np.ndarray) -> np.ndarray:
    z, y, w = block.times(beta), block.y, block.w
    if family.hand_loss is None:
        return np.vecdot(family.loss.derivatives(z, y, w).value, w)
    return np.vecdot(family.hand_loss(z, y), w)
