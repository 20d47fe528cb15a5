"""The columns of X: their names, and how they become numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxml import data


@dataclass(frozen=True)
class Columns:
    """What was learnt about X's columns. Hashable, and holds no rows."""

    names: tuple[str, ...]

    @property
    def encoded(self) -> tuple[str, ...]:
        """The names of the numeric columns that `encode` gives."""
        return self.names

    def encode(self, X: Any, present: np.ndarray | None = None) -> np.ndarray:
        """X as a numeric matrix, a row for each of its rows. `present` marks those that count."""
        values = data.matrix(X)
        if values.shape[1] != len(self.encoded):
            raise ValueError(
                f"X has {values.shape[1]} columns, but the model has {len(self.encoded)};"
                " write a single row as [[a, b, …]]"
            )
        return values


def describe(X: Any, present: np.ndarray | None = None) -> Columns:
    """The columns of X, as the rows marked `present` show them."""
    return Columns(tuple(f"x{j + 1}" for j in range(data.matrix(X).shape[1])))


def merge(parts: Sequence[Columns]) -> Columns:
    """One description from those of several hosts."""
    if len({part.names for part in parts}) > 1:
        raise ValueError("X must have the same columns in every process")
    return parts[0]
