"""k-means: check and scale the rows, run the restarts, and cross-check the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from jaxml import data, devices, formulas, frames, gradcheck, lloyd, progress, scaling
from jaxml.clusters import Centroids, Clustering
from jaxml.features import row_blocks
from jaxml.results import CONVERGED, SLOW, GradientCheck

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
        k, restarts = data.whole("k", k), data.whole("restarts", restarts)
        steps, seed = data.whole("steps", steps, 0), data.whole("seed", seed, 0)
        data.choice("scale", scale, scaling.SCALES)
        w = data.weights(weights, data.row_count(X))
        columns = frames.describe(X, w > 0)
    columns = frames.merge(devices.gather(columns, mesh))
    with devices.together(mesh):
        values = columns.encode(X, w > 0)
        init = None if init is None else _given(init, k, columns)
    settings = {"k": k, "restarts": restarts, "steps": steps, "scale": scale, "seed": seed}
    devices.agree({**settings, "init": init}, mesh)

    rng = np.random.default_rng(seed)
    with devices.precise(), np.errstate(over="ignore", invalid="ignore"):
        table = _prepare(values, w, k, columns, scale, devices.home(X, mesh), mesh)
        if init is None:
            batch = min(restarts, table.batch)
            best = _search(table, k, restarts, batch, steps, rng)
        else:
            batch, start = 1, (init - table.centre) / table.spread
            if not np.square(start - table.rows.origin).sum(1).max() < LARGEST:
                raise ValueError("init lies so far from X that its distances overflow")
            best = _Run(start, [])
        if best.last is None or not best.last.converged:
            with progress.bar(steps, "k-means") as bar:
                _advance(table, [best], batch, steps, 0.0, bar)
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
    start, shape = data.numbers("init", init), (k, len(columns.encoded))
    if start.shape != shape and (start.shape, shape[1]) != ((k,), 1):
        raise ValueError(
            f"init must have shape {shape}, a row for each centroid, not {start.shape}"
        )
    return data.finite("init", start.reshape(shape).astype(float))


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
    sample = values[present[:: -(-len(present) // SAMPLE)]].astype(float)
    samples, counts, tops = zip(*devices.gather((sample, len(present), w.max()), mesh), strict=True)
    if k > sum(counts):
        raise ValueError(f"k={k} needs as many distinct rows, but X has only {sum(counts)} rows")
    ranked = np.sort(np.vstack(samples), 0)
    middle = ranked[len(ranked) // 2]
    # Only a column far from zero is shifted: there that is exact, and elsewhere it costs digits.
    centre = np.where(ranked[-1] - ranked[0] < abs(middle) / 2, middle, 0)

    padded = devices.padded_count(len(present), mesh)
    x, weights = devices.aligned_zeros(padded, n), devices.aligned_zeros(padded)
    # A power of two changes no digit, and keeps huge or tiny weights from overflowing.
    weights[: len(present)] = np.ldexp(w[present], -np.frexp(max(tops))[1]).clip(1 / LARGEST)
    blocks = row_blocks(len(present), n)
    for b in blocks:
        np.subtract(values[b if len(present) == len(w) else present[b]], centre, out=x[b])
    spread = np.ones(n)
    if scale is not None:
        spread = scaling.statistics(x, weights, scale, mesh)[1]
        x /= spread
    origin, lengths, largest = (middle - centre) / spread, np.zeros(padded, np.float32), [0.0]
    for b in blocks:
        lengths[b] = exact = np.einsum("ij,ij->i", *[x[b] - origin] * 2)
        largest.append(exact.max())
    with devices.together(mesh):
        overflow = not np.max([*largest, *spread]) < LARGEST
        if overflow or len(present) < len(w):
            data.finite("X", values, columns.encoded)
        if overflow:
            raise ValueError("X holds numbers so large that their squares overflow; rescale it")

    share = padded // (len(mesh.local_devices) if mesh else 1)
    size = devices.block_size(where)
    block = devices.block_rows(share, size // (4 * max(k, n)))
    placed = (devices.place(a, where) for a in (x, weights, lengths))
    rows = lloyd.Rows(*placed, origin=origin, mesh=mesh, block=block)
    batch = max(size // (4 * share * max(k, n)), 1)
    passes = min(max(2**14 * size // (share * k * (n + 8)), 1), lloyd.MOST_STEPS)
    kept = slice(len(present))
    return _Table(x[kept], weights[kept], centre, spread, rows, where, padded, batch, passes)


def _search(
    table: _Table, k: int, restarts: int, batch: int, steps: int, rng: np.random.Generator
) -> _Run:
    """The restart with the lowest cost."""
    draws = rng.random((restarts, k, 2 + int(math.log(k))))
    draws[:, 0] = draws[:, 0, :1]  # the first centroid is one row at random
    far = devices.place(np.full((batch, table.padded), np.inf), table.where, 1)
    chunk, runs = max(table.passes * k // (draws.shape[2] + 1), 1), []
    with progress.bar(restarts * (k + steps), "k-means restarts") as bar:
        for done in range(0, restarts, batch):
            count = min(batch, restarts - done)
            ours = np.resize(draws[done:], (batch, *draws.shape[1:]))
            mu, closest = np.zeros((batch, k, table.x.shape[1])), far
            for first in range(0, k, chunk):
                stop = min(first + chunk, k)
                mu, closest = lloyd.spread_out(table.rows, mu, closest, ours, first, stop)
                mu = np.asarray(mu)
                bar.update(count * (stop - first))
            runs += [_Run(start, []) for start in mu[:count]]
            _advance(table, runs[done:], batch, steps, ENOUGH, bar)
    # The first of those that tie but for rounding, so that every mesh numbers its clusters alike.
    lowest = min(run.costs[-1] for run in runs)
    return next(run for run in runs if run.costs[-1] <= lowest * (1 + 1e-12))


def _advance(
    table: _Table, runs: list[_Run], batch: int, steps: int, enough: float, bar: tqdm
) -> None:
    """Take the runs on until each has stopped or has made `steps` steps in all."""
    active = dict(enumerate(runs))
    for run in runs:
        del run.costs[-1:]  # the first pass measures it again
    while active:
        mu, passes = np.zeros((batch, *runs[0].mu.shape)), np.zeros(batch, int)
        for i, run in active.items():
            mu[i], passes[i] = run.mu, min(steps + 1 - len(run.costs), table.passes)
        found, counts, history = jax.device_get(lloyd.advance(table.rows, mu, passes, enough))
        for i, run in list(active.items()):
            run.last = last = lloyd.Step(*(field[i] for field in found))
            run.costs += list(history[i, : counts[i]] / last.mass.sum())
            bar.update(int(counts[i]))
            if not last.mass.all():
                run.mu = _refill(table, last.mu, last.mass == 0)
                run.costs.pop()
            elif last.stopped or len(run.costs) > steps:
                active.pop(i).mu = last.mu
                bar.update(steps - len(run.costs))
            else:
                run.mu = last.following


def _refill(table: _Table, mu: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """Move each empty cluster's centroid to the row that is farthest from any centroid."""
    x, mu, kept = table.x, mu.copy(), mu[~empty]
    blocks = row_blocks(len(x), max(mu.shape))
    gaps = (x[b] - kept[formulas.nearest(x[b], kept)] for b in blocks)
    distances = np.concatenate([np.einsum("ij,ij->i", gap, gap) for gap in gaps])
    for filled, j in enumerate(np.flatnonzero(empty), len(kept)):
        offers = devices.gather((distances.max(), x[distances.argmax()]), table.rows.mesh)
        farthest, mu[j] = max(offers, key=lambda offer: offer[0])
        # Every row lies on a centroid, which counts the distinct rows without sorting them.
        if farthest < 1 / LARGEST:
            raise ValueError(f"k={len(mu)} is more than the {filled} distinct rows of X; lower k")
        for b in blocks:
            np.minimum(distances[b], np.square(x[b] - mu[j]).sum(1), out=distances[b])
    return mu


def _probe(
    table: _Table, last: lloyd.Step, batch: int, rng: np.random.Generator, names: Sequence[str]
) -> GradientCheck:
    """The check on a sample of rows, away from the minimum, where a wrong factor would show."""
    radius = np.sqrt(last.scatter / last.mass / len(names))[:, None]
    radius = np.where(radius > 0, radius, np.ptp(last.mu, axis=0) / 8 + 1 / 8)
    mu = np.resize(last.mu + radius * rng.normal(size=last.mu.shape), (batch, *last.mu.shape))
    sample, w = slice(0, len(table.x), -(-len(table.x) // SAMPLE)), np.zeros(table.padded)
    w[sample] = table.w[sample]
    rows = replace(table.rows, w=devices.place(w, table.where))
    found = jax.device_get(lloyd.advance(rows, mu, np.ones(batch, int), 0.0)[0])
    step = lloyd.Step(*(field[0] for field in found))
    return _compare(table, table.x[sample], w[sample], step, names)[0]


def _compare(
    table: _Table, x: np.ndarray, w: np.ndarray, step: lloyd.Step, names: Sequence[str]
) -> tuple[GradientCheck, np.ndarray]:
    """The gradient that the run itself used beside the hand rule's, and the hand rule's labels."""
    mesh, mu = table.rows.mesh, step.mu
    m, blocks = sum(devices.gather(w.sum(), mesh)), row_blocks(len(x), max(mu.shape))
    labels, formula = np.empty(len(x), int), np.zeros_like(mu)
    for b in blocks:
        labels[b] = formulas.nearest(x[b], mu)
        formula += formulas.centroid_gradient(x[b], w[b], labels[b], mu, m)
    formula, autodiff = np.sum(devices.gather(formula, mesh), 0), step.gradient / m
    # √(Σw · Σw‖x − μ‖²) bounds the terms that a cluster's gradient adds up.
    size = np.sqrt(step.mass) * np.sqrt(step.scatter + 1 / LARGEST) / m
    tolerance = np.broadcast_to(1e-10 * size[:, None], mu.shape)
    if not (abs(autodiff - formula) <= tolerance).all():
        ties = sum(formulas.tied_gradient(x[b], w[b], mu, m) for b in blocks)
        tolerance = tolerance + (1 + 1e-10) * np.sum(devices.gather(ties, mesh), 0)
    entries = [f"{name} of centroid {j}" for j in range(len(mu)) for name in names]
    return gradcheck.compare(autodiff.ravel(), formula.ravel(), tolerance.ravel(), entries), labels
