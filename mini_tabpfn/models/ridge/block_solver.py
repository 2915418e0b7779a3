"""Gaussian process regression in time linear in the rows. One block makes it the exact solver.

This is the partially independent conditional (PIC) approximation of Snelson and Ghahramani (2007).
The context is cut into blocks of similar rows, and its covariance A is replaced by

    A = U U' + R

U holds a few global features of every row, which carry what distant rows have in common. R is block
diagonal: it holds all that U U' leaves of the kernel inside each block, and the noise. So rows of
one block see each other exactly, and other rows through U. By Woodbury's identity,

    S = I + U' R^-1 U      w = S^-1 U' R^-1 y      alpha = R^-1 (y - U w)
    diag(A^-1) = diag(R^-1) - diag(R^-1 U S^-1 U' R^-1)

which needs only matrices of the size of a block, and one of the size of the global features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from mini_tabpfn.models.ridge import gaussian_process as gp
from mini_tabpfn.models.ridge.columns import SMOOTH
from mini_tabpfn.models.ridge.kernel import TERMS, KernelInputs, cholesky
from mini_tabpfn.models.ridge.likelihood import LikelihoodSums, likelihood_sums
from mini_tabpfn.models.ridge.partition import EXACT_ROWS, Partition, join
from mini_tabpfn.models.ridge.products import matmul
from mini_tabpfn.models.threads import parallel_map

# Time grows with the square of the number of global features. Below SMALL_ROWS there is time for up
# to twice as many, which keeps the step from the exact solver small.
LANDMARKS, LINEAR_FEATURES, SMALL_ROWS = 500, 1000, 6000
# Layers before the last mostly serve to improve the kernel. On a large table, blocks and global
# features of half the size do that as well, in a third of the time.
DRAFT_DETAIL = 0.5
LIKELIHOOD_GROUPS = 2  # of `EXACT_ROWS` rows; they are enough to say how the kernel should change
LANDMARK_JITTER = 1e-3  # of their Gram matrix's diagonal, since landmarks may coincide
WOODBURY_JITTER = 1e-5  # of the diagonal of S, to outweigh the rounding of its float32 sums
MIN_DIAG = 1e-4  # the least share of diag(R^-1) that rounding may leave of diag(A^-1)
MIN_LEVEL_SQ_NORM = 0.2  # in squared length scales; below it, rare levels hardly set rows apart
MIN_SIGNAL_TO_NOISE = 0.01  # a feature whose whole effect is below this gains nothing by all rows


class GlobalFeatures(NamedTuple):
    """The features that link the blocks. Call it to compute them for any rows, as [B, N, O].

    They are the Matern terms between a row and some landmark rows (the Nystrom method), followed by
    the strongest features of the linear term and its strongest rare levels.
    """

    landmarks: KernelInputs
    linear_index: Tensor
    level_columns: Tensor
    level_ids: Tensor

    @classmethod
    def fit(
        cls,
        context: KernelInputs,
        variance_BD: Tensor,
        noise_BC1: Tensor,
        blocks: list[Tensor],
        detail: float,
    ) -> "GlobalFeatures":
        """Spread the landmarks evenly over the blocks, and rank features by weight x variance."""
        order_C, n_context = torch.cat(blocks), noise_BC1.shape[1]
        places = torch.linspace(0, n_context - 1, int(LANDMARKS * detail)).long()
        weights_B1D, levels = context.ard_weights_BRD[:, TERMS:], context.cells.levels
        strengths, n_ids = [(weights_B1D * variance_BD * n_context).flatten()], 1
        if levels is not None:
            counts_BGL, n_ids = levels.sums(torch.ones_like(noise_BC1))[..., 0], levels.n_ids
            strengths.append((levels.weights(weights_B1D).mT * (counts_BGL - 1)).flatten())
        strength, index = torch.cat(strengths).sort(descending=True, stable=True)
        index = index[strength > MIN_SIGNAL_TO_NOISE * noise_BC1.mean()][
            : int(LINEAR_FEATURES * detail)
        ]
        level_index = index[index >= len(strengths[0])] - len(strengths[0])
        landmarks = context.take(order_C[places])
        return cls(
            landmarks, index[index < len(strengths[0])], level_index // n_ids, level_index % n_ids
        )

    def __call__(self, rows: KernelInputs) -> Tensor:
        """Return the global features of some rows."""
        parts = [
            gp.grams(rows, self.landmarks)[0],
            rows.linear_features_BND[..., self.linear_index],
        ]
        if (levels := rows.cells.levels) is not None:
            weights_B1G = levels.weights(rows.ard_weights_BRD[:, TERMS:])
            is_level = levels.ids_BGN[:, self.level_columns].mT == self.level_ids
            parts.append(is_level * weights_B1G[..., self.level_columns].sqrt())
        return torch.cat(parts, -1)


class BlockPosterior(NamedTuple):
    """All that `predict_queries` needs of a context of several blocks."""

    context: KernelInputs
    partition: Partition
    features: GlobalFeatures
    blocks: list[tuple[Tensor, Tensor, Tensor | None]]  # alpha, feature coefficients, Cholesky


def solve_context(
    context: KernelInputs,
    y_BCK: Tensor,
    noise_BC1: Tensor,
    variance_BD: Tensor,
    *,
    with_variance: bool,
    with_likelihood: bool,
) -> tuple[gp.Posterior | BlockPosterior, Tensor, Tensor, LikelihoodSums | None]:
    """Do what `gaussian_process.solve_context` does, for a context of any size.

    A context of several blocks must be the only episode of its batch. Its posterior variances and
    its marginal likelihood are those of blocks that are each solved alone.

    Returns
    -------
    posterior, loo_pred_BCK, posterior_var_BC1
        As from the exact solver.
    sums : LikelihoodSums or None
        The marginal likelihood's gradients, if `with_likelihood` is set.
    """
    n_context = y_BCK.shape[1]
    if n_context <= EXACT_ROWS:
        solution = gp.solve_context(context, y_BCK, noise_BC1)
        sums = likelihood_sums(solution) if with_likelihood else None
        return solution.posterior(with_variance), *solution.leave_one_out(with_variance), sums

    detail = (1.0 if with_variance else DRAFT_DETAIL) * (2 if _has_local_levels(context) else 1)
    partition = _partition(context, max(detail, min(1, SMALL_ROWS / n_context)))
    detail = max(detail, min(2, SMALL_ROWS / n_context))
    blocks = partition.blocks
    features = GlobalFeatures.fit(context, variance_BD, noise_BC1, blocks, detail)
    solved, loo_pred_BCK = _solve_jointly(context, y_BCK, noise_BC1, features, blocks)

    def variance_of(index: Tensor) -> tuple[Tensor, Tensor]:
        solution = gp.solve_context(context.take(index), y_BCK[:, index], noise_BC1[:, index])
        return solution.cholesky_BCC, solution.leave_one_out(with_variance)[1]

    choleskys: Sequence[Tensor | None] = [None] * len(blocks)
    posterior_var_BC1 = torch.zeros_like(noise_BC1)
    if with_variance:
        choleskys, variances = zip(*parallel_map(variance_of, blocks), strict=True)
        (posterior_var_BC1,) = join(zip(variances), blocks)
    kept = [(*block, factor) for block, factor in zip(solved, choleskys, strict=True)]
    sums = likelihood(context, y_BCK, noise_BC1, blocks) if with_likelihood else None
    return BlockPosterior(context, partition, features, kept), loo_pred_BCK, posterior_var_BC1, sums


def likelihood(
    context: KernelInputs, y_BCK: Tensor, noise_BC1: Tensor, blocks: list[Tensor] | None = None
) -> LikelihoodSums:
    """Return the marginal likelihood's gradients, in a time that does not grow past a few blocks.

    A large context gives those of some groups of neighbouring rows, each solved alone.
    """
    if y_BCK.shape[1] <= EXACT_ROWS:
        return likelihood_sums(gp.solve_context(context, y_BCK, noise_BC1))

    def of_group(index: Tensor) -> LikelihoodSums:
        return likelihood(context.take(index), y_BCK[:, index], noise_BC1[:, index])

    groups = _likelihood_rows(blocks or _partition(context, 1).blocks)
    return LikelihoodSums._make(map(sum, zip(*parallel_map(of_group, groups), strict=True)))


def _partition(context: KernelInputs, detail: float) -> Partition:
    metric_B1D = context.ard_weights_BRD[:, :TERMS].sum(1, keepdim=True)
    return Partition.fit(context.cells, metric_B1D, detail)


def _has_local_levels(context: KernelInputs) -> bool:
    """Say whether rare levels matter, and are too many to be global. Only a block links those."""
    if (levels := context.cells.levels) is None or levels.n_ids <= LINEAR_FEATURES:
        return False
    return bool(levels.sq_norms(context.ard_weights_BRD)[:, SMOOTH].mean() > MIN_LEVEL_SQ_NORM)


def _likelihood_rows(blocks: list[Tensor]) -> list[Tensor]:
    """Return a few evenly spaced runs of `EXACT_ROWS` neighbouring rows.

    Larger groups give better gradients than more groups do, so each spans two blocks or more.
    """
    order_C = torch.cat(blocks)
    count = min(LIKELIHOOD_GROUPS, round(len(order_C) / EXACT_ROWS))
    firsts = [(2 * i + 1) * (len(blocks) // 2) // (2 * count) * 2 for i in range(count)]
    starts = [min(sum(map(len, blocks[:first])), len(order_C) - EXACT_ROWS) for first in firsts]
    return [order_C[start : start + EXACT_ROWS] for start in starts]


def _solve_jointly(
    context: KernelInputs,
    y_BCK: Tensor,
    noise_BC1: Tensor,
    features: GlobalFeatures,
    blocks: list[Tensor],
) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Return each block's alpha and coefficients, and every row's leave-one-out prediction."""
    # With the landmarks' Gram matrix L L', the Nystrom features in U are (Matern terms) L^-T.
    gram_BOO = gp.grams(features.landmarks, features.landmarks)[0].double()
    identity_OO = torch.eye(n_landmarks := gram_BOO.shape[-1]).to(gram_BOO)
    landmark_factor_BOO = cholesky(gram_BOO * (1 + LANDMARK_JITTER * identity_OO))
    whitening_BOO = solve_triangular(landmark_factor_BOO, identity_OO, upper=False).mT.to(y_BCK)

    def factorise(index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the L with L L' = this block of R, L^-1 [U y], and the Gram matrix of that."""
        rows = context.take(index)
        matern_BCO, others = features(rows).tensor_split([n_landmarks], -1)
        u_BCO = torch.cat([matmul(matern_BCO, whitening_BOO), others], -1)
        r_BCC = gp.covariance(rows, rows).sub_(matmul(u_BCO, u_BCO.mT))
        block_noise_BC1 = noise_BC1[:, index] + gp.noise_floor(rows)
        r_BCC.diagonal(dim1=1, dim2=2).add_(block_noise_BC1[..., 0])
        factor_BCC = cholesky(r_BCC)
        white = solve_triangular(factor_BCC, torch.cat([u_BCO, y_BCK[:, index]], -1), upper=False)
        return factor_BCC, white, matmul(white.mT, white)

    # The sum of those Gram matrices holds U' R^-1 U, with U' R^-1 y beside it.
    total, factorised = gram_BOO.new_zeros(()), []
    for factor_BCC, white, gram in parallel_map(factorise, blocks):
        total = total + gram.double()
        factorised.append((factor_BCC, white))
    n_features = total.shape[-1] - y_BCK.shape[-1]
    data_BOO, projection_BOK = total[:, :n_features].tensor_split([n_features], -1)
    identity_OO = torch.eye(n_features).to(total)
    factor_BOO = cholesky(identity_OO + data_BOO * (1 + WOODBURY_JITTER * identity_OO))
    w_BOK = torch.cholesky_solve(projection_BOK, factor_BOO).to(y_BCK)
    root_BOO = solve_triangular(factor_BOO, identity_OO, upper=False).mT.to(y_BCK)  # of S^-1

    def finish(block: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return alpha, the coefficients of the global features, and the leave-one-out errors."""
        factor_BCC, white = block
        u_BCO, white_y_BCK = white.tensor_split([n_features], -1)
        residual_BCK = white_y_BCK - u_BCO @ w_BOK
        both = torch.cat([matmul(u_BCO, root_BOO), residual_BCK], -1)
        both = solve_triangular(factor_BCC.mT, both, upper=True)
        correction_BCO, alpha_BCK = both.tensor_split([n_features], -1)
        own_BC = torch.cholesky_inverse(factor_BCC).diagonal(dim1=1, dim2=2)
        inverse_diag_BC = (own_BC - correction_BCO.square().sum(-1)).maximum(own_BC * MIN_DIAG)
        # A query sees its own block through the exact kernel, so that block's part of w comes off.
        landmark_w_BOK, others = (w_BOK - u_BCO.mT @ residual_BCK).tensor_split([n_landmarks], 1)
        coefficients_BOK = torch.cat([whitening_BOO @ landmark_w_BOK, others], 1)
        return alpha_BCK.clone(), coefficients_BOK, alpha_BCK / inverse_diag_BC[..., None]

    alphas, coefficients, errors = zip(*parallel_map(finish, factorised), strict=True)
    return list(zip(alphas, coefficients, strict=True)), y_BCK - join(zip(errors), blocks)[0]


def predict_queries(
    posterior: gp.Posterior | BlockPosterior, query: KernelInputs
) -> Sequence[Tensor]:
    """Return the means and posterior variances: from a query's own block, plus all others by U."""
    if isinstance(posterior, gp.Posterior):
        return gp.predict_queries(posterior, query)
    context, partition, features, blocks = posterior

    def predict_in_block(number: int, index_Q: Tensor) -> tuple[Tensor, Tensor]:
        alpha_BCK, coefficients_BOK, cholesky_BCC = blocks[number]
        own = gp.Posterior.of(context.take(partition.blocks[number]), alpha_BCK, cholesky_BCC)
        rows = query.take(index_Q)
        mean_BQK, posterior_var_BQ1 = gp.predict_queries(own, rows)
        return mean_BQK + features(rows) @ coefficients_BOK, posterior_var_BQ1

    return partition.map_queries(predict_in_block, query.cells)
