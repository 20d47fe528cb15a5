"""Jobs with an L1 penalty. The peers' alpha is jaxml's l1 over the number of training rows."""

from importlib.util import find_spec

import numpy as np
from sklearn import linear_model, model_selection

import jaxml
from benchmarks import adelie_peer
from benchmarks.data import for_model, l1_grid
from benchmarks.job import Job, coefficients


def validation(m, n, count, correlation=0.9):
    X, y = for_model("linear", m, n, correlation)
    alphas, fold = l1_grid(X, y, count), np.arange(m) % 5

    def ours():
        l1s = np.sum(fold != 0) * alphas
        return jaxml.cross_validate(jaxml.linear(X, y), l1s, folds=fold, penalty="l1").held_out

    def scikit(tol):
        options = dict(cv=model_selection.PredefinedSplit(fold), tol=tol, max_iter=100_000)
        return linear_model.LassoCV(alphas=alphas, **options).fit(X, y).mse_path_.mean(1) / 2

    def skglm(tol):
        from skglm import Lasso

        losses = []
        for k in range(5):
            path = Lasso(tol=tol).path(np.asfortranarray(X[fold != k]), y[fold != k], alphas)[1]
            errors = X[fold == k] @ path[:-1] + path[-1] - y[fold == k, None]
            losses.append(np.mean(errors**2, 0) / 2)
        return np.mean(losses, 0)

    peers = {"LassoCV": scikit}
    peers |= adelie_peer.peer("lasso_validation", X=X, y=y, alphas=alphas, fold=fold)
    return Job(ours, peers | ({"skglm": skglm} if find_spec("skglm") else {}))


def logistic_path(m, n, count):
    X, y = for_model("logistic", m, n)
    alphas = l1_grid(X, y, count)

    def ours():
        return jaxml.penalty_path(jaxml.logistic(X, y), m * alphas, penalty="l1").coefficients

    def glum(tol):
        from glum import GeneralizedLinearRegressor

        options = dict(l1_ratio=1, alpha_search=True, alpha=alphas.tolist(), gradient_tol=tol)
        peer = GeneralizedLinearRegressor(family="binomial", **options).fit(X, y)
        return np.column_stack([peer.intercept_path_, peer.coef_path_])

    def skglm(tol):
        from skglm import SparseLogisticRegression

        peer, columns = SparseLogisticRegression(tol=tol, warm_start=True), np.asfortranarray(X)
        return [coefficients(peer.set_params(alpha=alpha).fit(columns, y)) for alpha in alphas]

    peers = {name: call for name, call in [("glum", glum), ("skglm", skglm)] if find_spec(name)}
    return Job(ours, peers | adelie_peer.peer("logistic_path", X=X, y=y, alphas=alphas))
