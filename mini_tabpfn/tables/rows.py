"""The rows of a text file or a sheet before they are a table, and the header among them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mini_tabpfn.tables.cells import clean_text

MAX_HEADER_ROW = 50  # how far down the header may stand


class Row(NamedTuple):
    """A row's cells, with "" for an empty one, and the number of its line in the user's editor."""

    line: int
    cells: list[Any]

    @property
    def filled(self) -> list[Any]:
        """The cells that hold more than spaces."""
        return [cell for cell in self.cells if str(cell).strip()]


def comparable(name: object) -> str:
    """Return a column's name without differences of case and outer spaces."""
    return clean_text(name).casefold()


def find_header(top: Sequence[Row], wanted: Sequence[str]) -> tuple[int, int]:
    """Return the header's index among the first rows, and how many wanted columns it names.

    It is the first row that names the most. On a tie, a well filled row wins, since a title may
    be just the target's name.
    """
    keys = set(map(comparable, wanted))
    words = [[comparable(cell) for cell in row.filled] for row in top[:MAX_HEADER_ROW]]
    fullest = max(map(len, words))
    scores = [(len(keys.intersection(row)), len(row) > fullest / 2) for row in words]
    return scores.index(max(scores)), max(scores)[0]
