"""TabNet's settings, written once. The estimators inherit these fields as their keywords."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from mini_tabpfn.errors import UserError
from mini_tabpfn.tabnet.masks import POWER_OF


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetConfig:
    n_estimators: int = 8  # members, trained side by side and averaged
    width: int = 16  # of a step's decision, and of the part that steers the next mask
    n_steps: int = 3
    n_shared: int = 1  # GLU blocks whose weights all steps share
    n_independent: int = 1  # GLU blocks of each step's own
    mask: str = "entmax"
    gamma: float = 1.5  # at 1, a column that one step used up is closed to the rest
    sparsity: float = 0.003  # the coefficient of the mask-entropy penalty
    embedding_size: int = 4
    virtual_batch_size: int = 128
    learning_rate: float = 0.03
    weight_decay: float = 0.1
    validation_fraction: float = 0.125  # that each member holds out; 0 turns early stopping off
    patience: int = 4  # checks in a row with a worse held-out loss, after which training stops
    pretrain_updates: int = 500
    pretrain_ratio: float = 0.3  # the share of cells that pretraining hides

    def checked(self) -> "TabNetConfig":
        """A plain copy. scikit-learn wants settings checked at `fit`, not on construction."""
        if self.mask not in POWER_OF:
            raise UserError(f"mask is {self.mask!r}; choose from {', '.join(POWER_OF)}")
        lowest = {"n_shared": 0, "gamma": 1, "virtual_batch_size": 2}
        settings: dict[str, Any] = {"mask": self.mask}
        for field in fields(TabNetConfig):
            if field.type in (int, float):
                value, whole = getattr(self, field.name), field.type is int
                check_number(field.name, value, whole, lowest.get(field.name, int(whole)))
                settings[field.name] = field.type(value)
        if self.validation_fraction > 0.5 or not 0 < self.pretrain_ratio < 1:
            raise UserError("keep validation_fraction up to 0.5, and pretrain_ratio inside (0, 1)")
        return TabNetConfig(**settings)


def check_number(name: str, value: Any, whole: bool, lowest: int) -> None:
    if not isinstance(value, Integral if whole else Real) or not float(value) >= lowest:
        kind = "whole number" if whole else "number"
        raise UserError(f"{name} is {value!r}; give a {kind} from {lowest} up")
