"""A fitted model: all that is needed to predict, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxml import formulas
from jaxml.columns import categories, indexes, inputs
from jaxml.columns.features import Features
from jaxml.columns.inputs import Data
from jaxml.columns.products import MAX_DEGREE, MAX_TERMS, Term, without_one
from jaxml.results import saved_format
from jaxml.results.printing import lines, reference_line
from jaxml.results.saved_format import Record, list_of, require
from jaxml.results.whole_files import FilePath
from jaxml.runtime.threads import in_blocks

SAVED_KINDS = tuple(formulas.HYPOTHESES)
Label = Any  # a class may be text, a number, a boolean or a date


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """h(z) with z = βᵀ·basis(x). `Fit` holds one, and `jaxml.load` returns one.

    Where a method takes `unseen`, a level that the model was not fitted on is an "error", or adds
    to z the "average" effect of the training rows' levels.
    """

    kind: str  # "linear", "logistic" or "custom"
    features: Features
    beta: np.ndarray
    classes: tuple[Label, Label] | None = None  # class 0, class 1
    hypothesis: Callable[[Any], ArrayLike] | None = None  # of a custom loss
    dropped: tuple[int, ...] = ()  # the positions of terms whose coefficients are held at zero

    @property
    def names(self) -> tuple[str, ...]:
        return self.features.names

    @property
    def references(self) -> dict[str, str]:
        """For each text column, the level from which its coefficients are differences."""
        return self.features.columns.references

    @property
    def coefficients(self) -> np.ndarray:
        """The model over the raw terms, intercept first."""
        coefficients = self.features.to_raw()(self.beta)
        coefficients[list(self.dropped)] = 0  # not rounding
        return coefficients

    def keeping(self, kept: np.ndarray) -> "Model":
        """This model, given that the terms not marked as `kept` have coefficients of zero.

        It has the same terms, but no longer reads a column that only the dropped ones use.
        """
        sources = categories.source_columns(self.features)
        used = {j for term, keep in zip(sources, kept, strict=True) if keep for j in term}
        columns = self.features.columns
        unused = tuple(name for j, name in enumerate(columns.names) if j not in used)
        return replace(
            self,
            features=replace(self.features, columns=replace(columns, unused=unused)),
            # What β holds for a term with an unused column is only rounding.
            beta=np.where([used.issuperset(term) for term in sources], self.beta, 0.0),
            dropped=tuple(np.flatnonzero(np.logical_not(kept)).tolist()),
        )

    def decision(self, X: Data, *, unseen: str = "error") -> np.ndarray:
        """z = θᵀx for each row of X."""
        indexes.require_same_order(X=X)
        return self.z(self.features.columns.encode(X, unseen=unseen))

    def z(self, values: np.ndarray) -> np.ndarray:
        """`decision` for columns that are already encoded as numbers."""

        def on_block(block: slice) -> np.ndarray:
            return self.features.combine(values[block], self.beta)

        z = np.concatenate(in_blocks(on_block, len(values), len(self.beta)))
        if not np.isfinite(z).all():
            inputs.finite("X", values, self.features.columns.encoded)
            raise ValueError(f"the terms of X overflow in row {np.argmin(np.isfinite(z))}")
        return z

    def h(self, z: np.ndarray) -> np.ndarray:
        """The hypothesis."""
        if self.kind in formulas.HYPOTHESES:
            return formulas.HYPOTHESES[self.kind](z)
        if self.hypothesis is None:
            raise ValueError("to predict with a custom loss, give jaxml.custom its hypothesis=h")
        return np.array(self.hypothesis(z))

    def predict(self, X: Data, *, unseen: str = "error") -> np.ndarray:
        """h for each row, or a classifier's label: class 1 where h ≥ 0.5."""
        z = self.decision(X, unseen=unseen)
        if self.classes is None:
            return self.h(z)
        return np.array(self.classes)[np.where(z >= 0, 1, 0)]

    def probability(self, X: Data, *, unseen: str = "error") -> np.ndarray:
        """P(class 1) for each row."""
        if self.classes is None:
            raise ValueError(f"a {self.kind} model has no probabilities; use predict")
        return self.h(self.decision(X, unseen=unseen))

    def score(self, X: Data, y: Data, *, unseen: str = "error") -> float:
        """A classifier's accuracy, or R²."""
        indexes.require_same_order(X=X, y=y)
        predicted = self.predict(X, unseen=unseen)
        if self.classes is not None:
            y = inputs.labels("y", y, len(predicted))
            if unknown := [label for label in inputs.some_labels(y) if label not in self.classes]:
                raise ValueError(f"y holds {unknown[0]!r}, not one of the classes {self.classes}")
            return float(np.mean(predicted == y))
        y = inputs.vector("y", y, len(predicted))
        if y.min() == y.max():  # R² is not defined; this is scikit-learn's answer
            return 1.0 if np.allclose(predicted, y, rtol=1e-12, atol=0) else 0.0
        return float(1 - np.mean((y - predicted) ** 2) / y.var())

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, for `jaxml.load`."""
        if self.kind not in SAVED_KINDS:
            raise ValueError(
                "a model with a custom loss cannot be saved, since its functions are not JSON;"
                " keep its coefficients instead"
            )
        with np.errstate(all="ignore"):  # raw powers can overflow where the basis does not
            readable = [c if np.isfinite(c) else None for c in self.coefficients.tolist()]
        features = self.features
        fields = {
            "coefficients": dict(zip(self.names, readable, strict=True)),
            "classes": [_plain_label(label) for label in self.classes] if self.classes else None,
            "offset": None,
            "intercept": bool(features.intercept),
            "products": features.products,
            "dropped": self.dropped,
            "beta": [self.beta.tolist()],
            **saved_format.basis_fields(features.columns, features.centre, features.spread),
        }
        saved_format.write(path, self.kind, fields)

    @classmethod
    def from_record(cls, record: Record) -> "Model":
        """The model that `save` wrote."""
        columns, centre, spread = saved_format.read_basis(record)
        require(type(record.get("intercept")) is bool, "intercept")
        features = Features(
            columns=columns,
            intercept=record["intercept"],
            products=_read_products(record.get("products"), len(centre)),
            centre=centre,
            spread=spread,
        )
        size = len(features.terms)
        beta = saved_format.read_rows(record.get("beta"), "beta", size)
        require(len(beta) == 1, "beta")
        model = cls(
            kind=record["kind"], features=features, beta=beta[0], classes=_read_classes(record)
        )
        dropped = record.get("dropped")
        if dropped == []:
            return model
        require(list_of(dropped, int) and set(record["dropped"]) <= set(range(size)), "dropped")
        return model.keeping(~np.isin(np.arange(size), record["dropped"]))

    def __repr__(self) -> str:
        positive = f", class 1 is {self.classes[1]!r}" if self.classes else ""
        heading = f"Model: {self.kind}, {len(self.beta)} parameters{positive}"
        return lines(heading, reference_line(self.references))


def _plain_label(label: Label) -> str | int | float:
    plain = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    if not isinstance(plain, str | int | float):
        raise ValueError(
            f"the class {label!r} cannot be saved; fit on labels that are text, numbers or booleans"
        )
    return plain


def _read_classes(record: Record) -> tuple[Label, Label] | None:
    classes = record.get("classes")
    if record["kind"] != "logistic":
        require(classes is None, "classes")
        return None
    one_sort = list_of(classes, str) or list_of(classes, int, float, bool)
    require(one_sort and len(record["classes"]) == 2, "classes")
    first, second = record["classes"]
    require(first != second and not any(map(inputs.is_missing, (first, second))), "classes")
    return first, second


def _read_products(entries: Any, width: int) -> tuple[Term, ...]:
    """Products as `Features` needs them: sorted, and still terms once a factor is taken out."""
    if entries == []:
        return ()
    require(list_of(entries, list) and all(list_of(term, int) for term in entries), "products")
    if len(entries) + width > MAX_TERMS or max(map(len, entries)) > MAX_DEGREE:
        raise saved_format.Damaged("it has too many terms")
    products = [tuple(sorted(term)) for term in entries]
    require(products == sorted(set(products), key=lambda term: (len(term), term)), "products")
    terms = {*products, *((j,) for j in range(width))}
    require(all(terms.issuperset(without_one(term).values()) for term in products), "products")
    return tuple(products)
