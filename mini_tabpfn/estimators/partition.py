"""Tables too large for one context: a tree cuts the rows into leaves, and each leaf is a context.

The network's cost is cubic in context rows, so leaves of bounded size make it linear in the
table's rows. The tree is supervised: the rows of a leaf agree in the columns that matter most, and
the network fits what is left. Wide tables are narrowed to the columns that say most on their own.

Shape letters: N rows, P columns, K outputs.
"""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Flags

WHOLE_ROWS = 2_000  # up to here, all rows are one context
LEAF_ROWS = 800
BINS = 128
MAX_OUTPUTS = 16
LEVEL_PRIOR = 20  # rows' worth of the overall mean that each level's mean is drawn towards


def outputs_of(y_N: np.ndarray, n_classes: int | None, rng: np.random.Generator) -> Floats:
    """Centred targets [N, K]. Many classes are mixed down, and numbers lose their long tails."""
    if n_classes is None:
        y_NK = np.searchsorted(np.sort(y_N), y_N)[:, None] / len(y_N)
    elif n_classes <= MAX_OUTPUTS:
        y_NK = np.eye(n_classes)[y_N, int(n_classes == 2) :]
    else:
        y_NK = rng.normal(size=(n_classes, MAX_OUTPUTS))[y_N]
    return y_NK - y_NK.mean(0)


def bin_edges(column_N: Floats, nominal: bool, n_bins: int) -> Floats:
    """Return quantile edges, or one bin for each level."""
    finite = column_N[np.isfinite(column_N)]
    if nominal:
        return np.arange(finite.max(initial=0) + 1) + 0.5
    ordered = np.sort(finite[:: 1 + len(finite) // 20_000])
    return np.unique(ordered[np.arange(1, n_bins) * len(ordered) // n_bins] if len(finite) else [])


def binned(column_N: Floats, edges: Floats) -> np.ndarray:
    """Bin 0 holds the gaps."""
    return np.where(np.isnan(column_N), 0, 1 + np.searchsorted(edges, column_N))


def bin_means(bins_N: np.ndarray, n_bins: int, y_NK: Floats) -> Floats:
    """Return each bin's mean target, shrunk towards zero."""
    sums = np.stack([np.bincount(bins_N, y_N, n_bins) for y_N in y_NK.T], 1)
    return sums / (np.bincount(bins_N, minlength=n_bins)[:, None] + LEVEL_PRIOR)


def strongest_columns(
    x_NP: Floats, nominal: Flags, y_NK: Floats, columns: np.ndarray, count: int
) -> np.ndarray:
    """The columns whose bins explain most of the target, beyond what chance would."""
    strengths = []
    for j in columns:
        column_N = x_NP[:, j].copy()
        bins_N = binned(column_N, bin_edges(column_N, bool(nominal[j]), 6))
        sizes = np.bincount(bins_N)
        explained = (bin_means(bins_N, len(sizes), y_NK)[bins_N] * y_NK).sum()
        by_chance = y_NK.var(0).sum() * (sizes / (sizes + LEVEL_PRIOR)).sum()
        strengths.append(explained - by_chance)
    return np.sort(columns[np.argsort(strengths, kind="stable")[-count:]])


class Partition:
    """A regression tree on binned columns, whose leaves are the contexts."""

    def __init__(
        self, x_NP: Floats, nominal: Flags, y_NK: Floats, rng: np.random.Generator
    ) -> None:
        self.edges = [bin_edges(x_NP[:, j], nominal[j], BINS) for j in range(len(nominal))]
        self.places = []  # of each column's bins on a line: levels are ordered by their mean target
        along_N = y_NK @ rng.normal(size=(y_NK.shape[1], 1))
        for column_N, edges, is_nominal in zip(x_NP.T, self.edges, nominal, strict=True):
            n_bins = len(edges) + 2
            means = bin_means(binned(column_N, edges), n_bins, along_N)[:, 0]
            self.places.append(means.argsort().argsort() if is_nominal else np.arange(n_bins))
        self.tree = DecisionTreeRegressor(
            min_samples_split=LEAF_ROWS + 1,
            min_samples_leaf=LEAF_ROWS // 5,
            max_features=0.7,
            random_state=int(rng.integers(2**31)),
        ).fit(self._inputs(x_NP), y_NK)

    def leaves(self, x_NP: Floats) -> dict[int, np.ndarray]:
        """The rows that fall in each leaf."""
        leaf_N = self.tree.apply(self._inputs(x_NP), check_input=False)
        order_N = leaf_N.argsort(kind="stable")
        leaves, starts = np.unique(leaf_N[order_N], return_index=True)
        return dict(zip(leaves.tolist(), np.split(order_N, starts[1:]), strict=True))

    def _inputs(self, x_NP: Floats) -> np.ndarray:
        inputs_NP = np.empty(x_NP.shape, dtype=np.float32)
        for j, (edges, places) in enumerate(zip(self.edges, self.places, strict=True)):
            inputs_NP[:, j] = places[binned(x_NP[:, j], edges)]
        return inputs_NP


def thinned(rows: np.ndarray, y_N: np.ndarray) -> np.ndarray:
    """Rows for one context. Spacing them evenly by target keeps its shares and quantiles."""
    if len(rows) <= WHOLE_ROWS:
        return rows
    middles = (np.arange(LEAF_ROWS) + 0.5) * len(rows) / LEAF_ROWS
    return rows[y_N[rows].argsort(kind="stable")[middles.astype(int)]]
