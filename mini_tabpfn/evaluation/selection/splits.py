"""Split one table into training, validation and test rows, or read the three from files.

Rows that would give each other's target away stay on the same side: exact copies, the members of a
group, and rows with the same time. A "side" is one of the three parts, as an index into `SIDES`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.tables.reading import Labelled, Reader
from mini_tabpfn.tables.schema import Schema, refusing_stray_text

SIDES = ("train", "validation", "test")
TARGET_BINS = 10  # a numeric target is stratified by its deciles
NATURAL_REPEATS = 20  # rows that repeat this often on average may be separate events, not copies


@dataclass(frozen=True)
class TableSplit:
    """The three parts of a table.

    Attributes
    ----------
    train, validation, test : Labelled
        The parts. Those of one file are indexed by position among the file's labelled rows.
    schema : Schema
        The columns, as learned from the training rows.
    notes : list of str
        Sentences for the user on how the parts were made, and what is unusual about them.
    """

    train: Labelled
    validation: Labelled
    test: Labelled
    schema: Schema
    notes: list[str]

    def sides(self) -> pd.DataFrame:
        """List the side of each row of a split file. Rows are counted from 1."""
        y = pd.concat([self.train.y, self.validation.y, self.test.y], keys=SIDES)
        sides, rows = y.index.get_level_values(0), y.index.get_level_values(1)
        return pd.DataFrame({"row": rows + 1, "split": sides}).sort_values("row")


@refusing_stray_text()
def load_split(config: SelectionConfig) -> TableSplit:
    """Read and split `config.data`, or read `config.train`, `validation` and `test`."""
    parts, note = _split_file(config.data, config) if config.data else _read_files(config)
    train, validation, test = parts
    schema, notes = Schema.fit(train.x, config.categorical), [note] if note else []
    for part in parts:
        schema.encode(part.x)  # a bad cell should stop the run now, not after all the fits
    # Each part of one file carries the whole file's count.
    if unlabelled := train.unlabelled if config.data else sum(part.unlabelled for part in parts):
        notes.append(f"Rows left out for an empty target: {unlabelled:,}.")
    if train.classify:
        labels = pd.concat([validation.y, test.y]).astype(str)
        if unseen := labels[~labels.isin(train.y.astype(str))].tolist():
            notes.append(
                "Validation or test rows of a class that no training row has, such as "
                f"{unseen[0]!r}: {len(unseen):,}. Every model gets them wrong."
            )
    return TableSplit(train, validation, test, schema, notes)


def _split_file(path: Path, config: SelectionConfig) -> tuple[list[Labelled], str]:
    """Return the three parts of one file, and a sentence on how it was split."""
    key = config.order_by or config.group_by
    # Group names are read as typed. A column to split by is read even if models must ignore it.
    verbatim = [*config.categorical, *filter(None, [config.group_by])]
    ignore, wanted = [name for name in config.ignore if name != key], [key] if key else []
    table = Reader(config.read).labelled(path, config.target, config.kind, verbatim, ignore, wanted)
    x, y, shares = table.x, table.y, config.shares
    if config.order_by:
        sides = by_time(x[key], shares)
        note = f"The split follows {key!r}: the earliest rows train, and the latest test."
    elif config.group_by:
        ids = x[key].factorize(use_na_sentinel=False)[0]
        sides = by_group(ids, y, table.classify, shares, config.seed)
        note = f"The split keeps each group of {key!r} on one side. Models do not see that column."
    else:
        sides, note = at_random(x, y, table.classify, shares, config.seed)
    if config.group_by or key in config.ignore:
        x = x.drop(columns=key)
    if x.columns.empty:
        raise UserError(f"{path} has no column to predict from besides {key!r}; add some")
    return [replace(table, x=x[sides == side], y=y[sides == side]) for side in range(3)], note


def _read_files(config: SelectionConfig) -> tuple[list[Labelled], str]:
    """Read three files with the first one's columns and kind, and warn of rows that they share."""
    reader, (first, *others) = Reader(config.read), config.files.values()
    train = reader.labelled(first, config.target, config.kind, config.categorical, config.ignore)
    schema, parts = Schema.fit(train.x, config.categorical), [train]
    used, nominal = schema.names_where(schema.used), schema.names_where(schema.nominal)
    for path in others:
        part = reader.labelled(path, config.target, train.kind, nominal, wanted=used)
        parts.append(replace(part, x=part.x.reindex(columns=train.x.columns)))
    rows = _encoded(pd.concat([part.x for part in parts]), pd.concat([part.y for part in parts]))
    train_ids, other_ids = np.split(_copy_ids(rows), [len(train.y)])
    shared = np.isin(other_ids, train_ids).sum()
    note = f"{shared:,} validation or test rows repeat a training row: scores may flatter."
    return parts, note if shared else ""


def at_random(
    x: pd.DataFrame, y: pd.Series, classify: bool, shares: Sequence[float], seed: int
) -> tuple[np.ndarray, str]:
    """Split at random, stratified by the target, and keep copies of a row on one side.

    The exception is a table whose rows cannot help repeating: three yes/no columns allow only eight
    distinct rows. There each repeat counts as a row of its own.

    Returns
    -------
    sides : ndarray of shape (rows,)
        Each row's side.
    note : str
        Sentences for the user, which say what became of repeated rows.
    """
    rows, note = _encoded(x, y), "The split is random, and stratified by the target."
    ids = _copy_ids(rows)
    distinct, possible = ids.max() + 1, math.prod(rows.nunique(dropna=False).tolist())
    if len(ids) >= NATURAL_REPEATS * distinct and len(ids) > possible:
        ids = np.arange(len(ids))
        note += f" Only {distinct} rows are distinct, so repeats count as separate rows."
    elif distinct < len(ids):
        note += f" {len(ids) - distinct:,} repeated rows stay on the side of their first copy."
    return by_group(ids, y, classify, shares, seed), note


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

    Rows with the same time stay together, on the side where the middle one of them falls.
    """
    schema = Schema.fit(column.to_frame())
    times = schema.encode(column.to_frame())[:, 0]
    if schema.nominal[0] or np.isnan(times).any():
        raise UserError(
            f"order_by={column.name} needs a number or a date in every row, and not all the same; "
            "fill the column, or choose another"
        )
    _, ranks, sizes = np.unique(times, return_inverse=True, return_counts=True)
    _check_count(len(sizes), f"distinct values of {column.name!r}")
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    # The first rank of the two later sides, clipped so that no side is empty.
    validation, test = np.searchsorted(middles, np.cumsum(shares)[:2])
    validation = np.clip(validation, 1, len(sizes) - 2)
    return np.digitize(ranks, [validation, np.clip(test, validation + 1, len(sizes) - 1)])


def _encoded(x: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    """Encode the rows with their target. Identifiers become NaN, so they cannot hide a copy."""
    return pd.DataFrame(Schema.fit(x).encode(x)).assign(target=y.to_numpy())


def _copy_ids(rows: pd.DataFrame) -> np.ndarray:
    """Number the distinct rows, so that copies share a number."""
    return pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]


def _check_count(count: int, what: str) -> None:
    if count < len(SIDES):
        raise UserError(f"the table has {count} {what}, too few to split in three; add more")
