"""What a comparison of gradients found."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxml.results.printing import MOST_LINES, lines, table


@dataclass(frozen=True, eq=False, repr=False)
class GradientCheck:
    """jax.grad beside the hand formula and finite differences, entry by entry."""

    status: str  # "passed", "failed" or "inconclusive"
    wrong: np.ndarray  # flat indices of the entries at fault
    autodiff: np.ndarray
    formula: np.ndarray | None
    numeric: np.ndarray | None  # None in a result's cross-check, which takes no differences
    error: float  # the largest disagreement, relative to its entry's size
    names: Sequence[str]
    note: str = ""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __repr__(self) -> str:
        columns = {"autodiff": self.autodiff, "formula": self.formula, "numeric": self.numeric}
        columns = {name: np.ravel(c) for name, c in columns.items() if c is not None}
        wrong = set(self.wrong.tolist())
        shown = self.wrong if wrong and len(self.names) > MOST_LINES else range(len(self.names))
        rows = (
            [self.names[j], *(c[j] for c in columns.values()), "← wrong" * (j in wrong)]
            for j in shown
        )
        title = f"Gradient check {self.status} (largest relative error {self.error:.1e})"
        return lines(title, table(["entry", *columns, ""], rows), self.note)
