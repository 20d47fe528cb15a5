"""With far more terms than rows: a small fit over what the rows span."""

from collections.abc import Callable

import numpy as np

from jaxml.checks import by_hand, certificate
from jaxml.objective.batch import Batch
from jaxml.results.statuses import CONVERGED, DIVERGED, SLOW
from jaxml.runtime import plan, threads
from jaxml.solvers import quick, wide
from jaxml.tools.ways import dense
from jaxml.tools.ways.outcomes import Ending, Trail


class Spans:
    """The latest span of the rows, which a set's variants share if their λ are multiples."""

    key: tuple[int, bytes] | None = None
    span: np.ndarray

    def of(self, batch: Batch, set_: int) -> np.ndarray:
        lam = batch.penalty.lam
        key = set_, (lam / (lam.max() or 1)).astype(np.float32).tobytes()
        if key != self.key:
            self.key, self.span = key, wide.row_span(batch)
        return self.span


def solve(
    batch: Batch, start: np.ndarray, trail: Trail, span_of: Callable[[Batch], np.ndarray]
) -> Ending:
    return _in_dual(batch, trail) or _in_span(batch, span_of(batch), start, trail)


def _in_dual(batch: Batch, trail: Trail) -> Ending | None:
    """The quick way for one wide fit."""
    dual, steps = wide.Dual.of(batch), Trail()
    if dual is None:
        return None
    with threads.blas_for(dual.batch.terms, dual.batch.terms):
        u = quick.exactly(dual.batch, dual.batch.first_guess(), steps.note_state)
        if not np.isfinite(u).all():
            return None
        betas = dual.to_beta(np.array([step for _, step in steps] + [u.ravel()]))
    beta = betas[None, -1:]
    found = by_hand.evaluate(batch, beta)
    if not certificate.by_its_ridge(batch, beta, found):
        return None
    trail.extend((cost, step) for (cost, _), step in zip(steps, betas, strict=False))
    return Ending(beta=beta, status=CONVERGED, by_hand=found, was_quick=True)


def _in_span(batch: Batch, span: np.ndarray, start: np.ndarray, trail: Trail) -> Ending:
    """One wide fit, as a small one over the span of its rows."""
    batch = batch.on(batch.rows.on_host())
    inside = batch.within(span)
    inside = inside.on(inside.rows.written_out())
    plan.require_room(inside.size)
    u = inside.first_guess()
    if start.any() and not batch.family.is_convex:
        z = batch.rows.block().times(start).ravel()
        u[0, 0] = np.linalg.lstsq(inside.rows.x.reshape(len(z), -1), z)[0]
    ending = dense.certified(inside, quick.exactly(inside, u, trail.note_state))
    if ending is None:
        ending = dense.carefully(inside, u, trail)
    trail.out_of(span)

    ending = ending.out_of(span)
    found = by_hand.evaluate(batch, ending.beta)
    if ending.separating is not None:
        holds = dense.separated(batch, ending, [ending.separating]) is not None
    else:
        holds = ending.status == CONVERGED and certificate.has_no_slope(
            batch, ending.beta, found.gradient
        )
    if not holds:  # the span mixes the terms, and may have lost one in another's rounding
        if batch.size <= plan.MOST_PARAMETERS:
            return dense.go_on(batch, start, trail, took_shortcut=False)
        ending = ending._replace(status=DIVERGED if ending.status == DIVERGED else SLOW)
    unpenalised = ~inside.penalty.root().any(0)
    pinned = np.count_nonzero(batch.penalty.lam) + np.count_nonzero(unpenalised)
    return ending._replace(by_hand=found, untold=max(batch.terms - pinned, 0))
