"""A warm job: jaxml's way and the peers' ways to the same answer."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import jaxml


@dataclass
class Job:
    """A peer with a `tol` parameter is run at the loosest one that agrees with jaxml."""

    ours: Callable
    peers: dict = field(default_factory=dict)
    agreement: float = 1e-6


def cost(model, X, y, labels, **options):
    return getattr(jaxml, model)(X, y if model == "linear" else labels, **options)


def coefficients(estimator):
    """A fitted estimator's, intercept first. With several classes, a row for each, summing to 0."""
    if np.size(estimator.intercept_) == 1:
        return np.append(estimator.intercept_, estimator.coef_)
    rows = np.column_stack([estimator.intercept_, estimator.coef_])
    return rows - rows.mean(0)
