"""A column that says how much each training row counts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.reading import Labelled


def split_weights(table: Labelled, name: str) -> tuple[Labelled, np.ndarray]:
    """Return the table without the column `name`, and that column as checked weights."""
    cells = table.x[name]
    # Through text, so that a date is no number.
    numbers = cells if cells.dtype.kind in "biuf" else cells.astype(str)
    weights = pd.to_numeric(numbers, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (odd := ~(np.isfinite(weights) & (weights >= 0))).any():
        cell = cells.iloc[odd.argmax()]
        found = "an empty cell" if pd.isna(cell) else repr(str(cell).removesuffix(".0"))
        raise UserError(
            f"the weight column {name!r} holds {found}; give every labelled row a finite number "
            "from 0 up"
        )
    if not weights.any():
        raise UserError(f"the weight column {name!r} holds only 0; give some row a weight above 0")
    if table.x.shape[1] == 1:
        raise UserError(f"there is no column besides the target and {name!r}; add some features")
    return replace(table, x=table.x.drop(columns=name)), weights
