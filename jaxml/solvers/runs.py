"""Whole descents from the host: runs go in pieces that fit in memory, and steps in stretches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from jaxml.objective.parameters import Starts, Tree, take
from jaxml.objective.traced import TracedCost
from jaxml.runtime import devices, plan, programs, progress, threads
from jaxml.runtime.devices import Place
from jaxml.solvers import descent
from jaxml.solvers.descent import Problem, Records, Run, State, Stretch
from jaxml.solvers.timetable import MiniBatches, Timetable

LAST_MOVES = 3  # taken one at a time, to see whether each undoes the one before


class Settings(NamedTuple):
    """Each array has an entry for each run."""

    rates: np.ndarray
    options: dict[str, np.ndarray]  # for the optimiser
    lams: np.ndarray | None
    seeds: np.ndarray  # which order the mini-batches
    starts: np.ndarray  # rows of the `Starts`


class History(NamedTuple):
    """What the runs did. Every array has a row for each run."""

    costs: np.ndarray  # at the recorded steps
    held_out: np.ndarray | None  # likewise
    path: Tree | None  # likewise
    watched: np.ndarray  # J at the watched steps
    theta: Tree  # at the end
    gradient: np.ndarray | None  # there, for a cost
    promise: np.ndarray  # how far J would change in one more step, if it were a plane
    leverage: np.ndarray  # ‖∇J‖·‖θ‖: the same for a step as long as θ, or of length 1
    zigzags: np.ndarray  # whether each of the last moves went back on the one before
    has_bad_gradient: np.ndarray  # it was NaN or infinite at an ordinary J


def run(
    problem: Problem, starts: Starts, settings: Settings, timetable: Timetable, place: Place
) -> History:
    """Every run, from its start to its last step."""
    count = len(settings.rates)
    shares = _share_out(problem, starts, count, timetable, place)
    if shares.lanes > 1 and isinstance(problem.target, TracedCost):
        problem = replace(problem, target=problem.target.in_blocks_of(plan.lane_block_numbers()))
    history = _empty_history(problem, starts, count, timetable)
    pieces = plan.even_slices(count, shares.runs)
    rounds = [pieces[i : i + shares.lanes] for i in range(0, len(pieces), shares.lanes)]
    total = len(rounds) * (timetable.steps + 1)
    with jax.enable_x64(starts.x64), progress.bar(total, "steps") as bar:
        for together in rounds:
            lanes = [
                _Lane(problem, starts, settings, timetable, shares, piece, history)
                for piece in together
            ]
            for steps in _stretches(timetable.steps, shares.steps):
                threads.side_by_side(partial(_Lane.advance, steps=steps), lanes)
                bar.update(len(steps))
    return history


@dataclass(frozen=True, kw_only=True)
class _Shares:
    lanes: int  # pieces that run side by side
    runs: int  # in a piece
    steps: int  # in a stretch


def _share_out(
    problem: Problem, starts: Starts, count: int, timetable: Timetable, place: Place
) -> _Shares:
    target, batch_size = problem.target, timetable.batch_size or 0
    work = target.work + (0 if problem.held_out is None else problem.held_out.work)
    numbers = 8 * starts.size  # θ, its gradient, an optimiser's memory, and their next values
    if isinstance(target, TracedCost):
        numbers += batch_size * target.numbers_in_a_row + target.numbers
    else:
        numbers += min(target.numbers, plan.DESCENT_NUMBERS)
    lanes = 1
    if isinstance(target, TracedCost) and devices.is_host(place):
        lanes = plan.descent_lanes(count, work)
    most = min(-(-count // lanes), plan.runs_at_once(numbers * lanes))
    runs = plan.even_slices(count, most)[0].stop
    recorded = runs * (1 + batch_size + (starts.size if problem.keeps_path else 0))
    # Reading the rows costs about as much as eight runs' arithmetic on them.
    steps = plan.stretch_length(work * (lanes * runs + 8), recorded, devices.block_numbers(place))
    return _Shares(lanes=lanes, runs=runs, steps=steps)


def _stretches(steps: int, longest: int) -> Iterator[range]:
    """All the steps, and one more, which measures the last θ."""
    singly = max(steps + 1 - LAST_MOVES, 0)
    for first in range(0, singly, longest):
        yield range(first, min(first + longest, singly))
    for step in range(singly, steps + 1):
        yield range(step, step + 1)


def _empty_history(problem: Problem, starts: Starts, count: int, timetable: Timetable) -> History:
    def thetas(*leading: int) -> Tree:
        return jax.tree.map(lambda a: np.empty((*leading, *a.shape[1:]), a.dtype), starts.theta)

    curves = count, len(timetable.recorded)
    return History(
        costs=np.empty(curves),
        held_out=None if problem.held_out is None else np.empty(curves),
        path=thetas(*curves) if problem.keeps_path else None,
        watched=np.empty((count, len(timetable.watched))),
        theta=thetas(count),
        gradient=thetas(count) if isinstance(problem.target, TracedCost) else None,
        promise=np.empty(count),
        leverage=np.empty(count),
        zigzags=np.empty(count, bool),
        has_bad_gradient=np.zeros(count, bool),
    )


class _Lane:
    """One piece of the runs on its way. It writes what it finds into its rows of the history."""

    def __init__(
        self,
        problem: Problem,
        starts: Starts,
        settings: Settings,
        timetable: Timetable,
        shares: _Shares,
        piece: slice,
        history: History,
    ) -> None:
        self.problem, self.timetable, self.longest = problem, timetable, shares.steps
        self.history: History = take(history, piece)
        self.count = piece.stop - piece.start
        # A short last piece repeats some runs, to need no second program.
        own: Settings = take(settings, np.resize(np.arange(piece.start, piece.stop), shares.runs))
        self.runs, self.state = _begin(problem, starts, own)
        self.last_thetas: list[Tree] = []
        self.latest = np.full(self.count, np.nan)  # J at the latest step, on its own rows
        self.seeds = own.seeds if np.ptp(settings.seeds) else own.seeds[0]
        self.orders: dict[int, MiniBatches] = {}
        if size := timetable.batch_size:
            self.orders = {seed: MiniBatches(problem.rows, size, seed) for seed in set(own.seeds)}

    def advance(self, steps: range) -> None:
        timetable, before = self.timetable, self.state
        is_measured = np.zeros(self.longest, bool)
        is_measured[_among(timetable.measured, steps)[1]] = True
        factors = timetable.factors(np.arange(steps.start, steps.start + self.longest))
        stretch = Stretch(
            length=len(steps),
            factors=factors.astype(self.runs.rate.dtype),
            is_measured=is_measured,
            batches=self._draw(len(steps)),
        )
        self.state, records = self._call(before, stretch)
        records = jax.tree.map(np.asarray, records)
        self._record(steps, records)
        self._look_for_bad_gradients(before, stretch, records.seen[: len(steps), : self.count])
        if steps.stop > timetable.steps + 1 - LAST_MOVES:
            self.last_thetas.append(self._on_host(before.theta))
        if steps.stop > timetable.steps:
            self._finish()

    def _call(self, state: State, stretch: Stretch) -> tuple[State, Records]:
        return programs.call(descent.advance, self.problem, self.runs, state, stretch)

    def _look_for_bad_gradients(self, before: State, stretch: Stretch, seen: np.ndarray) -> None:
        """Where an ordinary J was followed by NaN, run up to there again and look at the gradient.
        Testing it at every step would cost as much as the update itself."""
        previous, self.latest = np.vstack([self.latest, seen[:-1]]), seen[-1]
        reach = np.fmax(abs(self.history.costs[:, 0]), 1)
        is_ordinary = (previous < 100 * reach) & (previous > -1e6 * reach)
        is_sudden = is_ordinary & ~np.isfinite(seen)
        for step in np.flatnonzero(is_sudden.any(1)):
            state, _ = self._call(before, stretch._replace(length=int(step)))
            for leaf in jax.tree.leaves(self._on_host(state.gradient)):
                is_finite = np.isfinite(leaf).reshape(self.count, -1).all(1)
                self.history.has_bad_gradient[is_sudden[step] & ~is_finite] = True

    def _draw(self, count: int) -> np.ndarray | None:
        """Where all runs have one seed they share each batch, which makes one product of many."""
        if self.timetable.batch_size is None:
            return None
        batches = np.zeros((self.longest, *self.seeds.shape, self.timetable.batch_size), np.int32)
        for seed, order in self.orders.items():
            if self.seeds.ndim == 0:
                batches[:count] = order.draw(count)
            else:
                batches[:count, self.seeds == seed] = order.draw(count)[:, None]
        return batches

    def _record(self, steps: range, records: Records) -> None:
        def copy(wanted: np.ndarray, kept: np.ndarray, found: np.ndarray) -> None:
            columns, rows = _among(wanted, steps)
            kept[:, columns] = found[rows, : self.count].swapaxes(0, 1)

        history = self.history
        costs = records.seen if records.cost is None else records.cost
        kept = history.costs, history.held_out, history.path
        found = costs, records.held_out, records.theta
        jax.tree.map(partial(copy, self.timetable.recorded), kept, found)
        copy(self.timetable.watched, history.watched, costs)

    def _finish(self) -> None:
        """The state is now one step beyond the last θ, and holds the gradient found there."""
        history, theta = self.history, self.last_thetas[-1]
        gradient = self._on_host(self.state.gradient)
        thetas = [*self.last_thetas, self._on_host(self.state.theta)]
        moves = [jax.tree.map(np.subtract, new, old) for old, new in pairwise(thetas)]
        turns = [_inner(first, second) < 0 for first, second in pairwise(moves)]
        jax.tree.map(np.copyto, history.theta, theta)
        if history.gradient is not None:
            history.gradient[:] = gradient
        history.promise[:] = abs(_inner(gradient, moves[-1]))
        history.leverage[:] = np.sqrt(_inner(gradient, gradient) * _inner(theta, theta).clip(1))
        history.zigzags[:] = np.all(turns, axis=0) if turns else False
        # A `where` in J can hide a θ that is NaN.
        history.has_bad_gradient[np.isfinite(self.latest) & np.isnan(history.leverage)] = True

    def _on_host(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: self.count], tree)


def _begin(problem: Problem, starts: Starts, settings: Settings) -> tuple[Run, State]:
    def typed(values: np.ndarray) -> np.ndarray:
        return values.astype(starts.dtype)

    theta, fixed = take((starts.theta, starts.fixed), settings.starts)
    options = jax.tree.map(typed, settings.options)
    runs = Run(rate=typed(settings.rates), options=options, lam=settings.lams, fixed=fixed)
    memory = None
    if problem.optimizer is not None:
        memory = programs.call(descent.first_memories, problem.optimizer, runs, theta)
    state = State(theta=theta, memory=memory, gradient=theta)
    # A state that came back from the rows' device would otherwise compile the loop once more.
    for leaf in jax.tree.leaves(problem.target):
        if isinstance(leaf, jax.Array) and leaf.committed and len(leaf.devices()) == 1:
            return runs, jax.device_put(state, leaf.sharding)
    return runs, state


def _among(wanted: np.ndarray, steps: range) -> tuple[slice, np.ndarray]:
    """Which of the sorted `wanted` steps lie in a stretch, and where in it."""
    columns = slice(*wanted.searchsorted([steps.start, steps.stop]))
    return columns, wanted[columns] - steps.start


def _inner(first: Tree, second: Tree) -> np.ndarray:
    """The inner product for each run."""

    def rows(leaf: np.ndarray) -> np.ndarray:
        return leaf.reshape(len(leaf), -1).astype(np.promote_types(leaf.dtype, "f4"), copy=False)

    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return np.sum([np.einsum("ij,ij->i", rows(a), rows(b)) for a, b in pairs], axis=0, dtype=float)
