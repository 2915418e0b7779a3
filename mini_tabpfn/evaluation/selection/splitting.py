"""Cut one table into training, validation and test rows, once.

Rows that would give each other away stay on one side: copies, members of a group, equal times.
Each function returns every row's side, as an index into `SIDES`.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.schema import Schema

SIDES = ("train", "validation", "test")
TARGET_BINS = 10
NATURAL_REPEATS = 20  # rows that repeat this often on average may be separate events, not copies


def copy_ids(x: pd.DataFrame, y: pd.Series) -> np.ndarray:
    """Equal for rows that are equal in the target and in every column but identifiers."""
    return pd.factorize(pd.util.hash_pandas_object(_cells(x, y), index=False))[0]


def _cells(x: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    return pd.DataFrame(Schema.fit(x).encode(x)).assign(target=y.to_numpy())


def _must_repeat(x: pd.DataFrame, y: pd.Series) -> bool:
    """Whether there are more rows than the columns' values can make, as with a few flags."""
    return math.prod(_cells(x, y).nunique(dropna=False).tolist()) < len(y)


def keeping_copies(
    x: pd.DataFrame, y: pd.Series, classify: bool, shares: Sequence[float], seed: int
) -> tuple[np.ndarray, str]:
    """A stratified split, and a sentence that says what became of repeated rows."""
    ids = copy_ids(x, y)
    distinct = ids.max() + 1
    if len(ids) >= NATURAL_REPEATS * distinct and _must_repeat(x, y):
        ids = np.arange(len(ids))
        note = f"Only {distinct} rows are distinct, so repeats count as separate rows."
    else:
        note = f"{len(ids) - distinct:,} repeated rows stay on the side of their first copy."
    return by_group(ids, y, classify, shares, seed), note if distinct < len(ids) else ""


def by_group(
    ids: np.ndarray, y: pd.Series, classify: bool, shares: Sequence[float], seed: int
) -> np.ndarray:
    """Deal whole groups, stratum by stratum, each to the side that is furthest short of rows."""
    _, first, sizes = np.unique(ids, return_index=True, return_counts=True)
    _check_count(len(sizes), "distinct rows or groups")
    if classify:
        strata = y.factorize(sort=True)[0][first]
    else:
        bins = min(TARGET_BINS, 1 + len(sizes) // 10)
        strata = np.ceil(y.groupby(ids).mean().rank(pct=True).to_numpy() * bins)
    order = np.lexsort([np.random.default_rng(seed).random(len(sizes)), strata])
    sides, short, previous = np.empty(len(sizes), int), [0.0] * len(SIDES), None
    for group, size, stratum in zip(order, sizes[order].tolist(), strata[order], strict=True):
        short = [rows + share * size for rows, share in zip(short, shares, strict=True)]
        # A class starts in training, so that even its only row can be learned.
        side = 0 if classify and stratum != previous else short.index(max(short))
        sides[group], previous = side, stratum
        short[side] -= size
    for side in range(len(SIDES)):
        if side not in sides:
            sides[order[sides[order] == np.bincount(sides).argmax()][-1]] = side
    return sides[ids]


def by_time(column: pd.Series, shares: Sequence[float]) -> np.ndarray:
    """The earliest rows train, and the latest test."""
    schema = Schema.fit(column.to_frame())
    times = schema.encode(column.to_frame())[:, 0]
    if schema.nominal[0] or np.isnan(times).any():
        raise UserError(
            f"order_by={column.name} needs a number or a date in every row, and not all the same; "
            "fill the column, or choose another"
        )
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    _check_count(len(sizes), f"distinct values of {column.name!r}")
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    validation, test = np.searchsorted(middles, np.cumsum(shares)[:2])
    validation = np.clip(validation, 1, len(sizes) - 2)
    return np.digitize(moment, [validation, np.clip(test, validation + 1, len(sizes) - 1)])


def _check_count(count: int, what: str) -> None:
    if count < len(SIDES):
        raise UserError(f"the table has {count} {what}, too few to split in three; add more")
