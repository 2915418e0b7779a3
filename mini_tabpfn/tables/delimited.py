"""Read delimited text, such as CSV, row by row. Its encoding and its delimiter are detected."""

import csv
import gzip
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, tee
from pathlib import Path
from typing import IO, Any

import chardet

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.notes import add_note
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.rows import MAX_HEADER_ROW, Row, find_header

UNICODE = ("utf-8", "utf-8-sig", "utf-16")
WINDOWS = "cp1252"  # what Excel saves as "CSV" in Western Europe and the Americas
DELIMITERS = "\t;|,"  # on a tie the earlier wins, since names and numbers may hold commas
UNIT_SEPARATOR = "\x1f"  # stands in for a delimiter of several characters
BACKSLASHED_QUOTE = re.compile(r'\\"[^\n"\t;|,]')  # as R and MySQL write a quote inside a cell
SAMPLE_BYTES = 500_000


def text_rows(path: Path, wanted: Sequence[str], options: ReadOptions) -> tuple[Iterator[Row], str]:
    """Return every row of a text file, which may be gzipped, and the delimiter that splits them."""
    encoding = _encoding(path, WINDOWS if options.encoding in UNICODE else options.encoding)
    if encoding.lower() not in UNICODE:
        add_note(f"Read {path} as {encoding}. If its letters look wrong, set read.encoding=.")
    with _open(path, "rt", encoding=encoding, errors="replace") as file:  # `_lines` complains
        sample = (file.readlines(SAMPLE_BYTES) + list(islice(file, 2)))[: 2 * MAX_HEADER_ROW]
    given = (options.delimiter or "").replace(r"\t", "\t")
    delimiter = given or max(DELIMITERS, key=lambda each: _fit(sample, each, wanted))
    return _split(_lines(path, encoding), delimiter, _escape_character(sample)), delimiter


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with _open(path, "rt", encoding=encoding) as file:
            yield from file
    except UnicodeError:
        raise UserError(
            f"{path} is not {encoding} text; save it as UTF-8, or name its encoding, as in "
            "read.encoding=cp1251 or gbk"
        ) from None


def _open(path: Path, mode: str, **settings: Any) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **settings)


def _encoding(path: Path, code_page: str) -> str:
    """Tell Unicode from one code page. Between code pages, a few accented names cannot decide."""
    with _open(path, "rb") as file:
        # Only bytes beyond ASCII tell encodings apart, and the first may come late.
        blocks = iter(lambda: b"".join(file.readlines(SAMPLE_BYTES)), b"")
        sample = next((block + b"\n" for block in blocks if not block.isascii()), b"")
    found = chardet.detect(
        sample,
        max_bytes=len(sample) + 1,
        include_encodings=[*UNICODE, code_page],
        no_match_encoding=code_page,
        empty_input_encoding="utf-8" if code_page == WINDOWS else code_page,
    )
    return found["encoding"] or code_page


def _escape_character(sample: list[str]) -> str | None:
    return "\\" if any(map(BACKSLASHED_QUOTE.search, sample)) else None


def _fit(sample: list[str], delimiter: str, wanted: Sequence[str]) -> tuple[int, bool, int]:
    """Score a delimiter: the wanted names found, whether it splits at all, and the even rows."""
    rows: list[Row] = []
    with suppress(csv.Error):  # the sample may end inside a quoted cell
        rows.extend(_split(sample, delimiter, _escape_character(sample)))
    if not rows:
        return 0, False, 0
    start, named = find_header(rows, wanted)
    width = len(rows[start].cells)
    return named, width > 1, sum(len(row.cells) == width for row in rows[start:])


def _split(lines: Iterable[str], delimiter: str, escape: str | None) -> Iterator[Row]:
    """Split lines into cells. A quoted cell may span lines."""
    if len(delimiter) > 1:  # which the csv module does not take
        marked = (line.replace(delimiter, UNIT_SEPARATOR) for line in lines)
        for line, cells in _split(marked, UNIT_SEPARATOR, escape):
            yield Row(line, [cell.replace(UNIT_SEPARATOR, delimiter) for cell in cells])
        return
    dialect: dict[str, Any] = {"delimiter": delimiter, "escapechar": escape}
    source, copy = tee(lines)
    reader, done = csv.reader(source, skipinitialspace=True, **dialect), 0
    try:
        for cells in reader:
            spanned = list(islice(copy, reader.line_num - done))
            if len(spanned) > 1:  # a stray quote would swallow the rows below it without a word
                next(csv.reader(spanned, skipinitialspace=True, strict=True, **dialect))
            yield Row(done + 1, cells)
            done = reader.line_num
    except csv.Error as error:
        raise csv.Error(f"line {done + 1} may have a quote that is never closed: {error}") from None
