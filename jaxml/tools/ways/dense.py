"""With exact Hessians on all rows, and then carefully: where every other way ends."""

from collections.abc import Iterable

import numpy as np

from jaxml.checks import by_hand, certificate, no_minimum
from jaxml.checks.by_hand import ByHand
from jaxml.columns.features import times
from jaxml.objective.batch import Batch
from jaxml.results.statuses import CONVERGED, DIVERGED, SEPARATED, SLOW
from jaxml.solvers import careful, graded, quick, separation
from jaxml.tools.ways.outcomes import Ending, Trail


def converged(batch: Batch, beta: np.ndarray, found: ByHand, unused: np.ndarray) -> Ending:
    free = None
    if unused.any():
        free = np.eye(batch.terms)[:, unused[0, 0, : batch.terms]]
    return Ending(beta=beta, status=CONVERGED, by_hand=found, free=free)


def certified(batch: Batch, beta: np.ndarray) -> Ending | None:
    verdict = certificate.certify(batch, beta)
    if not verdict.is_minimum.all():
        return None
    return converged(batch, beta, verdict.by_hand, verdict.unused)


def separated(batch: Batch, ending: Ending, directions: Iterable[np.ndarray]) -> Ending | None:
    """The ending, if one of the directions proves that there is no minimum."""
    for direction in directions:
        direction = direction / abs(direction).max()
        direction = np.where(abs(direction) > 1e-13, direction, 0)  # the rest is rounding
        if no_minimum.separates(batch, ending.beta, direction):
            return ending._replace(status=SEPARATED, separating=direction)
    return None


def go_on(batch: Batch, start: np.ndarray, trail: Trail, took_shortcut: bool) -> Ending:
    """One fit that the quick way did not get certified."""
    batch = batch.on(batch.rows)
    if took_shortcut:
        trail.clear()
        if ending := certified(batch, quick.exactly(batch, start, trail.note_state)):
            return ending
    ending = carefully(batch, start, trail)
    if ending.status == SLOW and (regraded := graded.regraded(batch)):
        inside, span = regraded
        ending = carefully(inside, times(span.T, start), trail).out_of(span)
        trail.out_of(span)
    return ending


def carefully(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    trail.clear()
    ending = None
    for proposal in careful.proposals(batch, start, trail.note):
        beta, frame = proposal.beta, proposal.frame
        verdict = certificate.certify(batch, beta, frame)
        ending = Ending(beta=beta, status=SLOW, by_hand=verdict.by_hand)
        if verdict.is_minimum.all():
            return ending._replace(status=CONVERGED, free=frame.free if frame.free.size else None)
        if found := separated(batch, ending, separation.candidates(batch, beta, proposal.step)):
            return found
    return ending or Ending(beta=start, status=DIVERGED, by_hand=by_hand.evaluate(batch, start))
