"""Repeated rows and row weights, which are one thing: a weight of 3 stands for three copies.

The network judges itself by predicting each context row from the others. A row that can see its
own copy makes the table look free of noise, and new rows are then answered badly. So copies become
one row with a weight. What copies do teach is kept apart: a new row that repeats a training row
may have its label too, with a probability that `copy_probability` measures.

Shape letters: N rows, G groups of equal rows, Q query rows, P columns, K outputs.
"""

from typing import NamedTuple

import numpy as np

from mini_tabpfn.tables.cells import Floats

MIN_GROUPS = 10  # with fewer distinct rows, a common factor of their counts may be chance
# Of the distinct features, those with several labels. Below the first share, the typical count of a
# row is taken for copies of one observation, and above the second for separate observations.
MIXED_SHARES = (0.35, 0.7)
RARELY_MIXED = 0.05  # up to this share, the exceptions may be mistakes in a few copies
COMMON_COUNTS = 5  # times the typical count: the label is then common, even at one set of features
MIN_COINCIDENCES = 2000  # rows that are equal by chance are thinned to this, or to the other rows


class DistinctRows(NamedTuple):
    """A table without its copies, in an order that does not depend on the table's own."""

    index_N: np.ndarray  # of a row of the table that each one stands for
    weight_N: Floats
    # For each group of equal rows: a row of it, its size, and a number for its features alone.
    group_index_G: np.ndarray
    count_G: Floats
    x_id_G: np.ndarray


def merge_repeats(x_NP: Floats, y_N: np.ndarray, weight_N: Floats, classify: bool) -> DistinctRows:
    """Replace the rows that agree in every column and in the label by one with their total weight.

    Rows can also be equal by chance, as in a table of a few flags. Those are separate observations,
    and stay separate. The sign of it is that the same features occur with other labels, and that
    the label is a common one.
    """
    order_N = np.lexsort([y_N, *x_NP.T])
    keys_N, sorted_y_N = _keys(x_NP)[order_N], y_N[order_N]
    is_new_x_N = np.append(True, keys_N[1:] != keys_N[:-1])
    starts_G = np.flatnonzero(is_new_x_N | np.append(True, sorted_y_N[1:] != sorted_y_N[:-1]))
    index_G, x_id_G = order_N[starts_G], is_new_x_N.cumsum()[starts_G] - 1
    weight_G = np.add.reduceat(weight_N[order_N], starts_G)
    are_counts = (weight_N % 1 == 0).all() and weight_G.max() < 2**53
    count_G = weight_G.astype(np.int64) if are_counts else np.diff(starts_G, append=len(y_N))

    n_labels = np.bincount(x_id_G)
    _, y_id_G, label_size = np.unique(y_N[index_G], return_inverse=True, return_counts=True)
    mixed_share = float(np.mean(n_labels > 1))
    draws_G = _independent_draws(count_G, y_id_G if classify else 0 * y_id_G, mixed_share)
    is_common_G = (label_size[y_id_G] > 1) | (draws_G > COMMON_COUNTS * np.median(draws_G))
    extra_G = (draws_G - 1) * ((n_labels[x_id_G] > 1) & is_common_G)
    share = min(1, max(MIN_COINCIDENCES, len(index_G)) / (extra_G.sum() + 1))
    kept_G = 1 + (extra_G * share).round().astype(int)
    weights = (weight_G / kept_G).repeat(kept_G)
    # Where features often coincide, a new row's match says little, whatever was copied in training.
    repeats_G = draws_G if mixed_share > RARELY_MIXED else count_G.astype(float)
    return DistinctRows(index_G.repeat(kept_G), weights, index_G, repeats_G, x_id_G)


def _independent_draws(count_G: np.ndarray, class_G: np.ndarray, mixed_share: float) -> Floats:
    """Divide the counts by the number of copies that one observation seems to have."""
    count_G = count_G.copy()
    for label in np.unique(class_G):  # a table, or a class, may have been repeated as a whole
        counts = count_G[class_G == label]
        if len(counts) >= MIN_GROUPS and np.median(counts) == (factor := np.gcd.reduce(counts)):
            count_G[class_G == label] //= factor
    # Had the typical row really been drawn several times, most features would have several labels.
    copies = np.median(count_G) ** np.interp(mixed_share, MIXED_SHARES, [1, 0])
    return (count_G // copies).clip(min=1)


def repeated_pairs(rows: DistinctRows) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of table rows with equal features: (one left out, one that stands for the rest).

    A pair is listed if the rest all have one label. That is how a new row meets the training rows
    when `Copies` finds a match. Each group of equal rows gives one pair at most.
    """
    n_labels_G = np.bincount(rows.x_id_G)[rows.x_id_G]
    agreeing = rows.group_index_G[(n_labels_G == 1) & (rows.count_G > 1)]
    left_out = np.flatnonzero((n_labels_G == 2) & (rows.count_G == 1))
    is_first = np.append(True, np.diff(rows.x_id_G) > 0)[left_out]
    rest = left_out + np.where(is_first, 1, -1)  # the two groups are neighbours
    # Two equal rows could each be the one left out, and two that differ would count twice.
    single = is_first | (rows.count_G[rest] > 1)
    left_out, rest = rows.group_index_G[left_out[single]], rows.group_index_G[rest[single]]
    return np.append(agreeing, left_out), np.append(agreeing, rest)


def copy_probability(
    truth_NK: Floats, match_NK: Floats, predicted_NK: Floats, n_repeats: float
) -> float:
    """Return the p for which p * match + (1 - p) * predicted has the least squared error.

    It is shrunk as if one more row, beside the `n_repeats` that repeat another, had been no copy.
    """
    offset_NK = match_NK - predicted_NK
    best = ((truth_NK - predicted_NK) * offset_NK).sum() / (np.square(offset_NK).sum() + 1e-300)
    return float(np.clip(best, 0, 1)) * n_repeats / (n_repeats + 1)


class Copies:
    """Finds the training row that a new row repeats, where all such rows have one label."""

    def __init__(self, x_NP: Floats, y_N: np.ndarray) -> None:
        self.keys_N, first_N, x_id_N = np.unique(
            _keys(x_NP), return_index=True, return_inverse=True
        )
        self.y_N = y_N[first_N]
        self.is_unanimous_N = np.bincount(x_id_N, y_N != self.y_N[x_id_N]) == 0

    def find(self, x_QP: Floats) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each row has a match, and a label that is the match's where it has."""
        keys_Q = _keys(x_QP)
        place_Q = self.keys_N.searchsorted(keys_Q).clip(max=len(self.keys_N) - 1)
        return (self.keys_N[place_Q] == keys_Q) & self.is_unanimous_N[place_Q], self.y_N[place_Q]


def _keys(x_NP: Floats) -> np.ndarray:
    """Return each row's bytes as one value. Missing cells are all alike, and -0.0 equals 0.0."""
    cells = np.where(np.isnan(x_NP), np.nan, x_NP + 0.0)
    cells = np.ascontiguousarray(cells if cells.size else np.zeros((len(cells), 1)))
    return cells.view(f"V{cells.shape[1] * cells.itemsize}")[:, 0]
