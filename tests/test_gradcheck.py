"""The checkers themselves: they must catch what is wrong, and accuse nothing that is right."""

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


TOOLS = {
    "fit": jaxml.fit,
    "sweep": lambda J: jaxml.sweep(J, [0.1], steps=5),
    "descend": lambda J: jaxml.descend(J, 0.1, steps=5),
    "cross_validate": lambda J: jaxml.cross_validate(J, [1.0]),
    "learning_curve": lambda J: jaxml.learning_curve(J, [50]),
    "select_features": jaxml.select_features,
    "fit_groups": lambda J: jaxml.fit_groups(J, np.arange(200) % 2),
    "bootstrap": lambda J: jaxml.bootstrap(J, 3),
}


def squared(z, y):
    return (z - y) ** 2 / 2


@pytest.mark.parametrize("tool", TOOLS)
def test_every_result_is_cross_checked(tool):
    def run(derivative):
        return TOOLS[tool](jaxml.custom(squared, *sample("linear"), derivative=derivative))

    assert run(lambda z, y: z - y).check.status == "passed"
    assert run(None).check is None
    for mistake in (lambda z, y: y - z), (lambda z, y: 1.001 * (z - y)):  # both vanish at the end
        with pytest.raises(jaxml.GradientError):
            run(mistake)


@pytest.mark.parametrize("tool", ["sweep", "cross_validate"])
def test_the_cross_check_vouches_for_compressed_rows(tool, monkeypatch):
    from jaxml import factors

    honest = factors.triangle
    monkeypatch.setattr(factors, "triangle", lambda *a: honest(*a) * [1, 1, 1, 1, 1.001])
    with pytest.raises(jaxml.GradientError):
        TOOLS[tool](jaxml.linear(*sample("linear")))
