"""How the solver is brought to bear: the quick way first, and carefully where that is in doubt."""

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxml import devices, factors, newton
from jaxml.blocks import one_blas_thread
from jaxml.newton import CAREFUL, FAST
from jaxml.problem import Problem
from jaxml.runtime import progress

MOST_COLUMNS = 20_000  # of a Hessian: 3.2 GB, and the solver holds several


class Solution(NamedTuple):
    """For a batch, each field has the batch's leading axes."""

    x: np.ndarray
    cost: np.ndarray
    status: np.ndarray  # newton's codes
    rank: np.ndarray  # how many directions of x the minimum pins down


def solve(problem: Problem, start: Any = None, room: int = 1) -> tuple[Solution, np.ndarray]:
    """The minimum of one problem, and up to `room` of its steps as rows of J and x."""
    start = np.zeros(problem.size) if start is None else start
    if is_wide(problem):
        with one_blas_thread(problem.work < 2**22):
            return _in_span(problem, factors.row_span(problem), start, room)
    require_room(problem.size)
    state = _quickly(problem, start, room)
    if state.status == newton.CONVERGED:
        return _solution(state), newton.steps(state)
    return _carefully(problem, start, room)


def solve_batch(batch: Problem, start: Any = None, careful: bool = True) -> Solution:
    """The minima of a batch. One problem's failure never touches another.

    Without `careful`, what the quick way does not settle is left to the caller.
    """
    shape, n = batch.lam.shape[:2], batch.size
    start = np.broadcast_to(0.0 if start is None else start, (*shape, n))
    out = Solution(np.zeros((*shape, n)), np.zeros(shape), *np.zeros((2, *shape), int))

    def store(index: Any, solution: Solution) -> None:
        for array, value in zip(out, solution, strict=True):
            array[index] = value

    wide, spans = is_wide(batch), {}
    with progress.bar(out.cost.size, "fits") as bar, one_blas_thread(wide and batch.work < 2**22):
        if not wide:
            require_room(n)
            for pieces in _pieces(batch):
                states = devices.side_by_side(
                    lambda i: _quickly(batch.pick(*i), start[i], 1), pieces
                )
                for index, state in zip(pieces, states, strict=True):
                    store(index, _solution(state))
                    bar.update(np.sum(state.status == newton.CONVERGED))
        for i, j in np.argwhere((out.status != newton.CONVERGED) & careful):
            one = batch.pick(i, j)
            if wide:  # variants that are multiples of one λ share their span
                key = i, np.float32(one.lam / (one.lam.max() or 1)).tobytes()
                spans = spans if key in spans else {key: factors.row_span(one)}
                store((i, j), _in_span(one, spans[key], start[i, j], 1)[0])
            else:  # it may only have been unlike the others, whose sample it shared
                store((i, j), (solve if _sample_size(one) else _carefully)(one, start[i, j], 1)[0])
            bar.update()
    return out


def require_room(size: int) -> None:
    if size > MOST_COLUMNS:
        raise ValueError(
            f"{size:,} parameters are too many for second-order steps (the limit is"
            f" {MOST_COLUMNS:,}); use descend"
        )


def _pieces(batch: Problem) -> list[list[tuple[Any, Any]]]:
    """Parts of a batch whose Hessians fit in memory, in lists that may run side by side."""
    (sets, variants), n, lanes = batch.lam.shape[:2], batch.size, devices.lanes(batch.terms)
    if batch.terms.ndim == 3 and sets * variants <= 8:  # not worth compiling a batch for
        return [[index] for index in product(range(sets), range(variants))]
    share = _even(sets, -(-sets // lanes))
    small = batch.work < 2**18 and sets * batch.work > 2**16 and batch.mesh is None
    if small and newton.may_overlap(share * variants, n):
        return [[(slice(i, i + share), slice(None)) for i in range(0, sets, share)]]
    most = min(2**21 // n**2, 2**12)
    across = _even(variants, most)
    down = _even(sets, most // across)
    corners = product(range(0, sets, down), range(0, variants, across))
    return [[(slice(i, i + down), slice(j, j + across))] for i, j in corners]


def _even(count: int, most: int) -> int:
    """The length of the fewest, nearly equal parts of at most `most`."""
    return -(-count // -(-count // max(most, 1)))


def is_wide(problem: Problem) -> bool:
    return problem.size > max(256, 1.5 * problem.terms.shape[-2]) and problem.mesh is None


def _solution(state: newton.State) -> Solution:
    return Solution(newton.answer(state), state.cost, state.status, (state.metric > 0).sum(-1))


def sample_overlaps(problem: Problem) -> bool:
    """Whether a sample of many rows has one clear minimum, which all of them then have too."""
    rough = _on_sample(problem, np.zeros(problem.size), None)
    return rough is not None and bool(rough.status == newton.CONVERGED and rough.metric.all())


def _quickly(problem: Problem, start: np.ndarray, room: int) -> newton.State:
    """Newton's method on the terms as they are. On many rows a sample supplies the Hessian."""
    if problem.noise.max() > 1e-6:  # a column that may be all rounding looks healthy from here
        return newton.begin(start)
    rough = _on_sample(problem, start, 1e-5)
    if rough is not None and (rough.status == newton.CONVERGED).any():
        x = np.broadcast_to(rough.x, start.shape)
        hessian = np.broadcast_to(rough.hessian, (*start.shape, problem.size))
        tolerance = 1e-17 if start.ndim == 1 else 1e-14  # about ten digits of z, or eight
        state = newton.refine(problem, newton.begin(x, hessian, room, tolerance))
        # The sample may have missed a rare column or class, and then it vouches for nothing.
        trusted = (rough.status == newton.CONVERGED) & (state.status == newton.CONVERGED)
        if trusted.mean() > 0.5:
            return state._replace(status=np.where(trusted, state.status, newton.DOUBTFUL))
    return newton.run(problem, newton.begin(start, None, room), FAST)


def _sample_size(problem: Problem) -> int:
    """How many rows to sample, or 0 where that would save no time."""
    rows = problem.terms.shape[-2]
    count = 2 ** round(np.log2(max(64 * problem.size, rows / 24, 2048)))
    return count if problem.terms.ndim == 2 and not problem.mesh and rows >= 6 * count else 0


def _on_sample(problem: Problem, start: np.ndarray, tolerance: Any) -> newton.State | None:
    """The fit to random rows, if there are many. A batch's sets become one, their average."""
    if not (count := _sample_size(problem)):
        return None
    index = np.sort(np.random.default_rng(0).choice(len(problem.terms), count, replace=False))
    terms, y, w = _take((problem.terms, problem.y, problem.weights.T), index)
    w, lam = np.asarray(w).T, problem.lam / np.reshape(problem.mass, (-1, 1, 1)[: problem.lam.ndim])
    alike = True
    if lam.ndim == 3:
        alike = _alike(np.asarray(terms), w)[:, None]
        w, lam, start = w.mean(0, keepdims=True), lam.mean(0, keepdims=True), start[:1]
    sample = replace(problem, terms=terms, y=y, weights=w, mass=w.sum(-1), lam=lam * w.sum())
    state = newton.run(sample, newton.begin(start, tolerance=tolerance), FAST)
    return state._replace(status=np.where(alike, state.status, newton.DOUBTFUL))


def _alike(terms: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Which sets see every direction that their average sees.

    One that does not, such as a fold without a rare column's rows, would never move from the
    average's answer there, and so would learn from rows that are not its own.
    """
    with one_blas_thread():
        grams = np.array([(terms.T * weights) @ terms for weights in w])
        mean = grams.mean(0)
        unit = np.where(mean.diagonal() > 0, mean.diagonal(), 1) ** -0.5
        return np.linalg.eigvalsh(unit[:, None] * (grams - 0.05 * mean) * unit)[:, 0] > -1e-12


@jax.jit
def _take(arrays: Any, index: np.ndarray) -> Any:
    return [array[index] for array in arrays]


def _carefully(problem: Problem, start: np.ndarray, room: int) -> tuple[Solution, np.ndarray]:
    frame = factors.Frame(*map(np.asarray, factors.whiten(problem)))
    inside = _within(problem, frame.span)
    # Far out along a separating direction J is flat to the last digit, so start afresh.
    start = frame.back @ start * (not problem.loss.separable)
    state = newton.run(inside, newton.begin(start, None, room), CAREFUL)
    solution = _solution(state)._replace(rank=np.count_nonzero(frame.sizes))
    return _mapped(frame.span, solution, newton.steps(state))


_within = jax.jit(Problem.within)


def _in_span(
    problem: Problem, span: np.ndarray, start: np.ndarray, room: int
) -> tuple[Solution, np.ndarray]:
    terms = np.asarray(problem.terms)
    inside = replace(problem, terms=terms).within(span)
    u = np.linalg.lstsq(inside.terms, terms @ start)[0] if start.any() else None
    solution, trail = solve(inside, u, room)
    free = span.any(0) & (problem.lam @ inside.outer**2 == 0)
    rank = np.count_nonzero(problem.lam) + free.sum()  # a penalty pins what the rows do not
    return _mapped(span, solution._replace(rank=rank), trail)


def _mapped(span: np.ndarray, solution: Solution, trail: np.ndarray) -> tuple[Solution, np.ndarray]:
    trail = np.column_stack([trail[:, 0], trail[:, 1:] @ span.T])
    return solution._replace(x=span @ solution.x), trail
