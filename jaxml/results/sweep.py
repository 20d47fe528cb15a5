"""What `sweep` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxml.results.gradient_check import GradientCheck
from jaxml.results.printing import footer
from jaxml.results.tables import Frame, Part, Table, Tabular

PLAIN_DESCENT = "gradient descent"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Tabular):
    """One descent for each rate, grid setting and seed. Rates change slowest, and seeds fastest."""

    settings: dict[str, np.ndarray]  # "rate", each name in the grid, and "seed": (runs,)
    steps: np.ndarray  # those that were recorded, from 0 to the last
    costs: np.ndarray  # (runs, recorded steps)
    held_out: np.ndarray | None  # likewise: the held-out rows' mean loss, with no penalty
    thetas: Any  # where each run ended
    statuses: np.ndarray
    best: dict[str, float] | None  # the rate and the grid's values
    stable_rate: float | None
    optimizer: str  # its name
    check: GradientCheck | None
    classes: tuple[Any, ...] | None
    device: str
    note: str = ""

    @property
    def rates(self) -> np.ndarray:
        """The rate of each run."""
        return self.settings["rate"]

    @property
    def best_rate(self) -> float | None:
        return None if self.best is None else self.best["rate"]

    @property
    def seeds(self) -> int:
        """How many runs each setting has."""
        return int(self.settings["seed"].max()) + 1

    @property
    def is_best(self) -> np.ndarray:
        """Which runs have the best settings."""
        if self.best is None:
            return np.zeros(len(self.rates), bool)
        return np.all([self.settings[name] == value for name, value in self.best.items()], axis=0)

    def _frame(self) -> Frame:
        """A row for each run: its settings, `status`, last `cost`, and any last `held_out` loss."""
        columns = self.settings | {"status": self.statuses, "cost": self.costs[:, -1]}
        if self.held_out is not None:
            columns["held_out"] = self.held_out[:, -1]
        return Frame(list(columns.items()))

    def status_of(self, runs: slice) -> str:
        """The status of a setting's runs, with counts where its seeds differ."""
        names, counts = np.unique(self.statuses[runs], return_counts=True)
        if len(names) == 1:
            return names[0]
        return ", ".join(f"{count} {name}" for name, count in zip(names, counts, strict=True))

    def _parts(self) -> list[Part]:
        names = [name for name in self.settings if name != "seed"]
        losses = {"final J": self.costs[:, -1]}
        if self.held_out is not None:
            losses["held out"] = self.held_out[:, -1]
        rows, is_best = [], self.is_best
        for first in range(0, len(self.rates), self.seeds):
            runs = slice(first, first + self.seeds)
            with np.errstate(all="ignore"):
                means = [values[runs].mean() for values in losses.values()]
            values = [self.settings[name][first] for name in names]
            rows.append([*values, *means, self.status_of(runs), "← best" if is_best[first] else ""])

        what = f"{len(rows)} rates" if names == ["rate"] else f"{len(rows)} settings"
        start, best = self.costs[0, 0], ""
        if self.seeds > 1:
            what += f" (means of {self.seeds} seeds)"
            start = self.costs[: self.seeds, 0].mean()
        how = "" if self.optimizer == PLAIN_DESCENT else f" with {self.optimizer}"
        if self.best is not None and len(names) > 1:  # a long table may have lost that row
            best = "Best: " + ", ".join(f"{name} = {x:g}" for name, x in self.best.items()) + "."
        return [
            f"Sweep of {what}{how}, {self.steps[-1]} steps from J = {start:.6g}",
            Table.of([*names, *losses, "status", ""], rows),
            best,
            f"Rates below {self.stable_rate:.4g} are stable." if self.stable_rate else "",
            self.note,
            footer(self),
        ]
