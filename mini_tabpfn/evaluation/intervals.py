"""Means over tasks or tables, with 95% confidence intervals."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """A mean, and the half-width of its 95% interval: NaN for fewer than two values."""

    mean: float
    margin: float

    @property
    def within_noise(self) -> bool:
        """For a difference: whether its interval fails to rule out zero."""
        return not abs(self.mean) > self.margin

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return ""
        digits = ".3f" if abs(self.mean) < 1000 else ".3g"
        margin = "" if math.isnan(self.margin) else f" ± {self.margin:{digits}}"
        return f"{self.mean:{digits}}{margin}"


def estimate(values: ArrayLike, *other_noise: ArrayLike) -> Estimate:
    """Student's t interval for the mean of independent values. NaNs are left out.

    Each further sample is another source of error in that mean, such as the scores of several
    seeds. Its variance is added, with Welch's degrees of freedom.
    """
    samples = [np.asarray(sample, dtype=np.float64) for sample in (values, *other_noise)]
    samples = [sample[~np.isnan(sample)] for sample in samples]
    if len(samples[0]) < 2:
        return Estimate(float(samples[0][0]) if len(samples[0]) else math.nan, math.nan)
    variances, freedoms = np.transpose(
        [
            (sample.var(ddof=1) / len(sample), len(sample) - 1)
            for sample in samples
            if len(sample) > 1
        ]
    )
    total = variances.sum()
    freedom = 1 / np.sum((variances / total) ** 2 / freedoms) if total > 0 else 1
    return Estimate(float(samples[0].mean()), float(stdtrit(freedom, 0.975) * math.sqrt(total)))
