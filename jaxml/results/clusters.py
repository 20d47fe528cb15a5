"""What k-means returns: centroids that label new rows without JAX, and how the run ended."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxml import formulas
from jaxml.blocks import row_blocks
from jaxml.columns import inputs
from jaxml.columns.frames import Columns
from jaxml.results.gradient_check import GradientCheck
from jaxml.results.printing import footer, table

MOST_COLUMNS = 8  # in a summary


@dataclass(frozen=True, eq=False, repr=False)
class Centroids:
    """The `points` that rows are compared with as (x − centre) / spread: all that is saved."""

    columns: Columns
    centre: np.ndarray
    spread: np.ndarray
    points: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns.encoded

    @property
    def centroids(self) -> np.ndarray:
        """A row for each cluster, in X's units."""
        return self.points * self.spread + self.centre

    def predict(self, X: Any) -> np.ndarray:
        """The index of each row's nearest centroid; the lowest on a tie."""
        return self.label(inputs.finite("X", self.columns.encode(X), self.names))

    def label(self, values: np.ndarray) -> np.ndarray:
        """`predict` for rows that are already encoded and checked."""
        blocks = row_blocks(len(values), max(self.points.shape))
        scaled = ((values[block] - self.centre) / self.spread for block in blocks)
        with np.errstate(over="ignore", invalid="ignore"):  # that far out, all are equally near
            return np.concatenate([formulas.nearest(rows, self.points) for rows in scaled])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the centroids as JSON, for `jaxml.load`."""
        from jaxml.results.storage import (
            save,  # storage builds centroids, so it imports this module
        )

        save(self, path)

    def __repr__(self) -> str:
        return f"Centroids: {len(self.points)} clusters in {len(self.names)} columns"


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """The best run of `kmeans`. `labels`, `sizes` and `cost` belong to its last centroids."""

    model: Centroids
    labels: np.ndarray  # of this process's rows
    sizes: np.ndarray  # each cluster's weight: its number of rows, without weights
    cost: float  # J, in scaled units
    costs: np.ndarray  # J step by step, the start first
    status: str  # "converged" or "slow"
    check: GradientCheck
    device: str

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.names

    @property
    def centroids(self) -> np.ndarray:
        """A row for each cluster, in X's units."""
        return self.model.centroids

    def predict(self, X: Any) -> np.ndarray:
        """The index of each row's nearest centroid; the lowest on a tie."""
        return self.model.predict(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the centroids as JSON, for `jaxml.load`."""
        self.model.save(path)

    def __repr__(self) -> str:
        more = ["…"] * (len(self.names) > MOST_COLUMNS)
        whole = (self.sizes == np.round(self.sizes)).all() and self.sizes.max() < 2**53
        sizes, centroids = self.sizes.astype(int if whole else float), self.centroids
        centroids[abs(centroids) < 1e-15 * np.median(abs(centroids))] = 0  # rounding, not a value
        rows = ([j, size, *centroids[j, :MOST_COLUMNS], *more] for j, size in enumerate(sizes))
        steps = len(self.costs) - 1
        return (
            f"k-means with k = {len(sizes)}: {self.status} after {steps} step{'s' * (steps != 1)},"
            f" J = {self.cost:.6g}\n"
            f"{table(['cluster', 'size', *self.names[:MOST_COLUMNS], *more], rows)}\n{footer(self)}"
        )
