"""How exact fits ended: one of them, or a whole batch."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxml.checks.by_hand import ByHand
from jaxml.columns.features import by_class, times
from jaxml.results.statuses import CONVERGED, SLOW
from jaxml.solvers.newton import State


class Ending(NamedTuple):
    """How one fit ended. Its arrays have a batch's leading axes, (1, 1)."""

    beta: np.ndarray
    status: str
    by_hand: ByHand
    free: np.ndarray | None = None  # directions of a class's β, as columns, that stay open
    separating: np.ndarray | None = None  # a direction along which J falls for ever
    dropped: np.ndarray | None = None  # the entries of θ that the lasso holds at exactly zero
    untold: int = 0  # free directions that are not listed, since there are thousands
    is_free_a_sample: bool = False  # `free` is a random blend of them, and not a list
    may_tie: bool = False  # the lasso's terms are collinear, so that other minima may exist
    was_quick: bool = False  # the quick way found it, on compressed rows if there were any

    def out_of(self, span: np.ndarray) -> "Ending":
        """The ending of a fit over u, in β = span @ u. Its gradient by hand stays in u."""
        return self._replace(
            beta=times(span, self.beta),
            free=None if self.free is None else span @ self.free,
            separating=None if self.separating is None else times(span, self.separating),
            was_quick=False,
        )

    def among(self, kept: np.ndarray, terms: int) -> "Ending":
        """The ending of a fit to the terms at `kept`, over all the terms."""

        def spread(entries: np.ndarray) -> np.ndarray:
            each = by_class(entries, len(kept))
            whole = np.zeros((*each.shape[:-1], terms))
            whole[..., kept] = each
            return whole.reshape(*entries.shape[:-1], -1)

        separating = None if self.separating is None else spread(self.separating)
        return self._replace(beta=spread(self.beta), free=None, separating=separating)


@dataclass
class Minima:
    """For each fit of a batch. The mean loss is by hand, and NaN unless it converged."""

    beta: np.ndarray
    statuses: np.ndarray
    loss: np.ndarray
    dropped: np.ndarray | None = None  # as in an `Ending`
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
        is_plain = ending.was_quick and ending.status == CONVERGED and ending.free is None
        if not is_plain:  # each holds its own β and gradient, too much for a long path
            self.endings[at] = ending


class Trail(list[tuple[float, np.ndarray]]):
    """J and β at each step of the run that a single fit ended with."""

    def note(self, cost: float, beta: np.ndarray) -> None:
        self.append((cost, beta.ravel()))

    def out_of(self, span: np.ndarray) -> None:
        """Turn the steps of a run over u into β = span @ u."""
        self[:] = [(cost, times(span, u)) for cost, u in self]

    def note_state(self, state: State) -> None:
        self.note(state.cost.item(), state.x)
