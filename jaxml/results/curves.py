"""How well probabilities rank the rows, and whether they come true: ROC and calibration.

Each function takes one class against the rest: which rows are in it, and its probability in each.
"""

from typing import NamedTuple

import numpy as np

NORMAL_95 = 1.959963984540054  # a standard normal lies within this of zero 95% of the time


class Roc(NamedTuple):
    """The rates when rows with a probability of at least each threshold are called positive."""

    false_positive: np.ndarray  # from 0 to 1
    true_positive: np.ndarray
    thresholds: np.ndarray  # falling, from infinity

    @property
    def area(self) -> float:
        """The chance that a positive row outranks a negative one, with ties counted as half."""
        return float(np.trapezoid(self.true_positive, self.false_positive))


class Calibration(NamedTuple):
    """Bins of rows with like probabilities."""

    predicted: np.ndarray  # the mean probability in each
    observed: np.ndarray  # the share of its rows that are positive
    lower: np.ndarray  # Wilson's 95% interval for that share
    upper: np.ndarray
    counts: np.ndarray


def roc(is_positive: np.ndarray, probability: np.ndarray) -> Roc:
    """The curve, with a point for each distinct probability. A rate over no rows is NaN."""
    levels, level_of = np.unique(probability, return_inverse=True)

    def rate(rows: np.ndarray) -> np.ndarray:
        called = np.bincount(level_of[rows], minlength=len(levels))[::-1].cumsum()
        return np.append(0, called) / (called[-1] or np.nan)

    return Roc(
        false_positive=rate(~is_positive),
        true_positive=rate(is_positive),
        thresholds=np.append(np.inf, levels[::-1]),
    )


def calibration(is_positive: np.ndarray, probability: np.ndarray, bins: int = 10) -> Calibration:
    """Up to `bins` bins of about equally many rows. Equal probabilities share a bin."""
    edges = np.quantile(probability, np.arange(1, bins) / bins)
    _, bin_of, counts = np.unique(
        np.searchsorted(edges, probability), return_inverse=True, return_counts=True
    )
    observed = np.bincount(bin_of, is_positive) / counts
    pull = NORMAL_95**2 / counts
    middle = (observed + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * observed * (1 - observed) + pull**2 / 4) / (1 + pull)
    return Calibration(
        predicted=np.bincount(bin_of, probability) / counts,
        observed=observed,
        lower=np.clip(middle - reach, 0, observed),
        upper=np.clip(middle + reach, observed, 1),
        counts=counts,
    )
