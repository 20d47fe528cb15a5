"""A fitted model: all that is needed to predict, and nothing else."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxml import formulas
from jaxml.columns import inputs
from jaxml.columns.features import Features
from jaxml.runtime.threads import in_blocks


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """h(z) with z = βᵀ·basis(x). `Fit` holds one, and `jaxml.load` returns one."""

    kind: str  # "linear", "logistic" or "custom"
    features: Features
    beta: np.ndarray
    classes: tuple[Any, Any] | None = None  # class 0, class 1
    hypothesis: Callable[[Any], Any] | None = None  # of a custom loss

    @property
    def names(self) -> tuple[str, ...]:
        return self.features.names

    @property
    def coefficients(self) -> np.ndarray:
        """The model over the raw terms, intercept first."""
        return self.features.to_raw()(self.beta)

    def decision(self, X: Any) -> np.ndarray:
        """z = θᵀx for each row of X."""
        return self.z(self.features.columns.encode(X))

    def z(self, values: np.ndarray) -> np.ndarray:
        """`decision` for columns that are already encoded as numbers."""
        combine, beta = self.features.combine, self.beta
        z = np.concatenate(in_blocks(lambda b: combine(values[b], beta), len(values), len(beta)))
        if not np.isfinite(z).all():
            inputs.finite("X", values, self.features.columns.encoded)
            raise ValueError(f"the terms of X overflow in row {np.argmin(np.isfinite(z))}")
        return z

    def h(self, z: np.ndarray) -> np.ndarray:
        """The hypothesis."""
        if self.kind != "custom":
            return z if self.classes is None else formulas.sigmoid(z)
        if self.hypothesis is None:
            raise ValueError("to predict with a custom loss, give jaxml.custom its hypothesis=h")
        return np.array(self.hypothesis(z))

    def predict(self, X: Any) -> np.ndarray:
        """h for each row, or a classifier's label: class 1 where h ≥ 0.5."""
        z = self.decision(X)
        return self.h(z) if self.classes is None else np.array(self.classes)[(z >= 0).astype(int)]

    def probability(self, X: Any) -> np.ndarray:
        """P(class 1) for each row."""
        if self.classes is None:
            raise ValueError(f"a {self.kind} model has no probabilities; use predict")
        return self.h(self.decision(X))

    def score(self, X: Any, y: Any) -> float:
        """A classifier's accuracy, or R²."""
        predicted = self.predict(X)
        if self.classes is not None:
            y = inputs.labels("y", y, len(predicted))
            if unknown := [label for label in inputs.some_labels(y) if label not in self.classes]:
                raise ValueError(f"y holds {unknown[0]!r}, not one of the classes {self.classes}")
            return float(np.mean(predicted == y))
        y = inputs.vector("y", y, len(predicted))
        if y.min() == y.max():
            return float(np.allclose(predicted, y, rtol=1e-12, atol=0))  # as scikit-learn: 1 or 0
        return float(1 - np.mean((y - predicted) ** 2) / y.var())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `jaxml.load`."""
        from jaxml.results.storage import save  # storage builds models, so it imports this module

        save(self, path)

    def __repr__(self) -> str:
        positive = f", class 1 is {self.classes[1]!r}" if self.classes else ""
        return f"Model: {self.kind}, {len(self.beta)} parameters{positive}"
