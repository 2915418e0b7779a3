"""Turn the schema's matrix into finite, scaled inputs, for the models that are fitted per table.

Every statistic comes from the training rows. Columns are first centred on their median and divided
by a typical deviation, in float64, so that timestamps, 1e-12 and 1e300 all come out usable.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mini_tabpfn.tables.cells import Floats

TAILS = ("log", "quantile", "none")
FARTHEST = 1e6  # typical deviations from the median; beyond that, values are alike
LONG_TAIL = 8.0  # a column with a value this many typical deviations out has a long tail
MAX_LEVELS = 100  # rarer levels get no indicator of their own


class Scaler:
    """Fills gaps and infinities with the median, shortens long tails, and standardises."""

    def __init__(self, x: Floats, tails: str = "none") -> None:
        self.tails = tails
        self.median, self.spread = np.zeros(x.shape[1]), np.ones(x.shape[1])
        for j, column in enumerate(x.T):
            if len(finite := column[np.isfinite(column)]):
                self.median[j] = np.median(finite)
                deviations = np.abs(finite - self.median[j])
                self.spread[j] = np.median(deviations[deviations > 0]) if deviations.any() else 1
        centred = self._centre(x)
        long = np.flatnonzero((np.abs(centred).max(0) > LONG_TAIL) & (tails != "none"))
        self.quantiles = {int(j): np.quantile(centred[:, j], np.linspace(0, 1, 101)) for j in long}
        shortened = self._shorten(centred)
        self.mean, self.deviation = shortened.mean(0), shortened.std(0)
        self.deviation[self.deviation == 0] = np.inf  # a constant column stays zero

    def transform(self, x: Floats) -> Floats:
        return (self._shorten(self._centre(x)) - self.mean) / self.deviation

    def _centre(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            centred = ((x - self.median) / self.spread).clip(-FARTHEST, FARTHEST)
        return np.where(np.isfinite(x), centred, 0)

    def _shorten(self, centred: Floats) -> Floats:
        for j, quantiles in self.quantiles.items():
            if self.tails == "log":
                centred[:, j] = np.arcsinh(centred[:, j] / 2)
            else:
                values, first, count = np.unique(quantiles, return_index=True, return_counts=True)
                scores = ndtri((first + count / 2) / len(quantiles))
                centred[:, j] = np.interp(centred[:, j], values, scores)
        return centred


@dataclass(frozen=True)
class DenseEncoder:
    """Scaled numbers, then a flag for each column with gaps, then one indicator per level."""

    numeric: NDArray[np.intp]
    scaler: Scaler
    gapped: NDArray[np.intp]
    level_columns: NDArray[np.intp]
    level_codes: Floats

    @classmethod
    def fit(cls, x: Floats, nominal: NDArray[np.bool_]) -> "DenseEncoder":
        levels = []
        for j in np.flatnonzero(nominal):
            codes, counts = np.unique(x[~np.isnan(x[:, j]), j], return_counts=True)
            levels += [(j, code) for code in codes[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]]
        level_columns, level_codes = np.reshape(levels, (-1, 2)).T
        numeric, gaps = np.flatnonzero(~nominal), np.isnan(x)
        gapped = np.flatnonzero(gaps.any(0) & ~gaps.all(0))
        return cls(numeric, Scaler(x[:, numeric]), gapped, level_columns.astype(int), level_codes)

    def transform(self, x: Floats) -> Floats:
        numbers = self.scaler.transform(x[:, self.numeric])
        indicators = x[:, self.level_columns] == self.level_codes
        return np.hstack([numbers, np.isnan(x[:, self.gapped]), indicators])


@dataclass(frozen=True)
class TreeEncoder:
    """Scaled numbers and level codes, one column each. Gaps and unknown levels are NaN."""

    nominal: NDArray[np.bool_]
    scaler: Scaler
    last_codes: Floats

    @classmethod
    def fit(cls, x: Floats, nominal: NDArray[np.bool_]) -> "TreeEncoder":
        # Histogram boosting takes 255 levels, and the schema puts the most frequent first.
        return cls(nominal, Scaler(x), np.nan_to_num(x).max(0, initial=0).clip(max=254))

    def transform(self, x: Floats) -> Floats:
        gaps = ~np.isfinite(x) | (self.nominal & (x > self.last_codes))
        return np.where(gaps, np.nan, np.where(self.nominal, x, self.scaler.transform(x)))


def centre_and_unit(y: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The mean and standard deviation of targets. A constant gives itself and zero, exactly."""
    shifted = y - y[0]
    size = np.abs(shifted).max(0).clip(min=np.finfo(float).tiny)  # or squares could overflow
    mean = np.average(shifted / size, 0, weights)
    return y[0] + size * mean, size * np.average((shifted / size - mean) ** 2, 0, weights) ** 0.5


@dataclass(frozen=True)
class TargetScaler:
    """Standardise regression targets as z = (y - loc) / scale.

    A constant target has a scale of exactly zero, so that its predictions are exact.
    """

    loc: Any  # a number, or an array with one for each output
    scale: Any

    @classmethod
    def fit(cls, y: Floats, weights: Floats | None = None) -> Self:
        """Take the weighted mean and standard deviation of `y`, [rows] or [rows, outputs]."""
        shifted = y - y[0]
        size = np.abs(shifted).max(0).clip(min=np.finfo(float).tiny)  # or squares could overflow
        mean = np.average(shifted / size, 0, weights)
        variance = np.average((shifted / size - mean) ** 2, 0, weights)
        return cls(y[0] + size * mean, size * variance**0.5)

    def transform(self, y: Floats) -> Floats:
        """Return (y - loc) / scale."""
        return (y - self.loc) / np.where(self.scale > 0, self.scale, 1)

    def inverse_transform(self, z: Floats) -> Floats:
        """Return z * scale + loc."""
        return z * self.scale + self.loc
