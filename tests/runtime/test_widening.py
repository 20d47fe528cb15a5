"""A widened function computes what the user's does, with the digits of float64."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxml.runtime.widening import trace, widen

KEY = jax.random.key(3)
POINT = np.array([0.3, -1.2, 0.7])


def data(seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(8, 3)), random.normal(size=8)


class Holder:
    def __init__(self, A, b):
        self.parts = {"A": A, "b": [b]}

    def __call__(self, t):
        return 0.1 * jnp.sum((self.parts["A"] @ t - self.parts["b"][0]) ** 2)


def squares(t, A, b):
    return 0.1 * jnp.sum((A @ t - b) ** 2)


FORMS = {
    "a closure": lambda A, b: lambda t: squares(t, A, b),
    "a partial": lambda A, b: partial(squares, A=A, b=b),
    "an object": Holder,
    "arrays made inside": lambda A, b: lambda t: squares(t, (2 * A) / 2, b + 0),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_numpy_constants_keep_their_digits_through_jit_vmap_and_two_derivatives(
    form, has_run, dtype
):
    A, b = data()
    J = jax.jit(FORMS[form](A, b))
    if has_run:
        J(POINT)
    with jax.enable_x64(True):
        wide = widen(J, POINT.astype(dtype), x64=False)
        values = jax.jit(jax.vmap(wide))(np.array([POINT, 2 * POINT]))
        slope, hessian = jax.jit(jax.grad(wide))(POINT), jax.jit(jax.hessian(wide))(POINT)
    assert_allclose(values, [0.1 * np.sum((A @ t - b) ** 2) for t in (POINT, 2 * POINT)], 1e-14)
    assert_allclose(slope, 0.2 * A.T @ (A @ POINT - b), 1e-13)
    assert_allclose(hessian, 0.2 * A.T @ A, 1e-13)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_users_function_still_runs_in_32_bits_afterwards(wrap, dtype):
    A, b = data()
    labels = np.array([0, 2, 1, 7])
    J = wrap(lambda t: jax.nn.softplus(jnp.logaddexp(A @ t - b, 0))[labels].sum())
    with jax.enable_x64(True):
        wide = widen(J, POINT.astype(dtype), x64=False)
        value, _ = jax.jit(jax.value_and_grad(wide))(POINT)
    assert J(jnp.asarray(POINT)).dtype == jnp.asarray(A).dtype == np.float32
    assert_allclose(J(jnp.asarray(POINT)), float(value), 1e-6)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("draw", [jax.random.normal, jax.random.bernoulli, jax.random.uniform])
def test_a_key_draws_what_it_draws_for_the_user(draw, x64):
    def J(t):
        return t[0] * draw(KEY, shape=(50,))

    with jax.enable_x64(x64):
        expected = np.asarray(J(jnp.asarray(POINT)))
    with jax.enable_x64(True):
        assert_allclose(widen(J, POINT, x64=x64)(POINT), expected, rtol=1e-5)


def in_float32(t):
    return jnp.sin(t.astype(jnp.float32))


STEPS = {
    "a cast": in_float32,
    "bfloat16": lambda t: jnp.sin(t.astype(jnp.bfloat16)),
    "jit": jax.jit(in_float32),
    "remat": jax.checkpoint(in_float32),
    "scan": lambda t: jax.lax.scan(lambda c, x: (c, in_float32(x) + c), jnp.float32(0), t)[1],
    "cond": lambda t: jax.lax.cond(t[0] < 9, in_float32, lambda t: jnp.zeros(3, "f4"), t),
    "while": lambda t: jax.lax.while_loop(
        lambda s: s[0] < 1, lambda s: (s[0] + 1, jnp.sin(s[1])), (0, t.astype("f4"))
    )[1],
    "scatter": lambda t: jnp.zeros(3, "f4").at[jnp.arange(3)].add(in_float32(t)),
    "solve": lambda t: jnp.linalg.solve(jnp.eye(3, dtype="f4"), in_float32(t)),
    "einsum": lambda t: jnp.einsum("i,ij->j", in_float32(t), jnp.eye(3, dtype="f4")),
    "root": lambda t: jax.lax.custom_root(
        lambda x: x - in_float32(t), t, lambda f, x: x - f(x), lambda g, y: y / g(jnp.ones_like(y))
    ),
    "cg": lambda t: jax.scipy.sparse.linalg.cg(lambda x: x, in_float32(t))[0],
    "fft": lambda t: jnp.fft.ifft(jnp.fft.fft(in_float32(t))).real,
}


@pytest.mark.parametrize("name", STEPS)
def test_no_step_rounds(name):
    with jax.enable_x64(True):
        program = trace(STEPS[name], POINT.astype("f4"), x64=False)
        assert_allclose(jax.jit(program)(POINT), np.sin(POINT), 1e-14)
        assert_allclose(jax.jit(jax.jacfwd(program))(POINT).sum(1), np.cos(POINT), 1e-14)
    assert program.bottlenecks() == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_custom_rules_are_kept_to_second_order(dtype):
    """The rules are wrong on purpose, so that the true derivatives cannot stand in for them."""
    forward = jax.custom_jvp(lambda t, n: t**3)
    forward.defjvp(lambda p, d: (forward(*p), 5 * p[0] ** 2 * d[0]))
    backward = jax.custom_vjp(lambda t, n: (t**3, n))
    backward.defvjp(lambda t, n: ((t**3, n), t), lambda t, g: (7 * t**2 * g[0], None))

    def J(t):
        return jnp.sum(jax.lax.map(lambda x: forward(x, 2) + backward(x, 2)[0], t))

    with jax.enable_x64(True):
        wide = widen(J, POINT.astype(dtype), x64=False)
        assert_allclose(jax.jit(wide)(POINT), 2 * np.sum(POINT**3), 1e-14)
        assert_allclose(jax.jit(jax.vmap(jax.grad(wide)))(POINT[None])[0], 12 * POINT**2, 1e-14)
        assert_allclose(jax.jit(jax.hessian(wide))(POINT), np.diag(24 * POINT), 1e-14)


@given(st.floats(1e-3, 1e3))
def test_a_python_number_keeps_its_digits(number):
    with jax.enable_x64(True):
        found = widen(lambda t: t * (number + 1 / 7), np.float32(1), x64=False)(1.0)
    assert float(found) == number + 1 / 7


def test_a_threshold_falls_where_it_does_for_the_user():
    column = jnp.array([0.1, 0.2], jnp.float32)  # the first is above 0.1 in float64
    with jax.enable_x64(True):
        found = widen(lambda t: t * (column > 0.1), np.float32(1), x64=False)(1.0)
    assert found.tolist() == [0, 1]


def test_only_what_rounds_an_argument_is_a_bottleneck():
    def outside(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((3,), jnp.float32), x)

    def noisy(t):
        keys = jax.random.split(KEY, 2)
        return jax.lax.scan(lambda t, key: (t + jax.random.normal(key, (3,)), None), t, keys)[0]

    expected = {outside: ["pure_callback"], noisy: [], (lambda t: t * outside(jnp.ones(3))): []}
    with jax.enable_x64(True):
        for function, names in expected.items():
            program = trace(function, POINT.astype("f4"), x64=False)
            assert program(POINT).dtype == np.float64 and program.bottlenecks() == names
