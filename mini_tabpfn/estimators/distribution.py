"""The distribution of a numeric target that may be skewed, and may be unable to go below zero.

Shape letters: B (always 1), Q query rows, M mixture components, L quantile levels.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mini_tabpfn.models.predictions import Mixture
from mini_tabpfn.tables.cells import Floats

OFFSETS = np.geomspace(1e-4, 30, 56)  # tried for the log, in medians of the excess over the minimum
MIN_STD = 1e-6  # of a mixture's component, in its own unit: in effect a point mass
LOW_SHARE = 0.004  # the offset reaches as far below the minimum as this quantile lies above it
TOP_ROWS = 4  # the largest targets, which are too few to show that growth stays exponential
MAX_SAMPLE = 10_000  # rows are enough to choose the offset
NODES_L = torch.linspace(-6, 6, 81, dtype=torch.float64)  # in standard deviations of a Gaussian
NODE_WEIGHTS_L = (-NODES_L.square() / 2).softmax(0)
CRPS_LEVELS = 200  # quantiles over which the score is integrated; its error is then below 1%


@dataclass(frozen=True)
class LogScale:
    """t = log((y - minimum) / offset + 1), which follows any shift and any unit of the target.

    From the last few training targets up, t goes on as a straight line. Otherwise the far tail of
    a Gaussian in t would decide the mean of y.
    """

    minimum: float
    offset: float
    max_t: float

    @classmethod
    def fit(cls, y_N: Floats, minimum: float) -> Self:
        """Choose the offset that leaves t least skewed. For a lognormal y, t is then near log y."""
        excess_N = np.sort(y_N)[::-1][:: 1 + len(y_N) // MAX_SAMPLE] - minimum
        low, median = np.quantile(excess_N[excess_N > 0], [LOW_SHARE, 0.5])
        offsets = (OFFSETS * median).clip(min=low)
        offset = float(min(offsets, key=lambda value: abs(skewness(np.log1p(excess_N / value)))))
        return cls(
            minimum, offset, math.log1p(max(np.sort(y_N)[-TOP_ROWS] - minimum, median) / offset)
        )

    def forward(self, y: Tensor) -> Tensor:
        """Return t, which is -inf for every y at or below minimum - offset."""
        excess, most = ((y - self.minimum) / self.offset).clamp(min=-1), math.expm1(self.max_t)
        return excess.clamp(max=most).log1p() + (excess - most).clamp(min=0) / (most + 1)

    def inverse(self, t: Tensor) -> Tensor:
        """Return y."""
        beyond = (t - self.max_t).clamp(min=0) * math.exp(self.max_t)
        return self.minimum + self.offset * (t.clamp(max=self.max_t).expm1() + beyond)

    def log_slope(self, t: Tensor) -> Tensor:
        """Return log(dy/dt)."""
        return t.nan_to_num().clamp(max=self.max_t) + math.log(self.offset)


def skewness(y_N: Floats) -> float:
    """Return mean(z^3) of the z-scores, and 0 for a constant."""
    z_N = (y_N - y_N.min()) / (np.ptp(y_N) or 1)
    return float(np.mean((z_N - z_N.mean()) ** 3) / (z_N.std() or 1) ** 3)


@dataclass(frozen=True, eq=False)
class TargetDistribution:
    """A distribution for each row: a mixture of Gaussians, on the target's scale or a log scale.

    Whatever the mixture puts below `floor` is a point mass at `floor`. Every method takes and
    returns tensors of shape (1, rows), in the target's own units.
    """

    mixture: Mixture
    log_scale: LogScale | None = None
    floor: float = -math.inf

    @property
    def mean(self) -> Tensor:
        """The expected value, from each Gaussian by the trapezoid rule."""
        mixture = self.mixture
        if self.log_scale is None and self.floor == -math.inf:
            return mixture.mean
        # Only the difference to a central value is integrated, so a constant stays exact.
        own_BQ1 = mixture.mean[..., None]
        centre_BQ1, shift_BQ = self._inverse(own_BQ1), torch.zeros(())
        fields = mixture.log_weights_BQM, mixture.means_BQM, mixture.stds_BQM
        for log_weight_BQ, mean_BQ, std_BQ in zip(*(x.unbind(-1) for x in fields), strict=True):
            z_BQL = mean_BQ[..., None] + std_BQ[..., None] * NODES_L
            y_BQL = self._inverse(mixture.loc_B1 + mixture.scale_B1 * z_BQL)
            shift_BQ = shift_BQ + log_weight_BQ.exp() * ((y_BQL - centre_BQ1) @ NODE_WEIGHTS_L)
        return (centre_BQ1[..., 0] + shift_BQ).clamp(min=self.floor)

    def quantiles(self, levels_L: Tensor) -> Tensor:
        """Return the quantiles at these levels, as (1, rows, levels)."""
        return self._inverse(self.mixture.quantiles(levels_L))

    def cdf(self, y_BQ: Tensor) -> Tensor:
        """Return P(Y <= y)."""
        return self.mixture.cdf(self._forward(y_BQ)) * (y_BQ >= self.floor)

    def log_prob(self, y_BQ: Tensor) -> Tensor:
        """Return the log density, and at `floor` the log of the point mass."""
        t_BQ = self._forward(y_BQ)
        log_density_BQ = self.mixture.log_prob(t_BQ)
        if self.log_scale is not None:
            log_density_BQ = log_density_BQ - self.log_scale.log_slope(t_BQ)
        return torch.where(y_BQ > self.floor, log_density_BQ, self.cdf(y_BQ).log())

    def crps(self, y_BQ: Tensor) -> Tensor:
        """Return the continuous ranked probability score: twice the mean pinball loss."""
        if self.log_scale is None and self.floor == -math.inf:
            return self.mixture.crps(y_BQ)
        levels_L = (torch.arange(CRPS_LEVELS).double() + 0.5) / CRPS_LEVELS
        total_BQ = torch.zeros(())
        for part_L in levels_L.split(10):  # a few at a time, to keep the memory small
            errors_BQL = self.quantiles(part_L) - y_BQ[..., None]
            total_BQ = total_BQ + (((errors_BQL > 0).double() - part_L) * errors_BQL).sum(-1)
        return 2 * total_BQ / CRPS_LEVELS

    def widened(self, factor: float) -> "TargetDistribution":
        """Return the distribution with its mixture stretched around its own mean."""
        mixture = self.mixture
        centre_BQ1 = (mixture.log_weights_BQM.exp() * mixture.means_BQM).sum(-1, keepdim=True)
        means_BQM = centre_BQ1 + factor * (mixture.means_BQM - centre_BQ1)
        mixture = replace(mixture, means_BQM=means_BQM, stds_BQM=factor * mixture.stds_BQM)
        return replace(self, mixture=mixture)

    def with_point_mass(self, share_Q: Floats, y_Q: Floats) -> "TargetDistribution":
        """Return the distribution with a share of each row's probability moved to one value."""
        mixture, y_BQ, share_BQ1 = (
            self.mixture,
            torch.tensor(y_Q)[None],
            torch.tensor(share_Q)[None, :, None],
        )
        if mixture.scale_B1 == 0:  # a constant has no unit of its own
            mixture = replace(mixture, scale_B1=mixture.loc_B1.abs() + (mixture.loc_B1 == 0))
        # A mass at the floor goes well below it, so that all of it ends up there.
        z_BQ = mixture.standardize(self._forward(y_BQ))
        z_BQ = z_BQ - 50 * MIN_STD * (1 + z_BQ.abs()) * (y_BQ == self.floor)
        log_weights = [mixture.log_weights_BQM + (-share_BQ1).log1p(), share_BQ1.log()]
        mixture = replace(
            mixture,
            log_weights_BQM=torch.cat(log_weights, -1),
            means_BQM=torch.cat([mixture.means_BQM, z_BQ[..., None]], -1),
            stds_BQM=torch.cat([mixture.stds_BQM, torch.full_like(share_BQ1, MIN_STD)], -1),
        )
        return replace(self, mixture=mixture)

    def _forward(self, y: Tensor) -> Tensor:
        return y.double() if self.log_scale is None else self.log_scale.forward(y.double())

    def _inverse(self, t: Tensor) -> Tensor:
        return (t if self.log_scale is None else self.log_scale.inverse(t)).clamp(min=self.floor)
