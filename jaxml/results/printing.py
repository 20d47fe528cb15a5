"""The pieces of a summary."""

from collections.abc import Iterable, Sequence
from typing import Any

MOST_LINES = 40


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], most: int = MOST_LINES) -> str:
    """Aligned columns, text to the left and numbers to the right, with a long middle cut out."""
    rows = list(rows)
    if len(rows) > most:
        rows = [*rows[: most - 5], ["…"] * len(header), *rows[-4:]]
    cells = [header, *([f"{c:.6g}" if isinstance(c, float) else str(c) for c in r] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = ["<" if isinstance(c, str) else ">" for c in (rows[0] if rows else header)]
    return "\n".join(
        "  " + "  ".join(map(format, line, map("{}{}".format, aligns, widths))).rstrip()
        for line in cells
    )


def footer(result: Any) -> str:
    """The last line of every summary: the positive class, the cross-check and the device."""
    classes = getattr(result, "classes", None)
    positive = f"Class 1 is {classes[1]!r}. " if classes else ""
    checked = "No cross-check" if result.check is None else f"Cross-check {result.check.status}"
    return f"{positive}{checked}. Ran on {result.device}."


def lines(*parts: str) -> str:
    """The parts that are not empty, one below the other."""
    return "\n".join(filter(None, parts))
