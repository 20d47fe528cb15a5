"""The columns of X: their names, and how they become numbers.

X is an array, a pandas or Polars frame or series, or a dict of columns. Rows count from 0.
"""

import datetime
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from jaxml.columns import inputs, spellings

MAX_LEVELS = 1000  # of one text column: each costs a whole column of floats
KINDS = {"number": "numbers", "date": "dates", "text": "text"}
REAL = (Real, Decimal, np.bool_)


@dataclass(frozen=True, eq=False)
class Text:
    """A column of text or categories: row i holds levels[codes[i]], and None is missing."""

    levels: Sequence[Any]
    codes: np.ndarray
    declared: bool = True  # as categories, so what they look like is not questioned

    def __len__(self) -> int:
        return len(self.codes)


@dataclass(frozen=True)
class Columns:
    """What was learnt about X's columns. Hashable, and holds no rows."""

    names: tuple[str, ...]
    kinds: tuple[str, ...] = ()  # one of KINDS for each; none for an array, which goes by position
    levels: tuple[tuple[str, ...], ...] = ()  # for each column, sorted; empty unless it is text

    @property
    def encoded(self) -> tuple[str, ...]:
        """The names of the numeric columns that `encode` gives."""
        if "text" not in self.kinds:
            return self.names
        return tuple(
            term
            for name, kind, levels in zip(self.names, self.kinds, self.levels, strict=True)
            for term in ([f"{name}={v}" for v in levels[1:]] if kind == "text" else [name])
        )

    def encode(self, X: Any, present: np.ndarray | None = None) -> np.ndarray:
        """X as a numeric matrix, a row for each of its rows. `present` marks those that count."""
        frame = _frame(X)
        if frame is None:
            return self._by_position(X, present)
        labels = _labels(frame)
        if self.kinds and list(labels) != [""]:
            if missing := [name for name in self.names if name not in labels]:
                raise ValueError(f"X lacks the model's {quoted(missing)}; it has {quoted(labels)}")
            used = [labels[name] for name in self.names]
        else:
            used = list(labels.values())
            self._check_width(len(used), len(self.names))
        if set(self.kinds) <= {"number"} and used == list(labels.values()) and _all_floats(frame):
            return inputs.matrix(frame.to_native().to_numpy())  # narwhals' to_numpy would copy
        return self._fill(_columns(frame, used), present)

    def _by_position(self, X: Any, present: np.ndarray | None) -> np.ndarray:
        if "text" in self.kinds:
            cells = inputs.array("X", X)
            width = cells.shape[1] if cells.ndim == 2 else 1
            if cells.dtype.kind not in "biuf" or width == len(self.names) != len(self.encoded):
                self._check_width(width, len(self.names))
                columns = np.array(X, object).reshape(len(cells), width).T
                return self._fill(list(map(_column, columns, self.names)), present)
            if width == len(self.names) and any(v and _numeric(v) for v in self.levels):
                raise ValueError(
                    "an array could hold this model's levels or its 0/1 terms; pass X"
                    " as a data frame"
                )
        values = inputs.matrix(X)
        self._check_width(values.shape[1], len(self.encoded))
        return values

    def _check_width(self, width: int, wanted: int) -> None:
        if width != wanted:
            names = f" ({quoted(self.names)})" if self.kinds else ""
            raise ValueError(
                f"X has {width} columns, but the model has {wanted}{names};"
                " write a single row as [[a, b, …]]"
            )

    def _fill(self, columns: list[np.ndarray | Text], present: np.ndarray | None) -> np.ndarray:
        rows = _rows(columns, present)
        if not self.encoded:
            raise ValueError(f"X has no columns that vary: {quoted(self.names)} has one level")
        out, at = np.zeros((len(self.encoded), rows)), 0
        for j, (name, column) in enumerate(zip(self.names, columns, strict=True)):
            found = _kind(column)
            kind = self.kinds[j] if self.kinds else "number" if found == "text" else found
            if kind == "text" and found == "number" and _numeric(self.levels[j]):
                column, found = _text(np.asarray(column).tolist(), True), "text"
            if isinstance(column, Text):
                _seen(name, column, present)
            if found != kind:
                example = f" ({_example(column)})" if isinstance(column, Text) else ""
                raise ValueError(
                    f"X's column {name!r} holds {KINDS[found]}{example},"
                    f" but the model was fitted on {KINDS[kind]}"
                )
            if isinstance(column, Text):
                codes = _recode(name, column, self.levels[j], present)
                (marked,) = np.nonzero(codes > 0)
                out[at + codes[marked] - 1, marked] = 1
                at += len(self.levels[j]) - 1
            else:
                # One unit for all dates, so that the same instant rounds to the same float.
                out[at] = inputs.numbers(
                    "X", column.astype("M8[us]") if found == "date" else column
                )
                at += 1
        return out.T


def describe(X: Any, present: np.ndarray | None = None) -> Columns:
    """The columns of X, as the rows marked `present` show them."""
    frame = _frame(X)
    if frame is None:
        return Columns(tuple(f"x{j + 1}" for j in range(inputs.matrix(X).shape[1])))
    labels = _labels(frame)
    if _all_floats(frame):
        kinds, levels = ("number",) * len(labels), ((),) * len(labels)
    else:
        columns = _columns(frame, labels.values())
        _rows(columns, present)
        kinds = tuple(map(_kind, columns))
        levels = tuple(_levels(n, c, present) for n, c in zip(labels, columns, strict=True))
    if list(labels) == [""]:  # a series with no name
        return Columns(("x1",), kinds, levels) if "text" in kinds else Columns(("x1",))
    return Columns(tuple(labels), kinds, levels)


def merge(parts: Sequence[Columns]) -> Columns:
    """One description from those of several hosts."""
    if len({(part.names, part.kinds) for part in parts}) > 1:
        raise ValueError("X must have the same columns in every process")
    first, each = parts[0], zip(*(part.levels for part in parts), strict=True)
    levels = (_ordered(n, set().union(*v)) for n, v in zip(first.names, each, strict=False))
    return Columns(first.names, first.kinds, tuple(levels))


def quoted(names: Iterable[Any], most: int = 30) -> str:
    """Names for a message."""
    names = list(names)
    return ", ".join(map(repr, names[:most])) + ", …" * (len(names) > most)


def mostly_numbers(number: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the distinct cells marked `number` are half of a column, by count or by variety."""
    return bool(number.any() and max(number.mean(), counts[number].sum() / counts.sum()) >= 0.5)


def _frame(X: Any) -> Any:
    """X as something with columns to look up by label, or None for an array."""
    if isinstance(X, Mapping):
        return X
    if isinstance(X, np.ndarray | list | tuple) or type(X).__module__.startswith("jax"):
        return None
    import narwhals as nw  # arrays should not wait for it

    try:
        frame = nw.from_native(X, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        _unique(X.columns)
        raise
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame; collect it first")
    if isinstance(frame, nw.Series):
        return {"" if frame.name is None else frame.name: frame}
    return frame if isinstance(frame, nw.DataFrame) else None


def _labels(frame: Any) -> dict[str, Any]:
    """Each column's label, which pandas allows to be anything, under its name."""
    labels = list(frame if isinstance(frame, Mapping) else frame.columns)
    if not labels:
        raise ValueError("X has no columns")
    _unique(labels)
    return {str(label): label for label in labels}


def _unique(labels: Iterable[Any]) -> None:
    if twice := [name for name, count in Counter(map(str, labels)).items() if count > 1]:
        raise ValueError(f"X has more than one column named {quoted(twice)}")


def _all_floats(frame: Any) -> bool:
    """Whether the frame's own to_numpy gives floats, which pandas' nullable types do not."""
    if isinstance(frame, Mapping):
        return False
    names = set(map(str, set(getattr(frame.to_native(), "dtypes", [None]))))
    pandas = frame.implementation.is_pandas()
    return names <= ({"float32", "float64"} if pandas else {"Float32", "Float64"})


def _rows(columns: list[np.ndarray | Text], present: np.ndarray | None) -> int:
    rows, *others = {len(column) for column in columns}
    if others:
        raise ValueError("X has columns of different lengths")
    if rows == 0:
        raise ValueError("X has no rows")
    if present is not None:
        inputs.per_row("weights", present, rows)
    return rows


def _columns(frame: Any, labels: Iterable[Any]) -> list[np.ndarray | Text]:
    get = frame.get if isinstance(frame, Mapping) else frame.get_column
    return [_column(get(label), label) for label in labels]


def _column(column: Any, label: Any) -> np.ndarray | Text:
    """One column as NumPy numbers, dates or durations, with NaN where missing, or as text."""
    if isinstance(column, Text):
        return column
    if hasattr(column, "to_numpy"):
        import narwhals as nw

        series = nw.from_native(column, series_only=True)
        if series.dtype in (nw.Categorical, nw.Enum):
            return _text(series.to_list(), True)
        wide = series.dtype in (nw.Decimal, nw.Int128, nw.UInt128)  # NumPy has no such types
        column = (series.cast(nw.Float64) if wide else series).to_numpy()
    values = np.atleast_1d(np.array(column, object) if isinstance(column, list) else column)
    where = f"X's column {str(label)!r}"
    values = inputs.per_row(where, inputs.array(where, values), None)
    if values.dtype.kind in "biufMm":
        return values
    cells = values.tolist()
    types = set(map(type, cells))
    if any(issubclass(t, str) for t in types):
        return _text(cells, False)
    if all(issubclass(t, REAL) for t in types):
        return values.astype(float)
    if not all(t.__hash__ for t in types):
        raise ValueError(f"{where} holds lists or records; give each part a column of its own")
    text = _text(cells, False)
    known = [level for level in text.levels if level is not None]
    for base, dtype in {datetime.date: "M8[us]", datetime.timedelta: "m8[us]"}.items():
        if known and all(isinstance(level, base) for level in known):
            return np.array(list(map(_naive, text.levels)), dtype)[text.codes]
    if all(isinstance(level, REAL) for level in known):
        return np.array(text.levels, float)[text.codes] if known else text
    odd = next((level for level in known if _number(level) is None), known[0])
    raise ValueError(f"{where} holds {odd!r}, which is not a number, a date or text")


def _naive(moment: Any) -> Any:
    aware = getattr(moment, "tzinfo", None)
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if aware else moment


def _text(cells: list[Any], declared: bool) -> Text:
    # dict and map run in C, and unlike np.unique they neither sort rows nor mind mixed types.
    index = dict.fromkeys(cells, 0)
    index.update(zip(list(index), range(len(index)), strict=True))
    codes = np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))
    # pandas' NA is known by its text: it has no truth value to compare with.
    levels = [None if v is None or repr(v) == "<NA>" or v != v else v for v in index]
    return Text(levels, codes, declared)


def _kind(column: np.ndarray | Text) -> str:
    return "text" if isinstance(column, Text) else "date" if column.dtype.kind == "M" else "number"


def _number(level: Any) -> float | None:
    try:
        value = float(level)
    except (TypeError, ValueError):
        return None
    return value if math.isfinite(value) and "_" not in str(level) else None


def _numeric(levels: Iterable[Any]) -> bool:
    return all(_number(level) is not None for level in levels)


def _first(column: Text, marked: Any, present: np.ndarray | None = None) -> tuple[Any, int]:
    """The first cell that holds a marked level, and its row."""
    row = int(np.argmax(np.asarray(marked)[column.codes] & (True if present is None else present)))
    return column.levels[column.codes[row]], row


def _example(column: Text) -> str:
    return "{!r} in row {}".format(*_first(column, [_number(v) is None for v in column.levels]))


def _seen(name: str, column: Text, present: np.ndarray | None) -> np.ndarray:
    """How often each level occurs in the rows that count, none of which may be missing."""
    codes = column.codes if present is None else column.codes[present]
    counts = np.bincount(codes, minlength=len(column.levels))
    missing = np.equal(np.fromiter(column.levels, object), None)  # pyright: ignore
    if counts[missing].any():
        row = _first(column, missing, present)[1]
        raise ValueError(f"X holds NaN (a missing value) in row {row}, column {name!r}")
    return counts


def _levels(name: str, column: np.ndarray | Text, present: np.ndarray | None) -> tuple[str, ...]:
    if not isinstance(column, Text):
        return ()
    counts = _seen(name, column, present)
    (seen,) = np.nonzero(counts)
    if not column.declared:
        fix = "convert the column, or make it categorical if these are categories"
        words = [str(column.levels[k]).strip() for k in seen[: 10 * MAX_LEVELS]]
        number = np.array([_number(w) is not None or spellings.is_value(w) for w in words], bool)
        if mostly_numbers(number, counts[seen[: len(number)]]):
            if not number.all():
                stray = np.isin(np.arange(len(counts)), seen[: len(number)][~number])
                cell, row = _first(column, stray, present)
                raise ValueError(
                    f"X holds {cell!r} in row {row}, column {name!r}, among numbers; {fix}"
                )
            if odd := [w for w in words if (value := _number(w)) is None or value % 1]:
                raise ValueError(
                    f"X's column {name!r} holds dates or numbers as text, such as {odd[0]!r}; {fix}"
                )
        if len(seen) == counts.sum() > 20:
            raise ValueError(f"X's column {name!r} differs in every row, like an ID; leave it out")
    return _ordered(name, {str(column.levels[k]) for k in seen[: 2 * MAX_LEVELS]})


def _ordered(name: str, levels: Collection[str]) -> tuple[str, ...]:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"X's column {name!r} has more than {MAX_LEVELS:,} levels, each of which would be a"
            " term; leave it out, or group the rare ones"
        )
    return tuple(sorted(sorted(levels), key=float if _numeric(levels) else str))


def _recode(
    name: str, column: Text, levels: tuple[str, ...], present: np.ndarray | None
) -> np.ndarray:
    """Each row's index among the model's levels; −1 for an unknown one in a row that is absent."""
    index: dict[Any, int] = {level: k for k, level in enumerate(levels)}
    if _numeric(levels):  # categories 1, 2, 3 may come back as 1.0, 2.0, 3.0
        index |= {float(level): k for k, level in enumerate(levels)}
    places = np.array([index.get(str(v), index.get(v, -1)) for v in column.levels])
    if _seen(name, column, present)[places < 0].any():
        cell, row = _first(column, places < 0, present)
        raise ValueError(
            f"X holds {cell!r} in row {row}, column {name!r}, a level that the model was not"
            f" fitted on; it knows {quoted(levels)}"
        )
    return places[column.codes]
