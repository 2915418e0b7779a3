"""Derived columns: differences, ratios and products that explain what a first fit left.

A kernel on single columns needs very many rows to learn that only x1 / x2 matters, or whether
x1 = x2 exactly. So the first ridge layer's leave-one-out residuals are tested against some hundred
candidates. The few that explain them beyond chance join the table as ordinary columns, and the
network reads it again. Nothing here has weights, and only context rows take part.

Shape letters, for one episode: C context rows, N any rows, P columns, K outputs, A candidates and
U bins of a candidate.
"""

import math
from typing import NamedTuple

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
MIN_VARIANCE = 1e-9  # of a principal component; less is rounding in an exact sum of columns


class DerivedColumns(NamedTuple):
    """Formulas for new columns, with the context's statistics that they need."""

    formulas_A3: Tensor  # what each computes, and the indices of its columns a and b
    mean_P: Tensor
    std_P: Tensor  # infinite where a column takes no part
    axes_PP: Tensor  # the eigenvectors of the columns' correlation matrix

    def values(self, x_NP: Tensor) -> Tensor:
        """Return the new columns as [N, A]. A pair's is missing where its a or b is.

        The ratio is (a - b) / (|a| + |b|), which is bounded, and orders positive numbers as a / b
        does. A principal component takes a missing cell as the mean, and has its number in a.
        """
        x_NP = x_NP.double().clamp(-MAX_VALUE, MAX_VALUE)
        kind_A, first_A, second_A = self.formulas_A3.T
        z_NP = ((x_NP - self.mean_P) / self.std_P).nan_to_num(0).clamp(-MAX_VALUE, MAX_VALUE)
        values_NA = x_NP.new_empty(len(x_NP), len(kind_A))
        for kind in kind_A.unique().tolist():
            chosen_A = kind_A == kind
            a, b = x_NP[:, first_A[chosen_A]], x_NP[:, second_A[chosen_A]]
            if kind == COMPONENT:
                a = z_NP @ self.axes_PP[:, first_A[chosen_A]]
            elif kind == DIFFERENCE:
                a = a - b
            elif kind == RATIO:
                a = torch.where(a == b, 0, (a - b) / (a.abs() + b.abs()))
            elif kind == PRODUCT:
                a = a * b
            values_NA[:, chosen_A] = a
        return values_NA

    def append_to(self, x_1NP: Tensor) -> Tensor:
        """Return the rows of one episode with the new columns after their own."""
        return torch.cat([x_1NP.double(), self.values(x_1NP[0])[None]], -1)


@torch.no_grad()
def search(
    x_CP: Tensor, nominal_P: Tensor, scores_CP: Tensor, importance_P: Tensor, residual_CK: Tensor
) -> DerivedColumns | None:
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
    is_amount_P = ~nominal_P & ((x_CP.sort(0).values.diff(dim=0) > 0).sum(0) >= 2)
    if is_amount_P.sum() < 2:
        return None
    candidates = _candidates(x_CP, is_amount_P, scores_CP, importance_P)
    formulas_A3, bins_AC = candidates.formulas_A3, _bins(candidates.values(x_CP).T)
    limit = MAX_RESIDUAL * residual_CK.std()
    residual_CK = residual_CK.clamp(-limit, limit)
    residual_CK = residual_CK - residual_CK.mean(0)

    chosen: list[Tensor] = []
    for _ in range(2 * MAX_DERIVED):
        z_A, means_AUK = _test(bins_AC, residual_CK)
        if len(chosen) == MAX_DERIVED or not z_A.max() >= MIN_Z_SCORE:
            break
        # If a column itself wins, its effect comes off the residuals and nothing is added.
        is_column_A = formulas_A3[:, 0] == COLUMN
        best = torch.where(is_column_A, COLUMN_ADVANTAGE * z_A, z_A).argmax()
        if not is_column_A[best]:
            chosen.append(formulas_A3[best])
        residual_CK = residual_CK - means_AUK[best, bins_AC[best]]
        promising_A = z_A > MIN_Z_SCORE / 2
        formulas_A3, bins_AC = formulas_A3[promising_A], bins_AC[promising_A]
    return candidates._replace(formulas_A3=torch.stack(chosen)) if chosen else None


def _candidates(
    x_CP: Tensor, is_amount_P: Tensor, scores_CP: Tensor, importance_P: Tensor
) -> DerivedColumns:
    """List the columns, their principal components, and three formulas for the likeliest pairs.

    Those are the pairs of important columns, and each column with its most correlated ones.
    """
    mean_P = x_CP.nanmean(0).nan_to_num(0)
    std_P = (x_CP - mean_P).square().nanmean(0).sqrt()
    std_P = std_P.where(is_amount_P & (std_P > 0), math.inf)
    z_CP = ((x_CP - mean_P) / std_P).nan_to_num(0)
    variance_P, axes_PP = torch.linalg.eigh(z_CP.T @ z_CP / len(z_CP))
    axes_PP = axes_PP * torch.where(
        axes_PP.sum(0) < 0, -1, 1
    )  # a sign that no column order changes

    allowed_PP = (is_amount_P[:, None] & is_amount_P).fill_diagonal_(False)
    correlation_PP = scores_CP.T.corrcoef().nan_to_num(0).abs().where(allowed_PP, -1)
    closeness_PP = correlation_PP - correlation_PP.argsort(descending=True).argsort()
    pairs_A2, count = allowed_PP.triu().nonzero(), min(len(x_CP) // ROWS_PER_PAIR, MAX_PAIRS)
    priorities = closeness_PP.maximum(closeness_PP.T), importance_P[:, None] * importance_P
    best = [each[*pairs_A2.T].argsort(descending=True)[:count] for each in priorities]
    operands = {
        COLUMN: is_amount_P.nonzero().expand(-1, 2),
        COMPONENT: (variance_P > MIN_VARIANCE).nonzero().expand(-1, 2),
        **dict.fromkeys([DIFFERENCE, RATIO, PRODUCT], pairs_A2[torch.cat(best).unique()]),
    }
    formulas = [pad(columns_A2, (1, 0), value=kind) for kind, columns_A2 in operands.items()]
    return DerivedColumns(torch.cat(formulas), mean_P, std_P, axes_PP)


def _bins(values_AC: Tensor) -> Tensor:
    """Return each value's quantile bin. Zeros and missing values have a bin each."""
    values_AC = values_AC.contiguous()
    places = torch.arange(1, QUANTILE_BINS) * values_AC.shape[1] // QUANTILE_BINS
    cuts = values_AC.nan_to_num(math.inf).sort().values[:, places]
    bins_AC = torch.searchsorted(cuts, values_AC).masked_fill_(values_AC == 0, QUANTILE_BINS)
    return bins_AC.masked_fill_(values_AC.isnan(), QUANTILE_BINS + 1)


def _test(bins_AC: Tensor, residual_CK: Tensor) -> tuple[Tensor, Tensor]:
    """Return how far beyond chance each candidate's bins explain the residuals, and their means.

    A score test gives chi2 = sum over bins of |sum of r|^2 / (sum of |r|^2), which allows for noise
    that differs between bins. The cube root of Wilson and Hilferty turns it into a z-score.
    """
    squares_C1 = residual_CK.square().sum(-1, keepdim=True)
    columns = torch.cat([residual_CK, squares_C1, torch.ones_like(squares_C1)], -1).T
    zeros_AU = residual_CK.new_zeros(len(bins_AC), QUANTILE_BINS + 2)
    *sums, squares_AU, counts_AU = (
        zeros_AU.scatter_add(1, bins_AC, column_C.expand_as(bins_AC)) for column_C in columns
    )
    sums_AUK, variance_AU = torch.stack(sums, -1), squares_AU + PRIOR_ROWS * squares_C1.mean()
    chi2_A = (sums_AUK.square().sum(-1) / variance_AU).sum(1)
    degrees_A = (squares_AU / variance_AU).sum(1)  # of freedom: what chi2 comes to by chance
    spread_A = 2 / (9 * degrees_A)
    z_A = ((chi2_A / degrees_A) ** (1 / 3) - 1 + spread_A) / spread_A.sqrt()
    return z_A, sums_AUK / (counts_AU[..., None] + PRIOR_ROWS)
