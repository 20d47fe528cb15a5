"""What the tools that make many exact fits return."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxml.results.fit import Fit
from jaxml.results.gradient_check import GradientCheck
from jaxml.results.printing import footer, lines, reference_line, table, wide_table
from jaxml.results.statuses import CONVERGED


@dataclass(frozen=True, eq=False, repr=False)
class _Study:
    """A study that ends in one chosen fit, and shares that fit's cross-check."""

    fit: Fit

    @property
    def check(self) -> GradientCheck | None:
        return self.fit.check


@dataclass(frozen=True, eq=False, repr=False)
class Validation(_Study):
    """The mean loss on training and held-out rows for each λ; NaN where a fold's fit failed."""

    lams: np.ndarray
    train: np.ndarray
    held_out: np.ndarray
    statuses: np.ndarray
    best_lam: float
    note: str = ""

    def __repr__(self) -> str:
        marks = ["← best" * bool(lam == self.best_lam) for lam in self.lams]
        rows = zip(self.lams, self.train, self.held_out, self.statuses, marks, strict=True)
        return lines(
            f"Cross-validation of {len(self.lams)} values of λ: the best is {self.best_lam:.6g}",
            table(["λ", "train", "held out", "status", ""], rows, 60),
            self.note,
            footer(self.fit),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Selection(_Study):
    """Backward elimination. A drop is one term, or all the levels of a text column."""

    kept: np.ndarray  # indices of terms, the intercept not counted
    dropped: np.ndarray  # likewise, in the order that they went
    held_out: np.ndarray  # before any drop, and after each
    sizes: np.ndarray  # how many terms are left then
    names: Sequence[str]

    def __repr__(self) -> str:
        drops = np.split(self.dropped, len(self.names) - self.sizes[:-1])
        rows = []
        for size, drop, loss in zip(self.sizes.tolist(), drops, self.held_out, strict=True):
            gone = [self.names[int(j)] for j in drop]
            shown = ", ".join(gone if len(gone) <= 2 else [gone[0], "…", gone[-1]])
            rows.append([size, shown, loss, "← kept" if size == len(self.kept) else ""])
        return lines(
            f"Kept {len(self.kept)} of {len(self.names)} terms: "
            + (", ".join(self.names[int(j)] for j in self.kept) or "the intercept alone"),
            table(["terms", "after dropping", "held out", ""], rows),
            footer(self.fit),
        )


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve:
    """The mean loss on training and held-out rows for each size; NaN where a fit failed."""

    sizes: np.ndarray
    train: np.ndarray
    held_out: np.ndarray
    statuses: np.ndarray
    check: GradientCheck | None
    classes: tuple[Any, Any] | None
    device: str

    def __repr__(self) -> str:
        rows = zip(self.sizes, self.train, self.held_out, self.statuses, strict=True)
        header = ["rows", "train", "held out", "status"]
        return lines("Learning curve", table(header, rows), footer(self))


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """Many fits of one model: one for each group, or for each bootstrap draw."""

    coefficients: np.ndarray  # a row for each fit, NaN where it failed
    statuses: np.ndarray
    groups: np.ndarray | None
    names: Sequence[str]
    check: GradientCheck | None
    classes: tuple[Any, Any] | None
    device: str
    note: str = ""
    references: Mapping[str, str] = field(default_factory=dict)  # of the text columns

    def __repr__(self) -> str:
        tally = ", ".join(f"{n} {status}" for status, n in Counter(self.statuses).most_common())
        return lines(
            f"{len(self.statuses)} fits: {tally}",
            self._percentiles() if self.groups is None else self._each_group(self.groups),
            reference_line(self.references),
            self.note,
            footer(self),
        )

    def _each_group(self, groups: np.ndarray) -> str:
        """Groups differ for real, so their percentiles would be no confidence interval."""
        fits = zip(groups, self.statuses, self.coefficients, strict=True)
        rows = [[str(group), status, *coefficients] for group, status, coefficients in fits]
        return wide_table(["group", "status", *self.names], rows, labels=2)

    def _percentiles(self) -> str:
        converged = self.coefficients[self.statuses == CONVERGED]
        if len(converged) == 0:
            return ""
        # A term that no draw identifies keeps its NaN, without NumPy's warning.
        is_known = ~np.isnan(converged).all(0)
        percentiles = np.full((3, len(self.names)), np.nan)
        for j in np.flatnonzero(is_known):
            percentiles[:, j] = np.nanpercentile(converged[:, j], [2.5, 50, 97.5])
        return table(
            ["term", "2.5%", "median", "97.5%"], zip(self.names, *percentiles, strict=True)
        )
