"""Read TabNet's masks as an explanation, and say when they should not be trusted as one.

Diagnostics are computed for each member and row before they are averaged, because the mean of
sparse masks is not sparse.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tabnet.network import Steps
from mini_tabpfn.tabnet.stability import ImportanceStability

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
        The fraction of features whose mask value is above zero, in each step.
    overlap : float
        The mean over pairs of steps of sum(min(mask, other mask)), from 0 to 1.
    n_features : int
        How many features a mask chooses among. A group of columns counts as one.
    any_step_active_share : float
        The fraction of features that are active in at least one step, and so reach a decision.
    column_active_share : ndarray of shape (n_columns,)
        The fraction of rows in which a column is active in at least one step.
    stability : ImportanceStability
        How much the mean of `importances` over these rows would change with the seed, as estimated
        from the members.
    """

    columns: list[str]
    masks: Floats
    importances: Floats
    active_share: Floats
    overlap: float
    n_features: int
    any_step_active_share: float
    column_active_share: Floats
    stability: ImportanceStability

    @classmethod
    def empty(cls, n_rows: int, columns: list[str]) -> "Explanation":
        """Return the explanation of a fit that had nothing to learn, and so uses no column."""
        masks, zeros = np.zeros((n_rows, 0, len(columns))), np.zeros(len(columns))
        stability = ImportanceStability(pd.DataFrame([zeros], columns=columns))
        return cls(columns, masks, masks.sum(1), np.zeros(0), 0.0, 0, 0.0, zeros, stability)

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
    parts, member_totals = [], []
    for steps in passes:
        masks_SMGN = torch.stack(steps.masks)
        sizes_SM1N = torch.stack(steps.decisions).sum(2, keepdim=True) + 1e-12
        importances_MGN = (masks_SMGN * sizes_SM1N).sum(0) / sizes_SM1N.sum(0)
        one, other = torch.triu_indices(len(masks_SMGN), len(masks_SMGN), 1)
        common_N = masks_SMGN[one].minimum(masks_SMGN[other]).sum(2).mean((0, 1)).nan_to_num()
        active_SMGN = steps.active()
        shares = active_SMGN.double().mean((1, 2)), active_SMGN.any(0).double().mean(0)
        parts.append((masks_SMGN.mean(1), importances_MGN.mean(0), *shares, common_N))
        member_totals.append(importances_MGN.sum(2).numpy())
    masks, importances, by_step, by_group, common = (
        torch.cat(part, -1).movedim(-1, 0).numpy() for part in zip(*parts, strict=True)
    )
    split = membership / membership.sum(1, keepdims=True)
    members = pd.DataFrame(np.sum(member_totals, 0) / len(masks) @ split, columns=columns)
    return Explanation(
        columns,
        masks @ split,
        importances @ split,
        active_share=by_step.mean(0),
        overlap=common.mean(),
        n_features=len(membership),
        any_step_active_share=float(by_group.mean()),
        column_active_share=by_group.mean(0) @ membership,
        stability=ImportanceStability(members, n_averaged=len(members)),
    )
