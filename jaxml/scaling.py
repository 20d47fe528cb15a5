"""Weighted means, ranges and standard deviations: the statistics behind `scale=`."""

import numpy as np
from jax.sharding import Mesh

from jaxml.blocks import row_blocks
from jaxml.columns.features import times
from jaxml.devices import gather

SCALES = (None, "range", "std")


def statistics(
    rows: np.ndarray, w: np.ndarray, scale: str, mesh: Mesh | None, mix: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `rows`, and the range or standard deviation of the terms rows @ mix.

    A constant term gets 1, so it is left undivided. Leading axes of `rows` (…, m, n) and
    `w` (…, m) are separate sets of rows, such as folds or groups.
    """
    mix = np.ones(rows.shape[-1]) if mix is None else mix
    mass = np.sum(gather(w.sum(-1), mesh), 0)[..., None]
    mean = sum(gather((w[..., None, :] @ rows)[..., 0, :], mesh)) / mass
    first, second = np.zeros((2, *mean.shape))
    low, high = np.full_like(mean, np.inf), np.full_like(mean, -np.inf)
    for block in row_blocks(rows.shape[-2], mean.size):
        terms, weights = rows[..., block, :] - mean[..., None, :], w[..., None, block]
        terms = terms if mix.ndim == 1 else terms @ mix  # a diagonal can wait until the end
        if scale == "std":
            first += (weights @ terms)[..., 0, :]
            second += (weights @ np.square(terms, out=terms))[..., 0, :]
        else:
            if not weights.all():
                terms[weights[..., 0, :] == 0] = 0  # the mean lies inside the range
            low, high = np.minimum(low, terms.min(-2)), np.maximum(high, terms.max(-2))
    if scale == "std":
        first, second = sum(gather(np.stack([first, second]), mesh)) / mass
        size = np.sqrt(np.maximum(second - first**2, 0))
    else:
        size = np.max(gather(high, mesh), 0) - np.min(gather(low, mesh), 0)
    size = size * mix if mix.ndim == 1 else size
    rounding = 32 * np.finfo(float).eps * times(abs(mix).T, abs(mean))
    return mean, np.where(size > rounding, size, 1.0)
