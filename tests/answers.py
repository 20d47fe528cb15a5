"""Example data, and answers that owe nothing to jaxml."""

import jax.numpy as jnp
import mpmath
import numpy as np
from scipy.special import expit

import jaxml

MODELS = ["linear", "logistic"]


def sample(model, m=200, n=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(m, n)) + 0.5 * random.normal(size=(m, 1))
    z = 0.4 + X @ np.cos(np.arange(n)) / np.sqrt(n)
    if model == "linear":
        return X, z + random.normal(size=m)
    return X, (z + random.logistic(size=m) > 0) * 1.0


def cost(model, X, y, **options):
    return getattr(jaxml, model)(X, y, **options)


def with_ones(X):
    return np.c_[np.ones(len(X)), X]


def row_loss(model, z, y):
    return (z - y) ** 2 / 2 if model == "linear" else np.logaddexp(0, z) - y * z


def newton(model, X, y, lam=0.0, w=None):
    """The minimum for well-behaved columns, by the textbook's Newton steps."""
    A, w = with_ones(X), np.ones(len(y)) if w is None else w
    theta, penalty = np.zeros(A.shape[1]), np.diag(np.r_[0, lam * np.ones(A.shape[1] - 1)])
    for _ in range(2 if model == "linear" else 25):
        h = A @ theta if model == "linear" else expit(A @ theta)
        curvature = w if model == "linear" else w * h * (1 - h)
        gradient = A.T @ (w * (h - y)) + penalty @ theta
        theta -= np.linalg.solve((A.T * curvature) @ A + penalty, gradient)
    return theta


def exact_polynomial(x, y, powers, lam=0.0):
    """Coefficients and fitted values of a ridge fit to raw powers, in 150-digit arithmetic."""
    with mpmath.workdps(150):
        A = mpmath.matrix([[mpmath.mpf(v) ** p for p in powers] for v in x.tolist()])
        penalty = mpmath.diag([lam * (p > 0) for p in powers])
        theta = mpmath.lu_solve(A.T * A + penalty, A.T * mpmath.matrix(y.tolist()))
        return [np.array(v.tolist(), float).ravel() for v in (theta, A * theta)]


def poisson(z, y):
    return jnp.exp(z) - y * z
