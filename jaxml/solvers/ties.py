"""Whether the lasso's minimum may be one of many."""

import numpy as np

from jaxml.columns.features import by_class
from jaxml.models.linear import LINEAR
from jaxml.objective.batch import Batch
from jaxml.runtime import plan

LEAST_EIGENVALUE = 1e-13  # of a Gram matrix at a unit diagonal; below it there is only rounding


def may_tie(batch: Batch, gradient: np.ndarray) -> bool:
    """For one fit over θ, given its smooth gradient at the minimum.

    Every minimum has the same z, and so the same gradient. It can use only the terms whose slope
    is as steep as their corner, and if those are independent it is the only one.
    """
    corners = batch.penalty.corners(np.zeros(batch.terms)).ravel()
    slopes = abs(by_class(gradient.ravel(), batch.terms)).max(0)
    (terms,) = np.nonzero((slopes >= (1 - 1e-6) * corners) & (batch.penalty.lam[0, 0] == 0))
    if len(terms) < 2:
        return False
    inside = batch.shortest().without_l1().keeping(terms)._replace(family=LINEAR)
    rows = inside.rows
    count = plan.certificate_sample(rows.length, len(terms)) if rows.is_local else None
    if count is not None and _are_independent(inside.on(rows.sample(count))):
        return False
    return not _are_independent(inside)


def _are_independent(batch: Batch) -> bool:
    gram = batch.hessian(batch.zeros())[0, 0]
    try:
        np.linalg.cholesky(gram - LEAST_EIGENVALUE * np.diag(np.diag(gram)))
    except np.linalg.LinAlgError:
        return False
    return True
