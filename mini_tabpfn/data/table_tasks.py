"""A folder of real tables as a `TaskSource`. From trained weights, that is fine-tuning.

A task is a random sample of one table's rows. Its columns are read by a schema that is fitted to
the context rows alone, as an estimator's `fit` does it.
"""

import hashlib
import json
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mini_tabpfn.data.config import TablesConfig
from mini_tabpfn.data.episode import Episode, Split
from mini_tabpfn.data.scm.draw import log_uniform_int
from mini_tabpfn.data.seeds import Seeds, derive
from mini_tabpfn.data.source import TaskSize
from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.collection import NamedTable, read_folder
from mini_tabpfn.tables.outcomes import Outcomes
from mini_tabpfn.tables.schema import MAX_ROWS, Schema, StrayTextWarning

VERSION = 1  # raised whenever the same files, settings and seeds would give other tasks
MAX_ATTEMPTS = 50  # to find a context with a usable column and targets that differ
QUERY_SHARE = 1 / 3  # the most of a table's rows that an episode keeps from its context
MIN_TRAINING_ROWS = 3  # two for the context and a query


@dataclass(frozen=True, eq=False)
class Pool:
    """The rows of one table that a split draws on. Without `queries`, those are of `rows` too."""

    table: NamedTable
    y: np.ndarray  # class indices, or numbers
    n_classes: int | None
    rows: np.ndarray
    queries: np.ndarray | None = None


class TableTasks:
    """Cuts episodes from real tables, each table as often as any other.

    With `split_by=tables`, a table belongs to one split. With `split_by=rows`, each row does: the
    queries of a validation or held-out task are that split's rows, and its context is training
    rows. The test rows of a table that has its own split are never used. No seed has a say in the
    splits, so every run and every evaluation agrees on them.
    """

    def __init__(self, config: TablesConfig, seeds: Seeds) -> None:
        folder = Path(config.path)
        tables = list(read_folder(folder, config.target_column, range(MAX_ROWS + 1)))
        content = json.dumps([(table.name, table.kind, table.sha256) for table in tables])
        config.check_content(digest := hashlib.sha256(content.encode()).hexdigest())
        by_rows = config.split_by == "rows"
        self.pools = _split_rows(tables, config) if by_rows else _split_tables(tables, config)
        seen = (pool.table for pool in self.pools["train"] + self.pools["validation"])
        tables_seen = {str(table.sha256): table.name for table in seen}
        self.config, self.seeds = replace(config, sha256=digest, tables_seen=tables_seen), seeds

    def episode(self, split: Split, task_id: int, episode_index: int = 0) -> Episode:
        """Draw rows and columns of a table, and encode them."""
        pool, size, task_seed = self._task(split, task_id)
        columns = np.random.default_rng(task_seed).permutation(pool.table.x.shape[1])
        columns = np.sort(columns[: size.n_features])
        rng = np.random.default_rng(derive(self.seeds.of("episode"), task_seed, episode_index))
        for _ in range(MAX_ATTEMPTS):
            if pool.queries is None:
                rows = rng.choice(pool.rows, size.n_context + size.n_query, replace=False)
            else:
                context = rng.choice(pool.rows, size.n_context, replace=False)
                rows = np.append(context, rng.choice(pool.queries, size.n_query, replace=False))
            x, y = pool.table.x.iloc[rows, columns], pool.y[rows]
            if episode := _encode(x, y, size.n_context, pool.n_classes, task_seed):
                return episode
        raise UserError(
            f"{MAX_ATTEMPTS} contexts from {pool.table.file} had one target value or no usable "
            "column; raise prior.context_rows, or take the table out of the folder"
        )

    def size(self, split: Split, task_id: int) -> TaskSize:
        """Return the size of a task, by its columns as the file has them.

        Encoding drops those that are of no use, and makes several features of a date or a text.
        """
        return self._task(split, task_id)[1]

    def describe(self) -> dict[str, Any]:
        """Return the settings, with the SHA-256 of the folder and of each table that is seen."""
        return {"settings": asdict(self.config), "version": VERSION}

    def _task(self, split: Split, task_id: int) -> tuple[Pool, TaskSize, int]:
        if not (pools := self.pools.get(split)):
            raise UserError(
                f"{self.config.path} has no {split} {self.config.split_by}; add more, or change "
                "prior.split_by, prior.validation_share or prior.heldout_share"
            )
        # Each round takes every table once, in a new order.
        seed, (turn, place) = self.seeds.of("task"), divmod(task_id, len(pools))
        order = np.random.default_rng(derive(seed, split, "round", turn)).permutation(len(pools))
        pool, task_seed = pools[order[place]], derive(seed, split, task_id)
        if pool.queries is None:
            n_query = min(self.config.query_rows, int(QUERY_SHARE * len(pool.rows)))
            most = len(pool.rows) - n_query
        else:
            n_query, most = min(self.config.query_rows, len(pool.queries)), len(pool.rows)
        position = derive(task_seed, "rows") / 2**63
        n_context = min(log_uniform_int(position, *self.config.context_rows), most)
        n_features = min(pool.table.x.shape[1], self.config.max_features)
        return pool, TaskSize(n_features, n_context, n_query), task_seed


def _whole(table: NamedTable) -> Pool:
    """All rows of a table but its own test rows."""
    rows = np.arange(len(table.y)) if table.is_test is None else np.flatnonzero(~table.is_test)
    if not table.classify:
        return _checked(Pool(table, table.y.astype(float), None, rows))
    indices, classes = pd.factorize(table.y)
    return _checked(Pool(table, indices, len(classes), rows))


def _checked(pool: Pool) -> Pool:
    if len(pool.rows) < MIN_TRAINING_ROWS:
        raise UserError(
            f"{pool.table.file} has {len(pool.rows)} rows left for a context; lower "
            "prior.validation_share or prior.heldout_share, or take it out of the folder"
        )
    return pool


def _split_tables(tables: list[NamedTable], config: TablesConfig) -> dict[str, list[Pool]]:
    """Share out the tables in the order of their files' hashes. Copies of a file count once."""
    distinct = {str(table.sha256): table for table in tables}
    ordered = [_whole(distinct[digest]) for digest in sorted(distinct)]
    return {split: [ordered[i] for i in part] for split, part in config.parts(len(ordered)).items()}


def _split_rows(tables: list[NamedTable], config: TablesConfig) -> dict[str, list[Pool]]:
    """Share out the rows of every table at random. Copies of a row stay together."""
    pools: dict[str, list[Pool]] = {"train": [], "validation": [], "heldout": []}
    for whole in map(_whole, tables):
        cells = whole.table.x.iloc[whole.rows].astype(str)
        cells = pd.concat([cells, pd.Series(whole.y[whole.rows], cells.index)], axis=1)
        group, distinct = pd.factorize(pd.util.hash_pandas_object(cells, index=False))
        place = np.random.default_rng(0).permutation(len(distinct))[group]
        rows = {
            split: whole.rows[(part.start <= place) & (place < part.stop)]
            for split, part in config.parts(len(distinct)).items()
        }
        pools["train"].append(training := _checked(replace(whole, rows=rows.pop("train"))))
        for split, queries in rows.items():
            if len(queries):
                pools[split].append(replace(training, queries=queries))
    return pools


def _encode(
    x: pd.DataFrame, y: np.ndarray, n_context: int, n_classes: int | None, task_seed: int
) -> Episode | None:
    """Make an episode of raw rows, or return None if there is nothing to learn from its context."""
    context, y_context = x.iloc[:n_context], y[:n_context]
    if not np.ptp(y_context):
        return None
    outcomes = Outcomes(y_context, classify=n_classes is not None)
    with warnings.catch_warnings(action="ignore", category=StrayTextWarning):
        schema = Schema.fit(context, outcomes=outcomes)
        cells = np.concatenate(
            [schema.encode(context, outcomes), schema.encode(x.iloc[n_context:])]
        )
    if not (used := schema.used).any():
        return None
    if n_classes is None:  # in float32, a large offset would swallow the differences
        y = (y - np.median(y_context)) / np.ptp(y_context)
    largest = np.finfo(np.float32).max
    cells = cells[:, used].clip(-largest, largest)
    return Episode.from_arrays(cells, y, n_context, n_classes, schema.nominal[used], task_seed)
