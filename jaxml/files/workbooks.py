"""One sheet of an Excel or OpenDocument workbook, written out as CSV to be read as any other."""

import csv
import datetime
from collections.abc import Collection, Sequence
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from jaxml.columns.inputs import quoted
from jaxml.files.delimited import HEAD_ROWS
from jaxml.files.raw import Hints, name_key

Rows = Sequence[Sequence[object]]


def write_sheet(source: Path, hints: Hints, target: Path) -> list[str]:
    """Write the sheet that is meant, with the hints' decimal mark, and return any notes."""
    try:
        with open(source, "rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        names = _candidates(workbook, hints.sheet)
        sheets = {name: rows for name in names if (rows := _rows(workbook, name))}
    except CalamineError as error:
        raise ValueError(
            f"it cannot be read as an Excel workbook ({error}); if it is a zip archive, unpack it"
        ) from None
    if not sheets:
        raise ValueError("it is empty: it has no header and no rows")
    meant, notes = list(sheets), []
    if len(sheets) > 1:
        meant = [name for name, rows in sheets.items() if _has_columns(rows, hints.expected)]
        if len(meant) != 1:
            raise ValueError(f"it has the sheets {quoted(sheets)}; choose one with --sheet")
        notes.append(f"Read the sheet {meant[0]!r}, as no other has the columns asked for.")
    with open(target, "w", encoding="utf-8", newline="") as file:
        mark = hints.decimal or "."
        csv.writer(file).writerows([_written(c, mark) for c in row] for row in sheets[meant[0]])
    return notes


def _candidates(workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    """The sheet that was named, or else all that a user sees."""
    if wanted is None:
        return [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    if found := [name for name in workbook.sheet_names if name_key(name) == name_key(wanted)]:
        return [wanted] if wanted in found else found
    raise ValueError(f"it has no sheet {wanted!r}; its sheets are {quoted(workbook.sheet_names)}")


def _rows(workbook: CalamineWorkbook, name: str) -> Rows:
    return workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()


def _has_columns(rows: Rows, expected: Collection[str]) -> bool:
    """Whether one of the first rows holds all the expected names."""
    keys = ({name_key(_written(cell, ".")) for cell in row} for row in rows[:HEAD_ROWS])
    return any(row.issuperset(expected) for row in keys)


def _written(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.timedelta) and cell.days >= 0:
        minutes, seconds = divmod(cell.total_seconds(), 60)
        hours, minutes = divmod(int(minutes), 60)
        return f"{hours}:{minutes:02}:{seconds:06.3f}"
    return str(cell)  # dates and times come out in ISO form
