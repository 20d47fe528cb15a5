"""One sheet of an Excel or OpenDocument workbook, written out as CSV to be read as any other."""

import csv
import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from jaxml.columns.inputs import quoted
from jaxml.files.raw import name_key

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook


def write_sheet(source: Path, sheet: str | None, decimal: str, target: Path) -> None:
    """Write the sheet of that name, or else the only one with cells, with this decimal mark."""
    import python_calamine

    try:
        with open(source, "rb") as file:
            workbook = python_calamine.CalamineWorkbook.from_filelike(file)
        name = _only_sheet(workbook) if sheet is None else _named_sheet(workbook, sheet)
        rows = workbook.get_sheet_by_name(name).to_python()
    except python_calamine.CalamineError as error:
        raise ValueError(
            f"it cannot be read as an Excel workbook ({error}); if it is a zip archive, unpack it"
        ) from None
    with open(target, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([_written(cell, decimal) for cell in row] for row in rows)


def _named_sheet(workbook: "CalamineWorkbook", wanted: str) -> str:
    for name in [wanted, *workbook.sheet_names]:
        if name in workbook.sheet_names and name_key(name) == name_key(wanted):
            return name
    raise ValueError(f"it has no sheet {wanted!r}; its sheets are {quoted(workbook.sheet_names)}")


def _only_sheet(workbook: "CalamineWorkbook") -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if len(names) > 1:
        names = [name for name in names if workbook.get_sheet_by_name(name).height > 0]
    if not names:
        raise ValueError("it is empty: no visible sheet has any cells")
    if len(names) > 1:
        raise ValueError(f"it has the sheets {quoted(names)}; choose one with --sheet")
    return names[0]


def _written(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.timedelta) and cell.days >= 0:
        minutes, seconds = divmod(cell.total_seconds(), 60)
        hours, minutes = divmod(int(minutes), 60)
        return f"{hours}:{minutes:02}:{seconds:06.3f}"
    return str(cell)  # dates and times come out in ISO form
