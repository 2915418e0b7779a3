"""How much TabNet's importances change with the seed.

Refitting with other seeds measures that. The members of one fit also differ in their first weights,
folds and batches, so they give an estimate that costs no further fit.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

MIN_RANK_CORRELATION = 0.7  # below which the order of the columns should not be quoted


@dataclass(frozen=True, eq=False)
class ImportanceStability:
    """The importances of several networks that differ only by chance, and how well they agree.

    Attributes
    ----------
    importances : DataFrame of shape (n_seeds, n_columns) or (n_members, n_columns)
        The importances of each fit, or of each member of one fit.
    n_averaged : int
        How many such rows one fit averages: 1 if they are fits, and all if they are members.
        `std` and `rank_correlation` describe whole fits in both cases.
    """

    importances: pd.DataFrame
    n_averaged: int = 1

    @property
    def std(self) -> pd.Series:
        """The standard deviation of each column's importance over seeds. NaN from one member."""
        return self.importances.std() / math.sqrt(self.n_averaged)

    @property
    def rank_correlation(self) -> float:
        """Spearman's correlation between the importances of two seeds, averaged over pairs.

        The correlation r of single members becomes that of two means of n members by the
        Spearman-Brown formula, n r / (1 + (n - 1) r), where a negative r counts as 0. Unused
        columns are left out and a group counts once, since these agree under any seed. The result
        is NaN if that leaves one column, or if there is one member.
        """
        used = self.importances.loc[:, self.importances.any().to_numpy()]
        matrix = used.T.drop_duplicates().corr("spearman").to_numpy()
        r, n = pd.Series(matrix[np.triu_indices_from(matrix, 1)]).mean(), self.n_averaged
        if n == 1:
            return float(r)
        r = np.maximum(r, 0)
        return float(n * r / (1 + (n - 1) * r))

    def to_frame(self) -> pd.DataFrame:
        """Return each column's mean `importance` and its `std` over seeds, the largest first."""
        frame = pd.DataFrame({"importance": self.importances.mean(), "std": self.std})
        return frame.sort_values("importance", ascending=False, kind="stable").rename_axis("column")

    def notes(self) -> list[str]:
        """Return a sentence, with its remedy, if the order of the columns depends on the seed."""
        if not (correlation := self.rank_correlation) < MIN_RANK_CORRELATION:
            return []
        return [
            f"The order of the importances depends on the seed: two seeds correlate by "
            f"{correlation:.2f}. Raise n_estimators, or join correlated columns in "
            "feature_groups."
        ]
