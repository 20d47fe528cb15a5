"""The scikit-learn wrappers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import cluster, datasets, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxml import estimators

# Random starts differ between weighted and repeated rows, as in scikit-learn's own KMeans, and
# the other two ask for more clusters than there are distinct rows, which is an error here.
KMEANS_EXCUSED = {
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weights_shape",
    "check_sample_weights_not_overwritten",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", ["LinearRegression", "LogisticRegression", "KMeans"])
def test_scikit_learns_own_checks(name):
    results = check_estimator(getattr(estimators, name)(), on_fail=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    assert failed <= (KMEANS_EXCUSED if name == "KMeans" else set())


def test_a_search_over_a_pipeline_matches_scikit_learns():
    X, y = datasets.load_breast_cancer(return_X_y=True)

    def scores(last, grid):
        search = GridSearchCV(make_pipeline(StandardScaler(), last), grid, scoring="neg_log_loss")
        return search.fit(X, y).cv_results_["mean_test_score"]

    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    ours = scores(estimators.LogisticRegression(), {"logisticregression__lam": [0.5, 10]})
    assert_allclose(ours, scores(peer, {"logisticregression__C": [2, 0.1]}))


def test_a_frame_keeps_its_text_columns():
    X = pd.DataFrame({"size": [1.0, 2, 3, 5], "kind": ["a", "b", "a", "b"]})
    model = estimators.LinearRegression().fit(X, 1 + 2 * X["size"] + 3 * (X.kind == "b"))
    assert_allclose(np.r_[model.intercept_, model.coef_], [1, 2, 3])
    assert list(model.feature_names_in_) == ["size", "kind"]


def test_k_means_reports_as_scikit_learn_does():
    X = datasets.load_iris().data
    ours, peer = estimators.KMeans(3).fit(X), cluster.KMeans(3, n_init=20, random_state=0).fit(X)
    assert_allclose([ours.inertia_, ours.score(X)], [peer.inertia_, peer.score(X)])


@pytest.mark.parametrize("name", ["LinearRegression", "LogisticRegression", "KMeans"])
def test_what_lies_under_a_mask_is_never_used(name):
    X, y = np.arange(10.0)[:, None], np.arange(10) % 2
    estimator = getattr(estimators, name)()
    with pytest.raises(ValueError, match="X has a masked value in row 3"):
        estimator.fit(np.ma.masked_equal(X, 3), y)
    with pytest.raises(ValueError, match="X has a masked value in row 3"):
        estimator.fit(X, y).predict(np.ma.masked_equal(X, 3))
    if name != "KMeans":
        with pytest.raises(ValueError, match="y has a masked value in row 1"):
            estimator.fit(X, np.ma.masked_equal(y, 1))
