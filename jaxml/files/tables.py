"""CSV, TSV and Parquet files for the command line. Data rows in messages count from 1."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from jaxml.columns import inputs, spellings
from jaxml.columns.frames import MAX_LEVELS, Columns, Text, quoted
from jaxml.files import cells, sheets
from jaxml.files.cells import Column
from jaxml.files.sheets import Sheet, count, key

UNNAMED = r"|Unnamed: \d+|\.\.\.\d+|__index_level_\d+__"  # as pandas and R call such a column


@dataclass(frozen=True, eq=False)
class Table:
    """The part of a file that is used. `X` goes wherever a data frame does."""

    X: dict[str, np.ndarray | Text]
    target: str | None  # as the file spells it
    y: np.ndarray | None
    kept: np.ndarray  # marks, among the file's data rows, those in X
    notes: list[str]  # what was left out or interpreted, a line each

    def __len__(self) -> int:
        return int(self.kept.sum())


def read(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    features: Sequence[str] | None = None,
    columns: Columns | None = None,
    drop_missing: bool = False,
    text: Sequence[str] = (),
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read `target` and `features` (by default the other columns), or a model's `columns`.

    `text` names columns that hold categories, whatever they look like. `decimal` ("." or ",")
    and `dates` ("dmy", "mdy" or "ymd") settle what the file leaves ambiguous. Every fault,
    a file that cannot be opened included, is a ValueError that starts with the path.
    """
    inputs.choice("decimal", decimal, (None, ".", ","))
    inputs.choice("dates", dates, (None, *spellings.ORDERS))
    expected = [*(columns.names if columns else features or ()), *filter(None, [target])]
    if columns:
        text = [n for n, kind in zip(columns.names, columns.kinds, strict=False) if kind == "text"]
    try:
        with sheets.opened(Path(path), expected, text, decimal, encoding) as sheet:
            if not sheet.fetch("SELECT count(*) FROM cells")[0][0]:
                raise ValueError("it has a header but no rows")
            if columns and sheet.empty:
                sheet.notes.append(f"No predictions for {count(sheet.empty, 'empty row')}.")
            found = _find(sheet, target) if target is not None else None
            chosen = _for_model(sheet, columns) if columns else _choose(sheet, features, found)
            optional = set() if columns or features is not None else set(chosen)
            if found is not None:
                chosen[target := sheet.names[found]] = found
            as_text, used = {_find(sheet, name) for name in text}, {}
            for name, j in chosen.items():
                kind = "text" if j in as_text else _kind(columns, name)
                column = cells.read(sheet, j, kind, decimal, dates)
                if useless := _useless(column, name in optional and j not in as_text):
                    if name not in optional:
                        raise ValueError(f"column {name!r} {useless}")
                    sheet.notes.append(f"Left out column {name!r}: it {useless}.")
                else:
                    used[name] = column
        return _table(sheet, used, target, columns, drop_missing)
    except OSError as error:
        raise ValueError(f"{os.fspath(path)}: {error.strerror or error}") from None
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _find(sheet: Sheet, name: str) -> int:
    exact = [j for j, other in enumerate(sheet.names) if other == sheets.tidy(name)]
    found = exact or [j for j, other in enumerate(sheet.names) if key(other) == key(name)]
    if len(found) > 1:
        raise ValueError(f"it has {len(found)} columns named {name!r}; rename all but one")
    if not found:
        names = quoted(filter(None, sheet.names))
        raise ValueError(f"it has no column {name!r}; its columns are {names}")
    return found[0]


def _choose(sheet: Sheet, features: Sequence[str] | None, target: int | None) -> dict[str, int]:
    """The position of each feature, under the file's name for it."""
    if features is None:
        features = []
        for j, name in enumerate(sheet.names):
            filled = f"SELECT count(*) FROM cells WHERE trim(c{j}::VARCHAR) <> ''"
            if j == target:
                continue
            if not re.fullmatch(UNNAMED, name):
                features.append(name)
            elif sheet.fetch(filled)[0][0]:
                sheet.notes.append(f"Left out column {j + 1}: it is unnamed, as row numbers are.")
    found = [_find(sheet, name) for name in features]
    if target is not None and target in found:
        raise ValueError(f"{sheet.names[target]!r} is the target, so it cannot be a feature too")
    return {sheet.names[j]: j for j in found}


def _for_model(sheet: Sheet, columns: Columns) -> dict[str, int]:
    """The position of each of a model's columns, under the model's name for it."""
    known = set(map(key, sheet.names))
    missing = [name for name in columns.names if key(name) not in known]
    if not missing:
        return {name: _find(sheet, name) for name in columns.names}
    named = [j for j, name in enumerate(sheet.names) if not re.fullmatch(UNNAMED, name)]
    names = quoted(sheet.names[j] for j in named)
    if columns.kinds:
        raise ValueError(f"it lacks the model's {quoted(missing)}; its columns are {names}")
    if len(named) != len(columns.names):
        raise ValueError(
            f"the model was fitted on {count(len(columns.names), 'column')} without names, so the"
            f" file must hold just those, in order; its columns are {names}"
        )
    sheet.notes.append(f"The model's columns have no names; took {names} in that order.")
    return dict(zip(columns.names, named, strict=True))


def _kind(columns: Columns | None, name: str) -> str | None:
    if columns is None or name not in columns.names:
        return None
    return columns.kinds[columns.names.index(name)] if columns.kinds else "number"


def _useless(column: Column | None, optional: bool) -> str:
    """Why a column cannot be a feature, if that is so."""
    if column is None:
        return "holds lists, records or bytes"
    if optional and column.missing.all():
        return "has no values"
    if optional and column.kind == "text":
        counts = np.bincount(column.values[~column.missing])
        if counts.max() == 1 and counts.sum() > 1:
            return "is text that differs in every row"
    return ""


def _table(
    sheet: Sheet,
    used: dict[str, Column],
    target: str | None,
    columns: Columns | None,
    drop_missing: bool,
) -> Table:
    if not set(used) - {target}:
        raise ValueError(" ".join(["it has no columns to use as features.", *sheet.notes]))
    kept = np.ones(len(next(iter(used.values())).values), bool)
    for n in (1, 2, 3) if columns is None else ():  # means or the like may follow the sums
        if _holds_sums(list(used.values()), len(kept) - n):
            kept[-n:] = False
            below = f", and {count(n - 1, 'row')} below it" * (n > 1)
            sheet.notes.append(
                f"Left out data row {len(kept) - n + 1} as a totals row{below}:"
                " it holds the column sums."
            )
            break
    gaps = {f"column {name!r} has no value in": column for name, column in used.items()}
    if sheet.short is not None:
        gaps = {"the header has more cells than": Column("", kept, sheet.short)} | gaps
    rows = int(kept.sum())
    for fault, column in gaps.items():
        if (bad := column.missing & kept).any() and not drop_missing:
            row, cell = int(bad.argmax()), column.gap
            raise ValueError(
                f"{fault} data row {row + 1}{f' (it holds {cell!r})' * bool(cell)}; fill in what"
                " is missing, or leave out incomplete rows with --drop-missing"
            )
        kept = kept & ~bad
    if not kept.any():
        raise ValueError("every row has a missing value; leave out the emptiest columns")
    if dropped := rows - int(kept.sum()):
        sheet.notes.append(f"Dropped {count(dropped, 'incomplete row')} of {rows:,}.")
    X = {name: _values(name, column, kept, columns) for name, column in used.items()}
    y = None if target is None else _labels(X.pop(target))
    return Table(X, target, y, kept, sheet.notes)


def _holds_sums(columns: list[Column], row: int) -> bool:
    """Whether the row adds up those above it in a way that cannot be chance."""
    if row < (2 if row == len(columns[0].values) - 1 else 5):
        return False
    sums = others = 0
    for column in columns:
        if column.kind != "number" or not np.isfinite(cell := column.values[row]):
            continue
        above = column.values[:row]
        above = np.nan_to_num(above) if column.missing.any() else above
        total = above.sum()
        if not abs(cell - total) <= 1e-3 * abs(cell):
            others += not abs(cell - total / row) <= 1e-2 * abs(cell)  # as a mean may be there
        elif np.count_nonzero(above) > 1 and cell not in above:  # ±1 often adds up to ±1
            # A rounded sum counts too, but not in a series that doubles, which nearly is one.
            exact, towers = abs(cell - total) <= 1e-12 * abs(cell), abs(cell) / abs(above).max()
            if exact and towers > 5:
                return True
            matches = exact or towers > 2.01
            sums, others = sums + matches, others + (not matches)
    if row >= 10 or any(column.missing[row] for column in columns):
        return sums >= max(others, 1)
    return sums > max(others, 1)


def _values(
    name: str, column: Column, kept: np.ndarray, columns: Columns | None
) -> np.ndarray | Text:
    values = column.values if kept.all() else column.values[kept]

    def place(bad: np.ndarray) -> str:
        return f"in data row {np.flatnonzero(kept)[bad.argmax()] + 1}"

    if column.kind != "text":
        if (bad := np.isinf(values)).any():
            raise ValueError(f"column {name!r} holds infinity {place(bad)}")
        if column.kind == "date":
            return values.astype(np.int64).view("M8[us]")
        return values.astype(bool) if column.kind == "boolean" else values
    levels = column.levels
    if columns is None:
        if np.count_nonzero(np.bincount(values)) > MAX_LEVELS:
            raise ValueError(
                f"column {name!r} is text with more than {MAX_LEVELS:,} different values, such as"
                f" {levels[values[0]]!r}; name the columns to use with --features"
            )
        return Text(levels, values)
    known = columns.levels[columns.names.index(name)]
    spelt = {sheets.tidy(level): level for level in known} | {level: level for level in known}
    levels = [spelt.get(level, spelt.get(sheets.tidy(level))) for level in levels]
    if (bad := np.array([level is None for level in levels])[values]).any():
        raise ValueError(
            f"column {name!r} holds {column.levels[values[bad.argmax()]]!r} {place(bad)},"
            f" a level that the model was not fitted on; it knows {quoted(known)}"
        )
    return Text(levels, values)


def _labels(values: np.ndarray | Text) -> np.ndarray:
    """A target in the form it was written in, so that classes come back as 0 and 1, not 0.0."""
    if isinstance(values, Text):
        return np.array(values.levels)[values.codes]
    whole = values.dtype.kind == "f" and abs(values).max() < 2**53
    return values.astype(np.int64) if whole and (values == np.rint(values)).all() else values


def write_csv(columns: Mapping[str, Any], stream: TextIO) -> None:
    """Write columns of equal length. Floats read back exactly, and no text can run as a formula."""
    arrays = [np.asarray(column) for column in columns.values()]
    stream.write(",".join(map(_field, columns)) + "\n")
    for start in range(0, len(arrays[0]), 2**16):
        fields = [_fields(array[start : start + 2**16]) for array in arrays]
        stream.write("\n".join(map(",".join, zip(*fields, strict=True))) + "\n")


def _fields(values: np.ndarray) -> list[str]:
    items = values.tolist()
    if values.dtype.kind in "iuf":
        return list(map(repr, items))
    return list(map({item: _field(item) for item in set(items)}.__getitem__, items))


def _field(value: Any) -> str:
    text = str(value)
    if re.match(r"[\t\r]|\s*[-=+@＝＋－＠]", text) and not spellings.plain(".").fullmatch(text):
        text = "'" + text  # how a spreadsheet is told that a cell is text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]|^$', text) else text
