"""Find the rows of a training table that are no copies of an earlier row.

A table that was doubled, or in which a class was oversampled, must be read as the original is. But
with the copies, its IDs and its sentences repeat as levels do.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mini_tabpfn.tables.cells import RawColumn, factorize
from mini_tabpfn.tables.identifiers import is_identifier
from mini_tabpfn.tables.outcomes import Outcomes

MAX_MEAN_COPIES = 2  # rows that repeat more often may just have few possible values


def find_originals(
    columns: Sequence[RawColumn], outcomes: Outcomes | None
) -> tuple[NDArray[np.intp], NDArray[np.intp]] | None:
    """Find the first of each group of rows that are equal in every column and in the target.

    Returns
    -------
    originals : ndarray of shape (groups,)
        The positions of those rows.
    groups : ndarray of shape (rows,)
        Each row's index into `originals`.

    The result is None instead if no row repeats, or if the repeats may be chance. They are not if
    they are few, or if two columns each tell nearly all groups apart, as an ID and a price do.
    """
    n_rows = len(columns[0])
    targets = list(outcomes.values.reshape(n_rows, -1).T) if outcomes else []
    groups, n_values = np.zeros(n_rows, np.intp), []
    for column in [*columns, *targets]:
        codes, values = factorize(column)
        n_values.append(len(values))
        groups, keys = pd.factorize(groups * (len(values) + 1) + codes + 1)
        if len(keys) == n_rows:
            return None
    n_telling = sum(is_identifier(n, len(keys)) for n in n_values[: len(columns)])
    if n_telling < 2 and not (n_telling and n_rows <= MAX_MEAN_COPIES * len(keys)):
        return None
    return np.unique(groups, return_index=True)[1], groups
