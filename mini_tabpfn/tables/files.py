"""Read and write the cells of table files, as they were typed, in chunks of bounded size.

`delimited`, `workbooks` and `parquet` know one format each. Text and sheets are laid out by people,
so `rows` finds their header and `body` their data.
"""

import csv
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
from pyarrow import ArrowException
from python_calamine import CalamineError

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.body import Body
from mini_tabpfn.tables.cells import clean_text
from mini_tabpfn.tables.delimited import text_rows
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.parquet import parquet_chunks, parquet_header, write_parquet
from mini_tabpfn.tables.rows import MAX_HEADER_ROW, comparable, find_header
from mini_tabpfn.tables.schema import MAX_COLUMNS
from mini_tabpfn.tables.workbooks import WORKBOOKS, sheet_rows
from mini_tabpfn.tables.writing import escape_formula, suffix_of

CHUNK_CELLS, CHUNK_ROWS = 2_000_000, 65_536  # limits on a chunk, which bound the memory in use
FORMAT_ERRORS = (ArrowException, BadZipFile, CalamineError, csv.Error, zlib.error)


def read_cells(
    path: Path, wanted: Sequence[str], options: ReadOptions, ignore: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """Yield the rows of a file in chunks, without blank rows, totals and footnotes.

    Rows that are left out are counted in a note: see `notes.py`.

    Parameters
    ----------
    path : Path
        Delimited text (optionally gzipped), Parquet or a workbook. The suffix decides which.
    wanted : sequence of str
        Columns that must exist. They identify the header row, and are matched ignoring case. An
        error cell in one of them, such as #DIV/0!, is refused.
    options : ReadOptions
        The encoding, delimiter and sheet.
    ignore : sequence of str
        Those of the wanted columns whose cells do not matter.

    Yields
    ------
    DataFrame
        All columns, the wanted ones spelled as in `wanted`. A column without a name is called "".
        `attrs["delimiter"]` is that of a text file, which hints at its decimal mark.
    """
    if not path.is_file():
        raise UserError(f"{path} is not a file; check the path")
    empty = True
    try:
        for chunk in _chunks(path, wanted, options, ignore):
            if len(chunk):
                empty = False
                yield chunk
    except UserError:
        raise
    except (*FORMAT_ERRORS, OSError, EOFError, LookupError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"cannot read {path} ({cause}); check the file") from error
    if empty:
        raise UserError(f"{path} has no rows; check the file")


def _chunks(
    path: Path, wanted: Sequence[str], options: ReadOptions, ignore: Sequence[str]
) -> Iterator[pd.DataFrame]:
    """Yield chunks with their column names set. Some may be empty."""
    if path.suffix.lower() in (".parquet", ".pq"):
        names = _match_header(parquet_header(path), wanted, path)
        for chunk in parquet_chunks(path, _chunk_rows(names)):
            yield chunk.set_axis(names, axis=1)
        return
    if path.suffix.lower() in WORKBOOKS:
        rows, delimiter = sheet_rows(path, options.sheet), None
    else:
        rows, delimiter = text_rows(path, wanted, options)
    if not (top := list(islice((row for row in rows if row.filled), MAX_HEADER_ROW))):
        return
    start, _ = find_header(top, wanted)
    names = _match_header(top[start].cells, wanted, path)
    needed = [name for name in wanted if name not in ignore]
    body = Body(path, top[start], names, needed, options.gaps or [])
    for chunk in body.chunks(chain(top[start + 1 :], rows), _chunk_rows(names)):
        chunk.attrs["delimiter"] = delimiter
        yield chunk


def _chunk_rows(names: Sequence[str]) -> int:
    return max(1, min(CHUNK_CELLS // len(names), CHUNK_ROWS))


def _match_header(header: Sequence[object], wanted: Sequence[str], path: Path) -> list[str]:
    """Check the header, and respell as in `wanted` the names that differ in case or spacing."""
    names = [clean_text(cell) for cell in header]
    if (count := sum(map(bool, names))) > MAX_COLUMNS + len(wanted):
        raise UserError(
            f"{path} has {count:,} columns, past the limit of {MAX_COLUMNS:,} columns; use fewer"
        )
    spelling = {comparable(name): name for name in wanted if name not in names}
    names = [name if name in wanted else spelling.get(comparable(name), name) for name in names]
    found = ", ".join(repr(name[:40]) for name in names[:20] if name)
    if missing := [name for name in wanted if name not in names]:
        remedy = "check the name" if path.suffix.lower() not in WORKBOOKS else "check read.sheet="
        if len(names) == 1 and path.suffix.lower() not in WORKBOOKS:
            remedy += ", or give read.delimiter="
        elif not found.isascii() and path.suffix.lower() not in WORKBOOKS:
            remedy += ", or give read.encoding= if these letters look wrong"
        listed = ", ".join(map(repr, missing[:20]))
        raise UserError(f"{path} has no column {listed}; it has {found or 'none'}; {remedy}")
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]!r}; rename one")
    return names


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write chunks of rows as one file, in the format that its suffix names.

    Delimited text is written chunk by chunk, so its length costs no memory.
    """
    if suffix_of(path) == ".parquet":
        write_parquet(pd.concat(chunks, ignore_index=True), path)
        return
    for number, chunk in enumerate(chunks):
        for place, (_, column) in enumerate(chunk.items()):
            if column.dtype.kind == "O":
                safe = pd.Series(map(escape_formula, column.tolist()), column.index, dtype=object)
                chunk.isetitem(place, safe)
        chunk.rename(columns=escape_formula).to_csv(
            path,
            sep="\t" if ".tsv" in suffix_of(path) else ",",
            index=False,
            header=number == 0,
            mode="a" if number else "w",
        )
