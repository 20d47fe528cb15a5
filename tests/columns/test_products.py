"""Which terms there are, against statsmodels' formulas and products written out by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxml
from jaxml.columns.features import Features
from jaxml.columns.frames import describe


def shops(rows=150):
    random = np.random.default_rng(3)
    return pd.DataFrame(
        {
            "area": random.uniform(20, 90, rows),
            "town": random.choice(["Ely", "Rye", "Wye"], rows),
            "open": random.integers(0, 2, rows),
            "kind": random.choice(["cafe", "inn"], rows),
            "sales": random.normal(size=rows),
        }
    )


def features_of(X, degree=1, intercept=True, interactions=None):
    columns = describe(X, find_binary=True)
    return Features.learn(columns.encode(X), columns, degree, intercept, interactions)


@pytest.mark.parametrize(
    "options, formula",
    [
        ({"degree": 2}, "(area + town + open + kind) ** 2 + I(area ** 2)"),
        ({"interactions": [("town", "area")]}, "area * town + open + kind"),
        ({"interactions": [("area", "town", "kind")]}, "area * town * kind + open"),
        ({"interactions": [("open", "kind"), ("kind", "open")]}, "area + town + open * kind"),
    ],
)
def test_coefficients_and_errors_are_those_of_the_formula(options, formula):
    table = shops()
    J = jaxml.linear(table.drop(columns="sales"), table.sales, **options)
    peer = smf.ols(f"sales ~ {formula}", table).fit()
    assert_allclose(np.sort(jaxml.fit(J).coefficients), np.sort(peer.params), rtol=1e-7)
    assert_allclose(np.sort(jaxml.standard_errors(J)), np.sort(peer.bse), rtol=1e-7)


@given(st.integers(1, 3), st.booleans(), st.sampled_from([None, [("area", "town", "open")]]))
def test_the_basis_spans_the_raw_terms(degree, intercept, interactions):
    X = shops(30).drop(columns="sales")
    features = features_of(X, degree, intercept, interactions)
    values = features.columns.encode(X)
    raw = np.column_stack([values[:, list(term)].prod(1) for term in features.terms])
    coefficients = np.random.default_rng(0).normal(size=raw.shape[1])
    beta = features.from_raw()(coefficients)
    assert_allclose(features.expand(values) @ beta, raw @ coefficients, rtol=1e-9)
    assert_allclose(features.to_raw()(beta), coefficients, atol=1e-6)


def test_one_rare_value_gives_a_column_its_square():
    x = np.arange(5000.0) % 2
    assert jaxml.linear(x, x, degree=2).names == ("intercept", "x1")
    x[4002] = 2
    assert jaxml.linear(x, x, degree=2).names == ("intercept", "x1", "x1^2")
    assert jaxml.linear(x, x, degree=2, weights=x < 2).names == ("intercept", "x1")


def test_an_array_names_its_columns_by_number_or_name():
    X = np.random.default_rng(0).normal(size=(9, 3))
    assert features_of(X, interactions=[(0, 2), ("x2", "x3")]).names[-2:] == ("x1*x3", "x2*x3")


def test_relearning_keeps_the_terms():
    features = features_of(shops().drop(columns="sales"), 2)
    other = features.relearn(np.full((3, 5), 7.0))
    assert other.names == features.names and (other.centre == 7).all()


def test_a_group_that_is_fitted_alone_keeps_the_terms():
    group = np.repeat([0, 1], 40)
    random = np.random.default_rng(0)
    X = {"t": 1e9 * group + random.uniform(0, 1, 80), "on": np.arange(80) % 2}
    y = 2 * X["on"] + random.normal(0, 0.1, 80)
    fits = jaxml.fit_groups(jaxml.linear(X, y, degree=2), group)
    alone = jaxml.fit(jaxml.linear({name: v[40:] for name, v in X.items()}, y[40:], degree=2))
    assert_allclose(fits.coefficients[1], alone.coefficients, rtol=1e-6)


def test_no_two_terms_share_a_name():
    numbers = [1.0, 2, 4]
    X = {"a": numbers, "a^2": numbers, "t": list("xyx"), "t=y": numbers, "intercept": numbers}
    names = features_of(X, 2).names
    assert names[:7] == ("(intercept)", "a", "a^2", "(t=y)", "t=y", "intercept", "(a^2)")
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    "interactions, message",
    [
        (("area", "town"), "list of pairs"),
        (3, "list of pairs"),
        ([("area",)], "list of pairs"),
        ([("area", "size")], "'size', but X's columns are 'area'"),
        ([("area", "area")], "twice"),
    ],
)
def test_bad_interactions_are_named(interactions, message):
    with pytest.raises(ValueError, match=message):
        features_of(shops(), interactions=interactions)


def test_too_many_products_are_refused():
    X = {name: pd.Categorical(np.arange(500)) for name in "abc"}
    with pytest.raises(ValueError, match="interactions on 1497 columns.*10,000"):
        features_of(X, interactions=[("a", "b", "c")])
