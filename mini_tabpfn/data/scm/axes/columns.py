"""The `columns` axis: how a table records its latent values z, before the target reads them.

Components run in the order of `COMPONENT_NAMES`. Most recode a `share` of the columns that no
earlier one has recoded (above 1 means all). In the formulas, a and b are drawn for each column.
"""

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw
from mini_tabpfn.data.scm.latent_table import LatentTable


def _take(draw: Draw, table: LatentTable, share: Range) -> tuple[Array, Array]:
    """Mark some untransformed columns as taken, and return their indices and values."""
    chosen_P = table.untransformed_P & (
        draw.rng.random(table.n_features) < draw.log_uniform(*share)
    )
    table.untransformed_P ^= chosen_P
    return chosen_P.nonzero()[0], table.observed_PN[chosen_P]


def _record(draw: Draw, table: LatentTable, columns: Array, observed_PN: Array) -> None:
    """Store the columns' new cells. Their effect on a target is their standardised value."""
    table.observed_PN[columns] = observed_PN
    table.effect_PN[columns] = draw.standardize(observed_PN)


def _levels(draw: Draw, z_PN: Array, levels: Range) -> tuple[Array, Array]:
    """Cut values into K levels, and return the levels and each column's K.

    The level is floor(K (exp(s u) - 1) / (exp(s) - 1)), where u in (0, 1) is the value's rank. The
    levels' shares are even for a skew s near 0, and follow Zipf's law for a large one.
    """
    low, high = max(levels[0], 2), max(levels[1], 2)
    count_P1 = np.floor(low * ((high + 0.99) / low) ** draw.between(0, 1, len(z_PN), 1))
    skew_P1 = draw.between(0.01, 1.3, len(z_PN), 1) * np.log(2 * count_P1)
    rank_PN = 0.5 + 0.4999 * np.tanh(0.85 * z_PN)  # close to the Gaussian distribution function
    return np.floor(np.expm1(skew_P1 * rank_PN) * (count_P1 / np.expm1(skew_P1))), count_P1


def _categories(draw: Draw, table: LatentTable, share: Range, levels: Range) -> Array:
    """Record levels under shuffled codes, each with a random effect. Return the columns."""
    columns, z_PN = _take(draw, table, share)
    level_PN, count_P1 = _levels(draw, z_PN, levels)
    size, max_levels = len(columns), int(count_P1.max(initial=1))
    cell_PN = level_PN.astype(np.intp) + max_levels * np.arange(size)[:, None]
    unused_PK = np.arange(max_levels) >= count_P1
    code_PK = (draw.rng.random((size, max_levels)) + unused_PK).argsort(1)
    table.observed_PN[columns] = code_PK.take(cell_PN)
    slope_P1 = draw.between(0, 6, size, 1) / count_P1
    effect_PK = draw.normal(size, max_levels) + slope_P1 * np.arange(max_levels, dtype=np.float32)
    table.effect_PN[columns] = draw.standardize(effect_PK.take(cell_PN))
    return columns


def irrelevant(draw: Draw, table: LatentTable, *, share: Range) -> None:
    """Replace columns by noise that is related to nothing. The first column is spared."""
    columns = 1 + (draw.rng.random(table.n_features - 1) < draw.log_uniform(*share)).nonzero()[0]
    table.relevant_L[columns] = False
    _record(draw, table, columns, draw.normal_rows(len(columns)))


def collinear(draw: Draw, table: LatentTable, *, share: Range, residual: Range) -> None:
    """Replace columns by x_i + a x_j + residual z, for other columns i and j. Often a = 0."""
    columns = (draw.rng.random(table.n_features) < draw.log_uniform(*share)).nonzero()[0]
    sources, size = np.delete(table.observed_PN, columns, axis=0), len(columns)
    if len(sources):
        first_PN, second_PN = sources[draw.indices(len(sources), 2, size)]
        second_PN *= draw.normal(size, 1) * (draw.between(0, 1, size, 1) < 0.5)
        own_PN = draw.log_uniform(*residual) * table.observed_PN[columns]
        _record(draw, table, columns, draw.standardize(first_PN + second_PN + own_PN))
        table.latent_LN[columns] = table.observed_PN[columns]


def nominal(draw: Draw, table: LatentTable, *, share: Range, levels: Range) -> None:
    """Unordered categories, flagged as such."""
    table.nominal_P[_categories(draw, table, share, levels)] = True


def high_cardinality(draw: Draw, table: LatentTable, *, share: Range, levels: Range) -> None:
    """Nominal columns with so many levels that a query row may bring a new one."""
    nominal(draw, table, share=share, levels=levels)


def integer_coded(draw: Draw, table: LatentTable, *, share: Range, levels: Range) -> None:
    """Unordered categories that are not flagged, so their codes look like numbers."""
    _categories(draw, table, share, levels)


def ordinal(draw: Draw, table: LatentTable, *, share: Range, levels: Range) -> None:
    """A few ordered levels."""
    columns, z_PN = _take(draw, table, share)
    _record(draw, table, columns, _levels(draw, z_PN, levels)[0])


def indicator(draw: Draw, table: LatentTable, *, share: Range) -> None:
    """The indicator of z > a, often with few ones."""
    columns, z_PN = _take(draw, table, share)
    _record(draw, table, columns, (z_PN > draw.between(-0.5, 1.6, len(z_PN), 1)).astype(np.float32))


def count(draw: Draw, table: LatentTable, *, share: Range) -> None:
    """Skewed counts, floor(exp(a z + b))."""
    columns, z_PN = _take(draw, table, share)
    log_PN = draw.between(0.4, 1.1, len(z_PN), 1) * z_PN.clip(-5, 5)
    _record(draw, table, columns, np.floor(np.exp(log_PN + draw.between(-0.5, 2.5, len(z_PN), 1))))


def mostly_zero(draw: Draw, table: LatentTable, *, share: Range) -> None:
    """Zero-inflated amounts, exp(a max(z - b, 0)) - 1."""
    columns, z_PN = _take(draw, table, share)
    excess_PN = (z_PN - draw.between(-0.7, 1.3, len(z_PN), 1)).clip(0, 5)
    _record(draw, table, columns, np.expm1(draw.between(0.1, 1.2, len(z_PN), 1) * excess_PN))


def warped(draw: Draw, table: LatentTable, *, share: Range) -> None:
    """A monotone distortion: mostly exp(a z), at times -exp(-a z) or the sum of both."""
    columns, z_PN = _take(draw, table, share)
    rate_PN = draw.between(0.15, draw.uniform(0.5, 1.5), len(z_PN), 1) * z_PN.clip(-5, 5)
    form_P1, growth_PN = draw.between(0, 1, len(z_PN), 1), np.exp(rate_PN)
    _record(draw, table, columns, (form_P1 < 0.88) * growth_PN - (form_P1 > 0.76) / growth_PN)


def rounded(draw: Draw, table: LatentTable, *, share: Range) -> None:
    """Values recorded to a coarse precision, round(a z), which makes ties."""
    columns, z_PN = _take(draw, table, share)
    _record(draw, table, columns, np.rint(np.exp(draw.between(0.3, 2.5, len(z_PN), 1)) * z_PN))
