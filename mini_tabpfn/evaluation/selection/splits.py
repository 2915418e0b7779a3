"""Split one table into training, validation and test rows.

Rows that would give each other's target away stay on the same side: copies, the members of a
group, and rows with the same time. A "side" is one of the three parts, as an index into `SIDES`.
"""

import math
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.evaluation.selection.copies import compared_cells, row_ids
from mini_tabpfn.tables.columns import Column
from mini_tabpfn.tables.reading import Labelled

SIDES = ("train", "validation", "test")
VALIDATION = SIDES.index("validation")
TARGET_BINS = 10  # a numeric target is stratified by its deciles
NATURAL_REPEATS = 20  # rows that repeat this often on average may be separate events, not copies
FOLDS = 10  # of the validation rows, in which a choice that they make is cross-validated
MIN_FILLED = 0.9  # the share of the rows that must have a time, for a split by time


@dataclass(frozen=True)
class SplitRule:
    """A split by time or by group. It prints as the user would type it: `group_by=patient`."""

    key: str  # "order_by" or "group_by"
    column: str

    def __str__(self) -> str:
        return shlex.quote(f"{self.key}={self.column}")

    @property
    def hidden(self) -> list[str]:
        """The columns that models must not see: a new group's name tells them nothing."""
        return [self.column] if self.key == "group_by" else []

    def sides(self, table: Labelled, shares: Sequence[float], seed: int) -> np.ndarray:
        """Return each row's side."""
        if self.key == "order_by":
            return by_time(table.x[self.column], shares)
        return by_group(self._ids(table), table.y, table.classify, shares, seed)

    def _ids(self, table: Labelled) -> np.ndarray:
        """Return each row's time, or the number of its group."""
        column = table.x[self.column]
        if self.key == "order_by":
            return times_of(column)
        return column.factorize(use_na_sentinel=False)[0]

    def split(self, table: Labelled, config: SelectionConfig) -> "TableSplit":
        """Split a table in three."""
        name = repr(self.column)
        note = f"The split keeps each group of {name} on one side. Models do not see that column."
        if self.key == "order_by":
            note = f"The split follows {name}: the earliest rows train, and the latest test."
            if undated := table.x[self.column].isna().sum():
                note += f" Rows without it train: {undated:,}."
        sides = self.sides(table, config.shares, config.seed)
        folds = in_folds(self._ids(table)[sides == VALIDATION], self.key == "order_by")
        return replace(TableSplit.of(table, sides, folds, note).without(self.hidden), rule=self)


@dataclass(frozen=True)
class TableSplit:
    """The three parts of a table.

    Attributes
    ----------
    train, validation, test : Labelled
        The parts. Those of one file are indexed by position among the file's labelled rows.
    folds : ndarray of shape (validation rows,)
        The fold of each validation row. Rows that must share a side also share a fold.
    note : str
        Sentences for the user on how the parts were made.
    rule : SplitRule or None
        None if the split is random, or was given as three files.
    """

    train: Labelled
    validation: Labelled
    test: Labelled
    folds: np.ndarray
    note: str
    rule: SplitRule | None = None

    @classmethod
    def of(cls, table: Labelled, sides: np.ndarray, folds: np.ndarray, note: str) -> Self:
        """Put each row of a table on its side."""
        masks = (sides == side for side in range(len(SIDES)))
        train, validation, test = (replace(table, x=table.x[m], y=table.y[m]) for m in masks)
        return cls(train, validation, test, folds, note)

    @property
    def parts(self) -> tuple[Labelled, Labelled, Labelled]:
        """The parts, in the order of `SIDES`."""
        return self.train, self.validation, self.test

    def without(self, columns: Collection[str]) -> Self:
        """Return the same split without those of the given columns that it has."""
        kept = [name for name in self.train.x if name not in columns]
        train, validation, test = (replace(part, x=part.x[kept]) for part in self.parts)
        return replace(self, train=train, validation=validation, test=test)

    def sides(self) -> pd.DataFrame:
        """List the side of each row of a split file. Rows are counted from 1."""
        y = pd.concat([part.y for part in self.parts], keys=SIDES)
        sides, rows = y.index.get_level_values(0), y.index.get_level_values(1)
        return pd.DataFrame({"row": rows + 1, "split": sides}).sort_values("row")

    def unseen_labels(self) -> list[str]:
        """Return the label of each validation or test row whose class no training row has."""
        if not self.train.classify:
            return []
        labels = pd.concat([self.validation.y, self.test.y]).astype(str)
        return labels[~labels.isin(self.train.y.astype(str))].tolist()


def at_random(table: Labelled, shares: Sequence[float], seed: int) -> TableSplit:
    """Split at random, stratified by the target, and keep copies of a row on one side.

    The exception is a table whose rows cannot help repeating: three yes/no columns allow only eight
    distinct rows. There each repeat counts as a row of its own. The split's note says which.
    """
    rows = compared_cells(table.x, table.y, table.classify)
    note = "The split is random, and stratified by the target."
    ids = row_ids(rows)
    distinct, possible = ids.max() + 1, math.prod(rows.nunique(dropna=False).tolist())
    if len(ids) >= NATURAL_REPEATS * distinct and len(ids) > possible:
        ids = np.arange(len(ids))
        note += f" Only {distinct} rows are distinct, so repeats count as separate rows."
    elif distinct < len(ids):
        note += f" {len(ids) - distinct:,} repeated rows stay on the side of their first copy."
    sides = by_group(ids, table.y, table.classify, shares, seed)
    return TableSplit.of(table, sides, in_folds(ids[sides == VALIDATION]), note)


def in_folds(ids: np.ndarray, consecutive: bool = False) -> np.ndarray:
    """Return each row's fold, which rows with the same id share.

    The ids are dealt to the folds in turn, or with `consecutive` in runs, as suits times.
    """
    distinct, ranks = np.unique(ids, return_inverse=True)
    return ranks * FOLDS // len(distinct) if consecutive else ranks % FOLDS


def by_group(
    ids: np.ndarray, y: pd.Series, classify: bool, shares: Sequence[float], seed: int
) -> np.ndarray:
    """Assign whole groups to sides, stratified by the target.

    The groups are sorted by stratum (the class, or the decile of the mean target) and shuffled
    within it. Each then goes to the side with the largest deficit, where
    deficit = share * rows assigned so far - rows on that side.

    Parameters
    ----------
    ids : ndarray of shape (rows,)
        Each row's group, numbered from 0.
    y : Series
        The target.
    classify : bool
        Whether the target holds classes.
    shares : sequence of float
        The share of the rows that each side should get.
    seed : int
        Seeds the shuffle.

    Returns
    -------
    ndarray of shape (rows,)
        Each row's side. No side is empty.
    """
    _, first, sizes = np.unique(ids, return_index=True, return_counts=True)
    _check_count(len(sizes), "distinct rows or groups")
    if classify:
        strata = y.factorize(sort=True)[0][first]
    else:
        bins = min(TARGET_BINS, 1 + len(sizes) // 10)  # about ten groups or more in each
        strata = np.ceil(y.groupby(ids).mean().rank(pct=True).to_numpy() * bins)
    order = np.lexsort([np.random.default_rng(seed).random(len(sizes)), strata])
    sides, deficits, previous = np.empty(len(sizes), int), [0.0] * len(SIDES), None
    for group, size, stratum in zip(order, sizes[order].tolist(), strata[order], strict=True):
        deficits = [rows + share * size for rows, share in zip(deficits, shares, strict=True)]
        # The first group of a class trains, so that even a class of one row can be learned.
        side = 0 if classify and stratum != previous else deficits.index(max(deficits))
        sides[group], previous = side, stratum
        deficits[side] -= size
    for side in range(len(SIDES)):
        if side not in sides:  # it takes the last group of the side that has the most
            sides[order[sides[order] == np.bincount(sides).argmax()][-1]] = side
    return sides[ids]


def by_time(column: pd.Series, shares: Sequence[float]) -> np.ndarray:
    """Return each row's side, so that the earliest rows train and the latest test.

    Rows with the same time stay together, on the side where the middle one of them falls. Rows
    without a time count as the earliest.
    """
    times = times_of(column)
    if np.isfinite(times).mean() < MIN_FILLED:
        raise UserError(
            f"order_by={column.name} needs a number or a date in nine rows of ten, and not all the "
            "same; fill the column, or choose another"
        )
    times = np.where(np.isnan(times), -np.inf, times)
    _, ranks, sizes = np.unique(times, return_inverse=True, return_counts=True)
    _check_count(len(sizes), f"distinct values of {column.name!r}")
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    # The first rank of the two later sides, clipped so that no side is empty.
    validation, test = np.searchsorted(middles, np.cumsum(shares)[:2])
    validation = np.clip(validation, 1, len(sizes) - 2)
    return np.digitize(ranks, [validation, np.clip(test, validation + 1, len(sizes) - 1)])


def times_of(column: pd.Series) -> np.ndarray:
    """Return a column of dates as seconds, or its numbers. Any other cell is NaN."""
    read = Column.fit(str(column.name), column, nominal=False)
    return np.full(len(column), np.nan) if read.kind == "nominal" else read.values(column)


def _check_count(count: int, what: str) -> None:
    if count < len(SIDES):
        raise UserError(f"the table has {count} {what}, too few to split in three; add more")
