"""What the tools return and raise, and how each prints."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxml.model import Model

CONVERGED, SLOW, OSCILLATING = "converged", "slow", "oscillating"
DIVERGED, SEPARATED = "diverged", "separated"
MOST_LINES = 40


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], most: int = MOST_LINES) -> str:
    """Aligned columns, text to the left and numbers to the right, with a long middle cut out."""
    rows = list(rows)
    if len(rows) > most:
        rows = [*rows[: most - 5], ["…"] * len(header), *rows[-4:]]
    cells = [header, *([f"{c:.6g}" if isinstance(c, float) else str(c) for c in r] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = ["<" if isinstance(c, str) else ">" for c in (rows[0] if rows else header)]
    return "\n".join(
        "  " + "  ".join(map(format, line, map("{}{}".format, aligns, widths))).rstrip()
        for line in cells
    )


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
        return _lines(title, table(["entry", *columns, ""], rows), self.note)


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Where `fit` or `descend` ended, and how. A plain function's has no model."""

    theta: Any
    cost: float
    costs: np.ndarray
    path: Any
    status: str
    check: GradientCheck | None
    names: Sequence[str]
    model: Model | None
    device: str
    rate: float | None = None  # descend's
    note: str = ""

    def _model(self) -> Model:
        if self.model is None:
            raise ValueError("this is the fit of a plain function: it has a theta but no model")
        return self.model

    @property
    def coefficients(self) -> np.ndarray:
        """The same model over the unscaled terms, intercept first."""
        model = self._model()
        unused = (self.theta == 0) & (np.arange(len(self.theta)) >= model.features.intercept)
        return np.where(unused, 0, model.coefficients)  # a dropped term is 0, not rounding

    @property
    def classes(self) -> tuple[Any, Any] | None:
        """A classifier's class 0 and class 1."""
        return self.model.classes if self.model else None

    def predict(self, X: Any) -> np.ndarray:
        """h for each row, or a classifier's label: class 1 where h ≥ 0.5."""
        return self._model().predict(X)

    def decision(self, X: Any) -> np.ndarray:
        """z = θᵀx for each row."""
        return self._model().decision(X)

    def probability(self, X: Any) -> np.ndarray:
        """P(class 1) for each row."""
        return self._model().probability(X)

    def score(self, X: Any, y: Any) -> float:
        """A classifier's accuracy, or R²."""
        return self._model().score(X, y)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `jaxml.load`."""
        self._model().save(path)

    def __repr__(self) -> str:
        if self.model:
            header, values = ["term", "coefficient"], self.coefficients
        else:
            from jax.tree import leaves  # so that predicting needs no JAX

            header, values = ["entry", "theta"], np.hstack([*map(np.ravel, leaves(self.theta))])
        how = "Fit" if self.rate is None else f"Descent at rate {self.rate:.6g}"
        steps = len(self.costs) - 1
        return _lines(
            f"{how}: {self.status} after {steps} step{'s' * (steps != 1)}, J = {self.cost:.6g}",
            table(header, zip(self.names, values, strict=True)),
            self.note,
            footer(self),
        )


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
        return _lines(
            f"Sweep of {len(self.rates)} rates, {self.costs.shape[1] - 1} steps"
            f" from J = {self.costs[0, 0]:.6g}",
            table(["rate", "final J", "status", ""], rows),
            f"Rates below {self.stable_rate:.4g} are stable." if self.stable_rate else "",
            self.note,
            footer(self),
        )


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
        return _lines(
            f"Cross-validation of {len(self.lams)} values of λ: the best is {self.best_lam:.6g}",
            table(["λ", "train", "held out", "status", ""], rows, 60),
            self.note,
            footer(self.fit),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Selection(_Study):
    """Backward elimination: `held_out[i]` is the loss once the first i of `dropped` have gone."""

    kept: np.ndarray  # indices of terms, the intercept not counted
    dropped: np.ndarray
    held_out: np.ndarray
    names: Sequence[str]

    def __repr__(self) -> str:
        gone = ["", *(self.names[j] for j in self.dropped)]
        rows = [
            (len(self.names) - i, name, loss, "← kept" * (len(self.names) - i == len(self.kept)))
            for i, (name, loss) in enumerate(zip(gone, self.held_out, strict=True))
        ]
        return _lines(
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
        return _lines("Learning curve", table(header, rows), footer(self))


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

    def __repr__(self) -> str:
        tally = ", ".join(f"{n} {status}" for status, n in Counter(self.statuses).most_common())
        good, spread = self.coefficients[self.statuses == CONVERGED], ""
        if len(good):
            rows = zip(self.names, *np.percentile(good, [2.5, 50, 97.5], axis=0), strict=True)
            spread = table(["term", "2.5%", "median", "97.5%"], rows)
        return _lines(f"{len(self.statuses)} fits: {tally}", spread, self.note, footer(self))


def footer(result: Any) -> str:
    """The last line of every summary: the positive class, the cross-check and the device."""
    classes = getattr(result, "classes", None)
    positive = f"Class 1 is {classes[1]!r}. " if classes else ""
    checked = "No cross-check" if result.check is None else f"Cross-check {result.check.status}"
    return f"{positive}{checked}. Ran on {result.device}."


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))


class FitError(RuntimeError):
    """A run that reached no answer: `status` says how it ended, `result` holds the run so far."""

    def __init__(self, message: str, status: str, result: Any = None) -> None:
        super().__init__(message)
        self.status, self.result = status, result

    def __reduce__(self) -> tuple[Any, ...]:
        return FitError, (str(self), self.status, self.result)


class GradientError(RuntimeError):
    """jax.grad and the hand formula disagree; `check` says where."""

    def __init__(self, check: GradientCheck) -> None:
        super().__init__(f"jax.grad and the hand-derived gradient disagree.\n{check}")
        self.check = check

    def __reduce__(self) -> tuple[Any, ...]:
        return GradientError, (self.check,)
