"""How each member of the ensemble sees the table.

The network ignores column order, so members must differ in what their columns hold. The first
sees the plain table; the others see a shuffled share of its columns, some of them transformed.
"""

from dataclasses import dataclass, field

import numpy as np

from mini_tabpfn.estimators.partition import WHOLE_ROWS
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Flags

MAX_CODES = 12  # a column with at most this many values may be codes


@dataclass(frozen=True)
class Recipe:
    ranks: bool = False  # numbers become their rank among the training rows, which removes skew
    codes: bool = False  # columns with few values are taken as nominal
    share: float = 1.0  # of the columns that the member sees


RECIPES = (
    Recipe(),
    Recipe(ranks=True),
    Recipe(codes=True),
    Recipe(ranks=True, codes=True, share=0.85),
    Recipe(share=0.85),
)


def automatic_members(n_rows: int, n_columns: int) -> int:
    """`n_estimators="auto"`: more members where they are cheap."""
    cells = n_rows * max(n_columns, 20)
    if n_rows > WHOLE_ROWS:  # a second partition smooths the borders between the first one's leaves
        return 2 if cells <= 1_000_000 else 1
    return 4 if cells <= 6_000 else 2 if cells <= 12_000 else 1


def recipe_of(member: int) -> Recipe:
    """Members past the list repeat it on random subsets of the columns."""
    recipe = RECIPES[member % len(RECIPES)]
    return recipe if member < len(RECIPES) else Recipe(recipe.ranks, recipe.codes, share=0.8)


@dataclass(frozen=True)
class View:
    columns: np.ndarray
    nominal: Flags
    ranked: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)  # values and ranks
    coded: dict[int, Floats] = field(default_factory=dict)  # values, in order

    @classmethod
    def fit(cls, x: Floats, nominal: Flags, member: int, rng: np.random.Generator) -> "View":
        recipe, columns = recipe_of(member), np.arange(len(nominal))
        if member > 0:
            columns = rng.permutation(columns)[: int(np.ceil(recipe.share * len(columns)))]
        view = cls(columns, nominal[columns])
        for j in np.flatnonzero(~view.nominal).tolist() if recipe.ranks or recipe.codes else []:
            column = x[:: 1 + len(x) // 10_000, columns[j]]
            values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
            if len(values) < 3:
                continue
            if recipe.codes and len(values) <= min(MAX_CODES, len(column) // 10):
                view.coded[j], view.nominal[j] = values, True
            elif recipe.ranks:
                view.ranked[j] = values, counts.cumsum() - counts / 2
        return view

    def __call__(self, x: Floats) -> Floats:
        seen = x[:, self.columns]
        for j, (values, ranks) in self.ranked.items():
            seen[:, j] = np.interp(seen[:, j], values, ranks)
        for j, values in self.coded.items():
            # A new value takes the nearest code, since these are numbers after all.
            seen[:, j] = np.interp(seen[:, j], values, np.arange(len(values))).round()
        return seen
