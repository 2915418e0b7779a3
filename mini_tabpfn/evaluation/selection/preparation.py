"""Read the table of a comparison, split it, and take out the columns that leak the target."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.evaluation.selection.copies import compared_cells, outcomes_of, row_ids
from mini_tabpfn.evaluation.selection.dependence import cautious_rules
from mini_tabpfn.evaluation.selection.leaks import likely_leaks, names_label
from mini_tabpfn.evaluation.selection.splits import SplitRule, TableSplit, at_random, in_folds
from mini_tabpfn.tables.reading import Labelled, Reader
from mini_tabpfn.tables.schema import Schema, refusing_stray_text


@dataclass(frozen=True)
class PreparedTable:
    """A table that is ready for the search.

    Attributes
    ----------
    splits : list of TableSplit
        The split that was asked for, or the random one and then the cautious ones to try.
    schema : Schema
        The columns, leaks included, as learned from the first split's training rows.
    files : list of Labelled
        What was read from each file, with its counts of rows that were left out.
    leaks : dict of str to str
        The columns that alone predict the target, each with the reason.
    left_out : list of str
        Those of them that were taken out of the splits.
    """

    splits: list[TableSplit]
    schema: Schema
    files: list[Labelled]
    leaks: dict[str, str]
    left_out: list[str]


@refusing_stray_text()
def prepare_table(config: SelectionConfig) -> PreparedTable:
    """Read and split `config.data`, or read `config.train`, `validation` and `test`."""
    if config.data:
        files = [_read_file(config.data, config)]
        first = _split_as_asked(files[0], config).without(config.ignore)
    else:
        files = _read_three_files(config)
        first = _given_split(*files)
    schema = _checked_schema(first, config, "add a column that varies and is no identifier")

    leaks = likely_leaks(schema, first.train, first.validation)
    leaks = {name: leaks[name] for name in leaks if name not in (*config.keep, config.order_by)}
    splits = [first]
    if config.data and config.split == "auto" and not first.rule:
        whole = _with_ignored_columns(files[0], config.data, config)
        for rule in cautious_rules(whole, [*config.ignore, *leaks], config):
            splits.append(rule.split(whole, config).without(config.ignore))
            remedy = f"add one that tells of a new {rule.column!r}, or add split=random"
            own_schema = _checked_schema(splits[-1], config, remedy)
            for name in _group_marks(leaks, whole, splits[-1], own_schema):
                del leaks[name]

    # Free text is expected to imply its class, as a review does, but not to name it. And to give
    # a single column is to ask for a model of that column.
    texts = [column.name for column in schema.columns if column.text and column.name in leaks]
    honest = [name for name in texts if first.train.classify and not names_label(first.train, name)]
    left_out = [name for name in leaks if name not in honest and len(schema.columns) > 1]
    if left_out:
        splits = [split.without(left_out) for split in splits]
        remedy = (
            f"{left_out[0]!r} alone predicts the target ({leaks[left_out[0]]}), as a leak would. "
            f"If it is known at the time of prediction, add keep=[{','.join(left_out)}]"
        )
        for split in splits:
            _checked_schema(split, config, remedy)
    return PreparedTable(splits, schema, files, leaks, left_out)


def _group_marks(
    leaks: Collection[str], table: Labelled, split: TableSplit, schema: Schema
) -> list[str]:
    """Return the suspect columns that only tell groups apart, as a patient's exact age does.

    They give the target away in a random split, but not in this split by group.
    """
    if not split.rule or split.rule.key != "group_by":
        return []
    groups = table.x.groupby(split.rule.column)
    marks = [name for name in leaks if groups[name].nunique().max() == 1]
    still_leaking = likely_leaks(schema, split.train, split.validation) if marks else {}
    return [name for name in marks if name not in still_leaking]


def _read_file(path: Path, config: SelectionConfig) -> Labelled:
    """Read one file. A column to split by is read even if models must ignore it."""
    keys = [key for key in (config.order_by, config.group_by) if key]
    as_typed = [*config.categorical, *filter(None, [config.group_by])]
    columns = as_typed, [name for name in config.ignore if name not in keys], [*config.keep, *keys]
    return Reader(config.read).labelled(path, config.target, config.kind, *columns)


def _with_ignored_columns(table: Labelled, path: Path, config: SelectionConfig) -> Labelled:
    """Add the ignored columns, as typed, since they too can show which rows are related."""
    if config.ignore:
        with suppress(UserError):  # their bad cells may be the very reason to ignore them
            reader, others = Reader(config.read), table.x.columns.tolist()
            ignored = reader.labelled(path, config.target, config.kind, config.ignore, others)
            return replace(table, x=table.x.join(ignored.x))
    return table


def _split_as_asked(table: Labelled, config: SelectionConfig) -> TableSplit:
    if config.order_by:
        return SplitRule("order_by", config.order_by).split(table, config)
    if config.group_by:
        return SplitRule("group_by", config.group_by).split(table, config)
    return at_random(table, config.shares, config.seed)


def _read_three_files(config: SelectionConfig) -> list[Labelled]:
    """Read the files with the first one's columns and kind."""
    reader, (first, *others) = Reader(config.read), config.files.values()
    columns = config.categorical, config.ignore, config.keep
    train = reader.labelled(first, config.target, config.kind, *columns)
    schema, parts = _fit_schema(train, config), [train]
    used = schema.names_where(schema.used)
    for path in others:
        part = reader.labelled(path, config.target, train.kind, schema.worded, wanted=used)
        parts.append(replace(part, x=part.x.reindex(columns=train.x.columns)))
    return parts


def _given_split(train: Labelled, validation: Labelled, test: Labelled) -> TableSplit:
    """Take the parts as they are, and warn of rows that they share."""
    parts = (train, validation, test)
    x, y = pd.concat([part.x for part in parts]), pd.concat([part.y for part in parts])
    rows = compared_cells(x, y.astype(str) if train.classify else y, train.classify)
    train_ids, other_ids = np.split(row_ids(rows), [len(train.y)])
    shared = np.isin(other_ids, train_ids).sum()
    note = f"{shared:,} validation or test rows repeat a training row: scores may flatter."
    return TableSplit(*parts, in_folds(other_ids[: len(validation.y)]), note if shared else "")


def _fit_schema(train: Labelled, config: SelectionConfig) -> Schema:
    """Learn the schema that every candidate will learn from these rows."""
    codes = config.codes_among(train.x.columns)
    return Schema.fit(train.x, codes, outcomes_of(train.y, train.classify))


def _checked_schema(split: TableSplit, config: SelectionConfig, remedy: str) -> Schema:
    """Learn the schema of the training rows, and stop now, not after the fits, if it is unfit."""
    if split.train.x.columns.empty or not (schema := _fit_schema(split.train, config)).used.any():
        raise UserError(f"no usable column is left to predict from; {remedy}")
    for part in split.parts:
        schema.encode(part.x)  # refuses a bad cell
    return schema
