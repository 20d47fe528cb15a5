"""What the checker is told about a function, whatever kind it is."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxml.results.gradient_check import Leaf

Vector = np.ndarray  # flat, in float64, with an entry for each of θ's


@dataclass(frozen=True)
class Subject:
    """A scalar J of a flat θ, and the gradients that are claimed for it."""

    theta: Vector
    names: Sequence[str]
    leaves: Sequence[Leaf]
    values: Callable[[Iterable[Vector]], np.ndarray]  # J at each of six points
    autodiff: Callable[[Vector], Vector] | None
    curvature: Callable[[Vector, Vector], Vector] | None  # the Hessian at θ times a direction
    formula: Callable[[Vector], Vector] | None
    units: Vector | None = None  # a step in each entry that changes J by an ordinary amount
    rounding: Vector | None = None  # how far rounding can part the formula from autodiff at θ
    narrow: bool = False  # written in floats of fewer than 64 bits, as the formula may be too
    bottlenecks: Sequence[str] = ()  # operations that could not be widened
    constant_error: float = 0  # relative, of the constants that J holds in half precision
    remark: Callable[[], str] | None = None  # what else may explain a failure
