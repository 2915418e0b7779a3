"""Which class labels of a target are one class."""

from collections.abc import Callable

import numpy as np

from mini_tabpfn.tables.cells import DistinctValues, Floats
from mini_tabpfn.tables.levels import LevelIndex, merge_spellings


def merge_labels(labels: np.ndarray, features: Callable[[], Floats]) -> np.ndarray:
    """Give the labels that differ only in case or spaces the commonest of their spellings.

    Parameters
    ----------
    labels : ndarray of shape (rows,)
        The training labels, none of them missing.
    features : callable
        Gives the encoded rows. Spellings that these tell apart stay separate classes.

    Returns
    -------
    ndarray of shape (rows,)
        The labels, each of them one that was given.
    """

    def evidence() -> Floats:
        # A feature by which the rows are sorted may only show when the spelling changed.
        steps = np.diff(x := np.nan_to_num(features()).clip(-1e300, 1e300), axis=0)
        return x[:, (steps > 0).any(0) & (steps < 0).any(0)]

    distinct = DistinctValues.of(labels)
    level_of = merge_spellings(distinct, evidence)
    # Of "a" and " a", which have one word, the label is the shorter.
    pairs = sorted(zip(distinct.words, distinct.cells, strict=True), key=lambda p: -len(str(p[1])))
    cell_of = dict(pairs)
    return distinct.objects_per_row([cell_of[level_of[word]] for word in distinct.words]).to_numpy()


def match_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Spell later labels as the classes are spelled. Those of no known class stay as they are."""
    known, distinct = DistinctValues.of(classes), DistinctValues.of(labels)
    codes = map(LevelIndex(known.words).find, distinct.cells, distinct.words)
    pairs = zip(distinct.cells, codes, strict=True)
    cells = [cell if code is None else known.cells[code] for cell, code in pairs]
    return distinct.objects_per_row(cells).to_numpy()
