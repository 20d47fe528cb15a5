"""`standard_errors`: the short way into the covariance behind `infer`."""

import numpy as np

from jaxml.columns import inputs
from jaxml.objective.objective import Objective
from jaxml.runtime.precision import precise
from jaxml.tools import studies
from jaxml.tools.covariance import Sampling, fit_and_spread


@precise()
def standard_errors(J: Objective, *, robust: bool = False) -> np.ndarray:
    """The standard error of each of `fit(J).coefficients`; NaN for one that is not identified.

    These are `infer`'s classical errors, or with `robust` (and always for a custom loss) HC0,
    with any weights taken as counts. For a penalised fit they measure the spread of the estimate,
    not its bias from shrinkage.

    >>> jaxml.standard_errors(jaxml.linear([0, 0, 1, 1], [0, 2, 5, 7])).round(3)
    array([1.   , 1.414])
    """
    J = studies.studied(J, "standard_errors")
    robust = inputs.choice("robust", robust, (True, False))
    inputs.counts("standard_errors", J.rows.weights)
    errors = "HC0" if robust or not J.family.implies_variance else "classical"
    fit, spread = fit_and_spread(J, Sampling(errors=errors))
    return spread.standard_errors().reshape(fit.coefficients.shape)
