"""Read and write Parquet files with Arrow."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

PANDAS_INDEX = "__index_level_0__"  # the column in which pandas stores an index


def parquet_header(path: Path) -> list[str]:
    """Return the names of the columns, with "" for a stored index."""
    with path.open("rb") as file:
        return ["" if name == PANDAS_INDEX else name for name in pq.read_schema(file).names]


def parquet_chunks(path: Path, size: int) -> Iterator[pd.DataFrame]:
    """Yield the rows in chunks. Whole numbers stay whole beside an empty cell."""
    with path.open("rb") as file:
        for batch in pq.ParquetFile(file).iter_batches(size):
            columns = [
                column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
                for column in batch.columns
            ]
            table = pa.table(columns, names=[str(place) for place in range(len(columns))])
            yield table.to_pandas(date_as_object=False, integer_object_nulls=True)


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    """Write a table. Columns without a name, or with the same one, are told apart by position."""
    names: dict[str, None] = {}
    for place, name in enumerate(map(str, table.columns), 1):
        names[name if name and name not in names else f"{name or 'column'}_{place}"] = None
    with path.open("wb") as file:
        pq.write_table(pa.table([_array(column) for _, column in table.items()], [*names]), file)


def _array(column: pd.Series) -> pa.Array:
    """A Parquet column has one type, so one that mixes numbers, dates and text becomes text."""
    kind = pd.api.types.infer_dtype(column)
    is_mixed = kind in ("mixed", "mixed-integer") and len(set(map(type, column.dropna()))) > 1
    return pa.array(column.map(str, na_action="ignore") if is_mixed else column, from_pandas=True)
