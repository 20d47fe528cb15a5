"""The search for a direction along which J falls for ever.

Where one exists, Newton's steps come to point along it, but for a wobble in the rows that stay.
Removing whatever moves those rows leaves the direction itself, for the certificate to judge.
"""

from collections.abc import Iterator

import numpy as np

from jaxml.columns.features import by_class
from jaxml.models.family import Loss
from jaxml.objective.batch import Batch
from jaxml.rows.block import Block, larger, row_lengths, triangle
from jaxml.runtime.arrays import EPS, Array, namespace

FAR = 1e100


def candidates(batch: Batch, beta: np.ndarray, step: np.ndarray) -> Iterator[np.ndarray]:
    """Directions of β that may separate, the simplest first. `step` is Newton's next from β."""
    allowed = _unpenalised(batch)
    if not (batch.family.can_run_off and allowed.size):
        return
    if batch.intercept:  # all rows are of one class, or some class has none
        for first in range(0, batch.size, batch.terms):
            intercept = np.eye(1, batch.size, first)[0]
            yield from (intercept, -intercept)
    allowed, rows = np.kron(np.eye(batch.columns), allowed), batch.rows.on_host()
    noise = np.tile(batch.noise, batch.columns) @ abs(allowed)
    for hint in step.ravel(), beta.ravel():
        hint = allowed @ (hint @ allowed)
        forward, back = rows.reduce(_largest_moves, batch.family.loss, beta, hint, combine=larger)
        if not back < forward / 100:
            continue
        wobble = float(max(10 * back, 1e-10 * forward))
        if batch.columns == 1:
            R = rows.reduce(_rows_that_stay, hint, wobble, combine=triangle)
        else:
            R = _leads_that_stay(batch, hint, wobble)
        still = allowed @ _null_space(R @ allowed, noise)
        if still.size:
            yield still @ np.linalg.lstsq(still, hint)[0]


def leads(block: Block, direction: np.ndarray) -> np.ndarray:
    """How far the direction moves each row's true class ahead of each class: (classes, rows).
    The row's loss falls for ever if one lead grows and none shrinks."""
    moves = block.times(direction[None, None])[:, 0, 0]
    return np.take_along_axis(moves, block.y.reshape(1, -1).astype(int), 0) - moves


def fall_for_ever(block: Block, loss: Loss, beta: Array, moves: Array) -> Array:
    """How far each row's loss falls if its z goes on for ever in the direction of its move.
    It is negative, or NaN, for a row that would end up worse."""
    xp, z = namespace(moves), block.z(beta)
    far = xp.where(moves > 0, FAR, -FAR).reshape(z.shape)
    here, there = loss.derivatives(xp.concatenate([z, far], axis=1), block.y, block.w).value[0]
    return here - there


def _levelled(block: Block) -> Block:
    x = block.matrix
    return block._replace(x=np.where(block.w.reshape(-1, 1) > 0, x / row_lengths(x)[:, None], 0))


def _largest_moves(block: Block, loss: Loss, beta: Array, direction: Array) -> tuple[Array, Array]:
    """Of a row toward its own side, and of one away from it."""
    if loss.columns > 1:
        moves = leads(_levelled(block), direction)
        runs_off = moves >= 0
    else:
        moves = _levelled(block).x @ direction
        runs_off = fall_for_ever(block, loss, beta, moves) >= 0
    return np.where(runs_off, abs(moves), 0).max(), np.where(runs_off, 0, abs(moves)).max()


def _rows_that_stay(block: Block, direction: Array, wobble: float) -> Array:
    x = _levelled(block).x
    return triangle(np.where(abs(x @ direction)[:, None] <= wobble, x, 0))


def _leads_that_stay(batch: Batch, direction: np.ndarray, wobble: float) -> np.ndarray:
    """The same over β's classes. Only the rows of two classes bind one's lead over the other."""
    classes, R = np.eye(batch.columns), np.zeros((0, batch.size))
    each, rows = by_class(direction, batch.terms), batch.rows.on_host()
    for first in range(batch.columns - 1):
        parts = []
        for second in range(first + 1, batch.columns):
            arguments = (first, second), each[first] - each[second], wobble
            of_pair = rows.reduce(_pair_that_stays, *arguments, combine=triangle)
            parts.append(np.kron(classes[first] - classes[second], of_pair))
        R = triangle(R, *parts)
    return R


def _pair_that_stays(block: Block, pair: tuple[int, int], direction: Array, wobble: float) -> Array:
    (own,) = np.nonzero(np.isin(block.y.ravel(), pair))
    of_pair = Block(x=block.matrix[own], y=block.y.ravel()[own], w=block.w.ravel()[own])
    return _rows_that_stay(of_pair, direction, wobble)


def _unpenalised(batch: Batch) -> np.ndarray:
    """Orthonormal directions that move no penalised θ. Along any other, J rises in the end."""
    penalty, first = batch.penalty, int(batch.intercept)
    is_penalised = penalty.is_penalised[0, 0]
    if is_penalised[first:].all():
        return np.eye(batch.terms, first)
    if not is_penalised.any():
        return np.eye(batch.terms)
    if penalty.is_diagonal:
        return np.eye(batch.terms)[:, ~is_penalised]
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
