"""How good predictions are, beside the best that can be done without X."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from jaxml import formulas
from jaxml.columns import inputs
from jaxml.columns.inputs import Data
from jaxml.results import choices, curves
from jaxml.results.choices import Label
from jaxml.results.printing import count
from jaxml.results.tables import Frame, Numeral, Part, Table, Tabular

TITLES = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "deviance": "mean deviance",
    "d2": "deviance explained",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "AUC",
}
CHANCE = {"r2": 0.0, "d2": 0.0, "auc": 0.5}  # baselines that do not depend on y


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scores(Tabular):
    """What `evaluate` returns. A score that does not suit the model is None.

    Each baseline is the score of the best prediction that is the same for all of these rows.
    """

    rows: int
    baseline: str  # what that prediction is, in words

    r2: float | None = None
    rmse: float | None = None
    baseline_rmse: float | None = None
    mae: float | None = None
    baseline_mae: float | None = None

    deviance: float | None = None  # Poisson's, as a mean over the rows
    baseline_deviance: float | None = None
    d2: float | None = None  # the share of the baseline's deviance that the model removes

    accuracy: float | None = None
    baseline_accuracy: float | None = None
    log_loss: float | None = None
    baseline_log_loss: float | None = None
    auc: float | None = None  # with more than two classes, the mean of each against the rest
    confusion: np.ndarray | None = None  # counts of rows: (actual class, predicted class)
    classes: tuple[Label, ...] | None = None
    threshold: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The scores that suit the model, with their baselines, as plain numbers and lists."""
        names = [field.name for field in fields(self)]
        wanted = [name for name in names if name.removeprefix("baseline_") in TITLES]
        found = {name: getattr(self, name) for name in wanted if getattr(self, name) is not None}
        return found if self.confusion is None else found | {"confusion": self.confusion.tolist()}

    def _beside_baselines(self) -> list[tuple[str, float, float]]:
        known = self.to_dict()
        return [
            (name, known[name], CHANCE[name] if name in CHANCE else known[f"baseline_{name}"])
            for name in TITLES
            if name in known
        ]

    def _frame(self) -> Frame:
        names, own, baselines = zip(*self._beside_baselines(), strict=True)
        return Frame([("model", own), ("baseline", baselines)], labels=("score", names))

    def body(self) -> list[Part]:
        """The summary without its heading."""
        rows = [[TITLES[name], *map(_shown, pair)] for name, *pair in self._beside_baselines()]
        parts: list[Part] = [
            Table.of(["score", "model", "baseline"], rows),
            f"The baseline {self.baseline}.",
        ]
        if self.classes is None or self.confusion is None:
            return parts
        if self.threshold is not None:
            parts.append(
                f"The model predicts {self.classes[1]!r} where its probability is at least"
                f" {self.threshold:g}."
            )
        labels = [str(label) for label in self.classes]
        counts = ([label, *row] for label, row in zip(labels, self.confusion, strict=True))
        return [*parts, Table.wide(["actual \\ predicted", *labels], counts, labels=1)]

    def _parts(self) -> list[Part]:
        return [f"Scores on {count(self.rows, 'row')}", *self.body()]


def scores_of(
    kind: str,
    classes: Sequence[Label] | None,
    z: np.ndarray,
    y: Data,
    *,
    threshold: float | None = None,
    offset: Data = None,
) -> Scores:
    """The scores of z, as `decision` gives it, from one fit or from many folds' fits.

    z includes any `offset`, which only a Poisson baseline needs. For a custom loss, give h as z.
    """
    choices.check_threshold(threshold, classes)
    if classes is not None:
        return _of_classes(tuple(classes), z, choices.class_numbers(classes, y, len(z)), threshold)
    y = inputs.vector("y", y, len(z))
    if kind == "poisson":
        return _of_counts(z, y, None if offset is None else inputs.vector("offset", offset, len(z)))
    return _of_numbers(z, y)


def r_squared(h: np.ndarray, y: np.ndarray) -> float:
    if y.min() == y.max():  # R² is not defined; this is scikit-learn's answer
        return 1.0 if np.allclose(h, y, rtol=1e-12, atol=0) else 0.0
    return float(1 - np.mean((y - h) ** 2) / y.var())


def _of_numbers(h: np.ndarray, y: np.ndarray) -> Scores:
    return Scores(
        rows=len(y),
        baseline="always predicts the mean, or for MAE the median",
        r2=r_squared(h, y),
        rmse=float(np.sqrt(np.mean((y - h) ** 2))),
        baseline_rmse=float(y.std()),
        mae=float(np.mean(abs(y - h))),
        baseline_mae=float(np.mean(abs(y - np.median(y)))),
    )


def _of_counts(z: np.ndarray, y: np.ndarray, offset: np.ndarray | None) -> Scores:
    if (y < 0).any():
        row = np.argmax(y < 0)
        raise ValueError(f"y must not be negative, but row {row} has {y[row]:g}")
    deviance, baseline = _deviance(z, y), 0.0  # with no counts at all, a rate of zero is perfect
    if y.any():
        shifted = np.zeros(len(y)) if offset is None else offset - offset.max()
        baseline = _deviance(shifted + np.log(y.sum() / np.exp(shifted).sum()), y)
    guess = "always predicts the mean" if offset is None else "gives every row the same rate"
    return Scores(
        rows=len(y),
        baseline=guess,
        deviance=deviance,
        baseline_deviance=baseline,
        d2=1 - deviance / baseline if baseline > np.finfo(float).eps * y.mean() else np.nan,
    )


def _deviance(z: np.ndarray, y: np.ndarray) -> float:
    """The mean of 2 [y log(y/h) − y + h], in a form that keeps its digits where h is near y."""
    excess = z - np.log(np.where(y > 0, y, 1))  # log(h/y)
    with np.errstate(over="ignore", invalid="ignore"):
        return float(2 * np.where(y > 0, y * (np.expm1(excess) - excess), np.exp(z)).mean())


def _of_classes(
    classes: tuple[Label, ...], z: np.ndarray, actual: np.ndarray, threshold: float | None
) -> Scores:
    rows, size = len(actual), len(classes)
    pairs = actual * size + choices.choose(z, threshold)
    confusion = np.bincount(pairs, minlength=size**2).reshape(size, size)
    shares = confusion.sum(1) / rows
    (present,) = np.nonzero(shares)
    loss = formulas.logistic_loss(z, actual) if z.ndim == 1 else formulas.softmax_loss(z.T, actual)
    odds = choices.log_odds(z)
    areas = [curves.roc(actual == k, odds[:, k]).area for k in ([1] if size == 2 else present)]
    return Scores(
        rows=rows,
        baseline=f"always predicts {classes[int(shares.argmax())]!r}, with the classes' shares"
        " as probabilities",
        accuracy=float(confusion.trace() / rows),
        baseline_accuracy=float(shares.max()),
        log_loss=float(loss.mean()),
        baseline_log_loss=float(shares[present] @ np.log(1 / shares[present])),
        auc=float(np.mean(areas)),
        confusion=confusion,
        classes=classes,
        threshold=None if threshold is None else float(threshold),
    )


def _shown(score: float) -> Numeral:
    """Four digits, but a large score in full."""
    return Numeral(f"{score:.0f}" if 1000 <= abs(score) < 1e15 else f"{score:.4g}")
