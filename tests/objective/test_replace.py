"""`J.replace` with weights and targets, and a cost that travels between processes."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from answers import MODELS, cost, newton, sample, with_ones
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxml


@pytest.mark.parametrize("model", MODELS)
def test_other_weights_and_targets_give_the_cost_built_with_them(model):
    (X, y), w = sample(model), np.arange(200) % 4
    other = sample(model, seed=1)[1]
    replaced = cost(model, X, y, lam=2).replace(weights=w, y=other)
    built = cost(model, X, other, weights=w, lam=2)
    assert_allclose(jaxml.fit(replaced).theta, newton(model, X, other, 2, w), rtol=1e-10)
    for study in jaxml.cross_validate, jaxml.learning_curve:
        options = [[0.1, 10]] if study is jaxml.cross_validate else []
        assert_allclose(study(replaced, *options).held_out, study(built, *options).held_out)
    assert_allclose(*(jaxml.standard_errors(J, weights="counts") for J in (replaced, built)))


def test_the_scaling_stays_as_it_was():
    X, y = sample("linear")
    w = 1.0 * (X[:, 0] > 0)
    fit = jaxml.fit(jaxml.linear(X, y, scale="std", lam=9).replace(weights=w))
    assert_allclose(fit.theta, newton("linear", (X - X.mean(0)) / X.std(0), y, 9, w), rtol=1e-10)


@pytest.mark.parametrize("model", MODELS)
def test_the_influence_of_each_rows_weight_and_target(model):
    X, y = sample(model, 40)
    w = np.where(np.arange(40) == 5, 0.0, 1.0)  # row 5 is absent, and keeps its place
    J, A = cost(model, X, y, weights=w), with_ones(X)
    z = A @ newton(model, X, y, w=w)
    h = z if model == "linear" else expit(z)
    reach = np.linalg.solve((A.T * w * (1 if model == "linear" else h * (1 - h))) @ A, A.T) * w

    def theta(w, y, J):
        return jaxml.minimizer(J.replace(weights=w, y=y))

    with jax.enable_x64(True):
        in_w, in_y = jax.jit(jax.jacrev(theta, (0, 1)))(w, y, J)
    assert_allclose([in_w, in_y], [reach * (y - h), reach], atol=1e-10)


def test_a_row_that_was_left_out_cannot_come_back():
    X, y = sample("linear", 10)
    J = jaxml.linear(X, y, weights=np.arange(10) != 4)
    with pytest.raises(ValueError, match="row 4 had weight zero"):
        J.replace(weights=np.ones(10))
    assert jnp.isnan(jax.jit(lambda w: J.replace(weights=w)(np.ones(4)))(np.ones(10)))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"weights": np.ones(3)}, "weights has 3 values"),
        ({"weights": -np.ones(200)}, "negative"),
        ({"y": np.full(200, 7)}, "not one of J's classes"),
    ],
)
def test_bad_replacements(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxml.logistic(*sample("logistic")).replace(**changes)


def test_custom_costs_and_their_fits_pickle_with_lambdas_and_jaxs_functions():
    X, y = sample("logistic")
    J = jaxml.custom(
        lambda z, y: jnp.exp(z) - y * z,
        X,
        y,
        derivative=lambda z, y: np.exp(z) - y,
        hypothesis=jnp.exp,
    )
    fit = pickle.loads(pickle.dumps(jaxml.fit(pickle.loads(pickle.dumps(J)))))
    assert fit.check.status == "passed"
    assert_allclose(fit.predict(X), np.exp(jaxml.fit(J).decision(X)), rtol=1e-13)


def test_two_costs_with_one_loss_keep_their_own_functions_under_jit():
    X, y = sample("linear")
    through = jax.jit(lambda J: J)

    def loss(z, y):
        return (z - y) ** 2 / 2

    with jax.enable_x64(True):
        through(jaxml.custom(loss, X, y, hypothesis=jnp.exp, derivative=lambda z, y: y - z))
        second = through(jaxml.custom(loss, X, y, hypothesis=jnp.sin, derivative=np.subtract))
        fit = jaxml.fit(second)
    assert_allclose(fit.predict(X), np.sin(fit.decision(X)))


def test_a_tool_under_jit_with_the_cost_closed_over_gives_its_answer():
    X, y = sample("logistic")
    J = jaxml.logistic(X, y)

    @jax.jit
    def scaled(factor):
        sweep = jaxml.sweep(J, [1.0], steps=500)
        return factor * jnp.stack([jaxml.fit(J).theta, sweep.thetas[0]])

    assert_allclose(scaled(2.0), [2 * newton("logistic", X, y)] * 2, rtol=1e-5)
