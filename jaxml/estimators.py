"""scikit-learn estimators over jaxml, for pipelines and searches. Needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np

import jaxml
from jaxml.columns import inputs

try:
    from sklearn import base
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("jaxml.estimators needs scikit-learn: pip install scikit-learn") from error


def _rows(estimator: Any, X: Any, y: Any = "no_validation", reset: bool = True) -> Any:
    """scikit-learn's own checks, but a data frame keeps its names, text and dates for jaxml."""
    if not reset:
        check_is_fitted(estimator)
    if hasattr(X, "columns"):
        return validate_data(estimator, X, y, reset=reset, skip_check_array=True)
    return validate_data(estimator, X, y, reset=reset, ensure_all_finite=False)


class _Regression(base.BaseEstimator):
    """The options are those of `jaxml.linear`; `fit_` is the `Fit`, with its status and check."""

    def __init__(
        self, lam: Any = 0.0, degree: int = 1, scale: str | None = None, intercept: bool = True
    ) -> None:
        self.lam, self.degree, self.scale, self.intercept = lam, degree, scale, intercept

    def _fit(self, cost: Any, X: Any, y: Any, weights: Any) -> tuple[Any, np.ndarray]:
        """The intercept, and the other coefficients."""
        self.fit_ = jaxml.fit(cost(X, y, weights=weights, **self.get_params()))
        coefficients = self.fit_.coefficients
        return (coefficients[0], coefficients[1:]) if self.intercept else (0.0, coefficients)

    def predict(self, X: Any) -> np.ndarray:
        X = _rows(self, X, reset=False)
        return self.fit_.predict(X)


class LinearRegression(base.RegressorMixin, _Regression):
    """Least squares; with `lam`, scikit-learn's Ridge(alpha=lam)."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = _rows(self, X, y)
        self.intercept_, self.coef_ = self._fit(jaxml.linear, X, y, sample_weight)
        return self


class LogisticRegression(base.ClassifierMixin, _Regression):
    """Two classes; scikit-learn's LogisticRegression(C=1 / lam)."""

    def __init__(
        self, lam: Any = 1.0, degree: int = 1, scale: str | None = None, intercept: bool = True
    ) -> None:
        super().__init__(lam, degree, scale, intercept)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = _rows(self, X, y)
        y = column_or_1d(y, warn=True)
        if type_of_target(y, "y", raise_unknown=True) != "binary":
            check_classification_targets(y)
            raise ValueError("Only binary classification is supported.")
        intercept, coefficients = self._fit(jaxml.logistic, X, y, sample_weight)
        self.intercept_, self.coef_ = np.array([intercept]), coefficients[None]
        self.classes_ = np.array(self.fit_.classes, y.dtype)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        X = _rows(self, X, reset=False)
        return self.fit_.decision(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        X = _rows(self, X, reset=False)
        h = self.fit_.probability(X)
        return np.column_stack([1 - h, h])

    def __sklearn_tags__(self) -> Any:
        tags: Any = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class KMeans(base.ClusterMixin, base.BaseEstimator):
    """The options are those of `jaxml.kmeans`; `clustering_` is its result."""

    def __init__(
        self,
        n_clusters: int = 8,
        restarts: int = 10,
        steps: int = 300,
        scale: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters, self.restarts, self.steps = n_clusters, restarts, steps
        self.scale, self.random_state = scale, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X, seed = _rows(self, X), self.random_state
        seed = seed if isinstance(seed, int) else check_random_state(seed).randint(2**31)
        if X.shape[0] < self.n_clusters:
            raise ValueError(f"n_samples={X.shape[0]} is fewer than n_clusters={self.n_clusters}")
        options = {"restarts": self.restarts, "steps": self.steps, "scale": self.scale}
        found = jaxml.kmeans(X, self.n_clusters, weights=sample_weight, seed=seed, **options)
        self.clustering_, self.cluster_centers_, self.labels_ = found, found.centroids, found.labels
        self.inertia_, self.n_iter_ = found.cost * found.sizes.sum(), len(found.costs) - 1
        return self

    def predict(self, X: Any) -> np.ndarray:
        X = _rows(self, X, reset=False)
        return self.clustering_.predict(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the sum of squared distances to the nearest centroids."""
        labels, model = self.predict(X), self.clustering_.model
        gaps = (model.columns.encode(X) - model.centre) / model.spread - model.points[labels]
        return -float(np.sum(gaps**2, 1) @ inputs.weights(sample_weight, len(gaps)))
