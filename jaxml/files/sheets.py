"""From a file to the DuckDB table `cells`: its data rows and nothing else.

The columns are called c0, c1, … and paths are parameters, so no name ever becomes SQL.
"""

import csv
import io
import re
import shutil
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from charset_normalizer import from_path

from jaxml.columns import spellings

HEAD_SIZE, HEAD_ROWS = 2**20, 200  # where the dialect, the header and the decimal mark are sought
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
NOT_TABLES = {
    b"PK\x03\x04": "an Excel workbook or a zip archive; save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\x1f\x8b": "compressed; unpack it first",
    b"%PDF": "a PDF document; export the table as CSV",
}
TOTAL = (
    r"(?i)[-*= ]*(grand )?(totals?|totale|(eind)?totaal|sum|summe|somme|(ins)?gesamt"
    r"|gesamt(ergebnis|summe)|total g[eé]n[eé]ral)[:*= ]*"
)
SUBTOTAL = r"(?i)sub-? ?total.*|.+ total:?"
SUMMARY = r"(?i)(total|sum|summe)\W.*|(all|overall|average|avg|mean|median|count|min|max)\W*"
FOOTNOTE = r"(?i)(sources?|notes?)\b.*:|[*#©†`]"
END = "\x02end"  # a last line of our own: after an unclosed quote DuckDB stops without a word


@dataclass
class Sheet:
    """An open file. `names[j]` is the header of column cj, and `types[j]` its DuckDB type."""

    db: Any
    names: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    delimiter: str = ""
    decimal: str | None = None  # the mark, where the file's first rows prove it
    short: np.ndarray | None = None  # marks rows that end before the header does
    empty: int = 0  # rows of bare delimiters, which are skipped
    notes: list[str] = field(default_factory=list)

    @property
    def usual_decimal(self) -> str | None:
        """The mark to assume: a file that spends commas on its columns has decimal points."""
        return self.decimal or ("." if self.delimiter in (",", "") else None)

    def fetch(self, query: str) -> list[np.ndarray]:
        return list(self.db.execute(query).fetchnumpy().values())

    def per_row(self, query: str) -> list[np.ndarray]:
        """Results in the table's order, which is lost when DuckDB turns an IN into a join."""
        return self.fetch(f"{query} ORDER BY rowid")


def tidy(name: str) -> str:
    """A name without stray spaces, and with accents stored one way."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def key(name: str) -> str:
    """What two spellings of one column name have in common."""
    return tidy(name).casefold().removeprefix("# ")  # as NumPy starts a header


@contextmanager
def opened(
    path: Path,
    expected: Collection[str],
    text: Collection[str],
    decimal: str | None,
    encoding: str | None,
) -> Iterator[Sheet]:
    """Load a file. `expected` names help to find the header; `text` ones must stay as written."""
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        tempfile.TemporaryDirectory(prefix="jaxml-") as scratch,
        duckdb.connect(config=offline | {"temp_directory": scratch}) as db,
    ):
        db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        folder = Path(scratch)
        source, name = path.absolute(), str(path.absolute())
        if not source.is_file() or re.search(r"[][*?]", name) or not name.isprintable():
            source = folder / "copy"  # a pipe can be read only once, and DuckDB expands patterns
            with open(path, "rb") as original, open(source, "wb") as copy:
                shutil.copyfileobj(original, copy)
        with open(source, "rb") as file:
            head = file.read(64)
        if found := [what for start, what in NOT_TABLES.items() if head.startswith(start)]:
            raise ValueError(f"it is {found[0]}")
        try:
            if head.startswith(b"PAR1") and b"\0" in head:
                sheet = _parquet(db, source)
            else:
                reader = _TextReader(db, folder, {*map(key, expected)}, {*map(key, text)}, decimal)
                sheet = reader.read(source, encoding)
            yield sheet
        except duckdb.Error as error:
            lines = re.split(r"Possible (?:fix|Solution)|\n\n|LINE 1", str(error))[0].splitlines()
            told = [line[:200] for line in lines if "CSV Error on Line" not in line][:3]
            if "Expected Number of Columns" in str(error):  # its count includes our spare ones
                told[1:] = ["That row has more cells than the header."]
            raise ValueError(f"it cannot be read as a table. {'. '.join(told)}") from None


def _parquet(db: Any, source: Path) -> Sheet:
    scan = "read_parquet(?, hive_partitioning = false)"
    described = db.execute(f"DESCRIBE FROM {scan}", [str(source)]).fetchall()
    sheet = Sheet(db, [tidy(row[0]) for row in described], [row[1] for row in described])
    aliases = ", ".join(f"c{j}" for j in range(len(described)))
    db.execute(f"CREATE TABLE cells AS FROM {scan} AS file({aliases})", [str(source)])
    _drop_footer(sheet)
    return sheet


@dataclass
class _TextReader:
    db: Any
    folder: Path
    expected: set[str]
    text: set[str]
    decimal: str | None

    def read(self, source: Path, encoding: str | None) -> Sheet:
        import duckdb

        content, found = _decode(source, encoding)
        if found != "utf_8":  # which is all that DuckDB reads
            source = self._draft("decoded", content)
        lines = list(islice(io.StringIO(content[:HEAD_SIZE], newline=None), HEAD_ROWS))
        del content  # before DuckDB needs the memory
        if "\0" in "".join(lines[:1]):
            raise ValueError("it is not text in a known encoding; name one with --encoding")
        dialect = self._dialect(lines)
        try:  # a regular file is parsed in parallel and straight into numbers
            sheet = self._load(source, lines, *dialect, regular=True)
        except (ValueError, duckdb.Error):
            sheet = self._load(source, lines, *dialect, regular=False)
        if found == "cp1252" and not encoding:
            sheet.notes.insert(0, "Read as Windows-1252; --encoding names another encoding.")
        return sheet

    def _draft(self, name: str, content: str) -> Path:
        (self.folder / name).write_text(content, encoding="utf-8", newline="")
        return self.folder / name

    def _load(
        self, source: Path, lines: list[str], delimiter: str, escape: str, regular: bool
    ) -> Sheet:
        rows = _split(lines, delimiter, escape)
        ends, top = list(rows), list(rows.values())
        at = _header(top, self.expected, [end + 1 not in rows for end in ends])
        header, body = top[at], top[at + 1 :]
        # R's write.table leaves out the cell above its row numbers.
        if {len(row) for row in body} == {len(header) + 1} and all(row[-1] for row in body):
            numbered = all(row[0] == str(i + 1) for i, row in enumerate(body))
            if numbered and (delimiter != "," or lines[ends[at]].startswith('"')):
                header = ["", *header]
        names = list(map(tidy, header))
        sheet = Sheet(self.db, names, ["VARCHAR"] * len(names), delimiter)
        samples = [[r[j] for r in body if j < len(r) and r[j]] for j in range(len(names))]
        sheet.decimal = self.decimal or spellings.decimal_mark(samples)
        options = {"delim": delimiter, "quote": '"', "escape": escape, "header": regular}
        if regular:
            if at or ends[0] > 1 or len(names) == 1:
                raise ValueError("only a header of several names on the first line is regular")
            options["nullstr"] = gaps = [""] if self.text else ["", "NA"]  # as R writes them
            if mark := sheet.usual_decimal:
                options["decimal_separator"], plain = mark, spellings.plain(mark).fullmatch
                for j, cells in enumerate(samples):
                    given = [cell for cell in cells if cell not in gaps]
                    if given and key(names[j]) not in self.text and all(map(plain, given)):
                        sheet.types[j] = "DOUBLE"
            self._create(source, sheet.types, options)
        else:
            if sum(all(map(spellings.is_value, filter(None, row))) for row in top[:at]) > 1:
                raise ValueError(f"it has a second table, headed {show(top[at])}; keep only one")
            if at:
                sheet.notes.append(f"Skipped {count(at, 'row')} above the header: {show(top[0])}.")
            with open(source, encoding="utf-8") as file:  # which also makes all line ends alike
                draft = self._draft("body", "".join([*islice(file, ends[at], None), f"\n{END}\n"]))
            # With no spelling of NULL, it marks only the cells that a short row lacks.
            options |= {"null_padding": True, "parallel": False, "nullstr": "\x01"}
            sheet.types = ["VARCHAR"] * (max(map(len, top)) + 2)
            self._create(draft, sheet.types, options)
            if not self.db.execute("DELETE FROM cells WHERE c0 = ?", [END]).fetchone()[0]:
                raise ValueError('a cell opens a quote (") that is never closed')
        _drop_gaps(sheet, header)
        if regular and sheet.empty:
            raise ValueError("a row of NA is not an empty one, and only its text tells which it is")
        _drop_footer(sheet, numeric_first=spellings.mostly_values(samples[0]))
        if not regular:
            _check_widths(sheet)
        _check_quotes(sheet)
        return sheet

    def _create(self, source: Path, types: list[str], options: dict[str, Any]) -> None:
        options = options | {"columns": {f"c{j}": name for j, name in enumerate(types)}}
        self.db.execute(
            "CREATE OR REPLACE TABLE cells AS FROM read_csv(?, auto_detect = false,"
            " compression = 'none', hive_partitioning = false,"
            f" {', '.join(f'{name} = ?' for name in options)})",
            [str(source), *options.values()],
        )

    def _dialect(self, lines: list[str]) -> tuple[str, str]:
        """The delimiter and the escape."""
        import duckdb

        below = [line.strip() for line in lines[1:] if line.strip()]
        numbers = all(map(spellings.plain(",").fullmatch, below))
        if numbers and "," in "".join(below) and "," not in lines[0]:
            return ";", '"'  # a single column with decimal commas shows no delimiter
        # The sniffer takes decimal commas for delimiters, so it sees only the commas at quotes.
        sample = self._draft("sample", re.sub('(?<!"),(?!")', "", "".join(lines[:50])))
        delimiter = escape = ","
        with suppress(duckdb.Error):
            delimiter, escape = self.db.execute(
                "SELECT Delimiter, Escape FROM sniff_csv(?, comment = '',"
                " all_varchar = true, null_padding = true, ignore_errors = true)",
                [str(sample)],
            ).fetchone()
        escape = "\\" if escape == "\\" else '"'

        def even_rows(delimiter: str) -> int:
            widths = Counter(map(len, _split(lines, delimiter, escape).values()))
            return max((n for width, n in widths.items() if width > 1), default=0)

        # Commas lose a tie: they turn up in numbers and names too.
        return max(delimiter, ",", key=even_rows), escape


def _decode(source: Path, encoding: str | None) -> tuple[str, str]:
    """The file's text, and the name of its encoding."""
    # Given no chunk to judge by its looks, as it would a table badly, it takes what decodes.
    allowed = [encoding.removesuffix("-sig")] if encoding else ENCODINGS
    match = from_path(
        source, cp_isolation=allowed, steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None:
        tried = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise ValueError(f"it is not text in {tried}; name its encoding with --encoding")
    return str(match), match.encoding


def _split(lines: list[str], delimiter: str, escape: str) -> dict[int, list[str]]:
    """The first rows that are not empty, by the line on which each ends."""
    escapechar = None if escape == '"' else escape
    reader = csv.reader(lines, delimiter=delimiter, escapechar=escapechar, skipinitialspace=True)
    rows = {}
    with suppress(csv.Error):  # a huge cell only ends the sample early
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[reader.line_num] = cells
    return rows


def _header(top: list[list[str]], expected: set[str], spaced: list[bool]) -> int:
    """The first row with an expected name, or else with a cell over each column of data."""
    if not top:
        raise ValueError("it is empty: it has no header and no rows")
    filled = [{j for j, cell in enumerate(row) if cell} for row in top]
    tally = Counter(j for row in filled[len(top) // 2 :] for j in row)
    live = {j for j, n in tally.items() if 2 * n >= max(tally.values())}
    needed = live - {0} or live  # a column of row numbers has no name
    wide = [i for i, row in enumerate(filled) if 2 * len(row) > len(needed) or row >= needed]
    named = [i for i in wide if expected & {key(c) for c in top[i] if not spellings.is_value(c)}]
    full = [i for i in wide if filled[i] >= needed]
    # A title can hold a comma too, but it is set apart from the names that follow it.
    wordy = [i for i in full if not any(map(spellings.is_value, top[i]))]
    if len(wordy) < len(full):
        titles = takewhile(lambda i: spaced[i] or top[i][0].startswith("#"), wordy[:-1])
        full = full[len(list(titles)) :]
    least = max(len(needed), min(len(live), 2))  # a title may be just the target's name
    at = min(named, key=lambda i: len(filled[i]) < least) if named else (full or [0])[0]
    values = [cell for cell in top[at] if spellings.is_value(cell)]
    start = int(values[0]) if values[1:] and re.fullmatch(r"0|(19|20)\d\d", values[0]) else None
    # pandas numbers columns from 0, and people name them after years.
    numbered = start is not None and values == [str(start + i) for i in range(len(values))]
    if values and not named and not numbered:
        # Rather a first row with gaps, which shows what is wrong, than a row of data.
        if wide and wide[0] < at and not any(map(spellings.is_value, top[wide[0]])):
            return wide[0]
        raise ValueError(
            f"its first full row, {show(top[at])}, holds data where the header should be;"
            " add a line of column names above it"
        )
    return at


def _drop_gaps(sheet: Sheet, header: list[str]) -> None:
    """Delete empty rows, and the header where pasting two files together has repeated it."""
    text = [f"c{j}" for j, name in enumerate(sheet.types) if name == "VARCHAR"]
    numbers = [f"c{j}" for j, name in enumerate(sheet.types) if name == "DOUBLE"]
    empty = [f"coalesce({', '.join(numbers)}) IS NULL"] * bool(numbers)
    empty += [spellings.trimmed(f"concat({', '.join(text)})") + " = ''"] * bool(text)
    sheet.empty = sheet.db.execute(f"DELETE FROM cells WHERE {' AND '.join(empty)}").fetchone()[0]
    if not numbers and not any(map(spellings.is_value, header)):
        same = (f"{spellings.trimmed(f'c{j}')} = ?" for j in range(len(header[:5])))
        query = f"DELETE FROM cells WHERE {' AND '.join(same)}"
        if repeats := sheet.db.execute(query, header[:5]).fetchone()[0]:
            sheet.notes.append(f"Left out {count(repeats, 'repeat')} of the header.")


def _drop_footer(sheet: Sheet, numeric_first: bool = False) -> None:
    """Delete footnotes and labelled totals from the bottom."""
    width = len(sheet.names)
    last = sheet.db.execute(
        "SELECT rowid, COLUMNS(*)::VARCHAR FROM cells WHERE rowid > (SELECT min(rowid) FROM cells)"
        " AND rowid IN (SELECT rowid FROM cells ORDER BY rowid DESC LIMIT 20) ORDER BY rowid DESC"
    ).fetchall()
    rows = [[(cell or "").strip() for cell in raw[1:]] for raw in last]
    for i, ((rowid, *raw), row) in enumerate(zip(last, rows, strict=True)):
        filled = [j for j, cell in enumerate(row) if cell.lower() not in spellings.MISSING]
        words = [j for j in filled if not spellings.is_value(row[j])]
        cut = len(raw) > width and raw[width - 1] is None
        marked = re.match(FOOTNOTE, row[0]) and (cut or filled == [0])
        prose = words and words == filled and (cut or (filled == [0] and numeric_first))
        if sheet.delimiter and width > 1 and (marked or prose):
            sheet.notes.append(f"Left out a footnote: {show(row)}.")
        elif words and _is_total(sheet, rowid, words[0], rows[i : i + 6]):
            sheet.notes.append(f"Left out the totals row: {show(row)}.")
        else:
            break
        sheet.db.execute("DELETE FROM cells WHERE rowid = ?", [rowid])


def _is_total(sheet: Sheet, rowid: int, j: int, rows: list[list[str]]) -> bool:
    """Whether cell j labels the first of `rows`, which run upwards, as a summary of the others."""
    label = rows[0][j]
    if not any(re.fullmatch(pattern, label) for pattern in (TOTAL, SUBTOTAL, SUMMARY)):
        return False
    query = f"SELECT count(*) FROM cells WHERE rowid < ? AND trim(c{j}::VARCHAR) = ?"
    if sheet.db.execute(query, [rowid, label]).fetchone()[0]:
        return False  # a level, such as "average"
    # "Total Recall" and "Max" are names, unless the row has gaps or the column holds no names.
    above = [row[j] for row in rows[1:] if row[j] and not re.fullmatch(SUMMARY, row[j])]
    gaps = any(any(column[1:]) and not column[0] for column in zip(*rows, strict=True))
    totalled = any(re.fullmatch(TOTAL, row[j]) for row in rows)
    return totalled or gaps or spellings.mostly_values(above)


def _check_widths(sheet: Sheet) -> None:
    width = len(sheet.names)
    extra = ", ".join(f"c{j}" for j in range(width, len(sheet.types)))
    needed = max(j for j, name in enumerate(sheet.names) if name)
    long, sheet.short = sheet.per_row(
        f"SELECT trim(concat({extra})) <> '' AS long, c{needed} IS NULL AS short FROM cells"
    )
    if long.any():
        row = sheet.db.execute("FROM cells LIMIT 1 OFFSET ?", [int(long.argmax())]).fetchone()
        raise ValueError(
            f"data row {long.argmax() + 1} has more cells than the header's {width}: {show(row)};"
            f" name every column, and put quotes around cells that hold {sheet.delimiter!r}"
        )


def _check_quotes(sheet: Sheet) -> None:
    """Two stray quotes make one cell of all the rows between them, which is still valid CSV."""
    text = ", ".join(f"c{j}" for j, name in enumerate(sheet.types) if name == "VARCHAR")
    if not text or len(sheet.names) < 2:
        return
    query = f"SELECT t FROM (SELECT concat({text}) AS t FROM cells) WHERE contains(t, chr(10))"
    query += " AND len(t) - len(replace(t, ?, '')) >= ? LIMIT 1"
    if found := sheet.db.execute(query, [sheet.delimiter, len(sheet.names) - 1]).fetchone():
        sheet.notes.append(f"Kept as one row, as quotes join its lines: {show(found)}.")


def show(row: Collection[str | None]) -> str:
    """A row for a message."""
    text = ", ".join(cell for cell in row if cell)
    return repr(text[:70] + "…" * (len(text) > 70))


def count(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'s' * (n != 1)}"
