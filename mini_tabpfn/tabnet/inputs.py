"""From the schema's matrix to TabNet's inputs, and from its masks back to the table's columns.

A column may give several inputs: a number and its missing flag, an embedding, or the features of a
date or a text. They form one group, which gets one mask value.
Users may join columns into larger groups.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch.types import Device

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.scaling import Scaler
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Schema, positions
from mini_tabpfn.tabnet.network import Layout, RowTensors

FEW_LEVELS = 16  # in a column with more, a level that occurs once is treated as unknown
HASH_MULTIPLIER, HASH_PRIME = 48271, 2**31 - 1  # those of the Park-Miller generator


class TabNetInputs:
    """The preprocessing that is fitted to the encoded training rows `x`.

    `membership` is a [groups, features] matrix that flags the features of each group.
    """

    def __init__(
        self,
        x: Floats,
        schema: Schema,
        feature_groups: Sequence[Iterable[str | int]] | None,
        tails: str,
        max_categories: int,
    ) -> None:
        missing = np.isnan(x)
        varies = ~missing.all(0) & (x != x[0]).any(0)
        self.numeric = np.flatnonzero(varies & ~schema.nominal)
        self.nominal = np.flatnonzero(varies & schema.nominal)
        self.has_missing = self.numeric[missing[:, self.numeric].any(0)]
        self.scaler = Scaler(x[:, self.numeric], tails)

        self.embedding_rows, self.n_codes = [], 0  # for each nominal column and code
        features = schema.features
        for j in self.nominal:
            rows = _embedding_rows(x[:, j], len(features[j].levels), max_categories)
            self.embedding_rows.append(self.n_codes + rows)
            self.n_codes += int(rows.max()) + 1

        first_of_group = np.arange(len(schema.columns))
        grouped = [sorted(positions(group, schema.names)) for group in feature_groups or []]
        if sum(map(len, grouped)) > len(set().union(*grouped)):
            raise UserError("a column is in two feature_groups; leave it in one")
        for group in filter(None, grouped):
            first_of_group[group] = group[0]
        group_of = first_of_group[schema.column_of]
        self.membership = (np.unique(group_of[varies])[:, None] == group_of) & varies

    def layout(self, n_outputs: int) -> Layout:
        """Describe the inputs to a new network."""
        group = self.membership.argmax(0)
        numbers = np.concatenate([group[self.numeric], group[self.has_missing]])
        return Layout(numbers.tolist(), group[self.nominal].tolist(), self.n_codes, n_outputs)

    def rows(self, x: Floats, dtype: torch.dtype, device: Device = "cpu") -> RowTensors:
        """Turn encoded rows into the network's inputs."""
        scaled = self.scaler.transform(x[:, self.numeric])
        numbers = np.vstack([scaled.T, np.isnan(x.T[self.has_missing])])
        codes = np.empty((len(self.nominal), len(x)), np.int64)
        for i, (j, rows) in enumerate(zip(self.nominal, self.embedding_rows, strict=True)):
            codes[i] = rows[np.nan_to_num(x[:, j], nan=len(rows) - 1).astype(int)]
        numbers_PN = torch.tensor(numbers, dtype=dtype, device=device).contiguous()
        return RowTensors(numbers_PN, torch.tensor(codes, device=device))


def distinct_rows(x: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each distinct row, in sorted order, and each row's index into those."""
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in x.T])
    # Big-endian bytes sort as the numbers do, and far faster than np.unique(axis=0).
    keys = np.ascontiguousarray(ranks, ">u4").view(f"V{4 * x.shape[1]}").ravel()
    _, first, row = np.unique(keys, return_index=True, return_inverse=True)
    return first, row


def _embedding_rows(column: Floats, n_levels: int, max_categories: int) -> np.ndarray:
    """Return the embedding row of each level, of an unknown one (row 0), and of a missing cell."""
    codes = np.nan_to_num(column, nan=n_levels + 1).astype(int)
    known = np.bincount(codes, minlength=n_levels + 2) > (len(np.unique(codes)) > FEW_LEVELS)
    rows = np.cumsum(known)
    if known.sum() > max_categories:
        # Levels come most frequent first. Those keep a row each, and the rest share the others.
        own = max_categories // 2
        hashed = own + 1 + rows * HASH_MULTIPLIER**2 % HASH_PRIME % (max_categories - own)
        rows = np.where(rows <= own, rows, hashed)
    return rows * known
