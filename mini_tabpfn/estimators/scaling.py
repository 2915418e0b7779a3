"""Turn the schema's matrix into finite, scaled inputs, for the models that are fitted per table.

Every statistic comes from the training rows. Each column is first centred on its median and divided
by its median absolute deviation (MAD), in float64. That makes timestamps, 1e-12 and 1e300 usable.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Flags

TAILS = ("log", "quantile", "none")
MAX_MADS = 1e6  # values are clipped this far from the median, so that squares cannot overflow
LONG_TAIL_MADS = 8.0  # a Gaussian column all but never has a value this far out (5.4 sigma)
MAX_LEVELS = 100  # rarer levels get no indicator, which bounds the number of inputs
MAX_TREE_CODE = 254  # histogram boosting takes 255 levels


class Scaler:
    """Scale each column as z = (g(u) - mean) / std, where u = (x - median) / MAD.

    Missing and infinite cells get u = 0. The function g is the identity, except in a column with a
    long tail. There `tails="log"` makes it asinh(u / 2), and `tails="quantile"` makes it the normal
    score of u's rank among the training rows.
    """

    def __init__(self, x: Floats, tails: str = "none") -> None:
        self.tails = tails
        self.median, self.mad = np.zeros(x.shape[1]), np.ones(x.shape[1])
        for j, column in enumerate(x.T):
            if len(finite := column[np.isfinite(column)]):
                self.median[j] = np.median(finite)
                deviations = np.abs(finite - self.median[j])
                self.mad[j] = np.median(deviations[deviations > 0]) if deviations.any() else 1
        centred = self._centre(x)
        long = np.flatnonzero((np.abs(centred).max(0) > LONG_TAIL_MADS) & (tails != "none"))
        self.quantiles = {int(j): np.quantile(centred[:, j], np.linspace(0, 1, 101)) for j in long}
        shortened = self._shorten(centred)
        self.mean, self.std = shortened.mean(0), shortened.std(0)
        self.std[self.std == 0] = np.inf  # a constant column stays zero

    def transform(self, x: Floats) -> Floats:
        """Return z for each cell."""
        return (self._shorten(self._centre(x)) - self.mean) / self.std

    def _centre(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            centred = ((x - self.median) / self.mad).clip(-MAX_MADS, MAX_MADS)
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
    """Inputs for linear models and MLPs.

    They are the scaled numbers, then a flag for each column with missing cells, then one indicator
    for each level of the nominal columns.
    """

    numeric: NDArray[np.intp]
    scaler: Scaler
    has_missing: NDArray[np.intp]
    level_columns: NDArray[np.intp]
    level_codes: Floats

    @classmethod
    def fit(cls, x: Floats, nominal: Flags) -> Self:
        """Learn the encoding from the training rows. `nominal` flags the columns of level codes."""
        levels = []
        for j in np.flatnonzero(nominal):
            codes, counts = np.unique(x[~np.isnan(x[:, j]), j], return_counts=True)
            levels += [(j, code) for code in codes[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]]
        level_columns, level_codes = np.reshape(levels, (-1, 2)).T
        numeric, missing = np.flatnonzero(~nominal), np.isnan(x)
        has_missing = np.flatnonzero(missing.any(0) & ~missing.all(0))
        scaler = Scaler(x[:, numeric])
        return cls(numeric, scaler, has_missing, level_columns.astype(int), level_codes)

    def transform(self, x: Floats) -> Floats:
        """Return the [rows, inputs] matrix."""
        numbers = self.scaler.transform(x[:, self.numeric])
        indicators = x[:, self.level_columns] == self.level_codes
        return np.hstack([numbers, np.isnan(x[:, self.has_missing]), indicators])


@dataclass(frozen=True)
class TreeEncoder:
    """Inputs for trees: scaled numbers and level codes. Missing cells and new levels are NaN."""

    nominal: Flags
    scaler: Scaler
    last_codes: Floats

    @classmethod
    def fit(cls, x: Floats, nominal: Flags) -> Self:
        """Learn the encoding from the training rows. `nominal` flags the columns of level codes."""
        # The schema puts the most frequent levels first, so it is the rarest that are cut off.
        return cls(nominal, Scaler(x), np.nan_to_num(x).max(0, initial=0).clip(max=MAX_TREE_CODE))

    def transform(self, x: Floats) -> Floats:
        """Return a matrix of the same shape as `x`."""
        missing = ~np.isfinite(x) | (self.nominal & (x > self.last_codes))
        return np.where(missing, np.nan, np.where(self.nominal, x, self.scaler.transform(x)))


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
