"""Gradient checks, and the gradient of a minimum."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxml
from benchmarks.data import synthetic
from benchmarks.job import Job


def gradient_check(m, n):
    X, _, labels = synthetic(m, n)
    return Job(lambda: jaxml.check_gradient(jaxml.logistic(X, labels)).autodiff)


def network_gradient_check(*widths):
    from jax.test_util import check_grads

    random = np.random.default_rng(0)
    X = jnp.asarray(random.normal(size=(32, widths[0])), jnp.float32)
    labels = jnp.asarray(random.integers(widths[-1], size=32))
    layers = [
        (
            np.float32(random.normal(size=(m, n)) / np.sqrt(m)),
            np.float32(random.normal(size=n) / 10),
        )
        for m, n in zip(widths, widths[1:], strict=False)
    ]

    def loss(layers):
        hidden = X
        for w, b in layers[:-1]:
            hidden = jax.nn.relu(hidden @ w + b)
        scores = hidden @ layers[-1][0] + layers[-1][1]
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()

    def ours():
        jax.clear_caches()  # a check is run once, so compilation counts on both sides
        jaxml.assert_gradient(loss, theta=layers)
        return np.ones(1)

    def theirs():
        jax.clear_caches()
        check_grads(loss, (layers,), order=1, modes=["rev"], atol=np.inf)  # no false alarm ends it
        return np.ones(1)

    return Job(ours, {"check_grads": theirs})


def minimizer(m, n):
    X, _, labels = synthetic(m, n)
    slope = jax.jit(jax.grad(lambda lam, J: jaxml.minimizer(J.replace(lam=lam)).sum()))
    return Job(lambda: np.asarray(slope(np.ones(n), jaxml.logistic(X, labels))))
