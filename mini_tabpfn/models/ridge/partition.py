"""Cutting a large context into blocks of similar rows, and finding the block of a query row.

A binary tree does both. Each node cuts its rows in two across the direction in which they vary
most, in the metric of the layer that asks. No label is read. To save time the tree works on a
sketch of the features: a random projection to 64 coordinates, which keeps distances roughly as they
are. Rare levels stay out of it, since their random codes would scatter rows that belong together.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mini_tabpfn.models.ridge.cells import Cells
from mini_tabpfn.models.ridge.levels import RareLevels
from mini_tabpfn.models.threads import parallel_map

EXACT_ROWS = 2000  # the most that are solved at once; the time for that is cubic in the rows
BLOCK_ROWS = 1000  # twice as many take twice the time, and gain almost nothing
SKETCH_WIDTH = 64
POWER_ITERATIONS = 12  # a cut needs a direction of large variance, not the very largest
START_NOISE = 1e-3  # small beside a sketch, whose variance is about 1
# Equal rows may lie on both sides of a cut. Moving the cut by this share of the node's range keeps
# rounding from deciding where such a query goes.
CUT_MARGIN = 1e-5
QUERIES_AT_ONCE = 512  # against one block; more would not fit the processor's cache


class Direction(NamedTuple):
    """A linear function of a row: of its sketch, and of its rare levels if there are any."""

    sketch_Y1: Tensor
    levels_BGL1: Tensor | None

    def project(self, sketch_NY: Tensor, levels: RareLevels | None) -> Tensor:
        """Return each row's position along the direction, as [N]."""
        position_N1 = sketch_NY @ self.sketch_Y1
        if levels is not None and self.levels_BGL1 is not None:
            position_N1 += levels.look_up(self.levels_BGL1)[0]
        return position_N1[:, 0]

    @classmethod
    def principal(
        cls, sketch_NY: Tensor, levels: RareLevels | None, ard_weights_B1D: Tensor
    ) -> "Direction":
        """Return the first principal component: v <- X' X v, starting from that of the sketch."""
        direction = cls(
            torch.linalg.eigh(sketch_NY.T.cov().double())[1][:, -1:].to(sketch_NY), None
        )
        if levels is None:
            return direction
        weights_BG11 = levels.weights(ard_weights_B1D).mT[..., None]
        for step in range(POWER_ITERATIONS):
            position_N = direction.project(sketch_NY, levels)
            if step == 0:  # the sketch alone may be constant
                position_N += START_NOISE * torch.arange(len(position_N)).to(position_N).sin()
            position_N1 = normalize(position_N - position_N.mean(), dim=0)[:, None]
            direction = cls(
                sketch_NY.T @ position_N1, weights_BG11 * levels.sums(position_N1[None])
            )
        return direction


class Cut(NamedTuple):
    """A node of the tree. Each side is another node, or the number of a block."""

    direction: Direction
    threshold: float
    below: "Cut | int"
    above: "Cut | int"


class Partition(NamedTuple):
    """The blocks of one episode's context."""

    ard_weights_B1D: Tensor
    root: Cut | int
    blocks: list[Tensor]  # the indices of each block's context rows

    @classmethod
    def fit(cls, cells: Cells, ard_weights_B1D: Tensor, detail: float = 1) -> "Partition":
        """Cut the context into equal blocks of about detail x `BLOCK_ROWS` rows."""
        ard_weights_B1D = ard_weights_B1D.detach()
        sketch_CY, blocks = _sketch(cells, ard_weights_B1D), []

        def grow(index_N: Tensor, n_blocks: int) -> Cut | int:
            if n_blocks == 1:
                blocks.append(index_N)
                return len(blocks) - 1
            rows = sketch_CY[index_N], cells.levels and cells.levels.take(index_N)
            direction = Direction.principal(*rows, ard_weights_B1D)
            place_N, order_N = direction.project(*rows).sort(stable=True)
            blocks_below = n_blocks // 2
            n_below = len(index_N) * blocks_below // n_blocks
            margin = CUT_MARGIN * (place_N[-1] - place_N[0] + 1)
            threshold = float(place_N[n_below - 1 : n_below + 1].mean() + margin)
            below, above = index_N[order_N].tensor_split([n_below])
            return Cut(
                direction,
                threshold,
                grow(below, blocks_below),
                grow(above, n_blocks - blocks_below),
            )

        index_C = torch.arange(cells.n_rows, device=sketch_CY.device)
        root = grow(index_C, max(2, round(cells.n_rows / (detail * BLOCK_ROWS))))
        return cls(ard_weights_B1D, root, blocks)

    def map_queries(
        self, function: Callable[[int, Tensor], tuple[Tensor, ...]], cells: Cells
    ) -> list[Tensor]:
        """Call function(block number, query indices) for each block that has queries, and join."""
        sketch_QY = _sketch(cells, self.ard_weights_B1D)

        def descend(node: Cut | int, index_Q: Tensor) -> Iterator[tuple[int, Tensor]]:
            if isinstance(node, int):
                yield from ((node, part) for part in index_Q.split(QUERIES_AT_ONCE))
                return
            levels = cells.levels and cells.levels.take(index_Q)
            is_below_Q = node.direction.project(sketch_QY[index_Q], levels) <= node.threshold
            for side, part in (node.below, index_Q[is_below_Q]), (node.above, index_Q[~is_below_Q]):
                if len(part):
                    yield from descend(side, part)

        jobs = list(descend(self.root, torch.arange(len(sketch_QY), device=sketch_QY.device)))
        return join(parallel_map(lambda job: function(*job), jobs), [index for _, index in jobs])


def join(results: Iterator[tuple[Tensor, ...]], indices: list[Tensor]) -> list[Tensor]:
    """Put the results for groups of rows back into the rows' order. Rows are axis -2."""
    order_N = torch.cat(indices).argsort()
    return [torch.cat(parts, -2)[..., order_N, :] for parts in zip(*results, strict=True)]


@torch.no_grad()
def _sketch(cells: Cells, ard_weights_B1D: Tensor) -> Tensor:
    """Return the weighted features times a random matrix, as [N, Y]."""
    weights_D = ard_weights_B1D[0, 0]
    projection_DY = weights_D.sqrt()[:, None] * _random_matrix(len(weights_D)).to(weights_D)
    return torch.cat([part.features_BND[0] @ projection_DY for part in cells.chunks()])


@lru_cache(maxsize=8)
def _random_matrix(n_features: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(n_features, SKETCH_WIDTH, generator=generator) / math.sqrt(SKETCH_WIDTH)
