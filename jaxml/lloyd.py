"""The compiled parts of k-means: its starts and its steps, each for a batch of restarts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxml import costs, devices

MOST_STEPS = 64  # in one call
FEW_NUMBERS = 2**15  # rows × k × columns, up to which float32 saves less than it costs to compile
FEW_CLUSTERS = 24
WHOLE, SPLIT = PartitionSpec(), PartitionSpec(None, "rows")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """The scaled rows on their devices, padded with rows of weight zero."""

    x: Array
    w: Array
    lengths: Array  # ‖x − origin‖²
    origin: Any  # a point in the midst of the rows
    mesh: Mesh | None = field(metadata={"static": True})
    block: int = field(metadata={"static": True})  # rows


class Step(NamedTuple):
    """What a pass over the rows finds at `mu`. Its sums are not yet divided by m."""

    mu: Any
    gradient: Any
    mass: Any  # Σ w of each cluster
    scatter: Any  # Σ w‖x − μ‖² of each cluster
    following: Any  # μ after Lloyd's step
    converged: Any
    stopped: Any  # converged, gaining too little, or left with an empty cluster


def _nearest(x: Array, mu: Array) -> Array:
    return jnp.argmin(costs.squared_distance(x.T[:, :, None], mu.T[:, None], 0), 1).astype(
        jnp.int32
    )


def _screen(x: Array, lengths: Array, mu: Array, origin: Any) -> Array:
    """Each row's nearest centroid by float32 dot products, or −1 where their rounding matters."""
    k, n = mu.shape
    x, mu = x - origin[None], mu - origin[None]
    x, mu, bias, lengths = (a.astype(jnp.float32) for a in (x, mu, jnp.sum(mu * mu, 1), lengths))

    def limit(best: Array) -> Array:
        # A score ‖μ‖² − 2x·μ is off by at most ε[(n + 3)‖x‖‖μ‖ + ‖μ‖²], and ‖μ‖ ≤ ‖x‖ + ‖x − μ‖.
        rounding = (n + 9) * np.finfo(np.float32).eps * (4 * lengths + best) + 1e-30
        return jnp.where(abs(best) + lengths < 1e36, best + rounding, -jnp.inf)

    # argmin is slow on a CPU. Adding up k + j over the centroids j within the limit names the
    # nearest, and gives a sum below 2k only if it has no rival.
    if k <= FEW_CLUSTERS:
        products = (-2 * mu) @ x.T
        scores = [products[j] + bias[j] for j in range(k)]
        bound = limit(reduce(lambda a, b: jnp.where(b < a, b, a), scores))
        code = sum(jnp.where(s < bound, np.float32(k + j), 0) for j, s in enumerate(scores))
    else:
        scores = x @ (-2 * mu).T + bias[None]
        codes = jnp.arange(k, 2 * k, dtype=jnp.float32)[None]
        code = jnp.where(scores < limit(scores.min(1))[:, None], codes, 0).sum(1)
    return jnp.where((code >= k) & (code < 2 * k), code - k, -1).astype(jnp.int32)


def _assign(rows: Rows, first: Array, x: Array, w: Array, lengths: Array, mu: Array) -> Array:
    """The float64 answer for the block that starts at row `first`, at nearly float32's cost."""
    if len(rows.x) * mu.size <= FEW_NUMBERS:
        return _nearest(x, mu)
    lanes = devices.block_rows(len(x), len(x) // 256)

    def settle(labels: Array) -> Array:
        # One doubtful row from each lane, as finding them all at once needs a slow prefix sum.
        doubtful = jnp.where(labels < 0, jnp.arange(len(x), dtype=jnp.int32), 0)
        picked = doubtful.reshape(-1, lanes).max(0)
        return labels.at[picked].set(_nearest(rows.x[first + picked], mu))  # x would be copied

    labels = jnp.where(w > 0, _screen(x, lengths, mu, rows.origin), 0)
    return lax.while_loop(lambda labels: labels.min() < 0, settle, labels)


def _total(rows: Rows, f: Callable[..., Any], zeros: Any, span: Any, *arrays: Array) -> Any:
    """The sum of f(first row, *block) over the blocks from span[0] to span[1] of every device."""

    def add(i: Array, sofar: Any) -> Any:
        first = i * rows.block
        cut = partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
        return jax.tree.map(jnp.add, sofar, f(first, *(cut(a, first, rows.block) for a in arrays)))

    sums = lax.fori_loop(span[0], span[1], add, zeros)
    return lax.psum(sums, "rows") if rows.mesh else sums


def lloyd_step(mu: Any, gradient: Any, mass: Any, scatter: Any, enough: Any) -> Step:
    """Where one run goes next, and whether it should. For JAX and NumPy arrays alike."""
    divisor = (mass + (mass == 0))[:, None]
    move = gradient / (2 * divisor)  # m/(2mₖ) times ∂J/∂μ
    # Each cluster is judged by its own radius, so that a wide one cannot hide a tight one.
    rounding = 1e-24 * scatter[:, None] / divisor + (2 * np.finfo(float).eps * mu) ** 2
    converged = (move**2 <= rounding).all()
    little = (divisor * move**2).sum() < enough * scatter.sum()
    stopped = converged | little | (mass.min() == 0)
    return Step(mu, gradient, mass, scatter, mu - move, converged, stopped)


def _pass(rows: Rows, span: Any, mu: Array) -> tuple[Array, Array, Array]:
    """The gradient, and each cluster's mass and scatter."""

    def sums(first: Array, x: Array, w: Array, lengths: Array) -> tuple[Array, Array]:
        labels = _assign(rows, first, x, w, lengths, mu).astype(jnp.uint32)  # indexes faster
        distances = costs.squared_distance(x, mu.at[labels].get(mode="promise_in_bounds"))
        each = jnp.stack([w, w * distances], 1)
        totals = jax.ops.segment_sum(each, labels, len(mu), mode="promise_in_bounds")
        return jax.grad(costs.distortion)(mu, x, w, labels), totals

    zeros = jnp.zeros_like(mu), jnp.zeros((len(mu), 2))
    gradient, totals = _total(rows, sums, zeros, span, rows.x, rows.w, rows.lengths)
    return gradient, totals[:, 0], totals[:, 1]


def _on_devices(rows: Rows, f: Callable[..., Any], out: Any, *per_row: Array) -> Any:
    """f(rows, *per_row) on each device's share. `per_row` arrays are restarts × rows."""
    if rows.mesh is None:
        return f(rows, *per_row)
    split: Any = PartitionSpec("rows")
    shares = replace(rows, x=split, w=split, lengths=split, origin=WHOLE), *[SPLIT] * len(per_row)
    mapped = jax.shard_map(f, mesh=rows.mesh, in_specs=shares, out_specs=out, check_vma=False)
    return mapped(rows, *per_row)


def _each(f: Callable[..., Any], *batch: Any) -> Any:
    """vmap, but a batch of one keeps the plain loops and products, which are faster."""
    if len(batch[0]) > 1:
        return jax.vmap(f)(*batch)
    return jax.tree.map(lambda a: a[None], f(*(a[0] for a in batch)))


@jax.jit
def advance(rows: Rows, span: Any, mu: Any, passes: Any, enough: Any) -> tuple[Step, Array, Array]:
    """Up to `passes` of Lloyd's algorithm from each μ: the last, their number and their costs.

    A run stops early once a step would gain less than the fraction `enough` of its cost.
    """

    def run(rows: Rows, mu: Array, passes: Array) -> tuple[Step, Array, Array]:
        def again(state: tuple[Step, Array, Array]) -> tuple[Step, Array, Array]:
            last, count, history = state
            step = lloyd_step(last.following, *_pass(rows, span, last.following), enough)
            return step, count + 1, history.at[count].set(step.scatter.sum())

        start = Step(mu, mu, mu[:, 0], mu[:, 0], mu, False, False)
        state = start, jnp.zeros_like(passes), jnp.zeros(MOST_STEPS)
        return lax.while_loop(lambda s: ~s[0].stopped & (s[1] < passes), again, state)

    return _on_devices(rows, lambda rows: _each(partial(run, rows), mu, passes), WHOLE)


@jax.jit
def refill(rows: Rows, mu: Any, empty: Any) -> tuple[Array, Array]:
    """Move each empty cluster in turn to the row farthest from any centroid, and say how far."""

    def on_device(rows: Rows) -> tuple[Array, Array]:
        def measure(block: list[Array]) -> Array:
            first, x, w, lengths = block
            labels = _assign(rows, first[0], x, w, lengths, mu)
            return jnp.where(w > 0, costs.squared_distance(x, mu[labels]), 0)

        def fill(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            mu, farthest, closest = state
            far, row = closest.max(), rows.x[closest.argmax()]
            if rows.mesh:
                far, row = lax.all_gather((far, row), "rows")
                far, row = far.max(), row[far.argmax()]
            closest = jnp.minimum(closest, costs.squared_distance(rows.x, row[None]))
            return mu.at[order[i]].set(row), farthest.at[order[i]].set(far), closest

        arrays = jnp.arange(len(rows.x)), rows.x, rows.w, rows.lengths
        closest = lax.map(measure, [a.reshape(-1, rows.block, *a.shape[1:]) for a in arrays])
        order = jnp.flatnonzero(empty, size=len(mu))
        return lax.fori_loop(0, empty.sum(), fill, (mu, jnp.zeros(len(mu)), closest.ravel()))[:2]

    return _on_devices(rows, on_device, WHOLE)


def _draw(x: Array, odds: Array, draws: Array, mesh: Mesh | None) -> Array:
    """The rows that lie the fractions `draws` along the running sum of `odds`, over all devices."""
    # First a group of rows and then a row in it, to keep the prefix sums short.
    groups = odds.reshape(-1, devices.block_rows(len(x), 256))
    sums = lax.all_gather(groups.sum(1), "rows", tiled=True) if mesh else groups.sum(1)
    ends = jnp.cumsum(sums)
    targets = draws * ends[-1]
    group = jnp.sum(ends[None, :-1] <= targets[:, None], 1)
    targets -= (ends - sums)[group]
    owner, group = jnp.divmod(group, len(groups))
    row = jnp.sum(jnp.cumsum(groups[group], 1)[:, :-1] <= targets[:, None], 1)
    found = x[group * groups.shape[1] + row]
    return lax.psum(found * (owner == lax.axis_index("rows"))[:, None], "rows") if mesh else found


@jax.jit
def spread_out(rows: Rows, mu: Any, closest: Array, draws: Any, first: int, stop: int) -> Any:
    """Greedy k-means++ for centroids `first` to `stop`, and each row's distance to the closest.

    Each centroid is the one that lowers J most among a few rows, drawn with odds w·distance².
    """

    def start(rows: Rows, mu: Array, closest: Array, draws: Array) -> tuple[Array, Array]:
        def add(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            mu, closest = state
            tried = _draw(rows.x, jnp.where(j > 0, rows.w * closest, rows.w), draws[j], rows.mesh)
            shifted = tried - rows.origin[None]
            bias = jnp.sum(shifted * (tried + rows.origin[None]), 1)[:, None]

            # Dot products are good enough to rank the rows tried; the odds come from differences.
            def left(_: Array, x: Array, w: Array, lengths: Array, closest: Array) -> Array:
                distances = lengths[None] + bias - 2 * (shifted @ x.T)
                return jnp.clip(distances, 0, closest[None]) @ w

            span, arrays = (0, len(closest) // rows.block), (rows.x, rows.w, rows.lengths, closest)
            cost = _total(rows, left, jnp.zeros(len(tried)), span, *arrays)
            # The first of those that tie but for rounding, which differs from mesh to mesh.
            best = tried[jnp.argmax(cost <= cost.min() * (1 + 1e-9))]
            distances = costs.squared_distance(rows.x, best[None])
            return mu.at[j].set(best), jnp.minimum(closest, distances)

        return lax.fori_loop(first, stop, add, (mu, closest))

    def batch(rows: Rows, closest: Array) -> tuple[Array, Array]:
        return _each(partial(start, rows), mu, closest, draws)

    return _on_devices(rows, batch, (WHOLE, SPLIT), closest)
