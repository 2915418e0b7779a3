"""From the rows under a header to chunks of data: check each row, and leave out what is no data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.margins import NEARBY_ROWS, count_footnotes, find_totals, is_units_row
from mini_tabpfn.tables.notes import add_note, first_few
from mini_tabpfn.tables.rows import Row
from mini_tabpfn.tables.workbooks import UNCALCULATED, WORKBOOKS

# "#N/A" is not among them: it is how a spreadsheet says "missing".
ERROR_CELLS = frozenset(
    {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", UNCALCULATED}
)


class Body:
    """The rows under the header of one text file or sheet.

    Parameters
    ----------
    path : Path
        The file, for messages.
    header : Row
        The header as it was typed.
    names : list of str
        The name of each of its columns.
    needed : sequence of str
        The columns in which an error cell is refused. In the others it is noted, and stays text.
    gaps : sequence of str
        Words that the user has declared to mean "missing", which may be error cells.
    """

    def __init__(
        self, path: Path, header: Row, names: list[str], needed: Sequence[str], gaps: Sequence[str]
    ) -> None:
        self.path, self.header, self.names, self.needed = path, header, names, set(needed)
        self.errors = ERROR_CELLS - set(gaps)
        self.line_word = "row" if path.suffix.lower() in WORKBOOKS else "line"
        self.left_out: dict[str, list[int]] = defaultdict(list)  # lines, by what they hold
        self.error_cells: list[str] = []

    def chunks(self, rows: Iterable[Row], size: int) -> Iterator[pd.DataFrame]:
        """Yield the data in chunks of about `size` rows, with None in empty cells."""
        remaining = filter(self._may_be_data, rows)
        # Some rows are held back, so that the last chunk has all the footnotes and rows above them.
        ahead = list(islice(remaining, 2 * NEARBY_ROWS))
        usual_width = Counter(len(row.cells) for row in ahead).most_common(1)[0][0] if ahead else 0
        if ahead and is_units_row(ahead[0], ahead[1:]):
            self.left_out["units"].append(ahead.pop(0).line)
        is_first, is_last = True, False
        while not is_last:
            chunk = ahead + list(islice(remaining, size))
            if is_last := len(chunk) < len(ahead) + size:
                end = len(chunk) - count_footnotes(chunk, len(self.names))
                self.left_out["notes"] += [row.line for row in chunk[end:]]
            else:
                end = max(0, len(chunk) - 2 * NEARBY_ROWS)
            chunk, ahead = [self._evened(row, usual_width) for row in chunk[:end]], chunk[end:]
            totals = set(find_totals(chunk, is_first, is_last))
            self.left_out["totals"] += [chunk[index].line for index in sorted(totals)]
            yield self._frame([row for index, row in enumerate(chunk) if index not in totals])
            is_first = is_first and not chunk
        self._add_notes()

    def _may_be_data(self, row: Row) -> bool:
        """Drop blank rows, and the header where files that were joined repeat it."""
        if row.cells == self.header.cells and len(row.cells) > 1:
            self.left_out["repeated headers"].append(row.line)
            return False
        return any(str(cell).strip() for cell in row.cells)

    def _evened(self, row: Row, usual_width: int) -> Row:
        """Give a row the header's length, if they differ only in delimiters at the line's end."""
        width, length = len(self.names), len(row.cells)
        if length == width:
            return row
        # In one row alone, an empty field too many may be a last cell that a stray comma moved.
        if any(self.names[length:]) or any(row.cells[width:]) or width < length != usual_width:
            raise UserError(
                f"line {row.line} of {self.path} has {length} field{'s' * (length != 1)} and its "
                f"header has {width}; give it as many fields, and quote cells that hold a delimiter"
            )
        return Row(row.line, (row.cells + [""] * width)[:width])

    def _frame(self, rows: list[Row]) -> pd.DataFrame:
        for row in rows:
            if not self.errors.isdisjoint(row.cells):
                self._name_error_cells(row)
        grid = np.array([row.cells for row in rows], dtype=object).reshape(-1, len(self.names))
        grid[grid == ""] = None
        return pd.DataFrame(grid, columns=self.names, dtype=object)

    def _name_error_cells(self, row: Row) -> None:
        for name, cell in zip(self.names, row.cells, strict=True):
            if name and cell in self.errors:
                what, remedy = cell, f"correct it, or add read.gaps=[{cell}] if it means missing"
                if cell == UNCALCULATED:
                    what = "a formula with no stored value"
                    remedy = "open the workbook in a spreadsheet and save it"
                found = f"{what} in {self.line_word} {row.line} of column {name!r}"
                if name in self.needed:
                    raise UserError(f"{self.path} has {found}; {remedy}")
                self.error_cells.append(found)

    def _add_notes(self) -> None:
        for what, lines in self.left_out.items():
            if lines:
                plural = "s" * (len(lines) > 1)
                where = f"{self.line_word}{plural} {first_few(lines)}"
                add_note(
                    f"Left out of {self.path}: {len(lines):,} row{plural} of {what} ({where})."
                )
        if self.error_cells:
            add_note(f"Error cells in {self.path}, read as text: {first_few(self.error_cells)}.")
