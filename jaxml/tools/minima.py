"""The one way to the minima of a batch: the solvers propose, and the certificate decides.

The quick way goes first, for all fits together. A fit that it does not get certified goes on
alone, without the shortcuts and then carefully. Only after that is it anything but converged.
"""

import numpy as np

from jaxml.checks import by_hand, by_products, certificate
from jaxml.checks.by_hand import ByHand
from jaxml.columns.features import by_class, times
from jaxml.objective.batch import Batch
from jaxml.results.statuses import CONVERGED, DIVERGED, SEPARATED, SLOW
from jaxml.runtime import devices, plan, progress, threads
from jaxml.solvers import careful, graded, matrix_free, quick, separation, wide, working_set
from jaxml.solvers.products import Common
from jaxml.tools.outcomes import Ending, Minima, Trail


def solve_one(batch: Batch, start: np.ndarray | None = None, trail: Trail | None = None) -> Ending:
    """The minimum of a batch of one fit."""
    start, trail = _start(batch, start), Trail() if trail is None else trail
    if batch.penalty.l1 is None:
        return _solve_one(batch, start, trail)
    inside, span = batch.over_theta()
    if span is not None:
        start = times(batch.penalty.to_theta, start)
    ending = _solve_one(inside, start, trail)
    ending = ending._replace(dropped=inside.dropped(ending.beta))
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
    if span is not None:
        start = times(batch.penalty.to_theta, start)
    minima = _solve(inside, start, go_on)
    minima.dropped = inside.dropped(minima.beta)
    if span is not None:
        minima.beta = times(span, minima.beta)
        minima.endings = {at: ending.out_of(span) for at, ending in minima.endings.items()}
    return minima


def _solve_one(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    if _is_wide(batch):
        return _in_dual(batch, trail) or _in_span(batch, wide.row_span(batch), start, trail)
    if batch.needs_products and not _has_working_set(batch):
        return _by_products(batch, start, trail)
    with threads.blas_for(batch.rows.length, batch.size):
        if _has_working_set(batch):
            beta = working_set.propose(batch, start, quick.propose)
        else:
            plan.require_room(batch.size)
            beta = _propose(batch, start, trail.note_state)
        ending = _certified(batch, beta)
        if ending is None:
            return _go_on(batch, start, trail, quick.takes_shortcut(batch) or batch.tries_products)
    return ending._replace(was_quick=True)


def _solve(batch: Batch, start: np.ndarray, go_on: bool) -> Minima:
    minima, is_wide = Minima.before(start), _is_wide(batch)
    is_in_turn = _has_working_set(batch) or batch.needs_products
    with (
        progress.bar(batch.fits, "fits") as bar,
        threads.blas_for(batch.rows.length * batch.fits, batch.size),
    ):
        if not (is_wide or is_in_turn):
            plan.require_room(batch.size)
            for piece in _pieces(batch):
                _solve_quickly(batch, start, piece, minima)
                bar.update(int(minima.converged[piece].sum()))
        spans = _Spans()
        for i, j in np.argwhere(~minima.converged) if go_on or is_in_turn else ():
            one, own_start = batch.one(i, j), start[i : i + 1, j : j + 1]
            if is_wide:
                ending = _in_dual(one, Trail())
                ending = ending or _in_span(one, spans.of(one, i), own_start, Trail())
            elif is_in_turn:  # each from the minimum for the penalty before it
                if j > 0 and minima.statuses[i, j - 1] == CONVERGED:
                    own_start = minima.beta[i : i + 1, j - 1 : j]
                ending = _solve_one(one, own_start, Trail())
            else:
                ending = _go_on(
                    one, own_start, Trail(), quick.takes_shortcut(batch) or one.tries_products
                )
            minima.record((i, j), ending)
            bar.update()
    return minima


def _propose(batch: Batch, start: np.ndarray, on_move: quick.OnMove = None) -> np.ndarray:
    way = matrix_free if batch.tries_products else quick
    return way.propose(batch, start, on_move)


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
        ending = _converged(batch, beta[at], found, verdict.unused[at])
        minima.record((piece[0].start + i, piece[1].start + j), ending)


def _converged(batch: Batch, beta: np.ndarray, found: ByHand, unused: np.ndarray) -> Ending:
    free = None
    if unused.any():
        free = 1.0 * (
            np.arange(batch.terms)[:, None] == np.flatnonzero(unused[0, 0, : batch.terms])
        )
    return Ending(beta=beta, status=CONVERGED, by_hand=found, free=free)


def _certified(batch: Batch, beta: np.ndarray) -> Ending | None:
    verdict = certificate.certify(batch, beta)
    if not verdict.is_minimum.all():
        return None
    return _converged(batch, beta, verdict.by_hand, verdict.unused)


def _go_on(batch: Batch, start: np.ndarray, trail: Trail, took_shortcut: bool) -> Ending:
    """One fit that the quick way did not get certified."""
    batch = batch.on(batch.rows)
    if batch.penalty.l1 is not None:
        return _go_on_with_l1(batch, start, trail)
    if took_shortcut:
        trail.clear()
        if ending := _certified(batch, quick.exactly(batch, start, trail.note_state)):
            return ending
    ending = _carefully(batch, start, trail)
    if ending.status == SLOW and (regraded := graded.regraded(batch)):
        inside, span = regraded
        ending = _carefully(inside, times(span.T, start), trail).out_of(span)
        trail.out_of(span)
    return ending


def _go_on_with_l1(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    penalty = batch.penalty
    assert penalty.l1 is not None
    smooth = batch._replace(penalty=penalty._replace(l1=None))
    trail.clear()
    if not penalty.l1.any():
        return _solve_one(smooth, smooth.centred(start), trail)
    if _has_working_set(batch):
        beta = working_set.propose(batch, start, quick.patiently)
    else:
        beta = quick.patiently(batch, start, trail.note_state)
    if ending := _certified(batch, beta):
        return ending

    # Only the terms that have no penalty can run off, and they can do so without the others.
    found, (unpenalised,) = by_hand.evaluate(batch, beta), np.nonzero(~penalty.is_penalised[0, 0])
    if len(unpenalised):
        alone = solve_one(smooth.keeping(unpenalised))
        if alone.status == SEPARATED:
            return alone.among(unpenalised, batch.terms)._replace(beta=beta, by_hand=found)
    return Ending(beta=beta, status=SLOW if np.isfinite(found.cost) else DIVERGED, by_hand=found)


def _carefully(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    trail.clear()
    ending = None
    for proposal in careful.proposals(batch, start, trail.note):
        beta, frame = proposal.beta, proposal.frame
        verdict = certificate.certify(batch, beta, frame)
        ending = Ending(beta=beta, status=SLOW, by_hand=verdict.by_hand)
        if verdict.is_minimum.all():
            return ending._replace(status=CONVERGED, free=frame.free if frame.free.size else None)
        for direction in separation.candidates(batch, beta, proposal.step):
            if certificate.separates(batch, beta, direction):
                direction = certificate.without_rounding(direction)
                return ending._replace(status=SEPARATED, separating=direction)
    return ending or Ending(beta=start, status=DIVERGED, by_hand=by_hand.evaluate(batch, start))


# Steps, and the most of its residual that each solve leaves. Sound fits end in the first round.
PRODUCT_ROUNDS = ((16, 0.1), (16, 1e-4), (60, 1e-8))


def _by_products(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    """One fit whose Hessian is too large to write out, unless nothing else will do."""
    batch = batch._replace(penalty=batch.penalty._replace(l1=None))  # which is zero
    large, beta = batch.on(batch.rows.for_products()), start
    common, ending = Common.of(large), None
    with threads.one_blas_thread():
        for number, (steps, accuracy) in enumerate(PRODUCT_ROUNDS):
            tolerance = quick.tolerances(batch).exact if number == 0 else 1e-22
            state = matrix_free.run(
                large,
                beta,
                common,
                steps=steps,
                tolerance=tolerance,
                accuracy=accuracy,
                on_move=trail.note_state,
            )
            if not np.isfinite(state.cost):
                return Ending(beta=start, status=DIVERGED, by_hand=by_hand.evaluate(batch, start))
            beta = np.where(state.metric > 0, state.answer, 0)
            verdict = by_products.certify(large, beta, common)
            ending = Ending(beta=beta, status=SLOW, by_hand=verdict.by_hand, was_quick=True)
            if verdict.is_minimum:
                free = None if verdict.unfound is None else by_class(verdict.unfound, batch.terms).T
                return ending._replace(status=CONVERGED, free=free, is_free_a_sample=True)
            hints = [state.step, beta, *([] if verdict.unfound is None else [verdict.unfound])]
            for direction in matrix_free.candidates(large, [hint.ravel() for hint in hints]):
                if certificate.separates(large, beta, direction):
                    direction = certificate.without_rounding(direction)
                    return ending._replace(status=SEPARATED, separating=direction)
            if plan.can_factorise(batch.rows.length, batch.size) and number > 0:
                return _go_on(batch, start, trail, took_shortcut=True)
    assert ending is not None
    return ending


def _is_wide(batch: Batch) -> bool:
    rows = batch.rows
    if batch.penalty.l1 is not None or rows.is_sparse or devices.mesh_of(rows.place):
        return False
    return plan.is_wide(rows.length, rows.terms)


def _has_working_set(batch: Batch) -> bool:
    l1 = batch.penalty.l1
    if l1 is None or not l1.any():
        return False
    return batch.needs_products or plan.worth_a_working_set(batch.terms, batch.columns)


class _Spans:
    """The latest span of the rows, which a set's variants share if their λ are multiples."""

    key: tuple[int, bytes] | None = None
    span: np.ndarray

    def of(self, batch: Batch, set_: int) -> np.ndarray:
        lam = batch.penalty.lam
        key = set_, (lam / (lam.max() or 1)).astype(np.float32).tobytes()
        if key != self.key:
            self.key, self.span = key, wide.row_span(batch)
        return self.span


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
    ending = _certified(inside, quick.exactly(inside, u, trail.note_state))
    if ending is None:
        ending = _carefully(inside, u, trail)
    trail.out_of(span)

    ending = ending.out_of(span)
    found = by_hand.evaluate(batch, ending.beta)
    if ending.separating is not None:
        holds = certificate.separates(batch, ending.beta, ending.separating)
    else:
        holds = ending.status == CONVERGED and certificate.has_no_slope(
            batch, ending.beta, found.gradient
        )
    if not holds:  # the span mixes the terms, and may have lost one in another's rounding
        if batch.size <= plan.MOST_PARAMETERS:
            return _go_on(batch, start, trail, took_shortcut=False)
        ending = ending._replace(status=DIVERGED if ending.status == DIVERGED else SLOW)
    unpenalised = ~inside.penalty.root().any(0)
    pinned = np.count_nonzero(batch.penalty.lam) + np.count_nonzero(unpenalised)
    return ending._replace(by_hand=found, untold=max(batch.terms - pinned, 0))
