"""Tables from files, with numbers and dates as such, and labels as they were typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.cells import TRUTH_VALUES, as_number
from mini_tabpfn.tables.files import read_cells
from mini_tabpfn.tables.notation import interpret, without_gaps
from mini_tabpfn.tables.options import ReadOptions
from mini_tabpfn.tables.schema import Schema, check_size, is_identifier, mostly_readable

MAX_NUMBERED_CLASSES = 10
WHOLE_FLOAT = re.compile(r"-?\d+\.0")


@dataclass(frozen=True)
class Labelled:
    """The rows that have a target. `y` holds labels as typed, or float64 for regression."""

    x: pd.DataFrame
    y: pd.Series
    classify: bool
    unlabelled: int  # rows left out for an empty target
    notation: ReadOptions = field(default_factory=ReadOptions)  # as the file settled it

    @property
    def kind(self) -> str:
        return "classification" if self.classify else "regression"


class Reader:
    """Reads the files of one command, so that a short file can follow a long one's notation."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = self.notation = options
        self.labels: dict[str, object] = {}  # each class, as it was first typed

    def follow(self, notation: ReadOptions) -> None:
        """Read on as after the file that a saved model was fitted on."""
        self.notation = notation
        if self.options.gaps is None:
            self.options = replace(self.options, gaps=notation.gaps)

    def labelled(
        self,
        path: Path,
        target: str,
        kind: str = "auto",
        categorical: Sequence[str] = (),
        ignore: Sequence[str] = (),
        wanted: Sequence[str] = (),
    ) -> Labelled:
        """Every named column but those to `ignore` is a feature. The `wanted` ones must exist."""
        parts, labels, numbers, unlabelled = [], [], [], 0
        verbatim = [*categorical, target] if kind == "classification" else categorical
        for cells in read_cells(path, [target, *categorical, *ignore, *wanted], self.options):
            typed = without_gaps(cells[target], self.options)
            keep = typed.notna().to_numpy()
            unlabelled += int((~keep).sum())
            values = self._values(cells.drop(columns=["", *ignore], errors="ignore"), verbatim)
            labels.append(typed[keep])
            numbers.append(values.pop(target)[keep])
            parts.append(values[keep])
            check_size(sum(map(len, parts)), values.shape[1])
        x, y = pd.concat(parts, ignore_index=True), pd.concat(labels, ignore_index=True)
        if y.empty:
            raise UserError(f"column {target!r} of {path} is empty; give a file that has labels")
        if x.columns.empty:
            raise UserError(f"{path} has no column besides {target!r}; add some to predict it from")
        amounts = _amounts(pd.concat(numbers, ignore_index=True), target, kind)
        y = self._classes(y) if amounts is None else pd.Series(amounts)
        return Labelled(x, y.rename(target), amounts is None, unlabelled, self.notation)

    def new_rows(
        self, path: Path, schema: Schema, lacking: str | None = None
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Chunk by chunk: all cells as typed, and the schema's columns, matched by name.

        With `lacking`, the second frame has only the rows in which that column is empty.
        """
        used, nominal = schema.names_where(schema.used), schema.names_where(schema.nominal)
        for chunk in read_cells(path, [*used, lacking] if lacking else used, self.options):
            cells = chunk.reset_index(drop=True)
            rows = self._values(cells[used], nominal).reindex(columns=schema.names)
            yield (
                cells,
                rows[without_gaps(cells[lacking], self.options).isna()] if lacking else rows,
            )

    def _values(self, cells: pd.DataFrame, verbatim: Sequence[str]) -> pd.DataFrame:
        table, self.notation = interpret(cells, verbatim, self.options, self.notation)
        return table

    def _classes(self, typed: pd.Series) -> pd.Series:
        """One spelling for each class, in all files."""
        codes, distinct = pd.factorize(typed)
        first = [self.labels.setdefault(_class_of(label), label) for label in distinct.tolist()]
        labels = pd.Series(np.array(first, dtype=object)[codes]).infer_objects()
        # A workbook may mix numbers with text, which cannot be sorted into classes.
        return labels if labels.dtype.kind in "biu" else labels.map(str)


def _amounts(values: pd.Series, target: str, kind: str) -> np.ndarray | None:
    """The target as numbers, or None if it holds classes."""
    if kind == "classification":
        return None
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    numbers = np.array([as_number(str(value)) for value in distinct.tolist()])
    odd = ~np.isfinite(numbers)
    if kind == "auto" and not np.isinf(numbers).any():
        if odd.any() and not mostly_readable(numbers):
            if not is_identifier(len(distinct), len(values)):
                return None
        elif not odd.any() and _are_classes(numbers, len(values)):
            return None
    if odd.any():
        raise UserError(
            f"the target {target!r} holds {str(distinct[odd.argmax()])!r}, which is no finite "
            "number; mend it, or add kind=classification if the values are labels"
        )
    return numbers[codes]


def _are_classes(numbers: np.ndarray, n_rows: int) -> bool:
    """A few whole numbers that repeat are codes, not amounts."""
    few = 2 <= len(numbers) <= min(MAX_NUMBERED_CLASSES, max(2, n_rows // 3), n_rows - 1)
    return few and bool((numbers % 1 == 0).all())


def _class_of(label: object) -> str:
    """Programs write 1 as 1.0, and True as TRUE. Codes such as 01 or 1.10 stay what they are."""
    word = str(label)
    if word.lower() in TRUTH_VALUES:
        return word.lower()
    return word.removesuffix(".0") if WHOLE_FLOAT.fullmatch(word) else word
