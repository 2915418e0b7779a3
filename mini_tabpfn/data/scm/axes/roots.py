"""The `root` axis: the values of a node without parents, as [width, rows]. Callers standardise."""

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw


def normal(draw: Draw, width: int) -> Array:
    """Independent Gaussians."""
    return draw.normal_rows(width)


def uniform(draw: Draw, width: int) -> Array:
    """Independent uniform values."""
    return draw.uniform_rows(width)


def clusters(draw: Draw, width: int, *, count: Range, spread: Range) -> Array:
    """Groups of unequal size. Some variables are nearly constant within a group."""
    n_groups = draw.count(*count) + 1
    group_N = draw.category_rows(np.sqrt(draw.importance(n_groups)))
    std_W1 = draw.log_uniform(*spread) * np.exp(0.7 * draw.normal(width, 1))
    return draw.normal(width, n_groups)[:, group_N] + std_W1 * draw.normal_rows(width)


def factors(draw: Draw, width: int, *, count: Range, residual: Range) -> Array:
    """Collinear measurements of a few common factors, x = loadings factors + residual noise."""
    n_factors = draw.count(*count)
    loading_WH = draw.normal(width, n_factors) * draw.importance(n_factors)
    loading_WH[:, 0] += draw.uniform(0, 2)
    residual_W1 = draw.log_uniform(*residual) * np.exp(0.6 * draw.normal(width, 1))
    return loading_WH @ draw.normal_rows(n_factors) + residual_W1 * draw.normal_rows(width)


def grid(draw: Draw, width: int, *, levels: Range) -> Array:
    """A designed experiment: every variable is set to one of a few evenly spaced values."""
    levels_W1 = np.floor(draw.between(2, draw.count(*levels) + 1, width, 1))
    return np.floor(draw.uniform_rows(width) * levels_W1)


def bursts(draw: Draw, width: int) -> Array:
    """Log-normal amounts, exp(a s + b z), which rise together with a row's activity s."""
    activity_1N = draw.uniform(0.2, 0.8) * draw.normal_rows(1)
    return np.exp(activity_1N + draw.between(0.2, 0.8, width, 1) * draw.normal_rows(width))
