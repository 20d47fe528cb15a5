"""The pieces of a summary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

MOST_LINES = 40
MOST_COLUMNS = 8  # of numbers, side by side


class Check(Protocol):
    @property
    def status(self) -> str: ...


class Checked(Protocol):
    """A result that says how its cross-check went and where it ran."""

    @property
    def check(self) -> Check | None: ...

    @property
    def device(self) -> str: ...


def table(header: Sequence[str], rows: Iterable[Sequence[object]], most: int = MOST_LINES) -> str:
    """Aligned columns, text to the left and numbers to the right, with a long middle cut out."""
    rows = list(rows)
    if len(rows) > most:
        rows = [*rows[: most - 5], ["…"] * len(header), *rows[-4:]]
    cells = [header, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    to_the_left = [isinstance(value, str) for value in (rows[0] if rows else header)]
    printed = []
    for line in cells:
        columns = zip(line, widths, to_the_left, strict=True)
        padded = [cell.ljust(width) if left else cell.rjust(width) for cell, width, left in columns]
        printed.append("  " + "  ".join(padded).rstrip())
    return "\n".join(printed)


def wide_table(header: Sequence[str], rows: Iterable[Sequence[object]], labels: int) -> str:
    """`table`, with the first `labels` columns and only as many more as fit on a line."""
    shown = labels + MOST_COLUMNS
    if len(header) <= shown:
        return table(header, rows)
    return table([*header[:shown], "…"], ([*row[:shown], "…"] for row in rows))


def footer(result: Checked) -> str:
    """The last line of every summary: the positive class, the cross-check and the device."""
    classes = getattr(result, "classes", None)
    has_positive = classes and len(classes) == 2 and getattr(result, "kind", None) != "softmax"
    positive = f"Class 1 is {classes[1]!r}. " if classes and has_positive else ""
    checked = "No cross-check" if result.check is None else f"Cross-check {result.check.status}"
    return f"{positive}{checked}. Ran on {result.device}."


def reference_line(references: Mapping[str, str]) -> str:
    """The levels from which the coefficients of text columns are differences."""
    if not references:
        return ""
    levels = ", ".join(f"{name}={level}" for name, level in references.items())
    return f"Reference {'level' if len(references) == 1 else 'levels'}: {levels}"


def count(number: int, thing: str) -> str:
    """Such as "1 row" and "2,000 rows"."""
    return f"1 {thing}" if number == 1 else f"{number:,} {thing}s"


def lines(*parts: str) -> str:
    """The parts that are not empty, one below the other."""
    return "\n".join(filter(None, parts))


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
