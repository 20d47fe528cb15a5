"""Each row's nearest centroid: float64's answer at nearly float32's cost.

float32 dot products screen the centroids. Where their rounding could matter, differences decide.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.rows.block import Block
from jaxml.runtime import plan
from jaxml.runtime.arrays import Array, namespace

EPS32 = float(np.finfo(np.float32).eps)


class Screen(NamedTuple):
    """The centroids of some runs. About the origin, ‖x − μ‖² = ‖x‖² + direction·x + bias."""

    mu: Array  # (runs, k, terms)
    origin: Array  # (terms,)
    directions: Array  # (runs × k, terms) in float32: −2μ
    biases: Array  # (runs × k, 1) in float32: ‖μ‖²

    @classmethod
    def of(cls, mu: np.ndarray, origin: np.ndarray) -> "Screen":
        shifted = mu.reshape(-1, len(origin)) - origin
        return cls(
            mu=mu,
            origin=origin,
            directions=(-2 * shifted).astype(np.float32),
            biases=np.square(shifted).sum(1, keepdims=True).astype(np.float32),
        )


def nearest(block: Block, screen: Screen) -> Array:
    """(runs, rows): the index of each row's nearest centroid, the lowest on a tie."""
    if isinstance(block.x, np.ndarray):
        return _in_numpy(block, screen)
    return _in_jax(block, screen)


def _in_numpy(block: Block, screen: Screen) -> np.ndarray:
    shifted = block.x - screen.origin if screen.origin.any() else block.x
    labels, is_doubtful = _screened(shifted, block.y, screen)
    doubtful = np.flatnonzero(is_doubtful)
    if len(doubtful):
        for part in plan.even_slices(len(doubtful), plan.doubts_at_once(*screen.mu.shape[1:])):
            run, row = np.divmod(doubtful[part], len(block.x))
            labels[run, row] = _by_differences(block.x[row], screen.mu[run])
    return labels


def _in_jax(block: Block, screen: Screen) -> Array:
    at_once = plan.doubts_on_device(len(block.x))

    def settle(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        labels, is_doubtful = state
        run, row = jnp.nonzero(is_doubtful, size=at_once)  # padded with row 0, which does no harm
        exact = _by_differences(block.x[row], screen.mu[run]).astype(labels.dtype)
        return labels.at[run, row].set(exact), is_doubtful.at[run, row].set(False)

    labels, is_doubtful = _screened(block.x - screen.origin[None], block.y, screen)
    state = labels, is_doubtful & (block.w.reshape(1, -1) > 0)
    return jax.lax.while_loop(lambda state: state[1].any(), settle, state)[0]  # pyright: ignore


def _screened(shifted: Array, lengths: Array, screen: Screen) -> tuple[Array, Array]:
    """The labels by float32, and whether each is in doubt. Both have shape (runs, rows)."""
    xp = namespace(shifted)
    runs, k, terms = screen.mu.shape
    scores = screen.directions @ shifted.astype(np.float32).T
    scores += screen.biases
    scores = scores.reshape(runs, k, -1)
    best = scores.min(1)

    # A score is off by at most ε[(n + 3)‖x‖‖μ‖ + ‖μ‖²], and ‖μ‖ ≤ ‖x‖ + ‖x − μ‖.
    lengths = lengths.astype(np.float32)[None]
    rounding = (terms + 9) * EPS32 * (4 * lengths + best) + 1e-30
    is_in_range = abs(best) + lengths < 1e36
    is_close = scores < xp.where(is_in_range, best + rounding, -np.inf)[:, None]

    # argmin is slow on a CPU. Where only one centroid is close, this finds it.
    small = np.min_scalar_type(k)
    marks = is_close.view(np.uint8)
    labels = (marks * np.arange(k, dtype=small)[None, :, None]).max(1)
    return labels, marks.sum(1, dtype=small) != 1


def _by_differences(x: Array, mu: Array) -> Array:
    """The labels of rows (rows, terms), each among centroids of its own (rows, k, terms)."""
    return ((x[:, None] - mu) ** 2).sum(-1).argmin(-1)
