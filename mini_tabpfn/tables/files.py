"""Read and write the cells of table files, as they were typed, in chunks of bounded size.

DuckDB reads Parquet and delimited text, whose delimiter it detects. Calamine reads workbooks.
"""

import glob
import gzip
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import duckdb
import pandas as pd
from python_calamine import CalamineError

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import clean_text
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.writing import escape_formula, suffix_of

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
CHUNK_CELLS, CHUNK_ROWS = 2_000_000, 65_536  # limits on a chunk, which bound the memory in use
VECTOR_ROWS = 2048  # the unit in which DuckDB hands rows over
MAX_HEADER_ROW = 50  # how far down the header may stand
PANDAS_INDEX = "__index_level_0__"  # the column in which pandas stores an index in Parquet


def read_cells(path: Path, wanted: Sequence[str], options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yield the rows of a file in chunks, without blank rows.

    Parameters
    ----------
    path : Path
        Delimited text (optionally gzipped), Parquet or a workbook. The suffix decides which.
    wanted : sequence of str
        Columns that must exist. They identify the header row, and are matched ignoring case.
    options : ReadOptions
        The encoding, delimiter and sheet.

    Yields
    ------
    DataFrame
        All columns, the wanted ones spelled as in `wanted`. A column without a name is called "".
    """
    if not path.is_file():
        raise UserError(f"{path} is not a file; check the path")
    empty = True
    try:
        for chunk in _chunks(path, wanted, options):
            if len(chunk):
                empty = False
                yield chunk
    except UnicodeError:
        raise UserError(
            f"{path} is not {options.encoding} text; save it as UTF-8, or name its encoding, "
            "as in read.encoding=cp1252, gbk or utf-16"
        ) from None
    except UserError:
        raise
    except (duckdb.Error, CalamineError, OSError, EOFError, LookupError, ValueError) as error:
        cause = " ".join(str(error).split("\n\n")[0].splitlines()[:3]).split("The search space")[0]
        raise UserError(f"cannot read {path} ({cause.strip()}); check the file") from error
    if empty:
        raise UserError(f"{path} has no rows; check the file")


def _chunks(path: Path, wanted: Sequence[str], options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yield chunks with their column names set. Some may be empty."""
    if path.suffix.lower() in (".parquet", ".pq"):
        for chunk in _query("read_parquet", path):
            header = ["" if name == PANDAS_INDEX else name for name in chunk.columns]
            yield chunk.set_axis(_match_header(header, wanted, path), axis=1)
        return
    grids = _headerless_chunks(path, options)
    if (top := next(grids, None)) is None or top.empty:
        return
    # A title may stand above the header, which is the row that names the most wanted columns.
    # On a tie, a row of several cells wins, since a title may be just the target's name.
    lines = top.iloc[:MAX_HEADER_ROW].fillna("").to_numpy().tolist()
    keys = set(map(_comparable, wanted))
    rows = [set(map(_comparable, line)) - {""} for line in lines]
    start = rows.index(max(rows, key=lambda words: (len(keys & words), len(words) > 1)))
    names = _match_header(lines[start], wanted, path)
    for grid in itertools.chain([top.iloc[start + 1 :]], grids):
        yield grid.dropna(how="all").set_axis(names, axis=1)


def _headerless_chunks(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Yield every row of a workbook or a text file, titles and header included."""
    if path.suffix.lower() in WORKBOOKS:
        yield pd.read_excel(
            path,
            sheet_name=options.sheet or 0,
            engine="calamine",
            header=None,
            dtype=object,
            keep_default_na=False,
            na_values=[""],
        )
        return
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with tempfile.TemporaryDirectory() as scratch:
        # DuckDB knows few encodings and wants one kind of line end, so Python decodes for it.
        recoded = Path(scratch, "table.txt")
        with (
            opener(path, "rt", encoding=options.encoding) as source,
            recoded.open("w", encoding="utf-8") as copy,
        ):
            copy.writelines(line if line.strip() else "\n" for line in source)
        # Without comment="", a row that starts with #N/A would vanish.
        dialect = {"quote": '"', "comment": "", "delim": options.delimiter}
        yield from _query("read_csv", recoded, header=False, all_varchar=True, **dialect)


def _query(reader: str, path: Path, **settings: object) -> Iterator[pd.DataFrame]:
    """Yield the result of one of DuckDB's reader functions in chunks."""
    given = {key: value for key, value in settings.items() if value is not None}
    arguments = "".join(f", {key}=${key}" for key in given)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        rows = database.execute(
            f"from {reader}($path, hive_partitioning=false{arguments})",
            given | {"path": glob.escape(str(path.resolve()))},
        )
        vectors = max(1, min(CHUNK_CELLS // len(rows.description), CHUNK_ROWS) // VECTOR_ROWS)
        while len(chunk := rows.fetch_df_chunk(vectors)):
            yield chunk


def _comparable(name: object) -> str:
    return clean_text(name).casefold()


def _match_header(header: Sequence[object], wanted: Sequence[str], path: Path) -> list[str]:
    """Check the header, and respell as in `wanted` the names that differ in case or spacing."""
    names = [clean_text(cell) for cell in header]
    spelling = {_comparable(name): name for name in wanted if name not in names}
    names = [name if name in wanted else spelling.get(_comparable(name), name) for name in names]
    found = ", ".join(repr(name[:40]) for name in names[:20] if name)
    if missing := [name for name in wanted if name not in names]:
        remedy = "check the name" if path.suffix.lower() not in WORKBOOKS else "check read.sheet="
        if len(names) == 1 and path.suffix.lower() not in WORKBOOKS:
            remedy += ", and that all rows have as many fields as the header"
        listed = ", ".join(map(repr, missing[:20]))
        raise UserError(f"{path} has no column {listed}; it has {found or 'none'}; {remedy}")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]!r}; rename one")
    return names


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write chunks of rows as one file, in the format that its suffix names.

    Delimited text is written chunk by chunk, so its length costs no memory.
    """
    if suffix_of(path) == ".parquet":
        duckdb.from_df(pd.concat(chunks, ignore_index=True)).write_parquet(str(path.resolve()))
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
