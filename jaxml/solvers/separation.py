"""The search for a direction along which J falls for ever.

Where one exists, Newton's steps come to point along it, but for a wobble in the rows that stay.
Removing whatever moves those rows leaves the direction itself, for the certificate to judge.
"""

from collections.abc import Iterator

import numpy as np

from jaxml.models.family import Loss
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, larger, row_lengths, triangle
from jaxml.runtime.arrays import EPS, Array, namespace
from jaxml.solvers.careful import Proposal

FAR = 1e100


def candidates(batch: Batch, proposal: Proposal) -> Iterator[np.ndarray]:
    """Directions of β that may separate, the simplest first."""
    allowed = _unpenalised(batch)
    if not (batch.family.can_run_off and allowed.size):
        return
    if batch.intercept:  # all rows are of one class
        intercept = np.eye(batch.terms)[0]
        yield from (intercept, -intercept)
    loss, beta = batch.family.loss, proposal.beta
    for hint in proposal.step.ravel(), beta.ravel():
        hint = allowed @ (hint @ allowed)
        forward, back = batch.rows.reduce(_largest_moves, loss, beta, hint, combine=larger)
        if not back < forward / 100:
            continue
        wobble = max(10 * back, 1e-10 * forward)
        R = batch.rows.reduce(_rows_that_stay, hint, wobble, combine=triangle)
        still = allowed @ _null_space(R @ allowed, batch.noise @ abs(allowed))
        if still.size:
            yield still @ np.linalg.lstsq(still, hint)[0]


def fall_for_ever(block: Block, loss: Loss, beta: Array, moves: Array) -> Array:
    """How far each row's loss falls if its z goes on for ever in the direction of its move.
    It is negative, or NaN, for a row that would end up worse."""
    xp, z = namespace(moves), block.times(beta)
    far = xp.where(moves > 0, FAR, -FAR).reshape(z.shape)
    here, there = loss.derivatives(xp.concatenate([z, far], axis=1), block.y, block.w).value[0]
    return here - there


def _levelled_moves(block: Block, direction: Array) -> tuple[Array, Array]:
    x = block.matrix
    x = namespace(x).where(block.w.reshape(-1, 1) > 0, x / row_lengths(x)[:, None], 0)
    return x, x @ direction


def _largest_moves(block: Block, loss: Loss, beta: Array, direction: Array) -> tuple[Array, Array]:
    """Of a row toward its own side, and of one away from it."""
    moves = _levelled_moves(block, direction)[1]
    where, runs_off = namespace(moves).where, fall_for_ever(block, loss, beta, moves) >= 0
    return where(runs_off, abs(moves), 0).max(), where(runs_off, 0, abs(moves)).max()


def _rows_that_stay(block: Block, direction: Array, wobble: Array) -> Array:
    x, moves = _levelled_moves(block, direction)
    return triangle(namespace(x).where(abs(moves)[:, None] <= wobble, x, 0))


def _unpenalised(batch: Batch) -> np.ndarray:
    """Orthonormal directions that move no penalised θ. Along any other, J rises in the end."""
    penalty, identity = batch.penalty, np.eye(batch.terms)
    is_penalised = penalty.lam[0, 0] > 0
    if penalty.is_diagonal or not is_penalised.any():
        return identity[:, ~is_penalised] if penalty.is_diagonal else identity
    first = int(batch.intercept)
    if is_penalised[first:].all():
        return identity[:, :first]
    rows = penalty.matrix()[is_penalised]
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
    return np.linalg.qr(_null_space(triangle(rows), np.zeros(batch.terms)))[0]


def _null_space(R: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The directions that R's rows see only as rounding, as columns."""
    norms = np.linalg.norm(R, axis=0)
    norms = np.where(norms > 0, norms, 1)
    _, sizes, turn = np.linalg.svd(R / norms, full_matrices=False)
    directions = turn / norms
    rounding = 200 * EPS * max(sizes[0], 1) + norms[0] * (abs(directions) @ noise)
    return directions[sizes <= rounding].T
