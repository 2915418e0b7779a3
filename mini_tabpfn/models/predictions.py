"""What a network says about query rows: class logits, or a mixture of Gaussians.

A mixture has its density, CDF, mean and CRPS in closed form, and no range to fall out of.
Shape letters: B episodes, Q query rows, K classes, M components, L quantile levels.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

BISECTIONS = 40
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True, eq=False)
class ClassPrediction:
    logits_BQK: Tensor

    @property
    def probabilities(self) -> Tensor:
        return self.logits_BQK.softmax(-1)

    def log_prob(self, y_BQ: Tensor) -> Tensor:
        return self.logits_BQK.log_softmax(-1).gather(-1, y_BQ[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class Mixture:
    """The target is `centre + unit * z`, where z follows the mixture.

    Centre and unit are float64, so targets such as 1e9 + small steps lose nothing. The unit of a
    constant target is zero: its mean and quantiles are exact, and it has no density.
    """

    log_weights_BQM: Tensor
    means_BQM: Tensor
    stds_BQM: Tensor
    loc_B1: Tensor
    scale_B1: Tensor

    @property
    def mean(self) -> Tensor:
        return self.loc_B1 + self.scale_B1 * self._average(self.means_BQM)

    def standardize(self, y_BQ: Tensor) -> Tensor:
        scale_B1 = torch.where(self.scale_B1 > 0, self.scale_B1, 1.0)
        return ((y_BQ - self.loc_B1) / scale_B1).to(self.means_BQM.dtype)

    def standard_log_prob(self, y_BQ: Tensor) -> Tensor:
        """The log density of the standardised target, which tasks of any scale can share."""
        gaps_BQM = (self.standardize(y_BQ)[..., None] - self.means_BQM) / self.stds_BQM
        log_densities_BQM = -gaps_BQM.square() / 2 - self.stds_BQM.log() - LOG_ROOT_TWO_PI
        return (self.log_weights_BQM + log_densities_BQM).logsumexp(-1)

    def log_prob(self, y_BQ: Tensor) -> Tensor:
        return self.standard_log_prob(y_BQ) - self.scale_B1.log()

    def cdf(self, y_BQ: Tensor) -> Tensor:
        gaps_BQM = self.standardize(y_BQ)[..., None] - self.means_BQM
        return self._average(ndtr(gaps_BQM / self.stds_BQM))

    def quantiles(self, levels_L: Tensor) -> Tensor:
        """[B, Q, L], by bisection between the components' own quantiles."""
        levels_L = levels_L.to(self.loc_B1)
        weights_BQ1M = self.log_weights_BQM.double().softmax(-1)[:, :, None]
        means_BQ1M, scales_BQ1M = self.means_BQM[:, :, None], self.stds_BQM[:, :, None]
        low_BQL, high_BQL = (means_BQ1M + scales_BQ1M * ndtri(levels_L)[:, None]).aminmax(dim=-1)
        for _ in range(BISECTIONS):
            middle_BQL = (low_BQL + high_BQL) / 2
            masses_BQLM = weights_BQ1M * ndtr((middle_BQL[..., None] - means_BQ1M) / scales_BQ1M)
            below_BQL = masses_BQLM.sum(-1) < levels_L
            low_BQL = torch.where(below_BQL, middle_BQL, low_BQL)
            high_BQL = torch.where(below_BQL, high_BQL, middle_BQL)
        return self.loc_B1[..., None] + self.scale_B1[..., None] * (low_BQL + high_BQL) / 2

    def crps(self, y_BQ: Tensor) -> Tensor:
        """The continuous ranked probability score E|Y - y| - E|Y - Y'| / 2, in target units."""
        means_BQM, stds_BQM = self.means_BQM, self.stds_BQM
        to_truth_BQM = _mean_absolute(self.standardize(y_BQ)[..., None] - means_BQM, stds_BQM)
        between_BQMM = _mean_absolute(
            means_BQM[..., None] - means_BQM[..., None, :],
            stds_BQM[..., None].hypot(stds_BQM[..., None, :]),
        )
        between_BQM = (between_BQMM * self.log_weights_BQM.exp()[..., None, :]).sum(-1)
        return self.scale_B1 * self._average(to_truth_BQM - between_BQM / 2)

    def _average(self, values_BQM: Tensor) -> Tensor:
        return (self.log_weights_BQM.exp() * values_BQM).sum(-1)


def _mean_absolute(mean: Tensor, scale: Tensor) -> Tensor:
    """E|X| for a Gaussian X."""
    ratio = mean / scale
    return mean * (2 * ndtr(ratio) - 1) + 2 * scale * (-ratio.square() / 2 - LOG_ROOT_TWO_PI).exp()


Prediction = ClassPrediction | Mixture
