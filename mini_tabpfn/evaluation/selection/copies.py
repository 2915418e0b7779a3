"""Find the rows that are copies of each other, even where each copy has an ID of its own.

The schema leaves out the columns that look like identifiers. But other columns whose cells all
differ can hide copies too: a random code, a time of export or a comment. They may also be features,
so the rows count as copies without them only if chance does not explain their likeness.
"""

import numpy as np
import pandas as pd

from mini_tabpfn.tables.outcomes import Outcomes
from mini_tabpfn.tables.schema import Schema

# Copies repeat this many times as often as rows do whose columns were shuffled one by one.
MIN_REPEATS_OVER_CHANCE = 2
# Their targets differ at most this often, relative to those of two random rows.
MAX_RELATIVE_DISAGREEMENT = 1 / 3


def outcomes_of(y: pd.Series, classify: bool) -> Outcomes:
    """Return the target as the estimators give it to their schema."""
    return Outcomes(y.factorize(sort=True)[0] if classify else y.to_numpy(), classify)


def compared_cells(x: pd.DataFrame, y: pd.Series, classify: bool) -> pd.DataFrame:
    """Return the numbers in which copies are equal: one for each column, and the target's."""
    columns = Schema.fit(x, outcomes=outcomes_of(y, classify)).columns
    values = [
        cells.factorize()[0] if column.kind == "text" else column.values(cells)
        for column, (_, cells) in zip(columns, x.items(), strict=True)
    ]
    features, targets = pd.DataFrame(np.column_stack(values)), y.factorize()[0]
    first = np.unique(row_ids(features.assign(target=targets)), return_index=True)[1]
    could_hide = np.array([_could_be_an_id(column.iloc[first]) for _, column in x.items()])
    rest = features.loc[:, ~could_hide]
    if could_hide.any() and not rest.empty and _are_copies(rest.iloc[first], targets[first]):
        features = rest
    return features.assign(target=targets)


def row_ids(rows: pd.DataFrame) -> np.ndarray:
    """Number the distinct rows from 0, so that equal rows share a number."""
    return pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]


def has_fractions(column: pd.Series) -> bool:
    """Tell whether a column holds numbers that are not whole, as measurements do."""
    return column.dtype.kind == "f" and bool((column.dropna() % 1 != 0).any())


def _could_be_an_id(column: pd.Series) -> bool:
    return column.is_unique and (not has_fractions(column) or column.is_monotonic_increasing)


def _are_copies(features: pd.DataFrame, targets: np.ndarray) -> bool:
    """Tell whether equal rows are too many for chance, and also share their targets."""
    ids = row_ids(features)
    repeats = len(ids) - ids.max() - 1
    if not repeats:
        return False
    shuffled = pd.DataFrame(np.random.default_rng(0).permuted(features.to_numpy(), axis=0))
    repeats_by_chance = len(ids) - row_ids(shuffled).max() - 1
    first_of_row = np.unique(ids, return_index=True)[1][ids]
    disagreement = (targets != targets[first_of_row]).sum() / repeats
    disagreement_by_chance = 1 - np.sum((np.bincount(targets) / len(targets)) ** 2)
    return bool(
        repeats >= MIN_REPEATS_OVER_CHANCE * repeats_by_chance
        and disagreement <= MAX_RELATIVE_DISAGREEMENT * disagreement_by_chance
    )
