"""Data frames against matrices written out by hand and against pandas' own dummies."""

import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxml.columns import inputs
from jaxml.columns.frames import describe, merge

PEOPLE = {"age": [30, 40, 50, 60], "plan": ["pro", "basic", "plus", "pro"]}
ENCODED = [[30, 0, 1], [40, 0, 0], [50, 1, 0], [60, 0, 1]]
every_frame = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])


def encode(X, present=None):
    columns = describe(X, present)
    return inputs.finite("X", columns.encode(X, present), columns.encoded)


@every_frame
def test_text_becomes_a_term_for_each_level_but_the_first(frame):
    columns = describe(frame(PEOPLE))
    assert columns.encoded == ("age", "plan=plus", "plan=pro")
    assert_array_equal(columns.encode(frame(PEOPLE)), ENCODED)
    assert {columns} == {pickle.loads(pickle.dumps(columns)), describe(PEOPLE)}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.text("abÉ =", max_size=2), max_size=15), st.sampled_from([pd, pl]))
def test_levels_agree_with_get_dummies(cells, library):
    table = {"x": np.arange(len(cells) + 1.0), "t": [*cells, "a"]}
    expected = pd.get_dummies(pd.DataFrame(table), drop_first=True, prefix_sep="=")
    assert describe(library.DataFrame(table)).encoded == tuple(expected.columns)
    assert_array_equal(encode(library.DataFrame(table)), expected.to_numpy(float))


@every_frame
def test_columns_are_matched_by_name(frame):
    columns = describe(frame(PEOPLE))
    shuffled = frame({"plan": ["plus"], "note": [None], "age": [7]})
    assert_array_equal(columns.encode(shuffled), [[7, 1, 0]])
    floats = describe(frame({"a": [1.0], "b": [2.0]}))
    assert_array_equal(floats.encode(frame({"b": [4.0], "a": [3.0]})), [[3, 4]])


@every_frame
@pytest.mark.parametrize(
    "table, message",
    [
        ({"plan": ["pro"]}, "lacks the model's 'age'"),
        ({"age": [1, 2], "plan": ["pro", "gold"]}, "'gold' in row 1, column 'plan'"),
        ({"age": [1, 2], "plan": ["pro", None]}, "missing value.* row 1, column 'plan'"),
        ({"age": ["1", "old"], "plan": ["pro"] * 2}, "'age' holds text .'old' in row 1"),
        ({"age": [1], "plan": [2]}, "'plan' holds numbers"),
        ({"age": [dt.date(2024, 1, 1)], "plan": ["pro"]}, "'age' holds dates"),
    ],
)
def test_new_rows_that_do_not_fit_are_refused(frame, table, message):
    with pytest.raises(ValueError, match=message):
        describe(PEOPLE).encode(frame(table))


def test_arrays_go_by_position():
    columns = describe(PEOPLE)
    assert_array_equal(columns.encode([[7, "plus"]]), [[7, 1, 0]])
    assert_array_equal(columns.encode(np.array(ENCODED)), ENCODED)
    plain = describe(np.ones((3, 2)))
    assert_array_equal(plain.encode(pl.DataFrame({"x2": [1], "x1": [2.5]})), [[1, 2.5]])
    with pytest.raises(ValueError, match="'x2' holds text"):
        plain.encode(PEOPLE)
    with pytest.raises(ValueError, match="single row"):
        columns.encode([7, "plus"])
    with pytest.raises(ValueError, match="levels or its 0/1 terms"):
        describe(pd.Series([1, 2], dtype="category")).encode([[1]])


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_series_is_one_column(series):
    named = describe(series([1.0, 2.0]).rename("area"))
    assert named.names == ("area",)
    assert describe(series([1, 2])) == describe([1, 2])
    assert_array_equal(named.encode(series([3.0])), [[3]])
    assert_array_equal(encode(series(["b", "a"])), [[1], [0]])
    with pytest.raises(ValueError, match="lacks the model's 'area'"):
        named.encode(series([3.0]).rename("price"))


MOMENT = dt.datetime(2024, 3, 1, 12, 0, 0, 123000, dt.UTC)
NUMBERS = [
    (pd.Series([True]), 1),
    (pd.Series([True], dtype="boolean"), 1),
    (pd.Series([3], dtype="Int64"), 3),
    (pd.Series([1.5], dtype="Float64"), 1.5),
    (pd.Series([1.5], dtype="float64[pyarrow]"), 1.5),
    (pd.Series([3], dtype=object), 3),
    (pd.Series([Decimal("1.25")]), 1.25),
    (pd.Series([dt.timedelta(minutes=2)]), 120),
    (pd.Series([dt.date(1970, 1, 3)]), 172800),
    (pd.Series([dt.date(1970, 1, 3)], dtype="date32[pyarrow]"), 172800),
    (pd.Series([MOMENT], dtype=object), MOMENT.timestamp()),
    (pd.Series([MOMENT]).dt.as_unit("ns").dt.tz_convert("Asia/Tokyo"), MOMENT.timestamp()),
    (pd.Series([MOMENT]).dt.as_unit("ms").dt.tz_localize(None), MOMENT.timestamp()),
    (pl.Series([True]), 1),
    (pl.Series([3], dtype=pl.Int128), 3),
    (pl.Series([Decimal("1.25")]), 1.25),
    (pl.Series([dt.timedelta(minutes=2)]), 120),
    (pl.Series([dt.date(1970, 1, 3)]), 172800),
    (pl.Series([MOMENT]).dt.convert_time_zone("Asia/Tokyo"), MOMENT.timestamp()),
]


@pytest.mark.parametrize("series, value", NUMBERS, ids=[str(s.dtype) for s, _ in NUMBERS])
def test_what_counts_as_a_number(series, value):
    if isinstance(series, pd.Series):
        whole, holed = series.to_frame("v"), series.reindex([0, 1]).to_frame("v")
    else:
        whole, holed = series.to_frame("v"), series.extend_constant(None, 1).to_frame("v")
    assert_array_equal(encode(whole), [[value]])
    with pytest.raises(ValueError, match="missing value.* row 1, column 'v'"):
        encode(holed)


def test_categories_are_the_observed_ones_in_their_declared_order():
    sizes = pd.Categorical([10, 2, 30], categories=[99, 30, 10, 2])
    columns = describe(pd.DataFrame({"size": sizes}))
    assert columns.encoded == ("size=10", "size=2")
    assert_array_equal(columns.encode(pd.DataFrame({"size": [30.0, 2.0]})), [[0, 0], [0, 1]])
    grades = pl.Series("g", ["c", "b"], pl.Enum(["c", "a", "b"]))
    assert describe(grades).encoded == ("g=b",)
    assert describe({"size": sizes}) == columns  # a dict may hold one too
    assert describe(pl.Series("g", ["c", "b"], pl.Categorical)).encoded == ("g=c",)  # no order


@every_frame
def test_absent_rows_have_no_levels(frame):
    X, present = frame({"t": ["a", "b", None, "c"]}), np.array([False, True, False, True])
    assert describe(X, present).encoded == ("t=c",)
    assert_array_equal(encode(X, present), [[0], [0], [0], [1]])


def test_hosts_pool_their_levels():
    parts = [describe({"t": cells, "x": [1, 2]}) for cells in (["c", "c"], ["b", "a"])]
    assert merge(parts).encoded == ("t=b", "t=c", "x")
    assert merge([describe(np.ones(3))] * 2) == describe(np.ones(3))
    with pytest.raises(ValueError, match="same columns"):
        merge([parts[0], describe({"t": [1], "x": [1]})])


@pytest.mark.parametrize(
    "X, message",
    [
        (pd.DataFrame({"a": [1, 2, "about 3"]}), "'about 3' in row 2, column 'a'"),
        (pl.DataFrame({"a": ["1", "?", "?", "?", "2"]}), "'\\?' in row 1, column 'a'"),
        (pd.DataFrame({"a": ["1.5", "2"]}), "numbers as text"),
        (pd.DataFrame({"a": ["2", "1,5", "1,5"]}), "numbers as text, such as '1,5'"),
        (pl.DataFrame({"a": ["$300", "$1,200"]}), "numbers as text"),
        (pd.DataFrame({"a": ["2024-01-05", "2024-01-06"] * 2}), "dates or numbers as text"),
        (pd.DataFrame({"a": [f"n{i}" for i in range(50)]}), "like an ID"),
        (
            pd.DataFrame({"a": [f"n{i % 1900}" for i in range(2000)]}),
            "nearly every row, like an ID",
        ),
        (pd.DataFrame({"a": [*map(str, range(12_000)), "?"] * 2}), "'\\?' in row 12000"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "more than one column named '1'"),
        (pd.DataFrame({"a": [[1], [2, 3]]}), "lists"),
        (pd.DataFrame({"a": [1j]}), "1j"),
        (pd.DataFrame({"a": ["same", "same"]}), "one level"),
        (pd.DataFrame({"a": []}), "no rows"),
        (pl.DataFrame({"a": []}, {"a": pl.String}), "no rows"),
        (pl.DataFrame({"a": [None, None]}, {"a": pl.String}), "NaN .* in row 0, column 'a'"),
        (pl.DataFrame({"a": ["x", None]}, {"a": pl.Categorical}), "NaN .* in row 1, column 'a'"),
        (pl.DataFrame({"a": ["x", None]}, {"a": pl.Enum(["x"])}), "NaN .* in row 1, column 'a'"),
        (pd.DataFrame({"a": ["x", None]}, dtype="string"), "NaN .* in row 1, column 'a'"),
        (pd.DataFrame(), "no columns"),
        (pl.LazyFrame({"a": [1]}), "collect"),
        ({"a": [1], "b": [1, 2]}, "different lengths"),
    ],
)
def test_refusals(X, message):
    with pytest.raises(ValueError, match=message):
        encode(X)


def test_labels_need_not_be_text():
    X = pd.DataFrame({1: [5, 6], 0: ["a", "b"], ("p", "q"): [1.5, 2.5]})
    assert describe(X).encoded == ("1", "0=b", "('p', 'q')")
    assert_array_equal(encode(X), [[5, 0, 1.5], [6, 1, 2.5]])


def test_a_frame_of_floats_is_not_copied():
    X = pd.DataFrame(np.ones((5, 3)))
    assert np.shares_memory(encode(X), X.to_numpy())


def test_neither_pyarrow_nor_jax_is_needed():
    code = f"""
import sys
sys.modules["pyarrow"] = sys.modules["jax"] = None
from jaxml.columns import frames
from jaxml.results import storage
frames.describe([[1.0]]), frames.describe({PEOPLE})
assert not {{"narwhals", "duckdb"}} & set(sys.modules)
import pandas, polars
for X in pandas.DataFrame({PEOPLE}), polars.DataFrame({PEOPLE}):
    assert frames.describe(X).encode(X).tolist() == {ENCODED}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
