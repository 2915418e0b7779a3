"""How each member of the ensemble sees the table.

The network ignores column order, so members must differ in what their columns hold. The first sees
the plain table. The others see a random subset of its columns, some of them transformed.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Flags

MAX_CODES = 12  # a column with at most this many values may hold category codes
MAX_COLUMNS = 500  # that the network is shown; mixing them in pairs takes quadratic time and memory
SCREENING_BINS, SHRINKAGE_ROWS = 6, 20  # few, well-filled bins tell a real effect from chance
MAX_SAMPLE_ROWS = 10_000  # enough to find a column's ranks and distinct values


@dataclass(frozen=True)
class ViewSpec:
    """The transformations that one member applies."""

    ranks: bool = False  # numbers become their rank among the training rows, which removes skew
    codes: bool = False  # columns with few values are taken as nominal
    fraction: float = 1.0  # of the columns that the member sees


RECIPES = (
    ViewSpec(),
    ViewSpec(codes=True),
    ViewSpec(ranks=True),
    ViewSpec(ranks=True, codes=True, fraction=0.85),
    ViewSpec(fraction=0.85),
)


def automatic_members(n_rows: int, n_columns: int) -> int:
    """Return the number of members for `n_estimators="auto"`: a second one where it is cheap.

    A member's time grows with the table's cells. Below 20 columns, the rows alone decide it. Later
    members may lack a column, which does harm if the target depends mostly on that one.
    """
    return 2 if n_rows * max(n_columns, 20) <= 12_000 else 1


def _spec_of(member: int, has_codes: bool) -> ViewSpec:
    """Members past the end of `RECIPES` repeat it, on random subsets of the columns."""
    specs = [spec for spec in RECIPES if has_codes or spec != ViewSpec(codes=True)]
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


def strongest_columns(
    x_NP: Floats, y_N: np.ndarray, nominal_P: Flags, n_classes: int | None
) -> np.ndarray:
    """Return the `MAX_COLUMNS` columns whose bins explain most of the target, beyond chance."""
    y_N, rows = y_N[:: 1 + len(y_N) // MAX_SAMPLE_ROWS], x_NP[:: 1 + len(y_N) // MAX_SAMPLE_ROWS]
    y_NK = pd.get_dummies(y_N, dtype=float) if n_classes else pd.Series(y_N).rank().to_frame()
    y_NK = (y_NK - y_NK.mean()).to_numpy()
    strengths = []
    for column_N, nominal in zip(rows.T, nominal_P, strict=True):
        if not nominal:
            column_N = (
                pd.Series(column_N).rank(pct=True) * (SCREENING_BINS - 1e-9) // 1
            ).to_numpy()
        _, bin_N, sizes = np.unique(column_N, return_inverse=True, return_counts=True)
        sums = np.stack([np.bincount(bin_N, output_N) for output_N in y_NK.T])
        # The sum of squares that the bins' shrunk means explain, less its value for pure noise.
        excess = np.square(sums).sum(0) - y_NK.var(0).sum() * sizes
        strengths.append((excess / (sizes + SHRINKAGE_ROWS)).sum())
    return np.sort(np.argsort(strengths, kind="stable")[-MAX_COLUMNS:])
