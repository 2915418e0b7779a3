"""The cell stage: each raw cell becomes 16 features, by statistics of the context alone.

Pretraining and real tables share this one preprocessing. The features of a number are:

- its z-score, (x - mean) / std, which grows only logarithmically beyond 3;
- its normal score, the standard normal quantile of its rank in the column;
- a flag that is 1 if the cell is missing;
- a thermometer code of its rank: 13 bins, each of which rises from 0 to 1 over one slice of the
  column. The median is 1 1 1 1 1 1 .5 0 0 0 0 0 0. A large weight on one bin acts like a tree's
  split, which cares about one threshold and ignores the rest of the column.

A nominal cell has no scores, and uses the bins as a one-hot code of its column's 13 commonest
levels. `levels.py` deals with any further ones. Every feature is then centred.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.special import ndtri

from mini_tabpfn.models.ridge.levels import NOT_RARE, UNSEEN, RareLevels

SCORES, BINS = 2, 13
FEATURES = SCORES + 1 + BINS  # z-score, normal score, missing flag, bins
LINEAR_RANGE, TAIL_SCALE = 3.0, 2  # past the range a z-score is squashed, so no outlier dominates
MAX_Z_SCORE = 1e3  # a query may lie arbitrarily far out, and its z-score must fit a float32
MAX_VALUE = 1e150  # its square still fits a float64
ROWS_AT_ONCE = 8192  # where all rows at once would copy a large table's features
MIN_VARIATION = 1e-4  # a feature that stays this close to its mean varies only by rounding


@dataclass(frozen=True, eq=False)
class Cells:
    """The encoded cells of some rows.

    Layers change only the scores, so those are held apart: the caches of all layers then share one
    copy of the other features, which matters on a large table.
    """

    unmixed_BNPF: Tensor
    levels: RareLevels | None  # None if no column has more levels than bins
    mixed_BZNP: Tensor | None = None  # the scores, once `column_mixing.py` has changed them

    @property
    def n_rows(self) -> int:
        """The number of rows of each episode."""
        return self.unmixed_BNPF.shape[1]

    @property
    def scores_BZNP(self) -> Tensor:
        """The z-scores and the normal scores."""
        if self.mixed_BZNP is not None:
            return self.mixed_BZNP
        return self.unmixed_BNPF[..., :SCORES].permute(0, 3, 1, 2).contiguous()

    @cached_property
    def features_BND(self) -> Tensor:
        """All features of a row as one vector."""
        if self.mixed_BZNP is None:
            return self.unmixed_BNPF.flatten(2)
        parts = [self.mixed_BZNP.permute(0, 2, 3, 1), self.unmixed_BNPF[..., SCORES:]]
        return torch.cat(parts, -1).flatten(2)

    def chunks(self) -> Iterator["Cells"]:
        """Yield the rows in order, some thousands at a time."""
        if self.n_rows <= ROWS_AT_ONCE:
            return iter([self])
        index_N = torch.arange(self.n_rows, device=self.unmixed_BNPF.device)
        return map(self.take, index_N.split(ROWS_AT_ONCE))

    def take(self, index_N: Tensor) -> "Cells":
        """Return some of the rows."""
        mixed_BZNP = None if self.mixed_BZNP is None else self.mixed_BZNP.index_select(2, index_N)
        levels = self.levels and self.levels.take(index_N)
        return Cells(self.unmixed_BNPF.index_select(1, index_N), levels, mixed_BZNP)

    def mix(self, mix_BZPP: Tensor | None) -> "Cells":
        """Replace the scores by scores @ mix."""
        return self if mix_BZPP is None else replace(self, mixed_BZNP=self.scores_BZNP @ mix_BZPP)


class CellEncoder(NamedTuple):
    """The statistics of the context's columns, in float64. Call it to encode rows."""

    sorted_BPC: Tensor  # missing cells come last, as infinities
    count_BP1: Tensor  # of the cells that are not missing
    mean_BP1: Tensor
    std_BP1: Tensor  # infinite for a constant column, whose z-scores are then zero
    rank_BPC: Tensor  # at a level's first place in `sorted_BPC`: its rank, from 0 for the commonest
    n_common_BP1: Tensor  # the levels that have a one-hot feature
    nominal_BP1: Tensor
    has_rare_BP1: Tensor
    rare_columns_BG1: Tensor
    levels: RareLevels | None  # of no rows
    loc_B1PF: Tensor  # the mean of each feature over the rows where it is defined
    varies_B1PF: Tensor  # a feature that is constant in the context is zero in every row

    @classmethod
    def fit(cls, x_BCP: Tensor, nominal_BP: Tensor, dtype: torch.dtype) -> tuple[Self, Cells]:
        """Return the encoder, and the context's own cells."""
        x_BPC, nominal_BP1 = _by_column(x_BCP), nominal_BP[..., None]
        sorted_BPC = x_BPC.nan_to_num(math.inf).sort().values
        count_BP1 = sorted_BPC.isfinite().sum(-1, keepdim=True).clamp(min=1)
        min_BP1 = sorted_BPC[..., :1].nan_to_num(posinf=0)
        # Averaging the excess over the minimum keeps a constant column exactly constant.
        mean_BP1 = min_BP1 + (x_BPC - min_BP1).nansum(-1, keepdim=True) / count_BP1
        std_BP1 = ((x_BPC - mean_BP1).square().nansum(-1, keepdim=True) / count_BP1).sqrt()
        std_BP1 = torch.where(std_BP1 > 0, std_BP1, math.inf)

        # A table of numbers has no use for level counts, which take much time and memory.
        rank_BPC, n_common_BP1, n_levels_BP1 = _levels(sorted_BPC if nominal_BP.any() else min_BP1)
        n_levels_BP1 = n_levels_BP1 * nominal_BP1
        unset = torch.empty(0, dtype=dtype, device=x_BCP.device)
        encoder = cls(
            *(sorted_BPC, count_BP1, mean_BP1, std_BP1, rank_BPC, n_common_BP1, nominal_BP1),
            n_levels_BP1 > BINS,
            *_rare_columns(n_levels_BP1, unset),
            loc_B1PF=unset,  # these two are statistics of the features, which need the rest first
            varies_B1PF=unset,
        )

        cells, missing_BCP1 = encoder._uncentred(x_BPC)
        features_BCPF = cells.unmixed_BNPF
        # Counted by column: a sum over every feature's flag would copy them all as int64.
        n_missing_B1P1 = missing_BCP1.sum(1, keepdim=True)
        n_undefined_B1PF = n_missing_B1P1 * ~_defined(n_missing_B1P1 > 0)
        n_defined_B1PF = (cells.n_rows - n_undefined_B1PF).clamp(min=1)
        loc_B1PF = features_BCPF.sum(1, keepdim=True) / n_defined_B1PF
        features_BCPF.sub_(loc_B1PF).masked_fill_(~_defined(missing_BCP1), 0)
        low_B1PF, high_B1PF = features_BCPF.aminmax(dim=1, keepdim=True)
        varies_B1PF = high_B1PF.maximum(-low_B1PF) > MIN_VARIATION
        features_BCPF.mul_(varies_B1PF)
        return encoder._replace(loc_B1PF=loc_B1PF, varies_B1PF=varies_B1PF), cells

    def __call__(self, x_BNP: Tensor) -> Cells:
        """Return the centred features of any rows."""
        cells, missing_BNP1 = self._uncentred(_by_column(x_BNP))
        cells.unmixed_BNPF.sub_(self.loc_B1PF).mul_(_defined(missing_BNP1) & self.varies_B1PF)
        return cells

    def _uncentred(self, x_BPN: Tensor) -> tuple[Cells, Tensor]:
        """Return the cells, and which are missing. A missing cell has only its flag."""
        like = self.loc_B1PF
        missing_BPN = x_BPN.isnan()
        x_BPN = torch.where(missing_BPN, self.mean_BP1, x_BPN)
        below_BPN = torch.searchsorted(self.sorted_BPC, x_BPN, out_int32=True)
        up_to_BPN = torch.searchsorted(self.sorted_BPC, x_BPN, out_int32=True, right=True)

        z_BPN = ((x_BPN - self.mean_BP1) / self.std_BP1).clamp(-MAX_Z_SCORE, MAX_Z_SCORE).to(like)
        inner_BPN = z_BPN.clamp(-LINEAR_RANGE, LINEAR_RANGE)
        z_BPN = inner_BPN + TAIL_SCALE * ((z_BPN - inner_BPN) / TAIL_SCALE).asinh()
        # The mid-rank over (count + 1), which lies strictly between 0 and 1.
        rank_BPN = (below_BPN + up_to_BPN + 1).to(like) / (2 * self.count_BP1 + 2)
        # Halfway between even and arcsine spacing: bins narrow in the tails, where rules often cut.
        filled_BPN = BINS * (rank_BPN + (1 - 2 * rank_BPN).acos() / math.pi) / 2
        numeric_BPN = ~self.nominal_BP1 & ~missing_BPN
        starts_F = torch.arange(BINS - FEATURES, BINS).to(like)
        features_BNPF = ((filled_BPN * numeric_BPN).mT.contiguous()[..., None] - starts_F).clamp_(
            0, 1
        )

        levels = self.levels
        if self.nominal_BP1.any():
            nominal_BPN, seen_BPN = self.nominal_BP1 & ~missing_BPN, up_to_BPN > below_BPN
            first_BPN = below_BPN.clamp(max=self.rank_BPC.shape[-1] - 1).long()
            level_BPN = self.rank_BPC.gather(-1, first_BPN)
            common_BPN = nominal_BPN & seen_BPN & (level_BPN < self.n_common_BP1)
            place_BNP1 = (FEATURES - BINS + level_BPN * common_BPN).mT[..., None]
            features_BNPF.scatter_add_(-1, place_BNP1, common_BPN.mT[..., None].to(like))
            if levels is not None:
                ids_BPN = torch.where(seen_BPN, UNSEEN + 1 + level_BPN, UNSEEN)
                ids_BPN = ids_BPN.where(self.has_rare_BP1 & nominal_BPN & ~common_BPN, NOT_RARE)
                levels = levels._replace(ids_BGN=ids_BPN.take_along_dim(self.rare_columns_BG1, 1))

        scalars = [z_BPN * numeric_BPN, ndtri(rank_BPN) * numeric_BPN, missing_BPN.to(like)]
        for place, scalar_BPN in enumerate(scalars):
            features_BNPF[..., place] = scalar_BPN.mT
        return Cells(features_BNPF, levels), missing_BPN.mT.contiguous()[..., None]


def _defined(missing_BNP1: Tensor) -> Tensor:
    return ~missing_BNP1 | (torch.arange(FEATURES, device=missing_BNP1.device) == SCORES)


def _by_column(x_BNP: Tensor) -> Tensor:
    return x_BNP.double().clamp(-MAX_VALUE, MAX_VALUE).mT.contiguous()


def _levels(sorted_BPC: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `CellEncoder.rank_BPC`, and each column's numbers of common levels and of levels."""
    first_BPC = torch.searchsorted(sorted_BPC, sorted_BPC)
    # How often each value occurs, at its first place in the column, and 0 elsewhere.
    size_BPC = torch.zeros_like(first_BPC).scatter_add(-1, first_BPC, sorted_BPC.isfinite().long())
    rank_BPC = size_BPC.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    # A one-hot for a level that occurs once, as every ID does, would link no two context rows.
    n_common_BP1 = (size_BPC > 1).sum(-1, keepdim=True).clamp(max=BINS)
    return rank_BPC, n_common_BP1, (size_BPC > 0).sum(-1, keepdim=True)


def _rare_columns(n_levels_BP1: Tensor, like: Tensor) -> tuple[Tensor, RareLevels | None]:
    """Pick the columns with most levels, as many as have more than 13 in any one episode."""
    count = int((n_levels_BP1 > BINS).sum(1).max())
    columns_BG1 = n_levels_BP1.argsort(dim=1, descending=True, stable=True)[:, :count]
    if count == 0:
        return columns_BG1, None
    feature_D = torch.arange(n_levels_BP1.shape[1] * FEATURES, device=like.device)
    is_own_BGD = (feature_D // FEATURES == columns_BG1) & (feature_D % FEATURES > SCORES)
    n_ids = UNSEEN + 1 + int(n_levels_BP1.max())
    return columns_BG1, RareLevels(columns_BG1[..., :0], is_own_BGD.to(like) / BINS, n_ids)
