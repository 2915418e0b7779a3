"""Evaluate a structural causal model in topological order, and pick the values that become columns.

A node holds a vector, so that a wide table takes few matrix products and its columns come in
related groups.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mini_tabpfn.data.scm.draw import Array, Draw


@dataclass
class LatentTable:
    """A task's features while it is built. The first P latent values underlie its columns.

    Attributes
    ----------
    observed_PN
        The cells as the model will see them, such as the code of a category.
    effect_PN
        What each cell means to a target that reads the column, such as that category's effect.
    nominal_P, untransformed_P
        Which columns hold level codes, and which no `columns` component has recoded yet.
    relevant_L
        Which latent values the target may read.
    """

    parents: list[list[int]]  # per node; the last node is the target
    node_L: Array  # the node that each latent value belongs to
    latent_LN: Array
    n_features: int

    def __post_init__(self) -> None:
        self.observed_PN = self.latent_LN[: self.n_features].copy()
        self.effect_PN = self.observed_PN.copy()  # what a column means to a target that reads it
        self.nominal_P = np.zeros(self.n_features, bool)
        self.untransformed_P = np.ones(self.n_features, bool)
        self.relevant_L = np.ones(len(self.node_L), bool)


def mechanism(draw: Draw, x_DN: Array, width: int) -> Array:
    """Apply a random function family and combiner to the inputs. Outputs are standardised."""
    family = draw.pick("function")
    return draw.pick("combiner")(draw, x_DN, lambda x: draw.standardize(family(draw, x, width)))


def random_root(draw: Draw, width: int) -> Array:
    """Draw the values of a node without parents, as [width, N]."""
    return draw.pick("root")(draw, width)


def evaluate(draw: Draw, root: Callable[[Draw, int], Array] = random_root) -> LatentTable:
    """Draw the latent values, and move those of the query rows by the task's `shift`."""
    table = evaluate_unshifted(draw, root)
    draw.pick("shift")(draw, table.latent_LN[:, -draw.shape.n_query :])
    return LatentTable(table.parents, table.node_L, table.latent_LN, table.n_features)


def evaluate_unshifted(draw: Draw, root: Callable[[Draw, int], Array] = random_root) -> LatentTable:
    """Draw a graph and the values of all its nodes but the target.

    A node with parents is (f(parents) + s noise) / sqrt(1 + s^2), where f has variance 1 and s
    comes from `node_noise`. The values of any other node come from `root`.
    """
    config, n_features = draw.config, draw.shape.n_features
    n_latent = round(n_features * (1 + draw.uniform(*config.hidden)))
    n_nodes = n_latent if config.nodes is None else min(draw.count(*config.nodes), n_latent)
    width = math.ceil(n_latent / n_nodes)
    parents = draw.pick("graph")(draw, n_nodes + 1)
    noise_scale = draw.log_uniform(*config.node_noise)

    nodes: list[Array] = []
    for own_parents in parents[:-1]:
        if own_parents:
            signal_WN = _effect(draw, [nodes[parent] for parent in own_parents], width)
            scale = noise_scale * np.exp(0.5 * draw.normal(width, 1)) if width > 1 else noise_scale
            nodes.append((signal_WN + scale * draw.noise(draw, signal_WN)) / (1 + scale**2) ** 0.5)
        else:
            nodes.append(draw.standardize(root(draw, width)))

    # The values of a node tend to be observed or hidden together, so whole nodes can be hidden.
    node_L = np.arange(n_nodes).repeat(width)
    order_L = (draw.rng.random(len(node_L)) + draw.rng.random(n_nodes)[node_L]).argsort()
    draw.rng.shuffle(order_L[:n_features])
    latent_LN = np.concatenate(nodes)[order_L]
    return LatentTable(parents, node_L[order_L], latent_LN, n_features)


def _effect(draw: Draw, causes: list[Array], width: int) -> Array:
    """Draw f(parents). Shuffling the inputs gives each the same chance to matter most."""
    x_DN = causes[0] if len(causes) == 1 else np.concatenate(causes)
    if len(x_DN) > 1:
        x_DN = x_DN[draw.rng.permutation(len(x_DN))]
    if draw.chance(draw.config.linear_edges):
        return draw.standardize(draw.project(x_DN, width))
    return mechanism(draw, x_DN, width)
