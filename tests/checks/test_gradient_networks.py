"""Networks as they are written: right ones pass, and planted faults are located."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import jaxml

DIGITS = load_digits()
X, Y = jnp.asarray(DIGITS.data[100:116] / 16, jnp.float32), DIGITS.target[100:116]
KEY = jax.random.key(1)


def cross_entropy(scores):
    return optax.softmax_cross_entropy_with_integer_labels(scores, Y).mean()


def layers(*widths, dtype=np.float32):
    random = np.random.default_rng(0)
    return [
        {
            "b": (random.normal(size=n) / 10).astype(dtype),
            "w": (random.normal(size=(m, n)) / np.sqrt(m)).astype(dtype),
        }
        for m, n in zip(widths, widths[1:], strict=False)
    ]


def mlp(layers, activation=jax.nn.relu):
    hidden = X.astype(layers[0]["w"].dtype)
    for layer in layers[:-1]:
        hidden = activation(hidden @ layer["w"] + layer["b"])
    return cross_entropy(hidden @ layers[-1]["w"] + layers[-1]["b"])


def with_backward(rule):
    """The identity, with a backward rule of one's choosing."""
    identity = jax.custom_vjp(lambda t: t)
    identity.defvjp(lambda t: (t, None), lambda _, cotangent: (rule(cotangent),))
    return identity


def mlp_with_fault(rule):
    def J(layers):
        return mlp([layers[0], layers[1] | {"w": with_backward(rule)(layers[1]["w"])}, layers[2]])

    return J


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3))(x.reshape(-1, 8, 8, 1))), (2, 2), (2, 2))
        x = nn.relu(nn.BatchNorm(use_running_average=False)(nn.Conv(4, (3, 3))(x)))
        return nn.Dense(10)(nn.Dropout(0.2, deterministic=False)(x.reshape(len(x), -1)))


class MixedPrecisionTransformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(17, 8, dtype=jnp.bfloat16)(tokens)
        x += nn.MultiHeadAttention(2, dtype=jnp.bfloat16)(nn.LayerNorm(dtype=jnp.bfloat16)(x))
        return nn.Dense(10, dtype=jnp.bfloat16)(nn.gelu(x, approximate=False).mean(1))


def test_a_flax_network_with_its_new_biases_on_a_kink():
    model = Convolutional()
    state = jax.jit(model.init)({"params": KEY, "dropout": KEY}, X)

    def J(params):
        scores, statistics = model.apply(
            state | {"params": params}, X, rngs={"dropout": KEY}, mutable=["batch_stats"]
        )
        return cross_entropy(scores), statistics

    check = jaxml.check_gradient(J, theta=state["params"], has_aux=True)
    assert check.status == "passed" and "leaves of zeros" in str(check)


def test_a_flax_transformer_in_bfloat16():
    model, tokens = MixedPrecisionTransformer(), DIGITS.data[100:116, 18:24].astype(int)
    theta = jax.jit(model.init)(KEY, tokens)
    jaxml.assert_gradient(lambda p: cross_entropy(model.apply(p, tokens)), theta=theta)


def test_an_equinox_model_with_functions_and_a_dropout_rate_among_its_leaves():
    model = eqx.nn.GRUCell(8, 6, key=KEY), eqx.nn.Dropout(0.3), eqx.nn.MLP(6, 10, 8, 1, key=KEY)

    @eqx.filter_jit
    def J(model, X):
        cell, dropout, head = model

        def scores(image, key):
            rows = image.reshape(8, 8)
            state, _ = jax.lax.scan(lambda h, row: (cell(row, h), None), jnp.zeros(6), rows)
            return head(dropout(state, key=key))

        return cross_entropy(jax.vmap(scores)(X, jax.random.split(KEY, len(X))))

    check = jaxml.check_gradient(J, theta=model, args=(X,))
    expected = [np.ravel(leaf) for leaf in jax.tree.leaves(eqx.filter_grad(J)(model, X))]
    assert check.status == "passed" and check.names[0] == "theta[0].weight_ih[0, 0]"
    np.testing.assert_allclose(check.autodiff, np.concatenate(expected), atol=1e-6)
    with pytest.raises(ValueError, match="theta="):
        jaxml.check_gradient(J, model[2])


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float64])
def test_any_precision(dtype):
    jaxml.assert_gradient(lambda p: mlp(p, jax.nn.gelu), theta=layers(64, 4, 10, dtype=dtype))


def test_a_rule_whose_constant_was_rounded_to_half_precision_is_not_accused():
    ninth = jax.custom_jvp(lambda t: t / 9)
    ninth.defjvp(lambda t, dt: (t[0] / 9, dt[0] * float(1 / np.sqrt(81))))
    check = jaxml.check_gradient(lambda t: ninth(t.astype(jnp.bfloat16)), theta=[1.0])
    assert check.status == "inconclusive" and "half precision" in str(check)


def test_second_derivatives_of_a_network():
    jaxml.assert_gradient(mlp, theta=layers(64, 12, 10), order=2)


def test_a_large_network_takes_two_programs_and_few_evaluations(compilations):
    calls = []

    def J(layers):
        jax.debug.callback(lambda: calls.append(1))
        return mlp(layers)

    check = jaxml.check_gradient(J, theta=layers(64, 256, 256, 10))
    assert check.status == "passed" and len(check.names) == 85_002
    assert len(compilations) == 2 and 0 < len(calls) < 600
    assert "directions" in str(check) and len(str(check).splitlines()) == 9


def test_a_tenth_of_a_percent_in_one_layer_is_located():
    check = jaxml.check_gradient(mlp_with_fault(lambda g: 1.001 * g), theta=layers(64, 40, 40, 10))
    assert [leaf.name for leaf in check.leaves if leaf.status != "passed"] == ["theta[1]['w']"]
    assert len(check.wrong) == 100 and "More may be wrong" in str(check)
    np.testing.assert_allclose((check.autodiff / check.numeric)[check.wrong], 1.001, 1e-5)


@settings(max_examples=6)
@given(st.sets(st.integers(0, 29_999), min_size=1, max_size=12), st.integers(0, 99))
def test_exactly_the_wrong_entries_are_named(entries, seed):
    faulty = with_backward(lambda g: g.at[np.array(list(entries))].multiply(1.01))
    theta = np.random.default_rng(seed).normal(size=30_000).astype(np.float32)
    check = jaxml.check_gradient(lambda t: jnp.tanh(faulty(t)).mean(), theta=theta, seed=seed)
    assert check.wrong.tolist() == sorted(entries)


@pytest.mark.parametrize("rule", [jnp.transpose, jnp.zeros_like, jnp.abs, lambda g: g * jnp.nan])
def test_gross_faults_stay_in_their_leaf(rule):
    check = jaxml.check_gradient(mlp_with_fault(rule), theta=layers(64, 12, 12, 10))
    assert [leaf.name for leaf in check.leaves if leaf.wrong] == ["theta[1]['w']"]


@pytest.mark.parametrize("stays_in_float32", [False, True])
def test_a_formula_written_in_jax(stays_in_float32):
    gradient, theta = jax.jit(jax.grad(mlp)), layers(64, 12, 10)

    def formula(layers, factor=1.0):
        if stays_in_float32:
            layers = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), layers)
        first, last = gradient(layers)
        return [first, last | {"b": last["b"] * factor}]

    assert jaxml.check_gradient(mlp, formula, theta).status == "passed"
    check = jaxml.check_gradient(mlp, lambda p: formula(p, 1.001), theta)
    assert {check.names[j][:13] for j in check.wrong} == {"theta[1]['b']"}


def test_one_kink_among_many_entries_is_named_and_no_formula_is_blamed_for_it():
    theta = np.linspace(1, 2, 3000)
    theta[77] = 0
    check = jaxml.check_gradient(lambda t: abs(t).sum(), lambda t: np.where(t > 0, 1, -1.0), theta)
    assert check.status == "inconclusive"
    assert "theta[77] cannot be judged: J has a kink" in str(check)


def test_a_minimum_of_many_entries_proves_nothing():
    check = jaxml.check_gradient(lambda t: ((t - 1) ** 2).sum(), lambda t: t - 1, np.ones(3000))
    assert check.status == "inconclusive"


def test_an_operation_that_cannot_be_widened_is_named():
    @jax.custom_jvp
    def sine(t):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(t.shape, t.dtype), t)

    sine.defjvp(lambda t, dt: (sine(t[0]), jnp.cos(t[0]) * dt[0]))
    check = jaxml.check_gradient(sine, theta=np.float32([0.3, 1]))
    assert check.status == "inconclusive" and "pure_callback" in str(check)
    assert jaxml.check_gradient(sine, theta=np.float64([0.3, 1])).status == "passed"


def test_special_functions_are_judged_though_jax_casts_bits_inside_some():
    def J(t):
        return jnp.sum(jax.nn.gelu(t, approximate=False) + jnp.copysign(t**2, t))

    theta, faulty = np.float32([0.3, -1.4, 2]), with_backward(lambda g: g.at[1].multiply(1.001))
    assert jaxml.check_gradient(jax.scipy.special.log_ndtr, theta=theta).status == "passed"
    assert jaxml.check_gradient(J, theta=theta).status == "passed"
    assert jaxml.check_gradient(lambda t: J(faulty(t)), theta=theta).wrong.tolist() == [1]


def test_rounding_through_a_bit_cast_is_named():
    @jax.custom_jvp
    def truncated(t):
        bits = jax.lax.bitcast_convert_type(t, jnp.int32)
        return jax.lax.bitcast_convert_type(bits & -256, jnp.float32)

    truncated.defjvp(lambda t, dt: (truncated(t[0]), dt[0]))
    check = jaxml.check_gradient(lambda t: jnp.sin(truncated(t)), theta=np.float32([0.3, 1.1]))
    assert check.status == "inconclusive" and "bitcast_convert_type" in str(check)


def test_faults_are_located_where_the_terms_of_J_cancel():
    """J is next to zero, so its own size says nothing of how much it is rounded."""
    entries = list(range(500, 40_000, 1999))
    faulty = with_backward(lambda g: g.at[np.array(entries)].multiply(1.005))
    theta = np.linspace(-1.3, 1.3, 40_000)
    check = jaxml.check_gradient(lambda t: jnp.tanh(faulty(t)).sum(), theta=theta)
    assert check.wrong.tolist() == entries
