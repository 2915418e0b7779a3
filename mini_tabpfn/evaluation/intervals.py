"""Means over tasks or tables, with 95% confidence intervals."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% confidence interval, mean ± margin.

    The margin is NaN for fewer than two values, and the mean is NaN for none.
    """

    mean: float
    margin: float

    @property
    def within_noise(self) -> bool:
        """Whether the interval includes zero, so that a difference is not significant."""
        return not abs(self.mean) > self.margin

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return ""
        digits = ".3f" if abs(self.mean) < 1000 else ".3g"
        margin = "" if math.isnan(self.margin) else f" ± {self.margin:{digits}}"
        return f"{self.mean:{digits}}{margin}"


def estimate(values: ArrayLike, *other_noise: ArrayLike) -> Estimate:
    """Estimate the mean of independent values, with Student's t interval. NaNs are left out.

    With v_i = var(sample i) / n_i, the margin is t(0.975, df) * sqrt(sum v_i). The degrees of
    freedom are Welch's, df = (sum v_i)² / sum(v_i² / (n_i - 1)), which is n - 1 for one sample.

    Parameters
    ----------
    values : array-like
        The values to average, such as one score per task.
    *other_noise : array-like
        Samples of further sources of error in that mean, such as one score per training seed.
        They widen the interval, and leave the mean as it is.

    Returns
    -------
    Estimate
    """
    samples = [np.asarray(sample, dtype=np.float64) for sample in (values, *other_noise)]
    samples = [sample[~np.isnan(sample)] for sample in samples]
    if len(samples[0]) < 2:
        return Estimate(float(samples[0][0]) if len(samples[0]) else math.nan, math.nan)
    samples = [sample for sample in samples if len(sample) > 1]
    sizes = np.array([len(sample) for sample in samples])
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    total = variances.sum()
    df = 1 / np.sum((variances / total) ** 2 / (sizes - 1)) if total > 0 else 1
    return Estimate(float(samples[0].mean()), float(stdtrit(df, 0.975) * math.sqrt(total)))
