"""The covariance of a fit, kept over the centred basis, where it has all its digits."""

from dataclasses import dataclass

import numpy as np

from jaxml.columns import sparse
from jaxml.columns.features import Features

# A row may lean this far along a direction, beside its own size, and still be square to it.
ROUNDING = 1e-8


@dataclass(frozen=True, eq=False, kw_only=True)
class Spread:
    """cov(β) = root·rootᵀ, but along some directions nothing is known."""

    features: Features
    root: np.ndarray  # (entries of β, any)
    unknown: np.ndarray  # (terms, any): those directions, for each class
    norms: np.ndarray  # (terms,): the usual size of each column of the basis
    is_free: np.ndarray  # the flat raw coefficients that the data do not identify
    is_unknown: np.ndarray  # those, and any others that have no standard error
    rows: int  # m
    parameters: int  # n: how many the rows and the penalty fix
    dispersion: float  # σ² for squared loss, at a weight of 1; otherwise 1

    def _raw_root(self) -> np.ndarray:
        raw = self.features.to_raw()(self.root.T).T
        raw[self.is_unknown] = 0
        return raw

    def standard_errors(self) -> np.ndarray:
        """Of the flat raw coefficients."""
        lengths = np.hypot.reduce(self._raw_root(), axis=1, initial=0)  # squares could overflow
        return np.where(self.is_unknown, np.nan, lengths)

    def covariance(self) -> np.ndarray:
        """Of the flat raw coefficients."""
        raw = self._raw_root()
        return np.where(self.is_unknown | self.is_unknown[:, None], np.nan, raw @ raw.T)

    def moves_of_z(self, values: np.ndarray) -> np.ndarray:
        """For encoded rows, the root of z's covariance: (rows, classes, any). NaN where unknown."""
        x = self.features.expand(sparse.written_out(values))
        by_class = self.root.reshape(len(self.root) // x.shape[1], x.shape[1], self.root.shape[1])
        moves = (x @ by_class).swapaxes(0, 1)
        slack = ROUNDING * (abs(x) + self.norms) + 4 * self.features.noise()
        moves[(abs(x @ self.unknown) > slack @ abs(self.unknown)).any(1)] = np.nan
        return moves
