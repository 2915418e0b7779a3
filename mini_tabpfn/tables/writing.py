"""Write tables to files, so that no spreadsheet runs their text as a formula."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mini_tabpfn.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
# A lone sign, or a signed number in any notation, is harmless.
FORMULA = re.compile(r"\s*(=|@|[-+](?![\d.,\s]*([eE][-+]?\d+)?%?$))|[\t\r]")


def escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run, such as "=1+1"."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def suffix_of(path: Path) -> str:
    """Return the suffix that decides an output file's format, refusing an unknown one."""
    for suffix in SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise UserError(f"cannot write {path}; give a name that ends in {', '.join(SUFFIXES)}")


def write_table(chunks: "Iterable[pd.DataFrame]", path: Path) -> None:
    """Write chunks of rows as one file, in the format that its suffix names.

    Delimited text is written chunk by chunk, so its length costs no memory.
    """
    import duckdb
    import pandas as pd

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
