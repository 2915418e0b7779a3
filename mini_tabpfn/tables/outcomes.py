"""The training target, as evidence for reading the other columns.

Some questions have no answer in a column alone: whether "a" and "A" are one level, whether 0, 1, 2
is a row number or a dose, and which words of a text matter.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from mini_tabpfn.tables.cells import Floats

MAX_CLASSES = 8  # rarer classes get no column in `Outcomes.matrix`
SIGNIFICANCE = 1e-3
F_SIGNIFICANCE = 0.01  # lenient, since a missed feature costs more than a useless one


@dataclass(frozen=True)
class Outcomes:
    """The target of each training row.

    Attributes
    ----------
    values : ndarray of shape (rows,) or (rows, outputs)
        Class indices, or finite numbers.
    classify : bool
        Whether they are class indices.
    """

    values: np.ndarray
    classify: bool

    def take(self, rows: np.ndarray) -> "Outcomes":
        """Return the target of the rows at these positions."""
        return Outcomes(self.values[rows], self.classify)

    @cached_property
    def matrix(self) -> Floats:
        """Centred [rows, outputs] numbers: indicators of the commonest classes, or z-scores."""
        if self.classify:
            classes = np.argsort(-np.bincount(self.values), kind="stable")[:MAX_CLASSES]
            indicators = self.values[:, None] == (classes[:1] if len(classes) == 2 else classes)
            return indicators - indicators.mean(0)
        y = self.values.reshape(len(self.values), -1)
        y = y / np.abs(y).max(0).clip(min=np.finfo(float).tiny)  # or squares could overflow
        return (y - y.mean(0)) / np.where(y.std(0) > 0, y.std(0), 1)


def groups_differ(groups: np.ndarray, x: Floats) -> bool:
    """Tell whether some column of `x` plainly differs between groups of its rows.

    This is the Kruskal-Wallis test on each column, with the Bonferroni correction.
    """
    for column in x.T:
        known = np.isfinite(column)
        samples = [column[known & (groups == group)] for group in np.unique(groups[known])]
        testable = len(samples) > 1 and column[known].min() < column[known].max()
        if testable and stats.kruskal(*samples).pvalue < SIGNIFICANCE / x.shape[1]:
            return True
    return False


def improves(base: Floats, extra: Floats, y: Floats) -> bool:
    """Test F = (fall in squared error / added regressors) / (squared error / rows left over)."""
    (before, rank_before), (after, rank) = _least_squares(y, base), _least_squares(y, base, extra)
    added, left = rank - rank_before, len(y) - rank
    if added < 1 or left < 1:
        return False
    f = (before - after) / added / (after / left).clip(min=1e-12)
    return bool((stats.f.sf(f, added, left) < F_SIGNIFICANCE / y.shape[1]).any())


def _least_squares(y: Floats, *regressors: Floats) -> tuple[Floats, int]:
    """Return each output's squared error, and the rank of the regressors with an intercept."""
    x = np.column_stack([np.ones(len(y)), *regressors])
    weights, _, rank, _ = np.linalg.lstsq(x, y)
    return ((y - x @ weights) ** 2).sum(0), int(rank)
