"""The one way to the minima of a batch: the solvers propose, and the certificate decides.

The quick way goes first, for all fits together. A fit that it does not get certified goes on
alone, without the shortcuts and then carefully. Only after that is it anything but converged.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxml.checks import by_hand, certificate
from jaxml.checks.by_hand import ByHand
from jaxml.objective.batch import Batch
from jaxml.results.statuses import CONVERGED, DIVERGED, SEPARATED, SLOW
from jaxml.runtime import devices, plan, progress, threads
from jaxml.solvers import careful, graded, quick, separation, wide
from jaxml.solvers.newton import State


class Ending(NamedTuple):
    """How one fit ended. Its arrays have a batch's leading axes, (1, 1)."""

    beta: np.ndarray
    status: str
    by_hand: ByHand
    free: np.ndarray | None = None  # directions of β, as columns, that the minimum leaves open
    separating: np.ndarray | None = None  # a direction along which J falls for ever
    untold: int = 0  # free directions that are not listed, since there are thousands
    was_quick: bool = False  # the quick way found it, on compressed rows if there were any

    def out_of(self, span: np.ndarray) -> "Ending":
        """The ending of a fit over u, in β = span @ u. Its gradient by hand stays in u."""
        return self._replace(
            beta=self.beta @ span.T,
            free=None if self.free is None else span @ self.free,
            separating=None if self.separating is None else span @ self.separating,
        )


@dataclass
class Minima:
    """For each fit of a batch. The mean loss is by hand, and NaN unless it converged."""

    beta: np.ndarray
    statuses: np.ndarray
    loss: np.ndarray
    endings: dict[tuple[int, int], Ending] = field(default_factory=dict)  # of any but plain minima

    @classmethod
    def before(cls, start: np.ndarray) -> "Minima":
        """Nothing is solved yet."""
        shape = start.shape[:2]
        return cls(
            beta=start.copy(), statuses=np.full(shape, SLOW, object), loss=np.full(shape, np.nan)
        )

    def failures(self) -> dict[int, Ending]:
        """For each variant that failed in some set, one such ending."""
        return {j: ending for (_, j), ending in self.endings.items() if ending.status != CONVERGED}

    @property
    def converged(self) -> np.ndarray:
        return self.statuses == CONVERGED

    def record(self, at: tuple[int, int], ending: Ending) -> None:
        self.beta[at], self.statuses[at] = ending.beta[0, 0], ending.status
        self.loss[at] = ending.by_hand.loss.item() if ending.status == CONVERGED else np.nan
        self.endings[at] = ending


class Trail(list[tuple[float, np.ndarray]]):
    """J and β at each step of the run that a single fit ended with."""

    def note(self, cost: float, beta: np.ndarray) -> None:
        self.append((cost, beta.ravel()))

    def out_of(self, span: np.ndarray) -> None:
        """Turn the steps of a run over u into β = span @ u."""
        self[:] = [(cost, span @ u) for cost, u in self]

    def note_state(self, state: State) -> None:
        self.note(state.cost.item(), state.x)


def solve_one(batch: Batch, start: np.ndarray | None = None, trail: Trail | None = None) -> Ending:
    """The minimum of a batch of one fit."""
    start = batch.zeros() if start is None else start
    trail = Trail() if trail is None else trail
    if _is_wide(batch):
        return _in_span(batch, wide.row_span(batch), start, trail)
    require_room(batch.terms)
    with threads.blas_for(batch.rows.length, batch.terms):
        ending = _certified(batch, quick.propose(batch, start, trail.note_state))
        if ending is None:
            return _go_on(batch, start, trail, quick.takes_shortcut(batch))
    return ending._replace(was_quick=True)


def solve(batch: Batch, start: np.ndarray | None = None, *, go_on: bool = True) -> Minima:
    """The minima of a batch. One fit's failure never touches another.

    Without `go_on`, what the quick way does not get certified is left `slow`, for the caller.
    """
    start = batch.zeros() + (0.0 if start is None else start)
    minima = Minima.before(start)
    is_wide = _is_wide(batch)
    with (
        progress.bar(batch.fits, "fits") as bar,
        threads.blas_for(batch.rows.length * batch.fits, batch.terms),
    ):
        if not is_wide:
            require_room(batch.terms)
            for piece in _pieces(batch):
                _solve_quickly(batch, start, piece, minima)
                bar.update(int(minima.converged[piece].sum()))
        spans = _Spans()
        for i, j in np.argwhere(~minima.converged) if go_on else ():
            one, own_start = batch.one(i, j), start[i : i + 1, j : j + 1]
            if is_wide:
                ending = _in_span(one, spans.of(one, i), own_start, Trail())
            else:
                ending = _go_on(one, own_start, Trail(), quick.takes_shortcut(batch))
            minima.record((i, j), ending)
            bar.update()
    return minima


def require_room(size: int) -> None:
    if size > plan.MOST_PARAMETERS:
        raise ValueError(
            f"{size:,} parameters are too many for second-order steps (the limit is"
            f" {plan.MOST_PARAMETERS:,}); use descend"
        )


def _pieces(batch: Batch) -> list[tuple[slice, slice]]:
    """Parts of a batch whose Hessians fit in memory."""
    (sets, variants), most = batch.shape, plan.fits_at_once(batch.terms)
    across = plan.even_slices(variants, most)
    down = plan.even_slices(sets, most // across[0].stop)
    return [(some_sets, some_variants) for some_sets in down for some_variants in across]


def _solve_quickly(
    batch: Batch, start: np.ndarray, piece: tuple[slice, slice], minima: Minima
) -> None:
    part = batch.of(*piece)
    beta = quick.propose(part, start[piece])
    verdict = certificate.certify(part, beta)
    minima.beta[piece] = beta
    minima.statuses[piece][verdict.is_minimum] = CONVERGED
    minima.loss[piece] = np.where(verdict.is_minimum, verdict.by_hand.loss, np.nan)
    for i, j in np.argwhere(verdict.is_minimum & verdict.unused.any(-1)):
        at = slice(i, i + 1), slice(j, j + 1)
        found = ByHand(*(array[at] for array in verdict.by_hand))
        ending = _converged(beta[at], found, verdict.unused[at])
        minima.record((piece[0].start + i, piece[1].start + j), ending)


def _converged(beta: np.ndarray, found: ByHand, unused: np.ndarray) -> Ending:
    free = np.eye(unused.size)[:, unused.ravel()] if unused.any() else None
    return Ending(beta=beta, status=CONVERGED, by_hand=found, free=free)


def _certified(batch: Batch, beta: np.ndarray) -> Ending | None:
    verdict = certificate.certify(batch, beta)
    return _converged(beta, verdict.by_hand, verdict.unused) if verdict.is_minimum.all() else None


def _go_on(batch: Batch, start: np.ndarray, trail: Trail, took_shortcut: bool) -> Ending:
    """One fit that the quick way did not get certified."""
    batch = batch.on(batch.rows)
    if took_shortcut:
        trail.clear()
        if ending := _certified(batch, quick.exactly(batch, start, trail.note_state)):
            return ending
    ending = _carefully(batch, start, trail)
    if ending.status == SLOW and (regraded := graded.regraded(batch)):
        inside, span = regraded
        ending = _carefully(inside, start @ span, trail).out_of(span)
        trail.out_of(span)
    return ending


def _carefully(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    trail.clear()
    ending = None
    for proposal in careful.proposals(batch, start, trail.note):
        beta, frame = proposal.beta, proposal.frame
        verdict = certificate.certify(batch, beta, frame)
        ending = Ending(beta=beta, status=SLOW, by_hand=verdict.by_hand)
        if verdict.is_minimum.all():
            return ending._replace(status=CONVERGED, free=frame.free if frame.free.size else None)
        for direction in separation.candidates(batch, proposal):
            if certificate.separates(batch, beta, direction):
                direction = certificate.without_rounding(direction)
                return ending._replace(status=SEPARATED, separating=direction)
    return ending or Ending(beta=start, status=DIVERGED, by_hand=by_hand.evaluate(batch, start))


def _is_wide(batch: Batch) -> bool:
    rows = batch.rows
    return devices.mesh_of(rows.place) is None and plan.is_wide(rows.length, rows.terms)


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


def _in_span(batch: Batch, span: np.ndarray, start: np.ndarray, trail: Trail) -> Ending:
    """One wide fit, as a small one over the span of its rows."""
    batch = batch.on(batch.rows.on_host())
    inside = batch.within(span)
    inside = inside.on(inside.rows.written_out())
    u = inside.zeros()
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
        if batch.terms <= plan.MOST_PARAMETERS:
            return _go_on(batch, start, trail, took_shortcut=False)
        ending = ending._replace(status=DIVERGED if ending.status == DIVERGED else SLOW)
    unpenalised = ~inside.penalty.root().any(0)
    pinned = np.count_nonzero(batch.penalty.lam) + np.count_nonzero(unpenalised)
    return ending._replace(by_hand=found, untold=max(batch.terms - pinned, 0))
