"""Read TabNet's masks as an explanation, and say when they should not be trusted as one.

Diagnostics are computed for each member and row before they are averaged, because the mean of
sparse masks is not sparse.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tabnet.network import Steps

MAX_OVERLAP = 0.8  # overlap above which steps repeat each other
MIN_ACTIVE_FEATURES = 1.5  # active features per step, below which masks have collapsed


@dataclass(frozen=True, eq=False)
class Explanation:
    """Which columns TabNet used for each row, averaged over its members.

    Attributes
    ----------
    columns : list of str
        The names of the table's columns.
    masks : ndarray of shape (n_rows, n_steps, n_columns)
        Each step's mask, which sums to one.
    importances : ndarray of shape (n_rows, n_columns)
        The mean of the masks, weighted by the sum of each step's decision vector.
    active_share : ndarray of shape (n_steps,)
        The fraction of features whose mask value is above zero.
    overlap : float
        The mean over pairs of steps of sum(min(mask, other mask)), from 0 to 1.
    n_features : int
        How many features a mask chooses among. A group of columns counts as one.
    """

    columns: list[str]
    masks: Floats
    importances: Floats
    active_share: Floats
    overlap: float
    n_features: int

    def notes(self) -> list[str]:
        """Return a sentence, with its remedy, for each sign that the masks mislead."""
        notes: list[str] = []
        if self.n_features <= 2:  # too few for the masks to have a choice
            return notes
        if self.overlap > MAX_OVERLAP:
            notes.append(
                f"The steps pick the same features: {self.overlap:.0%} of their masks overlap. "
                "Lower gamma or n_steps, or raise sparsity."
            )
        if (active := self.active_share.mean() * self.n_features) < MIN_ACTIVE_FEATURES:
            notes.append(
                f"Sparsity has run away: a step sees {active:.1f} of {self.n_features} features. "
                "Unless so few matter, lower sparsity."
            )
        return notes


def read_masks(passes: Iterable[Steps], membership: np.ndarray, columns: list[str]) -> Explanation:
    """Summarise the steps of some forward passes by column.

    `membership` flags the columns of each group, which share its mask value equally.
    """
    parts = []
    for steps in passes:
        masks_SMGN = torch.stack(steps.masks)
        sizes_SM1N = torch.stack(steps.decisions).sum(2, keepdim=True) + 1e-12
        importances_MGN = (masks_SMGN * sizes_SM1N).sum(0) / sizes_SM1N.sum(0)
        one, other = torch.triu_indices(len(masks_SMGN), len(masks_SMGN), 1)
        common_N = masks_SMGN[one].minimum(masks_SMGN[other]).sum(2).mean((0, 1)).nan_to_num()
        active_SN = (masks_SMGN > 0).double().mean((1, 2))
        parts.append((masks_SMGN.mean(1), importances_MGN.mean(0), active_SN, common_N))
    masks, importances, active, common = (
        torch.cat(part, -1).movedim(-1, 0).numpy() for part in zip(*parts, strict=True)
    )
    split = membership / membership.sum(1, keepdims=True)
    masks, importances = masks @ split, importances @ split
    return Explanation(columns, masks, importances, active.mean(0), common.mean(), len(membership))
