"""The `defect` axis: faults in a finished table, after its target has been computed.

Components change the table's observed cells and the target in place.
"""

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw
from mini_tabpfn.data.scm.latent_table import LatentTable

MIN_COLUMNS_FOR_CONSTANT = 5  # a narrower table would lose too much of its signal


def outliers(draw: Draw, table: LatentTable, y_N: Array, *, rate: Range) -> None:
    """A few numeric cells are wrong by many standard deviations."""
    columns = (~table.nominal_P & (draw.rng.random(table.n_features) < 0.5)).nonzero()[0]
    x_PN = table.observed_PN[columns]
    error_P1 = draw.calibration(x_PN).std(1, keepdims=True) * draw.normal(len(columns), 1)
    size_1N = draw.log_uniform(5, 40) * np.exp(0.5 * draw.normal_rows(1))
    wrong_PN = draw.uniform_rows(len(columns)) < draw.log_uniform(*rate)
    table.observed_PN[columns] = x_PN + wrong_PN * error_P1 * size_1N


def constant(draw: Draw, table: LatentTable, y_N: Array) -> None:
    """One column holds a single value, unless the table is narrow."""
    if table.n_features >= MIN_COLUMNS_FOR_CONSTANT:
        table.observed_PN[int(draw.uniform(0, table.n_features))] = 0


def duplicate_rows(draw: Draw, table: LatentTable, y_N: Array, *, share: Range) -> None:
    """Some rows repeat another row of the episode, target included.

    Under a shift, context and query each repeat their own rows, or the copies would blur it.
    """
    repeats = draw.row_rng.random(draw.n_episode) < draw.log_uniform(*share)
    cuts = [] if ("shift", "none") in draw.drawn else [draw.shape.n_context]
    for rows in np.split(np.arange(draw.n_episode), cuts):
        copies = draw.n_calibration + rows[repeats[rows]]
        originals = draw.n_calibration + rows[~repeats[rows]]
        if len(originals):
            sources = draw.row_rng.choice(originals, len(copies))
            for values in (table.observed_PN, table.effect_PN, y_N):
                values[..., copies] = values[..., sources]


def near_copies(draw: Draw, table: LatentTable, y_N: Array, *, share: Range, jitter: Range) -> None:
    """Rows come in small groups, as repeated measurements of one subject do.

    A copy's values lie a few ranks from its original's, so every column keeps its kind of values.
    """
    episode, size = slice(draw.n_calibration, None), draw.n_episode
    duplicate_rows(draw, table, y_N, share=share)
    rank_std = size * draw.log_uniform(*jitter)
    jittered = [table.observed_PN[:, episode]]
    if not draw.n_classes:
        jittered.append(y_N[None, episode])
    for x_PN in jittered:
        order_PN = x_PN.argsort(1, kind="stable")
        moved_PN = np.arange(size) + rank_std * draw.row_rng.standard_normal(x_PN.shape)
        new_order_PN = np.take_along_axis(order_PN, moved_PN.argsort(1), 1)
        np.put_along_axis(x_PN, new_order_PN, np.sort(x_PN), 1)
