"""Costs and small functions, entry by entry: catch what is wrong, accuse nothing that is right."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from answers import MODELS, cost, sample
from hypothesis import given
from hypothesis import strategies as st

import jaxml


@given(
    model=st.sampled_from(MODELS),
    powers=st.lists(st.integers(-9, 9), min_size=3, max_size=3),
    shift=st.sampled_from([0, 1e3, 1e5]),
    scale=st.sampled_from([None, "range"]),
    lam=st.sampled_from([0, 1, 1e4]),
    entry=st.integers(0, 3),
)
def test_a_tenth_of_a_percent_is_caught_in_any_units(model, powers, shift, scale, lam, entry):
    X, y = sample(model)
    J = cost(model, (X + shift) * 10.0 ** np.array(powers), y, scale=scale, lam=lam)
    assert jaxml.check_gradient(J).status == "passed"
    check = jaxml.check_gradient(J, lambda t: J.formula(t) * (1 + 1e-3 * (np.arange(4) == entry)))
    assert (check.status, list(check.wrong)) == ("failed", [entry])
    assert not check and f"{J.names[entry]} " in next(s for s in str(check).split("\n") if "←" in s)


def test_constant_columns_and_polynomials_in_timestamps_pass():
    X, y = sample("logistic")
    assert jaxml.check_gradient(jaxml.logistic(np.c_[X, 0 * y, 0 * y + 3], y, scale="std"))
    assert jaxml.check_gradient(jaxml.logistic(1.7e9 + 600 * X[:, 0], y, degree=3))


def function(p):
    return jnp.sum(jnp.sin(p["w"] * jnp.array([1e6, 1, 1e-6]))) + jnp.exp(-(p["b"] ** 2))


def gradient(p):
    units = np.array([1e6, 1, 1e-6])
    return {"w": units * np.cos(p["w"] * units), "b": -2 * p["b"] * np.exp(-(p["b"] ** 2))}


@pytest.mark.parametrize("w", [[0, 0, 0], [1e-6, 1, 1e6], [0.3, 0.3, 0.3]])
def test_a_function_of_a_pytree(w):
    theta = {"w": np.array(w, float), "b": 0.7}
    assert jaxml.check_gradient(function, gradient, theta).status == "passed"
    assert jaxml.check_gradient(function, theta=theta).status == "passed"

    def slipped(p):
        return gradient(p) | {"w": gradient(p)["w"] * [1, 1, 1.001]}

    check = jaxml.check_gradient(function, slipped, theta)
    assert list(check.wrong) == [3] and check.names[3] == "theta['w'][2]"


def test_finite_differences_catch_a_wrong_custom_derivative():
    @jax.custom_jvp
    def cube(t):
        return t**3

    cube.defjvp(lambda t, dt: (t[0] ** 3, 3.003 * t[0] ** 2 * dt[0]))
    check = jaxml.check_gradient(lambda t: cube(t[0]) + t[1], theta=[2.0, 1.0])
    assert (check.status, list(check.wrong)) == ("failed", [0])
    stopped = jaxml.check_gradient(lambda t: jax.lax.stop_gradient(t[0]) + t[1], theta=[2.0, 1.0])
    assert list(stopped.wrong) == [0]


@pytest.mark.parametrize(
    "f, slope, theta",
    [
        (lambda t: jnp.sin(t) + t, lambda t: np.cos(t) + 1, 3.0),
        (lambda t: 1e4 + jnp.tanh(t) + t, lambda t: 2 - np.tanh(t) ** 2, 1.0),
        (lambda t: 1e8 + jnp.tanh(t) + t, lambda t: 2 - np.tanh(t) ** 2, 1.0),
        (lambda t: jnp.exp(t) - 1 - t, np.expm1, 1e-6),
        (lambda t: 1 - jnp.cos(t) + t**2, lambda t: np.sin(t) + 2 * t, 1e-5),
        (lambda t: jnp.log(1 + jnp.exp(-t)) + 1e-9 * t**2, lambda t: 2e-9 * t - np.exp(-t), 25.0),
    ],
)
def test_trends_and_cancellation_bring_no_false_accusation(f, slope, theta):
    assert jaxml.check_gradient(f, slope, theta).status != "failed"
    assert jaxml.check_gradient(f, lambda t: 1.001 * slope(t), theta).status != "passed"


def test_a_users_loss_is_checked_where_its_rows_lie():
    X, y = sample("linear")
    wrong = jaxml.custom(optax.huber_loss, X, y + 20, derivative=lambda z, y: -np.ones_like(z))
    assert jaxml.check_gradient(wrong).status == "failed"
    positive = jaxml.custom(
        lambda z, y: jnp.log(z / y) ** 2 / 2,
        X,
        (y + 9) / 20,
        derivative=lambda z, y: np.log(z / y) / z,
    )
    assert jaxml.check_gradient(positive) and jaxml.fit(positive, init=[0.5, 0, 0, 0]).check


def test_nan_fails():
    J = jaxml.linear(*sample("linear"))
    assert jaxml.check_gradient(J, lambda t: t * np.nan).status == "failed"
    assert jaxml.check_gradient(lambda t: jnp.sum(t) + jnp.nan, theta=[1.0]).status == "failed"
    assert jaxml.check_gradient(lambda t: jnp.linalg.norm(t) ** 2, theta=[0.0]).status == "failed"


def test_it_does_not_guess():
    J = jaxml.linear(*sample("linear"))
    assert jaxml.check_gradient(J, theta=jaxml.fit(J).theta).status == "inconclusive"
    kinked = jaxml.check_gradient(lambda t: jnp.sum(abs(t)), np.sign, [0.0, 1.0])
    assert kinked.status == "inconclusive" and "kink" in str(kinked)
    drowned = jaxml.check_gradient(lambda t: 1e18 + jnp.sum(jnp.sin(t)), theta=[1.0])
    assert drowned.status == "inconclusive"
    assert (
        jaxml.check_gradient(lambda t: jnp.sum(t**2), lambda t: t, [0.0]).status == "inconclusive"
    )


def test_a_formula_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="shape"):
        jaxml.check_gradient(jaxml.linear(*sample("linear")), lambda t: t[1:])


def test_a_cost_without_autodiff_and_to_second_order():
    J = jaxml.logistic(*sample("logistic"), lam=1.0)
    assert jaxml.check_gradient(J, order=2)
    check = jaxml.check_gradient(J, lambda t: J.formula(t) * [1, 1, 1.001, 1], autodiff=False)
    assert check.wrong.tolist() == [2] and check.autodiff is None


def test_a_slope_claimed_for_a_dead_unit_is_wrong():
    leaky = jax.custom_jvp(lambda z: jnp.maximum(z, 0))
    leaky.defjvp(lambda z, dz: (leaky(z[0]), jnp.where(z[0] > 0, 1, 0.01) * dz[0]))
    assert jaxml.check_gradient(lambda t: jax.nn.relu(t - 2).sum(), theta=[1.0, 3.0])
    assert jaxml.check_gradient(lambda t: leaky(t - 2).sum(), theta=[1, 3]).wrong.tolist() == [0]


def test_constants_that_float32_cannot_hold():
    times = 1.7e9 + np.arange(5.0)

    def J(t):
        return jnp.sum((t[0] * times - 1.7e9) ** 2) + jnp.log(1 - t[1] * (1 - 1e-12))

    def slope(t):
        return [2 * times @ (t[0] * times - 1.7e9), -(1 - 1e-12) / (1 - t[1] * (1 - 1e-12))]

    assert jaxml.check_gradient(J, slope, [1.0, 1 - 1e-9]).status == "passed"
