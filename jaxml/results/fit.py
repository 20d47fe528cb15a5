"""What `fit` and `descend` return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxml.columns.inputs import Data
from jaxml.results.gradient_check import GradientCheck
from jaxml.results.model import Label, Model
from jaxml.results.printing import count, footer, lines, reference_line, table
from jaxml.results.whole_files import FilePath

PyTree = Any  # an array, or for a plain function any nest of them


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Where `fit` or `descend` ended, and how. A plain function's has no model."""

    theta: PyTree
    cost: float
    costs: np.ndarray
    path: PyTree
    status: str
    check: GradientCheck | None
    names: Sequence[str]
    model: Model | None
    device: str
    rate: float | None = None  # descend's
    note: str = ""
    steps: np.ndarray | None = None  # descend's: the steps that `costs` and `path` hold
    held_out: np.ndarray | None = None  # and the held-out rows' mean loss at each

    def _model(self) -> Model:
        if self.model is None:
            raise ValueError("this is the fit of a plain function: it has a theta but no model")
        return self.model

    @property
    def coefficients(self) -> np.ndarray:
        """The same model over the unscaled terms, intercept first."""
        model = self._model()
        zero = self.theta == 0  # such a term's coefficient is 0, not rounding
        if model.features.intercept:
            zero[0] = False  # scaling moves the intercept
        return np.where(zero, 0, model.coefficients)

    @property
    def references(self) -> dict[str, str]:
        """For each text column, the level from which its coefficients are differences."""
        return self.model.references if self.model else {}

    @property
    def classes(self) -> tuple[Label, Label] | None:
        """A classifier's class 0 and class 1."""
        return self.model.classes if self.model else None

    def predict(self, X: Data, *, unseen: str = "error") -> np.ndarray:
        """h for each row, or a classifier's label: class 1 where h ≥ 0.5."""
        return self._model().predict(X, unseen=unseen)

    def decision(self, X: Data, *, unseen: str = "error") -> np.ndarray:
        """z = θᵀx for each row."""
        return self._model().decision(X, unseen=unseen)

    def probability(self, X: Data, *, unseen: str = "error") -> np.ndarray:
        """P(class 1) for each row."""
        return self._model().probability(X, unseen=unseen)

    def score(self, X: Data, y: Data, *, unseen: str = "error") -> float:
        """A classifier's accuracy, or R²."""
        return self._model().score(X, y, unseen=unseen)

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, for `jaxml.load`."""
        self._model().save(path)

    def __repr__(self) -> str:
        if self.model:
            header, values = ["term", "coefficient"], self.coefficients
        else:
            import jax.numpy as jnp  # here, so that predicting needs no JAX
            from jax import tree

            arrays = [leaf for leaf in tree.leaves(self.theta) if hasattr(leaf, "dtype")]
            floats = [leaf.ravel() for leaf in arrays if jnp.issubdtype(leaf.dtype, np.floating)]
            header, values = ["entry", "theta"], np.concatenate(floats, dtype=float)
        how = "Fit" if self.rate is None else f"Descent at rate {self.rate:.6g}"
        steps = count(len(self.costs) - 1 if self.steps is None else int(self.steps[-1]), "step")
        return lines(
            f"{how}: {self.status} after {steps}, J = {self.cost:.6g}",
            table(header, zip(self.names, values, strict=True)),
            reference_line(self.references),
            self.note,
            footer(self),
        )
