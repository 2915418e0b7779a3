"""How each member of the ensemble sees the table.

The network ignores column order, so members must differ in what their columns hold. The first
sees the plain table; the others see a shuffled share of its columns, some of them transformed.
"""

from dataclasses import dataclass, field

import numpy as np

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
    Recipe(codes=True),
    Recipe(ranks=True),
    Recipe(ranks=True, codes=True, share=0.85),
    Recipe(share=0.85),
)


def automatic_members(n_rows: int, n_columns: int) -> int:
    """`n_estimators="auto"`: more members where they are cheap."""
    cells = n_rows * max(n_columns, 20)
    return 4 if cells <= 6_000 else 2 if cells <= 12_000 else 1


def recipe_of(member: int, has_codes: bool) -> Recipe:
    """Members past the list repeat it on random subsets of the columns."""
    recipes = [recipe for recipe in RECIPES if has_codes or recipe != Recipe(codes=True)]
    recipe = recipes[member % len(recipes)]
    return recipe if member < len(recipes) else Recipe(recipe.ranks, recipe.codes, share=0.8)


@dataclass(frozen=True)
class View:
    columns: np.ndarray
    nominal: Flags
    ranked: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)  # values and ranks
    coded: dict[int, Floats] = field(default_factory=dict)  # values, in order

    @classmethod
    def fit(cls, x: Floats, nominal: Flags, member: int, rng: np.random.Generator) -> "View":
        if member == 0:
            return cls(np.arange(len(nominal)), nominal)
        sample = x[:: 1 + len(x) // 10_000]
        found = [np.unique(column[np.isfinite(column)], return_counts=True) for column in sample.T]
        n_values = np.array([len(values) for values, _ in found])
        numeric = ~nominal & (n_values >= 3)
        codes = numeric & (n_values <= min(MAX_CODES, len(sample) // 10))
        recipe = recipe_of(member, bool(codes.any()))
        columns = rng.permutation(len(nominal))[: int(np.ceil(recipe.share * len(nominal)))]
        view = cls(columns, nominal[columns])
        for j, column in enumerate(columns):
            values, counts = found[column]
            if recipe.codes and codes[column]:
                view.coded[j], view.nominal[j] = values, True
            elif recipe.ranks and numeric[column]:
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
