"""Derived columns: differences, ratios, products and components that explain a first fit's errors.

A kernel on single columns needs very many rows to learn that only x1 / x2 matters, or whether
x1 = x2 exactly. So the first ridge layer's leave-one-out residuals are tested against some hundred
candidates. The few that explain them beyond chance join the table as ordinary columns, and the
network reads it again. Nothing here has weights, and only context rows take part.

All of this is for one episode. Besides the shape letters C, N, P and K, this file has J for the
formulas, and I for the bins of a formula's values.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from mini_tabpfn.models.ridge.cells import MAX_VALUE

COLUMN, COMPONENT, DIFFERENCE, RATIO, PRODUCT = range(5)  # what a candidate computes
MIN_ROWS, MAX_ROWS = 150, 6000  # fewer show nothing beyond chance, and more only take longer
MAX_DERIVED = 8  # each costs as much time as any other column
ROWS_PER_PAIR, MAX_PAIRS = 30, 120  # keep the search a small part of the time for a table
QUANTILE_BINS = 8  # few enough to be well filled at `MIN_ROWS`
MIN_Z_SCORE = 3.5  # the best of a thousand useless candidates reaches about 3.2
COLUMN_ADVANTAGE = 1.25  # a candidate must beat the columns themselves, whose effects it may repeat
MAX_RESIDUAL = 4  # in standard deviations, so that a few outliers choose nothing
PRIOR_ROWS = 2  # added to each bin, so that a nearly empty one shows nothing
MIN_MISSING = 10  # from fewer missing cells the network cannot learn what a formula then means
RANGE_MARGIN = 2  # times a component's largest value in the context; chance rarely goes so far
TAIL_SHARE = 0.002  # of the context's values, on each side, that are clipped
MIN_VARIANCE = 1e-9  # of a principal component; less is rounding in an exact sum of columns


class Formulas(NamedTuple):
    """Formulas for new columns, with the context's statistics that they need."""

    formulas_J3: Tensor  # what each computes, and the indices of its columns a and b
    mean_P: Tensor
    std_P: Tensor  # infinite where a column takes no part
    axes_PP: Tensor  # the eigenvectors of the columns' correlation matrix

    def values(self, x_NP: Tensor) -> Tensor:
        """Return the new columns as [N, J]. A pair's is missing where its a or b is.

        The ratio is (a - b) / (|a| + |b|), which is bounded, and orders positive numbers as a / b
        does. A principal component takes a missing cell as the mean, and has its number in a.
        """
        x_NP = x_NP.double().clamp(-MAX_VALUE, MAX_VALUE)
        kind_J, first_J, second_J = self.formulas_J3.T
        z_NP = ((x_NP - self.mean_P) / self.std_P).nan_to_num(0).clamp(-MAX_VALUE, MAX_VALUE)
        values_NJ = x_NP[:, first_J]
        for kind in kind_J[kind_J != COLUMN].unique().tolist():
            own_J = kind_J == kind
            a, b = x_NP[:, first_J[own_J]], x_NP[:, second_J[own_J]]
            if kind == COMPONENT:
                values_NJ[:, own_J] = z_NP @ self.axes_PP[:, first_J[own_J]]
            elif kind == RATIO:
                values_NJ[:, own_J] = torch.where(a == b, 0, (a - b) / (a.abs() + b.abs()))
            else:
                values_NJ[:, own_J] = a - b if kind == DIFFERENCE else a * b
        return values_NJ


class DerivedColumns(NamedTuple):
    """The chosen formulas, and the rows for which the context vouches for them."""

    formulas: Formulas
    needed_P: Tensor  # the columns that a formula reads, and that the context hardly ever lacks
    limit_J: Tensor  # of the absolute values
    bounds_2J: Tensor  # values are clipped to these, since a formula magnifies a mistyped cell

    @classmethod
    def fit(cls, formulas: Formulas, x_CP: Tensor) -> Self:
        """Note which cells the context always has, and how far the new columns reach."""
        is_component_J = formulas.formulas_J3[:, 0] == COMPONENT
        is_read_P = formulas.std_P.isfinite() & is_component_J.any()
        is_read_P[formulas.formulas_J3[~is_component_J, 1:]] = True
        values_CJ = formulas.values(x_CP)
        limit_J = (RANGE_MARGIN * values_CJ.abs().amax(0)).where(is_component_J, math.inf)
        bounds_2J = values_CJ.nanquantile(values_CJ.new_tensor([TAIL_SHARE, 1 - TAIL_SHARE]), 0)
        needed_P = is_read_P & (x_CP.isnan().sum(0) < MIN_MISSING)
        return cls(formulas, needed_P, limit_J, bounds_2J)

    def append_to(self, x_1NP: Tensor) -> Tensor:
        """Return the rows with the new columns after their own."""
        values_NJ = self.formulas.values(x_1NP[0]).clamp(*self.bounds_2J)
        return torch.cat([x_1NP.double(), values_NJ[None]], -1)

    def mislead(self, x_NP: Tensor) -> Tensor:
        """Return True for the rows that must be answered without the new columns, as [N].

        Such a row lacks a cell that the formulas need, or breaks a nearly exact relation between
        columns, which a component of low variance would magnify.
        """
        is_far_N = (self.formulas.values(x_NP).abs() > self.limit_J).any(1)
        return is_far_N | (x_NP.isnan() & self.needed_P).any(1)


@torch.no_grad()
def search(
    x_CP: Tensor, nominal_P: Tensor, scores_CP: Tensor, importance_P: Tensor, residual_CK: Tensor
) -> Formulas | None:
    """Choose derived columns one by one, as in boosting, or return None if none helps.

    Parameters
    ----------
    x_CP, nominal_P : Tensor
        The context's raw cells, and which columns hold level codes.
    scores_CP : Tensor
        The columns' normal scores.
    importance_P : Tensor
        Each column's share of the kernel.
    residual_CK : Tensor
        The leave-one-out errors of the fit so far.
    """
    x_CP = x_CP.double().clamp(-MAX_VALUE, MAX_VALUE)
    # The kernel already sees all that can be computed from a column of two values.
    is_varied_P = ~nominal_P & ((x_CP.sort(0).values.diff(dim=0) > 0).sum(0) >= 2)
    if is_varied_P.sum() < 2:
        return None
    candidates = _candidates(x_CP, is_varied_P, scores_CP, importance_P)
    formulas_J3, bins_JC = candidates.formulas_J3, _bins(candidates.values(x_CP).T)
    limit = MAX_RESIDUAL * residual_CK.std()
    residual_CK = residual_CK.clamp(-limit, limit)
    residual_CK = residual_CK - residual_CK.mean(0)

    chosen: list[Tensor] = []
    for _ in range(2 * MAX_DERIVED):  # the columns themselves may win half of the rounds
        z_J, means_JIK = _score_test(bins_JC, residual_CK)
        if len(chosen) == MAX_DERIVED or not z_J.max() >= MIN_Z_SCORE:
            break
        # If a column itself wins, its effect comes off the residuals and nothing is added.
        is_column_J = formulas_J3[:, 0] == COLUMN
        best = torch.where(is_column_J, COLUMN_ADVANTAGE * z_J, z_J).argmax()
        if not is_column_J[best]:
            chosen.append(formulas_J3[best])
        residual_CK = residual_CK - means_JIK[best, bins_JC[best]]
        promising_J = z_J > MIN_Z_SCORE / 2  # testing only these again saves most of the time
        formulas_J3, bins_JC = formulas_J3[promising_J], bins_JC[promising_J]
    return candidates._replace(formulas_J3=torch.stack(chosen)) if chosen else None


def _candidates(
    x_CP: Tensor, is_varied_P: Tensor, scores_CP: Tensor, importance_P: Tensor
) -> Formulas:
    """List the columns, their principal components, and three formulas for the likeliest pairs.

    Those are the pairs of important columns, and each column with its most correlated ones.
    """
    mean_P = x_CP.nanmean(0).nan_to_num(0)
    std_P = (x_CP - mean_P).square().nanmean(0).sqrt()
    std_P = std_P.where(is_varied_P & (std_P > 0), math.inf)
    z_CP = ((x_CP - mean_P) / std_P).nan_to_num(0)
    variance_P, axes_PP = torch.linalg.eigh(z_CP.T @ z_CP / len(z_CP))
    # An eigenvector's sign is arbitrary. This one does not depend on the order of the columns.
    axes_PP = axes_PP * torch.where(axes_PP.sum(0) < 0, -1, 1)

    allowed_PP = (is_varied_P[:, None] & is_varied_P).fill_diagonal_(False)
    correlation_PP = scores_CP.T.corrcoef().nan_to_num(0).abs().where(allowed_PP, -1)
    # Every column's nearest partner comes before any second nearest. The correlation breaks ties.
    closeness_PP = correlation_PP - correlation_PP.argsort(descending=True).argsort()
    pairs_J2, count = allowed_PP.triu().nonzero(), min(len(x_CP) // ROWS_PER_PAIR, MAX_PAIRS)
    priorities = closeness_PP.maximum(closeness_PP.T), importance_P[:, None] * importance_P
    best = [each[*pairs_J2.T].argsort(descending=True)[:count] for each in priorities]
    pairs_J2 = pairs_J2[torch.cat(best).unique()]
    pairs_J2 = pairs_J2.gather(1, importance_P[pairs_J2].argsort(descending=True))  # a matters more
    operands = {
        COLUMN: is_varied_P.nonzero().expand(-1, 2),
        COMPONENT: (variance_P > MIN_VARIANCE).nonzero().expand(-1, 2),
        **dict.fromkeys([DIFFERENCE, RATIO, PRODUCT], pairs_J2),
    }
    formulas = [pad(columns_J2, (1, 0), value=kind) for kind, columns_J2 in operands.items()]
    return Formulas(torch.cat(formulas), mean_P, std_P, axes_PP)


def _bins(values_JC: Tensor) -> Tensor:
    """Return each value's quantile bin. Zeros and missing values have a bin each."""
    values_JC = values_JC.contiguous()
    places = torch.arange(1, QUANTILE_BINS) * values_JC.shape[1] // QUANTILE_BINS
    cuts = values_JC.nan_to_num(math.inf).sort().values[:, places]
    bins_JC = torch.searchsorted(cuts, values_JC).masked_fill_(values_JC == 0, QUANTILE_BINS)
    return bins_JC.masked_fill_(values_JC.isnan(), QUANTILE_BINS + 1)


def _score_test(bins_JC: Tensor, residual_CK: Tensor) -> tuple[Tensor, Tensor]:
    """Return how far beyond chance each candidate's bins explain the residuals, and their means.

    A score test gives chi2 = sum over bins of |sum of r|^2 / (sum of |r|^2), which allows for noise
    that differs between bins. The cube root of Wilson and Hilferty turns it into a z-score.
    """
    squares_C1 = residual_CK.square().sum(-1, keepdim=True)
    columns = torch.cat([residual_CK, squares_C1, torch.ones_like(squares_C1)], -1).T
    zeros_JI = residual_CK.new_zeros(len(bins_JC), QUANTILE_BINS + 2)
    *sums, squares_JI, counts_JI = (
        zeros_JI.scatter_add(1, bins_JC, column_C.expand_as(bins_JC)) for column_C in columns
    )
    sums_JIK, variance_JI = torch.stack(sums, -1), squares_JI + PRIOR_ROWS * squares_C1.mean()
    chi2_J = (sums_JIK.square().sum(-1) / variance_JI).sum(1)
    degrees_J = (squares_JI / variance_JI).sum(1)  # of freedom: what chi2 comes to by chance
    spread_J = 2 / (9 * degrees_J)
    z_J = ((chi2_J / degrees_J) ** (1 / 3) - 1 + spread_J) / spread_J.sqrt()
    return z_J, sums_JIK / (counts_JI[..., None] + PRIOR_ROWS)
