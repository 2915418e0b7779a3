"""Read TabNet's masks as an explanation, and say when they should not be trusted as one.

Diagnostics are taken per member and row before averaging: the mean of sparse masks is not sparse.
Shape letters: S steps, M members, G groups, N rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tabnet.network import Steps

SAME_FEATURES = 0.8  # overlap above which steps repeat each other
RUNAWAY = 1.5  # active features per step, below which masks have collapsed


@dataclass(frozen=True, eq=False)
class Explanation:
    columns: list[str]
    masks: Floats  # [rows, steps, columns]; each step's mask sums to one
    importances: Floats  # [rows, columns]: the masks, weighted by the size of each step's decision
    active_share: Floats  # [steps]: the share of features whose mask value is above zero
    overlap: float  # the mask weight that two steps have in common, from 0 to 1
    n_features: int  # that masks choose among: a group of columns is one, an unused column none

    def notes(self) -> list[str]:
        notes = []
        if self.n_features > 2 and self.overlap > SAME_FEATURES:
            notes.append(
                f"The steps pick the same features: {self.overlap:.0%} of their masks overlap. "
                "Lower gamma or n_steps, or raise sparsity."
            )
        if self.n_features > 2 and (active := self.active_share.mean() * self.n_features) < RUNAWAY:
            notes.append(
                f"Sparsity has run away: a step sees {active:.1f} of {self.n_features} features. "
                "Unless so few matter, lower sparsity."
            )
        return notes


def read_masks(passes: Iterable[Steps], membership: np.ndarray, columns: list[str]) -> Explanation:
    """`membership` flags each group's columns, which share its mask value equally."""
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
    shares = membership / membership.sum(1, keepdims=True)
    return Explanation(
        columns, masks @ shares, importances @ shares, active.mean(0), common.mean(), len(shares)
    )
