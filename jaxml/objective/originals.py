"""The few values of X whose digits centring would lose, for a group that is made of them."""

from typing import NamedTuple

import numpy as np

from jaxml.columns.features import Features

SMALL = 2.0**-16  # of the centre; subtracting it from a larger value keeps eleven digits


class Originals(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, features: Features, X: np.ndarray, first_row: int) -> "Originals":
        """Those in one block of X."""
        if not (features.intercept and features.centre.any()):
            return NO_ORIGINALS
        (shifted,) = np.nonzero(features.centre)
        values = X[:, shifted]
        is_small = abs(values) < SMALL * abs(features.centre[shifted])
        rows, columns = np.nonzero(is_small & (values != 0)) if is_small.any() else NO_ORIGINALS[:2]
        return cls(
            rows=first_row + rows,
            columns=shifted[columns],
            values=values[rows, columns].astype(float),
        )

    def joined(self, later: "Originals") -> "Originals":
        if not len(later.rows):
            return self
        return Originals(*map(np.concatenate, zip(self, later, strict=True)))

    def restore(self, features: Features, basis: np.ndarray, index: np.ndarray) -> np.ndarray:
        """X's own columns at the sorted rows `index`, from the basis at those rows."""
        first = int(features.intercept)
        X = basis[:, first : first + len(features.centre)] * features.spread
        if features.intercept:
            X += features.centre
        wanted = np.isin(self.rows, index)
        X[np.searchsorted(index, self.rows[wanted]), self.columns[wanted]] = self.values[wanted]
        return X


NO_ORIGINALS = Originals(rows=np.zeros(0, int), columns=np.zeros(0, int), values=np.zeros(0))
