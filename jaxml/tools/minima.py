"""The one way to the minima of a batch: the solvers propose, and the certificate decides.

The quick way goes first, for all fits together. A fit that it does not get certified goes on
alone, without the shortcuts and then carefully. Only after that is it anything but converged.
Fits with too many terms for that go one at a time, by the way that `_way_for` chooses.
"""

from enum import Enum, auto
from functools import partial

import numpy as np

from jaxml.checks import by_hand, certificate
from jaxml.checks.by_hand import ByHand
from jaxml.columns.features import times
from jaxml.objective.batch import Batch
from jaxml.results.statuses import CONVERGED, DIVERGED, SEPARATED, SLOW
from jaxml.runtime import devices, plan, progress, threads
from jaxml.solvers import matrix_free, quick, ties, wide, working_set
from jaxml.tools.ways import dense, products, wide_rows
from jaxml.tools.ways.outcomes import Ending, Minima, Trail


class _Way(Enum):
    QUICK = auto()
    IN_TURN = auto()  # the quick way for each fit, from the one before: its Hessians are slow
    WORKING_SET = auto()  # the lasso on many terms
    PRODUCTS = auto()  # many sparse terms, or many classes
    WIDE = auto()  # far more terms than rows


def _way_for(batch: Batch) -> _Way:
    rows, l1 = batch.rows, batch.penalty.l1
    if l1 is not None and l1.any():
        is_large = batch.needs_products or plan.worth_a_working_set(batch.terms, batch.columns)
        if is_large:
            return _Way.WORKING_SET
    is_plain = l1 is None and not rows.is_sparse and devices.mesh_of(rows.place) is None
    if is_plain and plan.is_wide(rows.length, rows.terms):
        return _Way.WIDE
    if batch.needs_products:
        return _Way.PRODUCTS
    is_exact = not (batch.family.is_quadratic or rows.is_stacked or quick.takes_shortcut(batch))
    is_path = batch.shape[1] > 1 and batch.family.is_convex and rows.is_on_host
    if is_exact and is_path and plan.worth_taking_turns(rows.length, batch.size):
        return _Way.IN_TURN
    return _Way.QUICK


def solve_one(batch: Batch, start: np.ndarray | None = None, trail: Trail | None = None) -> Ending:
    """The minimum of a batch of one fit."""
    trail = Trail() if trail is None else trail
    start = _start(batch, start)
    if batch.penalty.l1 is None:
        return _solve_one(batch, start, trail)
    inside, span = batch.over_theta()
    u = start if span is None else times(batch.penalty.to_theta, start)
    ending = _solve_one(inside, u, trail)
    ending = ending._replace(dropped=inside.dropped(ending.beta))
    if ending.status == CONVERGED and batch.penalty.l1.any():
        ending = ending._replace(may_tie=ties.may_tie(inside, ending.by_hand.gradient))
    if span is None:
        return ending
    trail.out_of(span)
    return ending.out_of(span)


def solve(batch: Batch, start: np.ndarray | None = None, *, go_on: bool = True) -> Minima:
    """The minima of a batch. One fit's failure never touches another.

    Without `go_on`, what the quick way does not get certified is left `slow`, for the caller.
    """
    start = _start(batch, start)
    if batch.penalty.l1 is None:
        return _solve(batch, start, go_on)
    inside, span = batch.over_theta()
    u = start if span is None else times(batch.penalty.to_theta, start)
    minima = _solve(inside, u, go_on)
    minima.dropped = inside.dropped(minima.beta)
    if span is not None:
        minima.beta = times(span, minima.beta)
        minima.endings = {at: ending.out_of(span) for at, ending in minima.endings.items()}
    return minima


def _solve_one(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    if batch.penalty.l1 is not None and not batch.penalty.l1.any():
        batch = batch.without_l1()
        start = batch.centred(start)
    way = _way_for(batch)
    if way is _Way.WIDE:
        return wide_rows.solve(batch, start, trail, wide.row_span)
    if way is _Way.PRODUCTS:
        return products.solve(batch, start, trail)
    with threads.blas_for(batch.rows.length, batch.size):
        if way is _Way.WORKING_SET:
            beta = working_set.propose(batch, start, quick.propose)
        else:
            beta = _propose(batch, start, trail.note_state)
        ending = dense.certified(batch, beta)
        return _go_on(batch, start, trail) if ending is None else ending._replace(was_quick=True)


def _solve(batch: Batch, start: np.ndarray, go_on: bool) -> Minima:
    minima, way, spans = Minima.before(start), _way_for(batch), wide_rows.Spans()
    with (
        progress.bar(batch.fits, "fits") as bar,
        threads.blas_for(batch.rows.length * batch.fits, batch.size),
    ):
        for piece in _pieces(batch) if way is _Way.QUICK else ():
            _solve_quickly(batch, start, piece, minima)
            bar.update(int(minima.converged[piece].sum()))
        if not go_on and way in (_Way.QUICK, _Way.WIDE):
            return minima
        latest = {}  # a set's minimum under the penalty before, which is close
        for i, j in _strongest_first(batch, np.argwhere(~minima.converged)):
            one, own_start = batch.one(i, j), start[i : i + 1, j : j + 1]
            if way is _Way.QUICK:
                ending = _go_on(one, own_start, Trail())
            elif way is _Way.WIDE:
                ending = wide_rows.solve(one, own_start, Trail(), partial(spans.of, set_=i))
            else:
                ending = _solve_one(one, latest.get(i, own_start), Trail())
                if ending.status == CONVERGED:
                    latest = {i: ending.beta}
            minima.record((i, j), ending)
            bar.update()
    return minima


def _strongest_first(batch: Batch, fits: np.ndarray) -> list[list[int]]:
    """Set by set, from the easiest penalty to the hardest."""
    lam, l1 = batch.penalty.lam, batch.penalty.l1
    return sorted(
        fits.tolist(), key=lambda at: (at[0], -lam[*at].max(), 0 if l1 is None else -l1[*at].max())
    )


def _propose(batch: Batch, start: np.ndarray, on_move: quick.OnMove = None) -> np.ndarray:
    plan.require_room(batch.size)
    solver = matrix_free if batch.tries_products else quick
    return solver.propose(batch, start, on_move)


def _start(batch: Batch, given: np.ndarray | None) -> np.ndarray:
    return batch.first_guess() if given is None else batch.centred(batch.zeros() + given)


def _pieces(batch: Batch) -> list[tuple[slice, slice]]:
    """Parts of a batch whose Hessians fit in memory."""
    (sets, variants), most = batch.shape, plan.fits_at_once(batch.size)
    across = plan.even_slices(variants, most)
    down = plan.even_slices(sets, most // across[0].stop)
    return [(some_sets, some_variants) for some_sets in down for some_variants in across]


def _solve_quickly(
    batch: Batch, start: np.ndarray, piece: tuple[slice, slice], minima: Minima
) -> None:
    part = batch.of(*piece)
    beta = _propose(part, start[piece])
    verdict = certificate.certify(part, beta)
    minima.beta[piece] = beta
    minima.statuses[piece][verdict.is_minimum] = CONVERGED
    minima.loss[piece] = np.where(verdict.is_minimum, verdict.by_hand.loss, np.nan)
    for i, j in np.argwhere(verdict.is_minimum & verdict.unused.any(-1)):
        at = slice(i, i + 1), slice(j, j + 1)
        found = ByHand(*(array[at] for array in verdict.by_hand))
        ending = dense.converged(batch, beta[at], found, verdict.unused[at])
        minima.record((piece[0].start + i, piece[1].start + j), ending)


def _go_on(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    """One fit that the quick way did not get certified."""
    took_shortcut = quick.takes_shortcut(batch) or batch.tries_products
    batch, l1 = batch.on(batch.rows), batch.penalty.l1
    if l1 is None:
        return dense.go_on(batch, start, trail, took_shortcut)
    trail.clear()
    if not l1.any():
        return _solve_one(batch, start, trail)
    if _way_for(batch) is _Way.WORKING_SET:
        beta = working_set.propose(batch, start, quick.patiently)
    else:
        beta = quick.patiently(batch, start, trail.note_state)
    return dense.certified(batch, beta) or _failed_lasso(batch, beta)


def _failed_lasso(batch: Batch, beta: np.ndarray) -> Ending:
    """Only the terms that have no penalty can run off, and they can do so without the others."""
    found = by_hand.evaluate(batch, beta)
    (unpenalised,) = np.nonzero(~batch.penalty.is_penalised[0, 0])
    if len(unpenalised):
        alone = solve_one(batch.without_l1().keeping(unpenalised))
        if alone.status == SEPARATED:
            return alone.among(unpenalised, batch.terms)._replace(beta=beta, by_hand=found)
    return Ending(beta=beta, status=SLOW if np.isfinite(found.cost) else DIVERGED, by_hand=found)
