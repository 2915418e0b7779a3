"""From the schema's matrix to TabNet's inputs, and from its masks back to the table's columns.

A column may give several inputs (a number and its gap flag, or an embedding). They form one group,
which gets one mask value. Users may join columns into larger groups.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.scaling import Scaler
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Schema, positions
from mini_tabpfn.tabnet.network import Layout, Rows

FEW_LEVELS = 16  # in a column with more, a level that occurs once is treated as unknown
HASH_MULTIPLIER, HASH_PRIME = 48271, 2**31 - 1


class TabNetInputs:
    def __init__(
        self,
        x: Floats,
        schema: Schema,
        feature_groups: Sequence[Iterable[str | int]] | None,
        tails: str,
        max_categories: int,
    ) -> None:
        gaps = np.isnan(x)
        varies = ~gaps.all(0) & (x != x[0]).any(0)
        self.numeric = np.flatnonzero(varies & ~schema.nominal)
        self.nominal = np.flatnonzero(varies & schema.nominal)
        self.gapped = self.numeric[gaps[:, self.numeric].any(0)]
        self.scaler = Scaler(x[:, self.numeric], tails)

        self.slots, self.n_codes = [], 0  # per nominal column, each code's embedding row
        for j in self.nominal:
            slots = _slots(x[:, j], len(schema.columns[j].levels), max_categories)
            self.slots.append(self.n_codes + slots)
            self.n_codes += int(slots.max()) + 1

        leader = np.arange(x.shape[1])
        grouped = [sorted(positions(group, schema.names)) for group in feature_groups or []]
        if sum(map(len, grouped)) > len(set().union(*grouped)):
            raise UserError("a column is in two feature_groups; leave it in one")
        for group in filter(None, grouped):
            leader[group] = group[0]
        self.membership = (np.unique(leader[varies])[:, None] == leader) & varies  # [group, column]

    def layout(self, n_outputs: int) -> Layout:
        group = self.membership.argmax(0)
        numbers = np.concatenate([self.numeric, self.gapped])
        return Layout(
            group[numbers].tolist(), group[self.nominal].tolist(), self.n_codes, n_outputs
        )

    def rows(self, x: Floats, dtype: torch.dtype, device: torch.device | str = "cpu") -> Rows:
        numbers = np.vstack(
            [self.scaler.transform(x[:, self.numeric]).T, np.isnan(x.T[self.gapped])]
        )
        codes = np.empty((len(self.nominal), len(x)), np.int64)
        for place, (j, slots) in enumerate(zip(self.nominal, self.slots, strict=True)):
            codes[place] = slots[np.nan_to_num(x[:, j], nan=len(slots) - 1).astype(int)]
        numbers_PN = torch.tensor(numbers, dtype=dtype, device=device).contiguous()
        return Rows(numbers_PN, torch.tensor(codes, device=device))


def distinct_rows(x: Floats) -> tuple[np.ndarray, np.ndarray]:
    """The place of each distinct row, in sorted order, and each row's index into those."""
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in x.T])
    # Big-endian bytes sort as the numbers do, and far faster than np.unique(axis=0).
    keys = np.ascontiguousarray(ranks, ">u4").view(f"V{4 * x.shape[1]}").ravel()
    _, first, row = np.unique(keys, return_index=True, return_inverse=True)
    return first, row


def _slots(column: Floats, n_levels: int, max_categories: int) -> np.ndarray:
    """The embedding row of each level, then of an unknown level (row 0), then of a gap."""
    codes = np.nan_to_num(column, nan=n_levels + 1).astype(int)
    known = np.bincount(codes, minlength=n_levels + 2) > (len(np.unique(codes)) > FEW_LEVELS)
    slots = np.cumsum(known)
    if known.sum() > max_categories:
        # Levels come most frequent first. Those keep a row each, and the rest share the others.
        own = max_categories // 2
        hashed = own + 1 + slots * HASH_MULTIPLIER**2 % HASH_PRIME % (max_categories - own)
        slots = np.where(slots <= own, slots, hashed)
    return slots * known
