"""A folder of labelled tables, to score models on or to train on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import as_numbers
from mini_tabpfn.tables.digests import cached_sha256
from mini_tabpfn.tables.options import ReadOptions, check_kind
from mini_tabpfn.tables.reading import Reader
from mini_tabpfn.tables.writing import SUFFIXES

MIN_ROWS = 6  # four to train on and two to score
TABLE_SUFFIXES = (*SUFFIXES, ".xlsx")
INDEX, RECORDED, PUBLISHED = LISTINGS = "index.csv", "baselines.csv", "published.csv"
IS_TEST = "is_test"  # the column that gives a table's own split
# What `pandas.read_csv` takes as missing, since benchmarks usually read with it, and UCI's "?".
MISSING_WORDS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "?"]


@dataclass(frozen=True)
class NamedTable:
    """One table of a collection: its name, features `x`, target `y` and kind of task.

    `is_test` flags the test rows of a table that comes with its own split.
    """

    name: str
    x: pd.DataFrame
    y: np.ndarray
    classify: bool
    is_test: np.ndarray | None = None
    file: Path | None = None

    @property
    def kind(self) -> str:
        """The task: "classification" or "regression"."""
        return "classification" if self.classify else "regression"

    @property
    def sha256(self) -> str | None:
        """The SHA-256 of its file, if it has one."""
        return cached_sha256(self.file) if self.file else None


def read_folder(data: Path, target: str, sizes: range) -> Iterator[NamedTable]:
    """Read a folder's tables, except those that its index lists with rows outside `sizes`."""
    files = {
        file.name[: -len(suffix)]: file
        for file in sorted(data.glob("*"))
        for suffix in TABLE_SUFFIXES
        if file.name.lower().endswith(suffix) and file.name not in LISTINGS
    }
    index = pd.DataFrame({"name": list(files), "kind": "auto"})
    if (data / INDEX).is_file():
        index = read_listing(data / INDEX, ["name", "kind"], optional=["rows"])
    if index.empty:
        raise UserError(f"{data} is not a folder of tables; add {', '.join(TABLE_SUFFIXES)} files")
    if "rows" in index:
        rows = pd.to_numeric(index["rows"], errors="coerce")
        index = index[rows.isna() | rows.between(sizes.start, sizes.stop - 1)]
    for name, kind in dict(zip(index["name"], index["kind"], strict=True)).items():
        check_kind(kind)
        if name not in files:
            raise UserError(f"{data / INDEX} lists {name!r}, which has no file; add it or its file")
        yield _read_table(name, files[name], target, kind)


def _read_table(name: str, path: Path, target: str, kind: str) -> NamedTable:
    table = Reader(ReadOptions(gaps=MISSING_WORDS)).labelled(path, target, kind)
    if len(table.y) < MIN_ROWS or table.y.nunique() < 2:
        raise UserError(f"{path} needs {MIN_ROWS} rows, and targets that differ")
    is_test = None
    if IS_TEST in table.x:
        flags = as_numbers([str(flag) for flag in table.x.pop(IS_TEST)])
        if set(flags) != {0, 1}:
            raise UserError(f"{IS_TEST} of {path} must be 1 in test rows and 0 in training rows")
        is_test = flags == 1
    return NamedTable(name, table.x, table.y.to_numpy(), table.classify, is_test, path)


def read_listing(path: Path, columns: list[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read the given columns of one of a folder's `LISTINGS`, and the `optional` ones it has."""
    try:
        listing = pd.read_csv(path, dtype={"name": str})
        return listing[[*columns, *listing.columns.intersection(list(optional))]]
    except (ValueError, KeyError) as error:
        raise UserError(f"{path} needs the columns {', '.join(columns)}; add them") from error
