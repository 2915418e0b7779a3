"""The cell stage: each raw cell becomes 16 features, by statistics of the context alone.

Pretraining and real tables share this one preprocessing. The features of a number are:

- its z-score, (x - mean) / std, which grows only logarithmically beyond 3;
- its normal score, the standard normal quantile of its rank in the column;
- a flag that is 1 if the cell is missing;
- a thermometer code of its rank: 13 bins, each of which rises from 0 to 1 over one slice of the
  column. The median is 1 1 1 1 1 1 .5 0 0 0 0 0 0. A large weight on one bin acts like a tree's
  split, which cares about one threshold and ignores the rest of the column.

A nominal cell has no scores, and uses the bins as a one-hot code. Every feature is then centred.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.special import ndtri

SCORES, BINS = 2, 13
FEATURES = SCORES + 1 + BINS  # z-score, normal score, missing flag, bins
MAX_LEVELS = 512  # of a nominal column that get a code; 13 signs cannot keep many more apart
LINEAR_RANGE, TAIL_SCALE = 3.0, 2  # past the range a z-score is squashed, so no outlier dominates
MAX_Z_SCORE = 1e3  # a query may lie arbitrarily far out, and its z-score must fit a float32
MAX_VALUE = 1e150  # its square still fits a float64
MIN_VARIATION = 1e-4  # a feature that stays this close to its mean varies only by rounding


class CellEncoder(NamedTuple):
    """The statistics of the context's columns, in float64. Call it to encode rows."""

    sorted_BPC: Tensor  # missing cells come last, as infinities
    count_BP1: Tensor  # of the cells that are not missing
    mean_BP1: Tensor
    std_BP1: Tensor  # infinite for a constant column, whose z-scores are then zero
    level_id_BPC: Tensor  # at a level's first place in `sorted_BPC`: its row in the table of codes
    nominal_BP1: Tensor
    loc_B1PF: Tensor  # the mean of each feature over the rows where it is defined
    varies_B1PF: Tensor  # a feature that is constant in the context is zero in every row

    @classmethod
    def fit(cls, x_BCP: Tensor, nominal_BP: Tensor, dtype: torch.dtype) -> tuple[Self, Tensor]:
        """Return the encoder, and the context's own features as [B, C, P, F]."""
        x_BPC = _by_column(x_BCP)
        sorted_BPC = x_BPC.nan_to_num(math.inf).sort().values
        count_BP1 = sorted_BPC.isfinite().sum(-1, keepdim=True).clamp(min=1)
        min_BP1 = sorted_BPC[..., :1].nan_to_num(posinf=0)
        # Averaging the excess over the minimum keeps a constant column exactly constant.
        mean_BP1 = min_BP1 + (x_BPC - min_BP1).nansum(-1, keepdim=True) / count_BP1
        std_BP1 = ((x_BPC - mean_BP1).square().nansum(-1, keepdim=True) / count_BP1).sqrt()
        std_BP1 = torch.where(std_BP1 > 0, std_BP1, math.inf)
        statistics = sorted_BPC, count_BP1, mean_BP1, std_BP1, _level_ids(sorted_BPC)
        # The last two fields are statistics of the features, which need the other fields first.
        unset = torch.empty(0, dtype=dtype, device=x_BCP.device)
        encoder = cls(*statistics, nominal_BP[..., None], unset, unset)

        raw_BCPF, defined_BCPF = encoder._uncentred(x_BPC)
        loc_B1PF = (raw_BCPF * defined_BCPF).sum(1, keepdim=True)
        loc_B1PF /= defined_BCPF.sum(1, keepdim=True).clamp(min=1)
        cells_BCPF = (raw_BCPF - loc_B1PF) * defined_BCPF
        varies_B1PF = cells_BCPF.abs().amax(1, keepdim=True) > MIN_VARIATION
        encoder = encoder._replace(loc_B1PF=loc_B1PF, varies_B1PF=varies_B1PF)
        return encoder, cells_BCPF * varies_B1PF

    def __call__(self, x_BNP: Tensor) -> Tensor:
        """Return the centred features of any rows, as [B, N, P, F]."""
        raw_BNPF, defined_BNPF = self._uncentred(_by_column(x_BNP))
        return (raw_BNPF - self.loc_B1PF) * defined_BNPF * self.varies_B1PF

    def _uncentred(self, x_BPN: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and 1 where they are defined: a missing cell has only its flag."""
        like = self.loc_B1PF
        missing_BPN = x_BPN.isnan()
        x_BPN = torch.where(missing_BPN, self.mean_BP1, x_BPN)
        below_BPN = torch.searchsorted(self.sorted_BPC, x_BPN)
        up_to_BPN = torch.searchsorted(self.sorted_BPC, x_BPN, right=True)

        z_BPN = ((x_BPN - self.mean_BP1) / self.std_BP1).clamp(-MAX_Z_SCORE, MAX_Z_SCORE).to(like)
        inner_BPN = z_BPN.clamp(-LINEAR_RANGE, LINEAR_RANGE)
        z_BPN = inner_BPN + TAIL_SCALE * ((z_BPN - inner_BPN) / TAIL_SCALE).asinh()
        # The mid-rank over (count + 1), which lies strictly between 0 and 1.
        rank_BPN = (below_BPN + up_to_BPN + 1).to(like) / (2 * self.count_BP1 + 2)
        # Halfway between even and arcsine spacing: bins narrow in the tails, where rules often cut.
        filled_BPN = BINS * (rank_BPN + (1 - 2 * rank_BPN).acos() / math.pi) / 2
        bins_BNPU = (filled_BPN.mT[..., None] - torch.arange(BINS).to(like)).clamp(0, 1)

        if self.nominal_BP1.any():
            place_BPN = below_BPN.clamp(max=self.sorted_BPC.shape[-1] - 1)
            level_id_BPN = self.level_id_BPC.gather(-1, place_BPN) * (up_to_BPN > below_BPN)
            codes_BNPU = _level_codes().to(like)[level_id_BPN.mT]
            bins_BNPU = torch.where(self.nominal_BP1[:, None], codes_BNPU, bins_BNPU)

        numeric_BP1 = ~self.nominal_BP1
        scalars = [z_BPN * numeric_BP1, ndtri(rank_BPN) * numeric_BP1, missing_BPN.to(like)]
        raw_BNPF = torch.cat([torch.stack([scalar.mT for scalar in scalars], -1), bins_BNPU], -1)
        is_flag_F = torch.arange(FEATURES, device=like.device) == SCORES
        return raw_BNPF, (~missing_BPN.mT.contiguous()[..., None] | is_flag_F).to(like)


def _by_column(x_BNP: Tensor) -> Tensor:
    return x_BNP.double().clamp(-MAX_VALUE, MAX_VALUE).mT.contiguous()


def _level_ids(sorted_BPC: Tensor) -> Tensor:
    """Number each column's levels from 1, commonest first. 0 stands for an unknown level."""
    first_BPC = torch.searchsorted(sorted_BPC, sorted_BPC)
    count_BPC = torch.zeros_like(first_BPC).scatter_add(-1, first_BPC, sorted_BPC.isfinite().long())
    order_BPC = count_BPC.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    # A level seen once, as every ID is, teaches nothing about other rows.
    return (order_BPC + 1) * ((order_BPC < MAX_LEVELS) & (count_BPC > 1))


@cache
def _level_codes() -> Tensor:
    """Return zeros for an unknown level, one-hots for the commonest, then codes of +-1/sqrt(13)."""
    # The fractional parts of n^2 sqrt(prime) are evenly spread, so the signs look random and the
    # codes are nearly orthogonal, with no random generator involved.
    primes = torch.tensor([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41][:BINS]).double()
    phases = torch.arange(BINS, MAX_LEVELS)[:, None] ** 2 * primes.sqrt()
    signs = (phases % 1 < 0.5) * 2.0 - 1
    return torch.cat([torch.zeros(1, BINS), torch.eye(BINS), signs / math.sqrt(BINS)])
