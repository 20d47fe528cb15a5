"""One fit, its errors and its predictions, through arrays, frames and estimators."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn import linear_model, preprocessing

import jaxml
from benchmarks.data import for_model, one_hot, synthetic, with_levels
from benchmarks.job import Job, coefficients

GLUM_FAMILIES = {"logistic": "binomial", "poisson": "poisson"}
ESTIMATORS = {
    "linear": "LinearRegression",
    "logistic": "LogisticRegression",
    "softmax": "LogisticRegression",
    "poisson": "PoissonRegression",
}


def fit(
    model,
    m,
    n,
    correlation=0.9,
    form=np.asarray,
    weighted=False,
    degree=1,
    estimator=False,
    lam=1.0,
):
    X, y = for_model(model, m, n, correlation)
    X, w = form(X), np.random.default_rng(1).integers(1, 5, m) * 1.0 if weighted else None
    alpha = lam / (m if w is None else w.sum())

    def terms():
        if form is np.float32:  # or the peer has too few digits
            return X.astype(float)
        if degree == 1:
            return X
        return preprocessing.PolynomialFeatures(degree, include_bias=False).fit_transform(X)

    def ridge():
        return coefficients(linear_model.Ridge(lam).fit(terms(), y, w))

    def scikit(solver, tol):
        if model == "poisson":
            peer = linear_model.PoissonRegressor(alpha=alpha)
        else:
            peer = linear_model.LogisticRegression(C=1 / lam if lam else np.inf)
        return coefficients(
            peer.set_params(solver=solver, tol=tol, max_iter=1000).fit(terms(), y, w)
        )

    def glum(tol):
        return coefficients(_glum(model, alpha, tol).fit(terms(), y, w))

    def statsmodels(tol):
        from statsmodels.api import Logit

        return Logit(y, np.c_[np.ones(m), X]).fit(disp=0, tol=tol).params

    def ours():
        if estimator:
            return coefficients(getattr(jaxml.estimators, ESTIMATORS[model])(lam=lam).fit(X, y))
        return jaxml.fit(
            getattr(jaxml, model)(X, y, lam=lam, weights=w, degree=degree)
        ).coefficients

    if model == "linear":
        return Job(ours, {"Ridge": ridge})
    peers = {solver: partial(scikit, solver) for solver in ("newton-cholesky", "lbfgs")}
    if model != "poisson":
        peers["newton-cg"] = partial(scikit, "newton-cg")
    if model in GLUM_FAMILIES and find_spec("glum"):
        peers["glum"] = glum
    if model == "logistic" and not lam:  # it has no ridge
        peers["statsmodels"] = statsmodels
    return Job(ours, peers)


def _glum(model, alpha, tol):
    from glum import GeneralizedLinearRegressor

    family = GLUM_FAMILIES[model]
    return GeneralizedLinearRegressor(family=family, alpha=alpha, l1_ratio=0, gradient_tol=tol)


def levels(m, n, counts, form="categories"):
    """A logistic fit with λ = 1 on a frame of "categories" or "text", or on a "sparse" matrix."""
    X, y = with_levels(m, n, counts)
    groups = list(X.columns[n:])
    if form == "text":
        X = X.astype(dict.fromkeys(groups, str))
    elif form == "sparse":
        X = one_hot(X)

    def as_ours(estimator):
        """A peer has a coefficient for every level, and jaxml a difference from the first."""
        found = coefficients(estimator)
        if form == "sparse":
            return found
        numbers, *effects = np.split(found, np.cumsum([1 + n, *counts[:-1]]))
        numbers[0] += sum(own[0] for own in effects)
        return np.concatenate([numbers, *(own[1:] - own[0] for own in effects)])

    def categories():
        return X.astype(dict.fromkeys(groups, "category"))

    def scikit(solver, tol):
        peer = linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=1000)
        return as_ours(peer.fit(X if form == "sparse" else one_hot(categories()), y))

    def glum(tol):
        return as_ours(
            _glum("logistic", 1 / m, tol).fit(X if form == "sparse" else categories(), y)
        )

    peers = {"sparse newton-cg": partial(scikit, "newton-cg")}
    if find_spec("glum") and sum(counts) <= 10_000:  # it writes out the Hessian
        peers["glum"] = glum
    peers |= {"sparse lbfgs": partial(scikit, "lbfgs")}
    return Job(lambda: jaxml.fit(jaxml.logistic(X, y, lam=1)).coefficients, peers)


def inference(model, m, n, errors="classical", form=np.asarray):
    """Standard errors, intervals and p-values."""
    from statsmodels import api

    X, y = for_model(model, m, n)
    X = form(X)

    def ours():
        found = jaxml.infer(getattr(jaxml, model)(X, y), errors=errors)
        return np.array([found.standard_errors, found.lower, found.upper, found.p_values])

    def table(found):
        return np.array([found.bse, *np.asarray(found.conf_int()).T, found.pvalues])

    kind = "nonrobust" if errors == "classical" else errors

    def least_squares(method):
        return table(api.OLS(y, api.add_constant(X)).fit(method, cov_type=kind))

    def newton(tol):
        return table(api.Logit(y, api.add_constant(X)).fit(disp=0, tol=tol, cov_type=kind))

    if model == "linear":
        return Job(
            ours, {f"statsmodels ({way})": partial(least_squares, way) for way in ("pinv", "qr")}
        )
    return Job(ours, {"statsmodels": newton})


def errors(m, n):
    from statsmodels.api import Logit

    X, _, labels = synthetic(m, n)
    peer = {"statsmodels": lambda: Logit(labels, np.c_[np.ones(m), X]).fit(disp=0).bse}
    return Job(lambda: jaxml.standard_errors(jaxml.logistic(X, labels)), peer)


def predict(m, form=np.asarray):
    X, _, labels = synthetic(max(m, 1000), 20)
    ours = jaxml.fit(jaxml.logistic(form(X[:1000]), labels[:1000], lam=1.0))
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    peer, new = peer.fit(form(X[:1000]), labels[:1000]), form(X[:m])
    return Job(
        lambda: ours.probability(new), {"scikit-learn": lambda: peer.predict_proba(new)[:, 1]}
    )
