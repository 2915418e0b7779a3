"""How each member of the ensemble sees the table.

The network ignores column order, so members must differ in what their columns hold. The first sees
the plain table. The others see a random subset of its columns, some of them transformed.
"""

from dataclasses import dataclass, field

import numpy as np

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Flags

MAX_CODES = 12  # a column with at most this many values may hold category codes
MAX_SAMPLE_ROWS = 10_000  # enough to find a column's ranks and distinct values


@dataclass(frozen=True)
class ViewSpec:
    """The transformations that one member applies."""

    ranks: bool = False  # numbers become their rank among the training rows, which removes skew
    codes: bool = False  # columns with few values are taken as nominal
    fraction: float = 1.0  # of the columns that the member sees


VIEW_SPECS = (
    ViewSpec(),
    ViewSpec(codes=True),
    ViewSpec(ranks=True),
    ViewSpec(ranks=True, codes=True, fraction=0.85),
    ViewSpec(fraction=0.85),
)


def automatic_members(n_rows: int, n_columns: int) -> int:
    """Return the number of members for `n_estimators="auto"`: more where they are cheap.

    A member's time grows with the table's cells. Below 20 columns, the rows alone decide it.
    """
    cells = n_rows * max(n_columns, 20)
    return 4 if cells <= 6_000 else 2 if cells <= 12_000 else 1


def _spec_of(member: int, has_codes: bool) -> ViewSpec:
    """Members past the end of `VIEW_SPECS` repeat it, on random subsets of the columns."""
    specs = [spec for spec in VIEW_SPECS if has_codes or spec != ViewSpec(codes=True)]
    spec = specs[member % len(specs)]
    return spec if member < len(specs) else ViewSpec(spec.ranks, spec.codes, fraction=0.8)


@dataclass(frozen=True)
class View:
    """One member's choice of columns, and the fitted transformations of some of them."""

    columns: np.ndarray
    nominal: Flags
    ranked: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)  # values and ranks
    coded: dict[int, Floats] = field(default_factory=dict)  # values, in order

    @classmethod
    def fit(cls, x: Floats, nominal: Flags, member: int, rng: np.random.Generator) -> "View":
        """Draw the view of member number `member` from the encoded training rows."""
        if member == 0:
            return cls(np.arange(len(nominal)), nominal)
        sample = x[:: 1 + len(x) // MAX_SAMPLE_ROWS]
        found = [np.unique(column[np.isfinite(column)], return_counts=True) for column in sample.T]
        n_values = np.array([len(values) for values, _ in found])
        numeric = ~nominal & (n_values >= 3)
        # Codes repeat: on average, each value occurs in at least ten rows.
        codes = numeric & (n_values <= min(MAX_CODES, len(sample) // 10))
        spec = _spec_of(member, bool(codes.any()))
        columns = rng.permutation(len(nominal))[: int(np.ceil(spec.fraction * len(nominal)))]
        view = cls(columns, nominal[columns])
        for j, column in enumerate(columns):
            values, counts = found[column]
            if spec.codes and codes[column]:
                view.coded[j], view.nominal[j] = values, True
            elif spec.ranks and numeric[column]:
                view.ranked[j] = values, counts.cumsum() - counts / 2
        return view

    def __call__(self, x: Floats) -> Floats:
        """Return the encoded rows as this member sees them."""
        seen = x[:, self.columns]
        for j, (values, ranks) in self.ranked.items():
            seen[:, j] = np.interp(seen[:, j], values, ranks)
        for j, values in self.coded.items():
            # A new value takes the nearest code, since these are numbers after all.
            seen[:, j] = np.interp(seen[:, j], values, np.arange(len(values))).round()
        return seen
