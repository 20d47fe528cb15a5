"""CSV and its kin: the encoding, the delimiter, and loading the rows.

A regular file, with its header on the first line and every row as wide, is parsed by DuckDB in
parallel and straight into numbers. Any other is loaded as text, so that its faults can be named.
"""

import csv
import re
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb

from jaxml.columns import spellings
from jaxml.files import layout
from jaxml.files.raw import Hints, RawTable, name_key, show, tidy
from jaxml.results.printing import count

HEAD_SIZE, HEAD_ROWS = 2**20, 200  # where the dialect, the header and the decimal mark are sought
SNIFFED_SIZE, SNIFFED_ROWS = 2**16, 50
MAX_LINE = 2_000_000  # bytes, which is DuckDB's own limit
LINE_TOO_LONG = (
    "a line is longer than the limit of 2 MB (2,000,000 bytes); look for a quote that is never"
    " closed, or save the table as Parquet"
)
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
END = "\x02end"  # a last line of our own: after an unclosed quote DuckDB stops without a word


class Dialect(NamedTuple):
    delimiter: str
    escape: str = '"'


class Head(NamedTuple):
    """What the first lines of a file show."""

    dialect: Dialect
    above: list[list[str]]  # the rows above the header that are not empty
    header: list[str]
    header_line: int  # on which the header ends, counted from 1
    samples: list[list[str]]  # for each column, its first cells that are not empty
    widest: int  # the most cells in a row


@dataclass(frozen=True)
class Reader:
    db: duckdb.DuckDBPyConnection
    scratch: Path
    hints: Hints

    def read(self, source: Path) -> RawTable:
        """A file in any encoding and dialect."""
        tried = None
        if self.hints.encoding is None and _starts_as_ascii(source):
            # Most files are read here, in DuckDB's one pass, which also checks that they are UTF-8.
            tried = source
            with suppress(ValueError):  # it may yet be UTF-16, or else is refused below
                if raw := self._load_regular(source, self._head(source)):
                    return raw
        source, encoding = self._as_utf8(source)
        head = self._head(source)
        raw = None if source == tried else self._load_regular(source, head)
        raw = raw or self._load_as_text(source, head)
        if encoding == "cp1252" and self.hints.encoding is None:
            raw.notes.insert(0, "Read as Windows-1252; --encoding names another encoding.")
        return raw

    def read_csv(self, source: Path) -> RawTable:
        """A file that is known to be UTF-8 with commas."""
        head = self._head(source, Dialect(","))
        return self._load_regular(source, head) or self._load_as_text(source, head)

    def _as_utf8(self, source: Path) -> tuple[Path, str]:
        """The file in the one encoding that DuckDB reads, and the encoding that it had."""
        from charset_normalizer import from_path

        named = self.hints.encoding
        allowed = [re.sub("[-_ ]sig$", "", named.lower())] if named else ENCODINGS
        # Given no chunk to judge by its looks, as it would a table badly, it takes what decodes.
        match = from_path(
            source, cp_isolation=allowed, steps=1, chunk_size=0, preemptive_behaviour=False
        ).best()
        if match is None:
            tried = named or "UTF-8, UTF-16 or Windows-1252"
            raise ValueError(f"it is not text in {tried}; name its encoding with --encoding")
        if match.encoding != "utf_8":
            source = self.scratch / "decoded"
            source.write_text(str(match), encoding="utf-8", newline="")
        return source, match.encoding

    def _head(self, source: Path, dialect: Dialect | None = None) -> Head:
        lines = _first_lines(source)
        dialect = dialect or self._dialect(lines)
        by_line = _split(lines, dialect)
        ends, rows = list(by_line), list(by_line.values())
        set_apart = [end + 1 not in by_line for end in ends]
        at = layout.find_header(rows, self.hints.expected, set_apart)
        header, body = rows[at], rows[at + 1 :]
        # R's write.table leaves out the cell above its row numbers.
        # With commas it quotes them, which tells it from a header that has lost a name.
        quoted = bool(body) and lines[ends[at]].startswith('"')
        if (quoted or dialect.delimiter != ",") and _has_unnamed_row_numbers(header, body):
            header = ["", *header]
        return Head(
            dialect=dialect,
            above=rows[:at],
            header=header,
            header_line=ends[at],
            samples=[[r[j] for r in body if j < len(r) and r[j]] for j in range(len(header))],
            widest=max(map(len, rows)),
        )

    def _dialect(self, lines: list[str]) -> Dialect:
        below = [line.strip() for line in lines[1:] if line.strip()]
        all_numbers = all(map(spellings.plain(",").fullmatch, below))
        if all_numbers and "," in "".join(below) and "," not in lines[0]:
            return Dialect(";")  # a single column with decimal commas shows no delimiter
        # The sniffer takes decimal commas for delimiters, so it sees only the commas at quotes.
        text = re.sub('(?<!"),(?!")', "", "".join(lines[:SNIFFED_ROWS]))[:SNIFFED_SIZE]
        sniffed = Dialect(",")
        if re.search(r"[;|\t\\]", text):  # without these it has nothing to find
            sample = self.scratch / "sample"
            sample.write_text(text, encoding="utf-8", newline="")
            with suppress(duckdb.Error):
                ((delimiter, escape),) = self.db.execute(
                    "SELECT Delimiter, Escape FROM sniff_csv(?, comment = '',"
                    " all_varchar = true, null_padding = true, ignore_errors = true)",
                    [str(sample)],
                ).fetchall()
                sniffed = Dialect(delimiter, "\\" if escape == "\\" else '"')

        def even_rows(dialect: Dialect) -> int:
            widths = Counter(map(len, _split(lines, dialect).values()))
            return max((rows for width, rows in widths.items() if width > 1), default=0)

        # Commas lose a tie: they turn up in numbers and names too.
        return max(sniffed, Dialect(",", sniffed.escape), key=even_rows)

    def _empty_table(self, head: Head) -> RawTable:
        return RawTable(
            db=self.db,
            hints=self.hints,
            names=list(map(tidy, head.header)),
            types=["VARCHAR"] * len(head.header),
            delimiter=head.dialect.delimiter,
            decimal=self.hints.decimal or spellings.decimal_mark(head.samples),
        )

    def _load_regular(self, source: Path, head: Head) -> RawTable | None:
        """The table, or None if the file turns out not to be regular."""
        if head.header_line > 1 or len(head.header) == 1:
            return None
        raw = self._empty_table(head)
        gaps = [""] if self.hints.as_written else ["", "NA"]  # as R writes them
        options: dict[str, object] = {"header": True, "nullstr": gaps}
        if mark := raw.usual_decimal:
            options["decimal_separator"] = mark
            is_plain = spellings.plain(mark).fullmatch
            for j, (name, cells) in enumerate(zip(raw.names, head.samples, strict=True)):
                given = [cell for cell in cells if cell not in gaps]
                if (
                    given
                    and name_key(name) not in self.hints.as_written
                    and all(map(is_plain, given))
                ):
                    raw.types[j] = "DOUBLE"
        try:
            self._create(source, head.dialect, raw.types, options)
        except duckdb.Error:
            return None
        layout.drop_gaps(raw, head.header)
        if raw.empty:  # a row of NA is not an empty one, and only its text tells which it is
            return None
        layout.drop_footer(raw, numbers_first=spellings.mostly_values(head.samples[0]))
        _note_joined_rows(raw)
        return raw

    def _load_as_text(self, source: Path, head: Head) -> RawTable:
        raw = self._empty_table(head)
        if sum(all(map(spellings.is_value, filter(None, row))) for row in head.above) > 1:
            raise ValueError(f"it has a second table, headed {show(head.header)}; keep only one")
        if head.above:
            skipped = count(len(head.above), "row")
            raw.notes.append(f"Skipped {skipped} above the header: {show(head.above[0])}.")
        body = self.scratch / "body"
        # Copying as text also makes all line ends alike.
        with open(source, encoding="utf-8") as file, open(body, "w", encoding="utf-8") as copy:
            for _ in range(head.header_line):
                file.readline()
            shutil.copyfileobj(file, copy)
            copy.write(f"\n{END}\n")
        raw.types = ["VARCHAR"] * (head.widest + 2)  # spare columns catch what a long row holds
        # With no spelling of NULL, it marks only the cells that a short row lacks.
        options = {"header": False, "null_padding": True, "parallel": False, "nullstr": "\x01"}
        self._create(body, head.dialect, raw.types, options)
        if not raw.count("DELETE FROM cells WHERE c0 = ?", [END]):
            raise ValueError('a cell opens a quote (") that is never closed')
        layout.drop_gaps(raw, head.header)
        layout.drop_footer(raw, numbers_first=spellings.mostly_values(head.samples[0]))
        _check_widths(raw)
        _note_joined_rows(raw)
        return raw

    def _create(
        self, source: Path, dialect: Dialect, types: list[str], options: dict[str, object]
    ) -> None:
        options = options | {
            "delim": dialect.delimiter,
            "quote": '"',
            "escape": dialect.escape,
            "columns": {f"c{j}": name for j, name in enumerate(types)},
            "max_line_size": MAX_LINE,
            "auto_detect": False,
            "compression": "none",
            "hive_partitioning": False,
        }
        settings = ", ".join(f"{name} = ?" for name in options)
        self.db.execute(
            f"CREATE OR REPLACE TABLE cells AS FROM read_csv(?, {settings})",
            [str(source), *options.values()],
        )


def _starts_as_ascii(source: Path) -> bool:
    with open(source, "rb") as file:
        return file.read(HEAD_SIZE).isascii()


def _first_lines(source: Path) -> list[str]:
    lines, size = [], 0
    with open(source, encoding="utf-8-sig") as file:
        while size < HEAD_SIZE and (line := file.readline(MAX_LINE + 1)):
            if "\0" in line and not lines:
                raise ValueError("it is not text in a known encoding; name one with --encoding")
            if len(line) > MAX_LINE:
                raise ValueError(LINE_TOO_LONG)
            lines.append(line)
            size += len(line)
            if len(lines) == HEAD_ROWS:
                break
    return lines


def _split(lines: list[str], dialect: Dialect) -> dict[int, list[str]]:
    """The first rows that are not empty, by the line on which each ends."""
    reader = csv.reader(
        lines,
        delimiter=dialect.delimiter,
        escapechar=None if dialect.escape == '"' else dialect.escape,
        skipinitialspace=True,
    )
    rows = {}
    with suppress(csv.Error):  # a huge cell only ends the sample early
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                rows[reader.line_num] = cells
    return rows


def _has_unnamed_row_numbers(header: list[str], body: list[list[str]]) -> bool:
    """Whether every row has one cell more than the header, and starts with its number."""
    return bool(body) and all(
        len(row) == len(header) + 1 and row[-1] and row[0] == str(number)
        for number, row in enumerate(body, 1)
    )


def _check_widths(raw: RawTable) -> None:
    """Refuse rows with too many cells, and mark those with too few."""
    width = len(raw.names)
    spare = ", ".join(f"c{j}" for j in range(width, len(raw.types)))
    last_named = max(j for j, name in enumerate(raw.names) if name)
    long, raw.short = raw.per_row(
        f"SELECT trim(concat({spare})) <> '' AS long, c{last_named} IS NULL AS short FROM cells"
    )
    if long.any():
        (row,) = raw.db.execute("FROM cells LIMIT 1 OFFSET ?", [int(long.argmax())]).fetchall()
        raise ValueError(
            f"data row {long.argmax() + 1} has more cells than the header's {width}: {show(row)};"
            f" name every column, and put quotes around cells that hold {raw.delimiter!r}"
        )


def _note_joined_rows(raw: RawTable) -> None:
    """Two stray quotes make one cell of all the rows between them, which is still valid CSV."""
    text = raw.of_type("VARCHAR")
    if not text or len(raw.names) < 2:
        return
    query = (
        f"SELECT t FROM (SELECT concat({', '.join(text)}) AS t FROM cells)"
        " WHERE contains(t, chr(10)) AND len(t) - len(replace(t, ?, '')) >= ? LIMIT 1"
    )
    if found := raw.db.execute(query, [raw.delimiter, len(raw.names) - 1]).fetchone():
        raw.notes.append(f"Kept as one row, as quotes join its lines: {show(found)}.")
