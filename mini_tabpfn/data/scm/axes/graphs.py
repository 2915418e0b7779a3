"""The `graph` axis: each node's parents, in topological order. The last node is the target."""

import math

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Draw

Parents = list[list[int]]


def chain(draw: Draw, n_nodes: int) -> Parents:
    """Each node causes the next."""
    return [[]] + [[node] for node in range(n_nodes - 1)]


def star(draw: Draw, n_nodes: int) -> Parents:
    """The first node causes all the others."""
    return [[]] + [[0] for _ in range(n_nodes - 1)]


def sparse_dag(draw: Draw, n_nodes: int, *, mean_parents: Range) -> Parents:
    """Every earlier node is a parent with equal chance; the target has at least one."""
    mean = draw.uniform(*mean_parents)
    parents = [
        [parent for parent in range(node) if draw.chance(mean / (node + 1))]
        for node in range(n_nodes)
    ]
    parents[-1] = parents[-1] or [int(draw.uniform(0, n_nodes - 1))]
    return parents


def independent(draw: Draw, n_nodes: int) -> Parents:
    """No edges between the features, and all of them cause the target."""
    return [[] for _ in range(n_nodes - 1)] + [list(range(n_nodes - 1))]


def hubs(draw: Draw, n_nodes: int) -> Parents:
    """Preferential attachment: a node with many children attracts more."""
    parents: Parents = [[]]
    urn = [0]  # holds each node once, and twice more for each of its children
    for node in range(1, n_nodes):
        chosen = {urn[index] for index in draw.indices(len(urn), draw.count(1, 2))}
        parents.append(sorted(chosen))
        urn += [node, *parents[-1], *parents[-1]]
    return parents


def layered(draw: Draw, n_nodes: int, *, layers: Range) -> Parents:
    """Layers as in a neural network: a node reads the whole layer before its own."""
    size = math.ceil((n_nodes - 1) / draw.count(*layers))
    starts = [node // size * size for node in range(n_nodes - 1)]
    features = [list(range(max(0, start - size), start)) for start in starts]
    return [*features, list(range(starts[-1], n_nodes - 1))]


def modules(draw: Draw, n_nodes: int, *, groups: Range) -> Parents:
    """Unconnected groups of densely connected nodes; the target reads the end of each group."""
    group_of = draw.indices(draw.count(*groups), n_nodes - 1)
    features = [np.flatnonzero(group_of[:i] == g)[-3:].tolist() for i, g in enumerate(group_of)]
    return [*features, sorted({group: node for node, group in enumerate(group_of)}.values())]
