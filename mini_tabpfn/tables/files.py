"""From a file to its cells, as they were typed, in chunks of bounded size.

DuckDB reads delimited text, whose dialect it detects, and Parquet; calamine reads workbooks.
"""

import glob
import gzip
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb
import pandas as pd
from python_calamine import CalamineError

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import tidy
from mini_tabpfn.tables.options import ReadOptions

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
CHUNK_CELLS, CHUNK_ROWS = 2_000_000, 65_536
VECTOR_ROWS = 2048  # the unit in which DuckDB hands rows over
TITLE_ROWS = 50  # how far down the header may stand
PANDAS_INDEX = "__index_level_0__"


def read_cells(path: Path, wanted: Sequence[str], options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Chunks of rows, with the `wanted` columns under those names. Blank rows are left out."""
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
    if path.suffix.lower() in (".parquet", ".pq"):
        for chunk in _query("read_parquet", path):
            header = ["" if name == PANDAS_INDEX else name for name in chunk.columns]
            yield chunk.set_axis(_names(header, wanted, path), axis=1)
        return
    grids = _grids(path, options)
    if (top := next(grids, None)) is None or top.empty:
        return
    # A title may stand above the header, which is the row that names the most wanted columns.
    # A title that is just the target's name stands alone in its row.
    lines = top.iloc[:TITLE_ROWS].fillna("").to_numpy().tolist()
    keys = set(map(_key, wanted))
    rows = [set(map(_key, line)) - {""} for line in lines]
    start = rows.index(max(rows, key=lambda words: (len(keys & words), len(words) > 1)))
    names = _names(lines[start], wanted, path)
    for grid in itertools.chain([top.iloc[start + 1 :]], grids):
        yield grid.dropna(how="all").set_axis(names, axis=1)


def _grids(path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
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


def _key(name: object) -> str:
    return tidy(name).casefold()


def _names(header: Sequence[object], wanted: Sequence[str], path: Path) -> list[str]:
    """The header, with a wanted name in place of one that differs in case or spacing alone."""
    names = [tidy(cell) for cell in header]
    spelling = {_key(name): name for name in wanted if name not in names}
    names = [name if name in wanted else spelling.get(_key(name), name) for name in names]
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
