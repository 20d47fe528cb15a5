"""The compiled parts of k-means: its starts and its steps, each for a batch of restarts."""

from collections.abc import Callable
from dataclasses import dataclass, field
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """The scaled rows on their devices, padded with rows of weight zero."""

    x: Array
    w: Array
    lengths: Array  # ‖x − origin‖², in float32
    origin: np.ndarray  # a point in the midst of the rows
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
    return jnp.argmin(costs.squared_distance(x[:, None], mu[None]), 1).astype(jnp.int32)


def _screen(x: Array, lengths: Array, mu: Array, origin: Any) -> Array:
    """Each row's nearest centroid by float32 dot products, or −1 where their rounding matters."""
    k, n = mu.shape
    x, mu = (x - origin[None]).astype(jnp.float32), (mu - origin[None]).astype(jnp.float32)
    bias = jnp.sum(mu * mu, 1)

    def limit(best: Array) -> Array:
        # A score is off by at most (n + 4)·ε/2·(‖μ‖² + 2‖x‖‖μ‖), and ‖μ‖ ≤ ‖x‖ + ‖x − μ‖.
        rounding = (n + 4) * np.finfo(np.float32).eps * (8 * lengths + 3 * best) + 1e-30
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


def _assign(x: Array, w: Array, lengths: Array, mu: Array, origin: Any) -> Array:
    """The float64 answer for every row of a block, at close to the cost of float32."""
    if len(x) * mu.size <= FEW_NUMBERS:
        return _nearest(x, mu)
    lanes = devices.block_rows(len(x), len(x) // 256)

    def settle(labels: Array) -> Array:
        # One doubtful row from each lane, as finding them all at once needs a slow prefix sum.
        doubtful = jnp.where(labels < 0, jnp.arange(len(x), dtype=jnp.int32), 0)
        picked = doubtful.reshape(-1, lanes).max(0)
        return labels.at[picked].set(_nearest(x[picked], mu))

    labels = jnp.where(w > 0, _screen(x, lengths, mu, origin), 0)
    return lax.while_loop(lambda labels: labels.min() < 0, settle, labels)


def _step(rows: Rows, mu: Array, enough: Array) -> Step:
    def sums(x: Array, w: Array, lengths: Array) -> tuple[Array, Array]:
        labels = _assign(x, w, lengths, mu, rows.origin)
        each = jnp.stack([w, w * costs.squared_distance(x, mu[labels])], 1)
        totals = jax.ops.segment_sum(each, labels, len(mu), mode="promise_in_bounds")
        return jax.grad(costs.distortion)(mu, x, w, labels), totals.T

    arrays = rows.x, rows.w, rows.lengths
    gradient, (mass, scatter) = devices.total(sums, arrays, rows.block, rows.mesh)
    divisor = jnp.where(mass > 0, mass, 1)[:, None]
    move = gradient / (2 * divisor)  # m/(2mₖ) times ∂J/∂μ
    # Each cluster is judged by its own radius, so that a wide one cannot hide a tight one.
    rounding = 1e-24 * scatter[:, None] / divisor + (2 * np.finfo(float).eps * mu) ** 2
    converged = jnp.all(move**2 <= rounding)
    little = jnp.sum(divisor * move**2) < enough * scatter.sum()
    stopped = converged | little | (mass.min() == 0)
    return Step(mu, gradient, mass, scatter, mu - move, converged, stopped)


def _each(f: Callable[..., Any], *batch: Any) -> Any:
    """vmap, but a batch of one keeps the plain loops and products, which are faster."""
    if len(batch[0]) > 1:
        return jax.vmap(f)(*batch)
    return jax.tree.map(lambda a: a[None], f(*(a[0] for a in batch)))


@jax.jit
def advance(rows: Rows, mu: Any, passes: Any, enough: Any) -> tuple[Step, Array, Array]:
    """Up to `passes` of Lloyd's algorithm from each μ: the last, their number and their costs.

    A run stops early once a step would gain less than the fraction `enough` of its cost.
    """

    def run(mu: Array, passes: Array) -> tuple[Step, Array, Array]:
        def again(state: tuple[Step, Array, Array]) -> tuple[Step, Array, Array]:
            last, count, history = state
            step = _step(rows, last.following, enough)
            return step, count + 1, history.at[count].set(step.scatter.sum())

        start = Step(mu, mu, mu[:, 0], mu[:, 0], mu, False, False)
        state = start, jnp.zeros_like(passes), jnp.zeros(MOST_STEPS)
        return lax.while_loop(lambda s: ~s[0].stopped & (s[1] < passes), again, state)

    return _each(run, mu, passes)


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
    mesh = rows.mesh

    def start(x: Array, w: Array, mu: Array, closest: Array, draws: Array) -> Any:
        def add(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            mu, closest = state
            tried = _draw(x, jnp.where(j > 0, w * closest, w), draws[j], mesh)

            def left(x: Array, w: Array, closest: Array) -> Array:
                distances = costs.squared_distance(x[None], tried[:, None])
                return jnp.minimum(distances, closest[None]) @ w

            cost = devices.total(left, (x, w, closest), rows.block)
            cost = lax.psum(cost, "rows") if mesh else cost
            # The first of those that tie but for rounding, which differs from mesh to mesh.
            best = tried[jnp.argmax(cost <= cost.min() * (1 + 1e-12))]
            return mu.at[j].set(best), jnp.minimum(closest, costs.squared_distance(x, best[None]))

        return lax.fori_loop(first, stop, add, (mu, closest))

    def on_device(x: Array, w: Array, closest: Array) -> Any:
        return _each(partial(start, x, w), mu, closest, draws)

    if mesh is None:
        return on_device(rows.x, rows.w, closest)
    split, batched = PartitionSpec("rows"), PartitionSpec(None, "rows")
    specs = {"in_specs": (split, split, batched), "out_specs": (PartitionSpec(), batched)}
    return jax.shard_map(on_device, mesh=mesh, check_vma=False, **specs)(rows.x, rows.w, closest)
