"""How many clusters: the k with the highest mean silhouette, on a sample of the rows.

A row's silhouette is (b − a) / max(a, b), where a is its mean distance to the other rows of its
cluster and b to the rows of the nearest other one. Slicing up a single cloud scores above zero
too, so the best k stands out only if it beats the same k on an even cloud of the same shape.
"""

from typing import NamedTuple

import numpy as np

import jaxml

MOST_CLUSTERS = 12
SAMPLE = 2000  # rows: their distances take 32 MB


class Choice(NamedTuple):
    k: int
    costs: list[float]  # J on the sample, for k = 1, 2, …
    silhouette: float  # at k
    baseline: float  # what an even cloud scores at k
    stands_out: bool


def choose_k(points: np.ndarray, seed: int) -> Choice:
    """The best k for rows that are already scaled."""
    random = np.random.default_rng(seed)
    if len(points) > SAMPLE:
        points = points[random.choice(len(points), SAMPLE, replace=False)]
    points = points - points.mean(0)
    most = min(MOST_CLUSTERS, len(points) // 2 + 1, len(np.unique(points, axis=0)))
    runs = [jaxml.kmeans(points, k, seed=seed) for k in range(1, most + 1)]
    costs = [run.cost for run in runs]
    if most == 1:
        return Choice(k=1, costs=costs, silhouette=0.0, baseline=0.0, stands_out=False)
    between = distances(points)
    scores = {k: silhouette(between, run.labels) for k, run in enumerate(runs, 1) if k > 1}
    k = max(scores, key=lambda k: scores[k])
    cloud = _even_cloud(points, random)
    baseline = silhouette(distances(cloud), jaxml.kmeans(cloud, k, seed=seed).labels)
    chance = 0.01 + 0.7 / np.sqrt(len(points))  # about how far two even clouds' scores differ
    return Choice(
        k=k,
        costs=costs,
        silhouette=scores[k],
        baseline=baseline,
        stands_out=bool(scores[k] > baseline + chance),
    )


def distances(points: np.ndarray) -> np.ndarray:
    """The distance between each two of the centred rows."""
    lengths = np.sum(points**2, axis=1)
    squares = lengths[:, None] + lengths - 2 * points @ points.T
    np.fill_diagonal(squares, 0)
    return np.sqrt(np.maximum(squares, 0))


def silhouette(between: np.ndarray, labels: np.ndarray) -> float:
    """The mean silhouette, given the rows' distances. A row alone in its cluster scores zero."""
    members = labels[:, None] == np.unique(labels)
    sums, sizes = between @ members, members.sum(0)
    neighbours = members @ sizes - 1
    own = sums[members] / np.maximum(neighbours, 1)
    nearest = np.where(members, np.inf, sums / sizes).min(1)
    larger = np.maximum(own, nearest)
    scored = (neighbours > 0) & (larger > 0)
    return float(np.sum((nearest - own)[scored] / larger[scored]) / len(labels))


def _even_cloud(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As many rows, uniform in a box with the same spread along each principal axis."""
    spreads = np.linalg.svd(points, compute_uv=False) / np.sqrt(len(points))
    return random.uniform(-1, 1, (len(points), len(spreads))) * np.sqrt(3) * spreads
