"""The levels of a text column: which there are, in what order, and which one a new cell is."""

from collections.abc import Collection, Sequence

import numpy as np

from jaxml.columns import spellings
from jaxml.columns.inputs import quoted
from jaxml.columns.series import Text, as_number

MAX_LEVELS = 1000  # of one text column: each costs a whole column of floats
MOST_EXAMINED = 10 * MAX_LEVELS  # distinct cells that are searched for numbers
FEWEST_IDS = 21  # fewer rows than this may all differ and still be categories
UNSEEN = -1  # the code of a level that the model does not know


def tally(name: str, column: Text, weights: np.ndarray | None) -> dict[str, float]:
    """The weight of each level that occurs. Text that is not really categories is refused."""
    present = None if weights is None else weights > 0
    counts = row_counts(name, column, present)
    if not column.categorical:
        _refuse_numbers(name, column, counts, present)
        if counts.max() == 1 and counts.sum() >= FEWEST_IDS:
            raise ValueError(f"X's column {name!r} differs in every row, like an ID; leave it out")
    totals = np.bincount(column.codes, weights, minlength=len(column.levels))
    found: dict[str, float] = {}
    for code in np.flatnonzero(counts)[: 2 * MAX_LEVELS]:  # enough for `in_order` to refuse
        level = str(column.levels[code])
        found[level] = found.get(level, 0.0) + float(totals[code])
    return found


def in_order(name: str, levels: Collection[str], declared: Sequence[str]) -> tuple[str, ...]:
    """The levels in their declared order, or else sorted: as numbers if they all are."""
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"X's column {name!r} has more than {MAX_LEVELS:,} levels, each of which would be a"
            " term; leave it out, or group the rare ones"
        )
    if declared:
        return tuple(level for level in dict.fromkeys(declared) if level in levels)
    return tuple(sorted(sorted(levels), key=float if all_numbers(levels) else str))


def positions(cells: Sequence[object], levels: Sequence[str]) -> np.ndarray:
    """Each cell's index among the levels, or UNSEEN."""
    index: dict[object, int] = {level: code for code, level in enumerate(levels)}
    # The categories 1, 2, 3 may come back as 1.0, 2.0, 3.0.
    for code, level in enumerate(levels):
        if (number := as_number(level)) is not None:
            index[number] = code
    return np.array([index.get(str(cell), index.get(cell, UNSEEN)) for cell in cells])


def row_counts(name: str, column: Text, present: np.ndarray | None) -> np.ndarray:
    """How often each level occurs in the rows that count, none of which may be missing."""
    codes = column.codes if present is None else column.codes[present]
    counts = np.bincount(codes, minlength=len(column.levels))
    missing = np.array([level is None for level in column.levels])
    if counts[missing].any():
        _, row = column.first(missing, present)
        raise ValueError(f"X holds NaN (a missing value) in row {row}, column {name!r}")
    return counts


def indicators(
    name: str,
    column: Text,
    levels: Sequence[str],
    present: np.ndarray | None,
    shares: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Fill `out`, zeros of shape (levels − 1, rows), with a 0/1 row for each level but the first.

    A cell of an unseen level gets each level's `shares`, or is refused if there are none.
    """
    codes = positions(column.levels, levels)
    unseen = (codes == UNSEEN) & (row_counts(name, column, present) > 0)
    if unseen.any():
        if shares is None:
            cell, row = column.first(unseen, present)
            raise ValueError(
                f"X holds {cell!r} in row {row}, column {name!r}, a level that the model was not"
                f' fitted on; it knows {quoted(levels)}. To predict it, pass unseen="average"'
            )
        out[:, unseen[column.codes]] = shares[1:, None]
    codes = codes[column.codes]
    rows = np.flatnonzero(codes > 0)
    out[codes[rows] - 1, rows] = 1


def all_numbers(levels: Collection[str]) -> bool:
    return all(as_number(level) is not None for level in levels)


def mostly(marked: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the marked distinct cells are half of a column, by count or by variety."""
    if not marked.any():
        return False
    return bool(marked.mean() >= 0.5 or counts[marked].sum() >= counts.sum() / 2)


def _refuse_numbers(
    name: str, column: Text, counts: np.ndarray, present: np.ndarray | None
) -> None:
    """Numbers and dates stored as text would become a term each. Bare whole numbers are codes."""
    codes = np.flatnonzero(counts)[:MOST_EXAMINED]
    words = [str(column.levels[code]).strip() for code in codes]
    numeric = np.array([_is_numeric(word) for word in words], bool)
    if not mostly(numeric, counts[codes]):
        return
    fix = "convert the column, or make it categorical if these are categories"
    if not numeric.all():
        stray = np.isin(np.arange(len(counts)), codes[~numeric])
        cell, row = column.first(stray, present)
        raise ValueError(f"X holds {cell!r} in row {row}, column {name!r}, among numbers; {fix}")
    for code, word in zip(codes, words, strict=True):
        value = as_number(word)
        if value is None or not value.is_integer():
            _, row = column.first(np.arange(len(counts)) == code, present)
            raise ValueError(
                f"X holds dates or numbers as text, such as {word!r} in row {row},"
                f" column {name!r}; {fix}"
            )


def _is_numeric(word: str) -> bool:
    return as_number(word) is not None or spellings.is_value(word) or spellings.is_figure(word)
