"""Whether what JAX computed agrees with what the hand formulas give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxml.results.errors import GradientError
from jaxml.results.gradient_check import GradientCheck


def require_same_gradient(
    autodiff: np.ndarray, formula: np.ndarray, tolerance: np.ndarray, names: Sequence[str]
) -> GradientCheck:
    """Two flat gradients, each entry to its own absolute tolerance. NaN fails."""
    gap = abs(autodiff - formula)
    (wrong,) = np.nonzero(~(np.isfinite(gap) & (gap <= tolerance)))
    size = np.maximum(np.maximum(abs(autodiff), abs(formula)), 1e8 * tolerance)
    check = GradientCheck(
        status="failed" if len(wrong) else "passed",
        wrong=wrong,
        autodiff=autodiff,
        formula=formula,
        numeric=None,
        error=float((gap / np.where(size > 0, size, 1)).max()),
        names=names,
    )
    if not check:
        raise GradientError(check)
    return check


def require_same_cost(
    check: GradientCheck, by_jax: float, by_hand: float, tolerance: float
) -> None:
    """Fail a check whose gradients agree if the costs beside them do not."""
    if not abs(by_jax - by_hand) <= tolerance:
        note = f"The gradients agree, but J is {by_jax:.12g} in JAX and {by_hand:.12g} by hand."
        raise GradientError(replace(check, status="failed", note=note))
