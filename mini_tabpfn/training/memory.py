"""Rough estimates of the memory that training needs, to refuse hopeless settings before any work.

They lean low: settings that pass may still run out of memory. This file is free of torch.
"""

import math
import sys
from collections.abc import Mapping

import psutil

from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.config import ModelConfig

if sys.platform != "win32":
    import resource

# A layer's weights, as a multiple of width^2. Other kinds of layer count as the smallest.
SQUARES_OF_WEIGHTS = {
    "ridge": {"column": 17, "ridge": 14, "attention": 2},
    "transformer": {"column": 16, "row": 10, "icl": 11},
}
BYTES_PER_WEIGHT = 16  # in float32: itself, its gradient, its momentum and its update
# A layer that relates context rows keeps this much for each pair of them, for the backward pass.
# A context past WHOLE_ROWS is solved in blocks, so a row pairs with BLOCK_ROWS others only.
BYTES_PER_PAIR, WHOLE_ROWS, BLOCK_ROWS = 150, 2_000, 1_000
# A Transformer's layer keeps nothing for a pair, but this many tokens for each cell, or each row.
TOKENS_KEPT = {"column": 10, "row": 2, "icl": 12}
WORKER_BYTES = 50_000_000  # what a process that draws tasks does not share with the trainer


def weight_bytes(model: ModelConfig) -> int:
    """Estimate the memory of the weights and the optimiser."""
    squares = sum(SQUARES_OF_WEIGHTS[model.kind].get(kind, 2) for kind in model.layers)
    return BYTES_PER_WEIGHT * squares * model.width**2


def activation_bytes(model: ModelConfig, prior: PriorConfig) -> int:
    """Estimate the memory of a training pass over the prior's longest context."""
    rows = prior.context_rows[1]
    if model.kind == "transformer":
        features = math.sqrt(math.prod(prior.features))
        kept = sum(TOKENS_KEPT[kind] * (1 if kind == "icl" else features) for kind in model.layers)
        return int(4 * model.width * kept * rows)
    pairs = rows * (rows if rows <= WHOLE_ROWS else BLOCK_ROWS)
    return BYTES_PER_PAIR * pairs * sum(kind != "column" for kind in model.layers)


def table_bytes(prior: PriorConfig) -> float:
    """Estimate the memory of a typical task's float32 cells. Sizes are drawn log-uniformly."""
    ranges = prior.context_rows, prior.query_rows, prior.features
    context, queries, features = (math.sqrt(low * high) for low, high in ranges)
    return 4 * (context + queries) * (features + 1)


def available_bytes() -> int:
    """Return the machine's memory, or this process's `ulimit -v` if that is less."""
    total = psutil.virtual_memory().total
    if sys.platform == "win32":
        return total
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return total if limit == resource.RLIM_INFINITY else min(total, limit)


def check_fits(needs: Mapping[str, float]) -> None:
    """Refuse needs, in bytes by the key that causes each, that add up to more than there is."""
    if (needed := sum(needs.values())) > (available := available_bytes()):
        raise UserError(
            f"these settings need about {needed / 1e9:,.0f} GB of memory, and there are "
            f"{available / 1e9:,.0f} GB; lower {max(needs, key=needs.__getitem__)}"
        )
