"""Folds: which rows each holds out, its training cost, and its held-out loss."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from jaxml.checks import by_hand
from jaxml.checks.cross_check import rule_out_the_formulas
from jaxml.columns import inputs
from jaxml.objective.batch import Batch
from jaxml.objective.objective import Objective
from jaxml.results.errors import FitError
from jaxml.results.statuses import CONVERGED, DIVERGED, SEPARATED, SLOW
from jaxml.rows import compression
from jaxml.rows.block import triangle
from jaxml.rows.rows import Rows
from jaxml.runtime import plan
from jaxml.tools import advice, studies
from jaxml.tools.ways.outcomes import Ending

BY_GRAVITY = (CONVERGED, SLOW, DIVERGED, SEPARATED)


class Folds:
    """J's rows in folds. `passes` is about how many fits each fold will be asked for."""

    def __init__(self, J: Objective, held: list[np.ndarray], passes: int) -> None:
        self.J, self.held, self.passes = J, held, passes
        self.masses = np.array([J.rows.weights[rows].sum() for rows in held])

    def training(
        self, lam: np.ndarray, l1: np.ndarray | None = None
    ) -> Iterator[tuple[slice, Batch]]:
        """A few folds at a time, as sets without their own rows, and a variant for each λ."""
        length = self.J.rows.length
        most = min(plan.folds_at_once(length), plan.MOST_AT_ONCE // (len(lam) * self.J.size))
        for folds in plan.even_slices(len(self.held), most):
            counts = np.ones((folds.stop - folds.start, length), bool)
            for is_used, rows in zip(counts, self.held[folds], strict=True):
                is_used[rows] = False
            batch = studies.as_if_alone(self.J, self.J.rows.counted(counts), lam, l1)
            if self._triangles is not None:
                batch = batch._replace(compressed=compression.as_rows(self._others[folds]))
            yield folds, batch

    def held_out(self, folds: slice, beta: np.ndarray) -> np.ndarray:
        """The mean loss of each β, (folds, variants, terms), on its fold's own rows."""
        J, losses = self.J, []
        no_penalty = np.zeros((1, beta.shape[1], J.terms))
        for fold, own in zip(range(folds.start, folds.stop), beta, strict=True):
            mass = self.masses[fold].reshape(1, 1)
            batch = J.batch_on(J.rows.take(self.held[fold]), mass, no_penalty)
            if self._triangles is not None:
                batch = batch._replace(compressed=compression.as_rows(self._triangles[fold]))
            losses.append(by_hand.mean_loss(batch, own[None])[0])
        return np.array(losses)

    def compressed(self) -> Rows | None:
        """All J's rows, compressed, if the folds are."""
        return None if self._triangles is None else compression.as_rows(triangle(*self._triangles))

    @cached_property
    def _triangles(self) -> list[np.ndarray] | None:
        J = self.J
        if not J.family.is_quadratic or not plan.worth_compressing_folds(len(self.held)):
            return None
        if J.batch().needs_products or not plan.worth_compressing(
            J.rows.length, J.size, self.passes
        ):
            return None
        return [compression.compress(J.rows.take(rows), J.features.intercept) for rows in self.held]

    @cached_property
    def _others(self) -> np.ndarray:
        parts = self._triangles or []
        return np.array([triangle(*parts[:k], *parts[k + 1 :]) for k in range(len(parts))])


def head_starts(J: Objective, subsets: list[np.ndarray]) -> np.ndarray:
    """How much lower each subset's mean loss is than that of all rows, even for a perfect model.

    For counts this varies far more than models differ, so add it back to compare subsets.
    """
    if J.family.least_loss is None:
        return np.zeros(len(subsets))
    least, w = J.family.least_loss(J.rows.targets), J.rows.weights
    own = [np.average(least[rows], weights=w[rows]) for rows in subsets]
    return np.average(least, weights=w) - np.array(own)


def held_rows(J: Objective, folds: Any, seed: int) -> list[np.ndarray]:
    """The rows of each fold. Drawn folds are shuffled, and stratified for classes."""
    count, seed = J.rows.length, inputs.whole("seed", seed, 0)
    if isinstance(folds, str):
        raise ValueError(
            f'folds must be a count, a label for each row, or "loo" (in cross_validate, for a'
            f" linear model), not {folds!r}"
        )
    if isinstance(folds, list | tuple) or np.ndim(folds):
        held = studies.rows_by_label(J, "folds", folds)[1]
        if len(held) < 2:
            raise ValueError("folds must hold at least two different labels")
        return held
    if inputs.whole("folds", folds, 2) > count:
        raise ValueError(f"folds={folds} is more than the {count} rows")
    order = np.concatenate(shuffled_classes(J, np.arange(count), np.random.default_rng(seed)))
    return [np.sort(order[k::folds]) for k in range(folds)]


def shuffled_classes(
    J: Objective, rows: np.ndarray, random: "np.random.Generator"
) -> list[np.ndarray]:
    """The rows of each class in a random order. Without classes, all rows count as one."""
    rows = random.permutation(rows)
    if J.classes is None:
        return [rows]
    numbers = J.rows.targets[rows]
    return [rows[numbers == number] for number in range(len(J.classes))]


def worst(statuses: np.ndarray) -> np.ndarray:
    """One status for each column of folds: converged only if all did."""
    overall = np.full(statuses.shape[1], CONVERGED, object)
    for status in BY_GRAVITY:
        overall[(statuses == status).any(0)] = status
    return overall


def none_fitted(J: Objective, what: str, failure: Ending | None) -> FitError:
    """The error of a study in which every candidate failed, with the cause in one fold."""
    rule_out_the_formulas(J)
    if failure is None:
        return FitError(f"{what} has a held-out loss that is not finite.", DIVERGED)
    message = f"{failure.status}: {what} failed in some fold. {advice.why(J, failure)}"
    return FitError(message, failure.status)
