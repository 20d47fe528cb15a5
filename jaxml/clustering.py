"""k-means: check and scale the rows, run the restarts, and cross-check the best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import Mesh

from jaxml import devices, formulas, gradcheck, lloyd, scaling
from jaxml.columns import frames, indexes, inputs
from jaxml.results.clusters import Centroids, Clustering
from jaxml.results.gradient_check import GradientCheck
from jaxml.results.statuses import CONVERGED, SLOW
from jaxml.runtime import progress
from jaxml.runtime.threads import row_blocks, sum_of_blocks

ENOUGH = 1e-5  # a restart rests once a step gains less than this part of J; only the best goes on
SAMPLE = 512  # rows
LARGEST = 1e290  # squared distance, leaving room to add them up


def kmeans(
    X: Any,
    k: int,
    *,
    weights: Any = None,
    restarts: int = 10,
    init: Any = None,
    steps: int = 300,
    scale: str | None = None,
    seed: int = 0,
    mesh: Mesh | None = None,
) -> Clustering:
    """The k centroids that minimise J(μ) = (1/m) Σ w·minₖ ‖x − μₖ‖², by Lloyd's algorithm.

    Each step is μₖ ← μₖ − m/(2mₖ)·∂J/∂μₖ, with the gradient from `jax.grad`. The result is the
    best of `restarts` runs of at most `steps` steps from greedy k-means++ starts, or the one run
    from `init`, which has shape (k, columns) and X's units. `scale` is None, "range" or "std".
    `mesh` spreads the rows over devices; if it spans processes, each passes its own rows.
    """
    mesh = devices.row_mesh(mesh)
    with devices.together(mesh):
        if isinstance(jax.device_put(0), Tracer):
            raise ValueError("kmeans cannot be traced: call it outside jit")
        k, restarts = inputs.whole("k", k), inputs.whole("restarts", restarts)
        steps, seed = inputs.whole("steps", steps, 0), inputs.whole("seed", seed, 0)
        inputs.choice("scale", scale, scaling.SCALES)
        w = inputs.weights(weights, inputs.row_count(X))
        indexes.require_same_order(X=X, weights=weights)
        columns = frames.describe(X, w)
    columns = frames.merge(devices.gather(columns, mesh))
    with devices.together(mesh):
        values = columns.encode(X, w > 0)
        init = None if init is None else _given(init, k, columns)
    settings = {"k": k, "restarts": restarts, "steps": steps, "scale": scale, "seed": seed}
    devices.agree({**settings, "init": init}, mesh)

    where, rng = devices.home(X, mesh), np.random.default_rng(seed)
    with (
        devices.precise(),
        np.errstate(over="ignore", invalid="ignore"),
    ):
        table = _prepare(values, w, k, columns, scale, where, mesh)
        if init is None:
            batch = min(restarts, table.batch)
            best = _search(table, k, restarts, batch, steps, rng)
        else:
            batch, start = 1, (init - table.centre) / table.spread
            if not np.square(start - table.rows.origin).sum(1).max() < LARGEST:
                raise ValueError("init lies so far from X that its distances overflow")
            best = _Run(start, [])
        if best.last is None or not best.last.converged:
            _advance(table, [best], batch, steps, 0.0)
        assert best.last is not None
        model = Centroids(columns, table.centre, table.spread, best.mu)
        check, labels = _compare(table, table.x, table.w, best.last, model.names)
        check = gradcheck.require(check, _probe(table, best.last, batch, rng, model.names))
        sizes = sum(devices.gather(np.bincount(labels, w[w > 0], k), mesh), np.zeros(k))
    labels = labels if w.all() else model.label(values)
    costs, status = np.array(best.costs), CONVERGED if best.last.converged else SLOW
    device = devices.describe(table.rows.x)
    return Clustering(model, labels, sizes, float(costs[-1]), costs, status, check, device)


def _given(init: Any, k: int, columns: frames.Columns) -> np.ndarray:
    start, shape = inputs.numbers("init", init), (k, len(columns.encoded))
    if start.shape != shape and (start.shape, shape[1]) != ((k,), 1):
        raise ValueError(
            f"init must have shape {shape}, a row for each centroid, not {start.shape}"
        )
    return inputs.finite("init", start.reshape(shape).astype(float))


class _Table(NamedTuple):
    """This host's scaled rows of positive weight, and everyone's on the devices."""

    x: np.ndarray
    w: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    rows: lloyd.Rows
    where: Any
    padded: int  # this host's rows
    batch: int  # restarts that fit in one block together
    passes: int  # in one call: enough to hide its cost, and few enough to heed Ctrl-C
    blocks: int  # on each device
    threads: int

    def map(self, f: Callable[..., Any], *jobs: Any) -> list[Any]:
        if self.threads == 1:
            return list(map(f, *jobs))
        return devices.side_by_side(lambda job: f(*job), list(zip(*jobs, strict=True)))


@dataclass
class _Run:
    mu: np.ndarray
    costs: list[float]
    last: lloyd.Step | None = None  # the pass at `mu`


def _prepare(
    values: np.ndarray,
    w: np.ndarray,
    k: int,
    columns: frames.Columns,
    scale: str | None,
    where: Any,
    mesh: Mesh | None,
) -> _Table:
    present, n = np.flatnonzero(w), values.shape[1]
    with devices.together(mesh):
        sample = inputs.sample(values, present, SAMPLE, columns.encoded)
    samples, counts, tops = zip(*devices.gather((sample, len(present), w.max()), mesh), strict=True)
    if k > sum(counts):
        raise ValueError(f"k={k} needs as many distinct rows, but X has only {sum(counts)} rows")
    ranked = np.sort(np.vstack(samples), 0)
    middle = ranked[len(ranked) // 2]
    # Only a column far from zero is shifted: there that is exact, and elsewhere it costs digits.
    far = np.ptp(ranked, axis=0) < abs(middle) / 2
    if far.any():  # the sample may have missed rows near zero
        parts = (values[present[b]] for b in row_blocks(len(present), n))
        inside = np.all([(abs(part - middle) < abs(middle) / 2).all(0) for part in parts], 0)
        far &= np.all(devices.gather(inside, mesh), 0)
    centre = np.where(far, middle, 0)

    padded = devices.padded_count(len(present), mesh)
    x, weights = devices.aligned_zeros(padded, n), devices.aligned_zeros(padded)
    # A power of two changes no digit, and keeps huge or tiny weights from overflowing.
    weights[: len(present)] = np.ldexp(w[present], -np.frexp(max(tops))[1]).clip(1 / LARGEST)
    for b in row_blocks(len(present), n):
        np.subtract(values[b if len(present) == len(w) else present[b]], centre, out=x[b])
    spread = np.ones(n)
    if scale is not None:
        spread = scaling.statistics(x, weights, scale, mesh)[1]
        x /= spread
    origin, lengths = (middle - centre) / spread, devices.aligned_zeros(padded)
    for b in row_blocks(len(present), n):
        lengths[b] = np.einsum("ij,ij->i", *[x[b] - origin] * 2)
    with devices.together(mesh):
        if not np.max([lengths.max(), *spread]) < LARGEST:
            inputs.finite("X", values, columns.encoded)
            raise ValueError("X holds numbers so large that their squares overflow; rescale it")

    share = padded // (len(mesh.local_devices) if mesh else 1)
    size = devices.block_size(where) // 2
    block = devices.block_rows(share, size // (16 * max(k, n)))
    placed = [devices.place(a, where) for a in (x, weights, lengths)]
    rows = lloyd.Rows(*placed, origin=origin, mesh=mesh, block=block)
    threads = 1 if mesh else devices.lanes(where)
    batch = max(size // (4 * share * max(k, n)), 1)
    passes = min(max(2**14 * size // (share * k * (n + 8)), 1), lloyd.MOST_STEPS)
    kept, blocks = slice(len(present)), -(-(share if mesh else len(present)) // block)
    x, w = x[kept], weights[kept]
    return _Table(x, w, centre, spread, rows, where, padded, batch, passes, blocks, threads)


def _search(
    table: _Table, k: int, restarts: int, batch: int, steps: int, rng: np.random.Generator
) -> _Run:
    """The restart with the lowest cost."""
    draws = rng.random((restarts, k, 2 + int(math.log(k))))
    draws[:, 0] = draws[:, 0, :1]  # the first centroid is one row at random
    far = devices.place(np.full((batch, table.padded), np.inf), table.where, 1)
    chunk = max(table.passes * k // (draws.shape[2] + 1), 1)
    groups = [np.resize(draws[i:], (batch, *draws.shape[1:])) for i in range(0, restarts, batch)]
    at_once = max(2**22 // far.size, 1)  # each holds a few numbers for every row
    starts = []

    def extend(state: Any, draws: np.ndarray, first: int) -> Any:
        stop = min(first + chunk, k)
        return jax.block_until_ready(lloyd.spread_out(table.rows, *state, draws, first, stop))

    with progress.bar(len(groups) * k, "k-means starts") as bar:
        for i in range(0, len(groups), at_once):
            ours = groups[i : i + at_once]
            states = [(np.zeros((batch, k, table.x.shape[1])), far)] * len(ours)
            for first in range(0, k, chunk):
                states = table.map(partial(extend, first=first), states, ours)
                states = [(np.asarray(mu), closest) for mu, closest in states]
                bar.update(len(ours) * min(chunk, k - first))
            starts += [start for mu, _ in states for start in mu]
    runs = [_Run(start, []) for start in starts[:restarts]]
    _advance(table, runs, batch, steps, ENOUGH)
    # The first of those that tie but for rounding, so that every mesh numbers its clusters alike.
    lowest = min(run.costs[-1] for run in runs)
    return next(run for run in runs if run.costs[-1] <= lowest * (1 + 1e-12))


def _advance(table: _Table, runs: list[_Run], batch: int, steps: int, enough: float) -> None:
    """Take the runs on until each has stopped or has made `steps` steps in all."""

    def call(group: list[_Run], span: Any = (0, table.blocks), most: int = table.passes) -> Any:
        mu, passes = np.zeros((batch, *group[0].mu.shape)), np.zeros(batch, int)
        for i, run in enumerate(group):
            mu[i], passes[i] = run.mu, min(steps + 1 - len(run.costs), most)
        found = lloyd.advance(table.rows, np.array(span), mu, passes, enough)
        last, counts, history = jax.tree.map(np.asarray, found)
        return [(_one(last, i), history[i, : counts[i]]) for i in range(len(group))]

    def shared(run: _Run) -> Any:
        """One pass of a lone run, whose rows are divided among the threads."""
        spans = list(pairwise(table.blocks * np.arange(table.threads + 1) // table.threads))
        parts = [part for ((part, _),) in table.map(lambda s: call([run], s, 1), spans)]
        sums = map(sum, zip(*((p.gradient, p.mass, p.scatter) for p in parts), strict=True))
        last = lloyd.lloyd_step(run.mu, *sums, enough=enough)
        return last, np.array([last.scatter.sum()])

    for run in runs:
        del run.costs[-1:]  # the first pass measures it again
    with progress.bar(len(runs) * (steps + 1), "k-means") as bar:
        while runs:
            if len(runs) == 1 and table.threads > 1 and table.blocks >= 16 * table.threads:
                results = [shared(runs[0])]
            else:
                groups = [runs[i : i + batch] for i in range(0, len(runs), batch)]
                results = chain(*table.map(call, groups))
            before, runs = runs, []
            for run, (last, history) in zip(before, results, strict=True):
                run.mu, run.last = last.mu, last
                run.costs += list(history / last.mass.sum())
                if not last.mass.all():
                    run.mu = _refill(table, last)
                    run.costs.pop()
                elif last.stopped or len(run.costs) > steps:
                    bar.update(len(history) + steps + 1 - len(run.costs))
                    continue
                else:
                    run.mu = last.following
                    bar.update(len(history))
                runs.append(run)


def _one(batch: lloyd.Step, i: int) -> lloyd.Step:
    return lloyd.Step(*(np.asarray(field)[i] for field in batch))


def _refill(table: _Table, last: lloyd.Step) -> np.ndarray:
    mu, farthest = map(np.asarray, lloyd.refill(table.rows, last.mu, last.mass == 0))
    if not ((last.mass > 0) | (farthest > 1 / LARGEST)).all():
        # Every row now lies on a centroid, which counts the distinct rows without sorting them.
        blocks = row_blocks(len(table.x), max(mu.shape))
        used = {j for b in blocks for j in np.unique(formulas.nearest(table.x[b], mu))}
        count = len(set().union(*devices.gather(used, table.rows.mesh)))
        rows = f"{count} distinct row{'s' * (count > 1)}"
        raise ValueError(f"k={len(mu)} is too many clusters: X has only {rows}")
    return mu


def _probe(
    table: _Table, last: lloyd.Step, batch: int, rng: np.random.Generator, names: Sequence[str]
) -> GradientCheck:
    """The check on a sample of rows, away from the minimum, where a wrong factor would show."""
    radius = np.sqrt(last.scatter / last.mass / len(names))[:, None]
    radius = np.where(radius > 0, radius, np.ptp(last.mu, axis=0) / 8 + 1 / 8)
    mu = np.resize(last.mu + radius * rng.normal(size=last.mu.shape), (batch, *last.mu.shape))
    sample, w = slice(min(SAMPLE, len(table.x))), devices.aligned_zeros(table.padded)
    w[sample] = table.w[sample]
    rows = replace(table.rows, w=devices.place(w, table.where))
    span = np.array([0, min(-(-SAMPLE // rows.block), table.blocks)])
    step = _one(lloyd.advance(rows, span, mu, np.ones(batch, int), 0.0)[0], 0)
    return _compare(table, table.x[sample], w[sample], step, names)[0]


def _compare(
    table: _Table, x: np.ndarray, w: np.ndarray, step: lloyd.Step, names: Sequence[str]
) -> tuple[GradientCheck, np.ndarray]:
    """The gradient that the run itself used beside the hand rule's, and the hand rule's labels."""
    mesh, mu = table.rows.mesh, step.mu
    m, blocks = sum(devices.gather(w.sum(), mesh)), row_blocks(len(x), max(mu.shape))
    labels = np.empty(len(x), int)

    def by_hand(b: slice) -> np.ndarray:
        labels[b] = formulas.nearest(x[b], mu)
        return formulas.centroid_gradient(x[b], w[b], labels[b], mu, m)

    formula = sum_of_blocks(by_hand, len(x), max(mu.shape))
    formula, autodiff = np.sum(devices.gather(formula, mesh), 0), step.gradient / m
    # √(Σw · Σw‖x − μ‖²) bounds the terms that a cluster's gradient adds up.
    size = np.sqrt(step.mass) * np.sqrt(step.scatter + 1 / LARGEST) / m
    tolerance = np.broadcast_to(1e-10 * size[:, None], mu.shape)
    if not (abs(autodiff - formula) <= tolerance).all():
        ties = sum(formulas.tied_gradient(x[b], w[b], mu, m) for b in blocks)
        tolerance = tolerance + (1 + 1e-10) * np.sum(devices.gather(ties, mesh), 0)
    entries = [f"{name} of centroid {j}" for j in range(len(mu)) for name in names]
    return gradcheck.compare(autodiff.ravel(), formula.ravel(), tolerance.ravel(), entries), labels
