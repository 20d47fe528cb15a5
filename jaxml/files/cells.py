"""What one column of a file holds: numbers, dates or text.

Every way of reading is tried on the column's distinct cells. The one that reads most of them
wins; a cell that it cannot read, or a tie between two that disagree, is an error.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxml.columns import spellings
from jaxml.columns.frames import MAX_LEVELS, mostly_numbers, quoted
from jaxml.files.sheets import SUBTOTAL, TOTAL, Sheet

NUMERIC = r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL\([0-9,]+\)"
WAYS = {".": "number", ",": "number", "boolean": "boolean", "clock": "number"}
WAYS |= dict.fromkeys(spellings.ORDERS, "date")
GAP = spellings.among("lower(cell)", spellings.MISSING)


class Column(NamedTuple):
    kind: str  # "number", "boolean", "date" (microseconds since 1970) or "text"
    values: np.ndarray  # for text, each row's index in `levels`
    missing: np.ndarray
    gap: str = ""  # the first missing cell, as written
    levels: Sequence[str] = ()


def read(
    sheet: Sheet, j: int, kind: str | None, decimal: str | None, dates: str | None
) -> Column | None:
    """Column j; None if it holds lists or the like. `kind` insists on text or on values."""
    stored = sheet.types[j]
    if kind == "text" or stored in ("VARCHAR", "UUID") or stored.startswith("ENUM"):
        plain = _plain(sheet, j) if kind != "text" else None
        return plain or _written(sheet, j, kind, decimal, dates)
    if re.fullmatch(NUMERIC, stored) or stored in ("BOOLEAN", '"NULL"'):
        kind, value = "boolean" if stored == "BOOLEAN" else "number", f"c{j}"
    elif re.fullmatch("DATE|TIMESTAMP[A-Z_ ]*", stored):
        kind, value = "date", f"epoch_us(c{j})"
    elif stored in ("TIME", "INTERVAL"):
        kind, value = "number", f"epoch(c{j})"
    else:
        return None
    (values,) = sheet.fetch(f"SELECT coalesce({value}::DOUBLE, 'nan') FROM cells")
    return Column(kind, values, np.isnan(values))


def _plain(sheet: Sheet, j: int) -> Column | None:
    """The column, if it holds only bare numbers and gaps: far quicker than finding its levels."""
    if not (mark := sheet.usual_decimal) or not sheet.delimiter:
        return None
    for limit in ("LIMIT 20", ""):
        (values,) = sheet.per_row(
            f"SELECT CASE WHEN regexp_full_match(cell, '{spellings.plain(mark).pattern}')"
            f" THEN replace(cell, ',', '.')::DOUBLE WHEN {GAP} THEN 'nan' ELSE 'inf' END"
            f" FROM (SELECT rowid, trim(coalesce(c{j}, '')) AS cell FROM cells {limit})"
        )
        missing = np.isnan(values)
        if np.isinf(values).any() or missing.all():
            return None
        if not limit:
            query = f"SELECT coalesce(c{j}, '') FROM cells LIMIT 1 OFFSET {missing.argmax()}"
            return Column("number", values, missing, sheet.fetch(query)[0][0].strip())


def _written(
    sheet: Sheet, j: int, kind: str | None, decimal: str | None, dates: str | None
) -> Column:
    raw, name = f"coalesce(c{j}::VARCHAR, '')", sheet.names[j]
    sheet.db.execute(
        f"CREATE OR REPLACE TABLE levels AS SELECT raw, nfc_normalize({spellings.trimmed('raw')})"
        f" AS cell FROM (SELECT DISTINCT {raw} AS raw FROM cells)"
    )
    (codes,) = sheet.fetch(
        f"SELECT levels.rowid FROM cells JOIN levels ON {raw} = raw ORDER BY cells.rowid"
    )
    absent = spellings.among("cell", [""] if kind == "text" else spellings.MISSING_TEXT)
    levels, absent, unknown = sheet.per_row(f"SELECT cell, {absent}, {GAP} FROM levels")
    index = dict(zip(levels.tolist(), range(len(levels)), strict=True))  # "a" and "a " are one
    codes = np.fromiter(map(index.__getitem__, levels.tolist()), np.intp)[codes]
    counts = np.bincount(codes, minlength=len(levels))

    def first(marked: np.ndarray) -> tuple[str, int]:
        row = int(marked[codes].argmax())
        return f"column {name!r} holds {levels[codes[row]]!r} in data row {row + 1}", codes[row]

    text = Column("text", codes, absent[codes], levels[first(absent)[1]], levels.tolist())
    if kind == "text":
        return text
    readings = _readings(sheet, counts, decimal, dates)
    scores = {way: counts[~np.isnan(values)].sum() for way, (values, _) in readings.items()}
    best = [way for way in readings if scores[way] == max(scores.values())]
    way, *rivals = sorted(best, key=lambda way: way != sheet.usual_decimal) or ["."]
    values, unit = readings.get(way, (np.full(len(levels), np.nan), ""))
    valid = ~np.isnan(values)
    if kind is None and not mostly_numbers(valid[~unknown], counts[~unknown]):
        total, subtotal = sheet.per_row(
            f"SELECT regexp_full_match(cell, '{TOTAL}'), regexp_full_match(cell, '{SUBTOTAL}')"
            " FROM levels"
        )
        if (bad := subtotal | (total & (counts == 1))).any():
            raise ValueError(
                f"{first(bad)[0]}; remove totals from among the rows, or name the column in --text"
                " if this is a category"
            )
        if total.any():
            sheet.notes.append(f"Took a total for a category: {first(total)[0]} and others.")
        folded = {level.casefold(): level for level in sorted(levels[:MAX_LEVELS])}
        if twins := sorted({*levels[:MAX_LEVELS]} - {*folded.values()}):
            pair = quoted(sorted([twins[0], folded[twins[0].casefold()]]))
            sheet.notes.append(f"Column {name!r} has levels that differ only in case: {pair}.")
        return text
    if (stray := ~valid & ~unknown).any():
        like = f"like {levels[first(valid)[1]]!r}" if valid.any() else "that the model needs"
        fix = "" if kind else ", or name the column in --text if it holds categories"
        what = kind if kind and not valid.any() else WAYS[way]
        raise ValueError(f"{first(stray)[0]}, which is not a {what} {like}; correct it{fix}")
    marked = np.full(len(levels), bool(unit))  # cells that took some interpreting
    for rival in rivals:
        differ = valid & (readings[rival][0] != values)
        if differ.any() and way != sheet.usual_decimal:
            raise ValueError(f"{first(differ)[0]}, which is ambiguous: {_choice(way, rival)}")
        marked |= differ & (way == ",")
    if way == "." or (way == "," and sheet.delimiter in (",", "")):
        marked |= sheet.per_row("SELECT contains(cell, ',') FROM levels")[0]
    if (marked & valid).any():
        k = first(marked & valid)[1]
        sheet.notes.append(f"Read {levels[k]!r} in column {name!r} as {values[k]:.15g}.")
    return Column(WAYS[way], values[codes], unknown[codes], levels[first(unknown)[1]])


def _readings(
    sheet: Sheet, counts: np.ndarray, decimal: str | None, dates: str | None
) -> dict[str, tuple[np.ndarray, str]]:
    """For each way that reads some cells: their values, NaN for the rest, and their unit."""
    sample = "(SELECT cell FROM levels ORDER BY hash(cell) LIMIT 200)"
    seen = sheet.fetch(f"FROM {sample}")[0].tolist()
    ways = {"boolean": spellings.BOOLEAN} if len(counts) < 200 else {}
    if any(re.match(rf"\W*({spellings.CURRENCY})?\W*\d", cell) for cell in seen):
        ways |= {mark: spellings.number(mark) for mark in decimal or ".,"}
    if any(re.match(r"\d+:\d", cell) for cell in seen):
        ways["clock"] = spellings.CLOCK
    if any(re.match(r"\w+\W+\w+\W+\d\d?|\d{4}-\d\d$|[A-Za-z]+\W\d{4}$", cell) for cell in seen):
        ways |= {order: spellings.date(order) for order in ([dates] if dates else spellings.ORDERS)}
    readings = {}
    for way, sql in ways.items():
        found = sql if way in ".," else f"{{value: {sql}, unit: ''}}"
        values, units = sheet.per_row(
            "SELECT coalesce(found.value::DOUBLE, 'nan'), found.unit"
            f" FROM (SELECT rowid, {found} AS found FROM levels)"
        )
        valid, unit = ~np.isnan(values), ""
        if (units[valid] != "").any():
            # 5 kg beside 300 g, or 5% beside 5, cannot share a scale; $5 beside 5 can.
            tally = Counter(np.repeat(units[valid], counts[valid]).tolist())
            if len(tally) == 2 and re.fullmatch(spellings.CURRENCY, max(tally)):
                units[units == ""] = max(tally)
                del tally[""]
            unit = min(tally, key=lambda unit: (-tally[unit], unit))
            values = np.where(units == unit, values, np.nan)
        if valid.any():
            readings[way] = values, unit
    return readings


def _choice(way: str, rival: str) -> str:
    if way in ".,":
        return (
            "the mark may separate decimals or thousands; give the file's decimal mark with"
            " --decimal . or --decimal ,"
        )
    return f"give the order of day, month and year with --dates {way} or --dates {rival}"
