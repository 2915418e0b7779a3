"""The cell stage: raw cells become a fixed set of features, by statistics of the context alone.

This is the one preprocessing path, for pretraining and for real tables. A number becomes its
z-score, its rank as a normal score, and a thermometer code of that rank: a run of steps, each of
which rises from 0 to 1 over one slice of the column. Steps let later layers act like a tree,
which cares about one threshold and ignores the rest. A nominal cell uses the steps as a one-hot.

Shape letters: B episodes, N rows, C context rows, P columns, F features of a cell.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import torch
from torch import Tensor
from torch.special import ndtri

SCORES, STEPS = 2, 13
FEATURES = SCORES + 1 + STEPS  # z-score, normal score, missing flag, steps
LEVEL_CODES = 512
LINEAR_RANGE = 3.0  # z-scores grow only logarithmically beyond it
LARGEST = 1e150  # its square still fits a float64


@dataclass(frozen=True, eq=False)
class CellEncoder:
    sorted_BPC: Tensor  # float64, gaps last
    count_BP1: Tensor  # of cells that are not gaps
    mean_BP1: Tensor
    spread_BP1: Tensor  # infinite for a constant column, whose z-scores are then zero
    slot_BPC: Tensor  # at a level's first place in `sorted_BPC`, its row in the table of codes
    nominal_BP1: Tensor
    centre_B1PF: Tensor  # the mean of each feature where it is defined
    varies_B1PF: Tensor  # a feature that is constant in the context is zero in every row

    @classmethod
    def fit(cls, x_BCP: Tensor, nominal_BP: Tensor, dtype: torch.dtype) -> tuple[Self, Tensor]:
        """The encoder, and the context's own features [B, C, P, F]."""
        x_BPC = _columns(x_BCP)
        sorted_BPC = x_BPC.nan_to_num(math.inf).sort().values
        present_BPC = sorted_BPC.isfinite()
        count_BP1 = present_BPC.sum(-1, keepdim=True).clamp(min=1)
        least_BP1 = sorted_BPC[..., :1].nan_to_num(posinf=0)
        # Averaging the excess over the least value keeps a constant column exactly constant.
        mean_BP1 = least_BP1 + (x_BPC - least_BP1).nansum(-1, keepdim=True) / count_BP1
        spread_BP1 = ((x_BPC - mean_BP1).square().nansum(-1, keepdim=True) / count_BP1).sqrt()
        unset = torch.empty(0, dtype=dtype, device=x_BCP.device)
        encoder = cls(
            sorted_BPC=sorted_BPC,
            count_BP1=count_BP1,
            mean_BP1=mean_BP1,
            spread_BP1=torch.where(spread_BP1 > 0, spread_BP1, math.inf),
            slot_BPC=_slots_by_frequency(sorted_BPC),
            nominal_BP1=nominal_BP[..., None],
            centre_B1PF=unset,
            varies_B1PF=unset,
        )
        raw_BCPF, defined_BCPF = encoder._uncentred(x_BPC)
        centre_B1PF = (raw_BCPF * defined_BCPF).sum(1, keepdim=True)
        centre_B1PF /= defined_BCPF.sum(1, keepdim=True).clamp(min=1)
        features_BCPF = (raw_BCPF - centre_B1PF) * defined_BCPF
        varies_B1PF = features_BCPF.abs().amax(1, keepdim=True) > 1e-4
        encoder = replace(encoder, centre_B1PF=centre_B1PF, varies_B1PF=varies_B1PF)
        return encoder, features_BCPF * varies_B1PF

    def __call__(self, x_BNP: Tensor) -> Tensor:
        raw_BNPF, defined_BNPF = self._uncentred(_columns(x_BNP))
        return (raw_BNPF - self.centre_B1PF) * defined_BNPF * self.varies_B1PF

    def _uncentred(self, x_BPN: Tensor) -> tuple[Tensor, Tensor]:
        """Features [B, N, P, F], and 1 where they are defined. A gap defines only its flag."""
        like = self.centre_B1PF
        missing_BPN = x_BPN.isnan()
        x_BPN = torch.where(missing_BPN, self.mean_BP1, x_BPN)
        below_BPN = torch.searchsorted(self.sorted_BPC, x_BPN)
        up_to_BPN = torch.searchsorted(self.sorted_BPC, x_BPN, right=True)

        z_BPN = ((x_BPN - self.mean_BP1) / self.spread_BP1).clamp(-1e3, 1e3).to(like)
        inner_BPN = z_BPN.clamp(-LINEAR_RANGE, LINEAR_RANGE)
        z_BPN = inner_BPN + 2 * ((z_BPN - inner_BPN) / 2).asinh()
        rank_BPN = (below_BPN + up_to_BPN + 1).to(like) / (2 * self.count_BP1 + 2)
        # Half even, half arcsine: steps are narrower in the tails, where rules often cut.
        height_BPN = STEPS * (rank_BPN + (1 - 2 * rank_BPN).acos() / math.pi) / 2
        steps_BNPS = (height_BPN.mT[..., None] - torch.arange(STEPS).to(like)).clamp(0, 1)

        if self.nominal_BP1.any():
            slot_BPN = self.slot_BPC.gather(-1, below_BPN.clamp(max=self.slot_BPC.shape[-1] - 1))
            levels_BNPS = _level_codes().to(like)[(slot_BPN * (up_to_BPN > below_BPN)).mT]
            steps_BNPS = torch.where(self.nominal_BP1[:, None], levels_BNPS, steps_BNPS)

        numeric_BP1 = ~self.nominal_BP1
        scores = [z_BPN * numeric_BP1, ndtri(rank_BPN) * numeric_BP1, missing_BPN.to(like)]
        raw_BNPF = torch.cat([torch.stack([score.mT for score in scores], -1), steps_BNPS], -1)
        is_flag_F = torch.arange(FEATURES, device=like.device) == SCORES
        return raw_BNPF, (~missing_BPN.mT.contiguous()[..., None] | is_flag_F).to(like)


def _columns(x_BNP: Tensor) -> Tensor:
    return x_BNP.double().clamp(-LARGEST, LARGEST).mT.contiguous()


def _slots_by_frequency(sorted_BPC: Tensor) -> Tensor:
    """Number each column's levels from 1, commonest first. Slot 0 means unknown."""
    first_BPC = torch.searchsorted(sorted_BPC, sorted_BPC)
    count_BPC = torch.zeros_like(first_BPC).scatter_add(-1, first_BPC, sorted_BPC.isfinite().long())
    order_BPC = count_BPC.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    # A level seen once, as every ID is, teaches nothing about other rows.
    known_BPC = (order_BPC < LEVEL_CODES) & (count_BPC > 1)
    return (order_BPC + 1) * known_BPC


@cache
def _level_codes() -> Tensor:
    """Zeros for an unknown level, one-hots for the commonest, then nearly orthogonal codes."""
    # Turning by the square roots of primes spreads the codes evenly, with no generator involved.
    primes = torch.tensor([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41][:STEPS]).double()
    turns = torch.arange(STEPS, LEVEL_CODES)[:, None] ** 2 * primes.sqrt()
    signs = (turns % 1 < 0.5) * 2.0 - 1
    return torch.cat([torch.zeros(1, STEPS), torch.eye(STEPS), signs / math.sqrt(STEPS)])
