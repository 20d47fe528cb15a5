"""What `sweep` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxml.results.gradient_check import GradientCheck
from jaxml.results.printing import footer, lines, table


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """One descent for each learning rate."""

    rates: np.ndarray
    costs: np.ndarray  # rates × (steps + 1), the start first
    thetas: Any  # where each run ended
    statuses: np.ndarray
    best_rate: float | None
    stable_rate: float | None
    check: GradientCheck | None
    classes: tuple[Any, Any] | None
    device: str
    note: str = ""

    def __repr__(self) -> str:
        marks = ["← best" * bool(rate == self.best_rate) for rate in self.rates]
        rows = zip(self.rates, self.costs[:, -1], self.statuses, marks, strict=True)
        return lines(
            f"Sweep of {len(self.rates)} rates, {self.costs.shape[1] - 1} steps"
            f" from J = {self.costs[0, 0]:.6g}",
            table(["rate", "final J", "status", ""], rows),
            f"Rates below {self.stable_rate:.4g} are stable." if self.stable_rate else "",
            self.note,
            footer(self),
        )
