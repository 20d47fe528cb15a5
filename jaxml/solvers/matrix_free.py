"""Newton's method with products for its Hessian, and the search for a separating direction that
goes with it. Both take one fit, and hold nothing larger than β and a number for each row."""

from collections.abc import Iterator

import numpy as np

from jaxml.models.linear import LINEAR
from jaxml.objective.batch import Batch, Evaluation
from jaxml.rows import per_row
from jaxml.rows.block import Block
from jaxml.runtime import plan
from jaxml.runtime.arrays import each_class
from jaxml.solvers import conjugate, newton, quick
from jaxml.solvers.newton import State
from jaxml.solvers.products import Common, Products


def run(
    batch: Batch,
    start: np.ndarray,
    common: Common,
    *,
    steps: int,
    tolerance: float,
    accuracy: float,
    on_move: quick.OnMove,
) -> State:
    def hessian_at(beta: np.ndarray) -> Products:
        return Products(batch=batch, beta=beta, common=common, accuracy=accuracy)

    first = hessian_at(start)

    def evaluate(beta: np.ndarray) -> Evaluation:
        is_same = batch.family.is_quadratic or np.array_equal(beta, start)
        return batch.evaluate(beta)._replace(hessian=first if is_same else hessian_at(beta))

    rule = quick.rule_for(batch, start, tolerance)
    return newton.run(evaluate, newton.begin(start, first), rule, steps, on_move)  # pyright: ignore[reportArgumentType]


def propose(batch: Batch, start: np.ndarray, on_move: quick.OnMove = None) -> np.ndarray:
    """β for one dense fit, as a shortcut of the quick way."""
    tolerance = quick.tolerances(batch).exact
    state = run(
        batch, start, Common.of(batch), steps=16, tolerance=tolerance, accuracy=0.1, on_move=on_move
    )
    return batch.centred(np.where(state.metric > 0, state.answer, 0))


def candidates(batch: Batch, hints: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Directions of β that may separate, from `hints` that point roughly along one."""
    is_allowed = each_class(~batch.penalty.is_penalised[0, 0], hints[0])
    hints = [hint * is_allowed for hint in hints]
    hints = [hint / abs(hint).max() for hint in hints if np.isfinite(hint).all() and hint.any()]
    if not batch.family.can_run_off:
        return
    for hint in hints:  # the usual cause is one level whose rows are all alike
        for entry in np.argsort(-abs(hint))[:2]:
            yield np.sign(hint[entry]) * (np.arange(len(hint)) == entry) if hint[entry] else hint
        yield from (hint, -hint)
    if batch.columns == 1:
        for hint in hints:
            if (cleaned := _without_wobble(batch, hint, np.flatnonzero(is_allowed))).any():
                yield from (cleaned, -cleaned)


def _without_wobble(batch: Batch, hint: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The nearest direction that leaves alone the rows which the hint hardly moves."""
    moves = per_row.compute(batch.rows, _sizes_of_moves, None, hint[None, None])
    stays = moves <= 0.01 * moves.max()
    inside = batch.keeping(allowed)
    rows = inside.rows.only(stays[0])
    no_penalty = inside.penalty._replace(lam=0 * inside.penalty.lam, evening=None, l1=None)
    staying = inside._replace(family=LINEAR, rows=rows, penalty=no_penalty)
    gram = Products(batch=staying, beta=staying.zeros(), common=Common.of(staying))
    white, direction = gram.undamped, hint[None, None, allowed]
    for _ in range(2):  # the second round mends the first one's rounding
        b = white.transposed(gram.times(direction))
        found = conjugate.solve(
            lambda u: white.transposed(gram.times(white.to_beta(u))),
            b,
            1e-9 * float(np.linalg.norm(b)),
            plan.MOST_PRODUCTS,
        )
        direction = direction - white.to_beta(found.x)
    cleaned = np.zeros_like(hint)
    cleaned[allowed] = np.where(abs(direction) > 1e-9, direction, 0).ravel()
    return cleaned


def _sizes_of_moves(block: Block, _: None, direction: np.ndarray) -> np.ndarray:
    return np.where(block.w > 0, abs(block.times(direction)), 0).reshape(1, -1)
