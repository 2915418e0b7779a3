"""How much each context row weighs in a query's answer.

A Gaussian process predicts k' A^-1 y, a weighted sum of the context's labels. The weights k' A^-1
are the equivalent kernel of Rasmussen and Williams (2006), section 2.6. They may be negative, and
need not add up to 1.
"""

import torch
from torch import Tensor

from mini_tabpfn.models.ridge import gaussian_process as gp
from mini_tabpfn.models.ridge.block_solver import BlockPosterior
from mini_tabpfn.models.ridge.kernel import KernelInputs


def equivalent_kernel(posterior: gp.Posterior | BlockPosterior, query: KernelInputs) -> Tensor:
    """Return k' A^-1 as [B, Q, C]. In blocks, it is that of the query's own block, solved alone."""
    if isinstance(posterior, gp.Posterior):
        return _solve(posterior.context, posterior.cholesky_BCC, query)
    context, partition, _, blocks = posterior

    def in_block(number: int, index_Q: Tensor) -> tuple[Tensor]:
        index_C, cholesky_BCC = partition.blocks[number], blocks[number][-1]
        own_BQC = _solve(context.take(index_C), cholesky_BCC, query.take(index_Q))
        zeros_BQC = own_BQC.new_zeros(1, len(index_Q), context.cells.n_rows)
        return (zeros_BQC.index_copy_(2, index_C, own_BQC),)

    return partition.map_queries(in_block, query.cells)[0]


def _solve(context: KernelInputs, cholesky_BCC: Tensor | None, query: KernelInputs) -> Tensor:
    assert cholesky_BCC is not None, "only the last ridge layer keeps its Cholesky factor"
    k_BQC = gp.covariance(query.to(context.points_BTNX.dtype), context)
    return torch.cholesky_solve(k_BQC.mT, cholesky_BCC).mT
