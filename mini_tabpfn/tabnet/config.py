"""The settings of TabNet's network and training. The estimators inherit them as keywords."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from mini_tabpfn.errors import UserError
from mini_tabpfn.tabnet.masks import POWER_OF


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetConfig:
    """The settings that the network and its trainer read.

    Parameters
    ----------
    n_estimators : int, default=8
        The members of the ensemble, which are trained side by side and averaged.
    width : int, default=16
        The width of a step's decision, from which the output is computed (the paper's N_d).
    attention_width : int, optional
        The width of a step's input to the next mask (the paper's N_a). None is the same as `width`.
    n_steps : int, default=3
        The number of decision steps.
    n_shared : int, default=1
        The GLU blocks whose weights all steps share.
    n_independent : int, default=1
        The GLU blocks that each step has for itself.
    mask : {"entmax", "sparsemax"}, default="entmax"
        The function that turns logits into a sparse mask.
    gamma : float, default=1.5
        How freely steps reuse a column. At 1, one that a step used fully is closed to the rest.
    sparsity : float, default=0.003
        The coefficient of the penalty on the masks' entropy.
    embedding_size : int, default=4
        The width of a nominal column's embedding.
    virtual_batch_size : int, default=128
        The rows of one ghost batch in batch normalisation.
    learning_rate : float, default=0.03
        The peak learning rate of AdamW.
    weight_decay : float, default=0.1
        The weight decay of AdamW.
    validation_fraction : float, default=0.125
        The fraction of rows that each member holds out. 0 turns early stopping off.
    patience : int, default=4
        Training stops after this many checks in a row with a worse held-out loss.
    pretrain_updates : int, default=500
        The updates of pretraining, which runs only if `fit` is given `X_unlabelled`.
    pretrain_ratio : float, default=0.3
        The fraction of cells that pretraining hides.
    """

    n_estimators: int = 8
    width: int = 16
    attention_width: int | None = None
    n_steps: int = 3
    n_shared: int = 1
    n_independent: int = 1
    mask: str = "entmax"
    gamma: float = 1.5
    sparsity: float = 0.003
    embedding_size: int = 4
    virtual_batch_size: int = 128
    learning_rate: float = 0.03
    weight_decay: float = 0.1
    validation_fraction: float = 0.125
    patience: int = 4
    pretrain_updates: int = 500
    pretrain_ratio: float = 0.3

    @property
    def _widths(self) -> list[int]:
        """The widths of a step's two outputs: its decision, and its input to the next mask."""
        return [self.width, self.attention_width or self.width]

    def _validated(self) -> "TabNetConfig":
        """Return a validated copy. scikit-learn wants that done at `fit`, not on construction."""
        if self.mask not in POWER_OF:
            raise UserError(f"mask is {self.mask!r}; choose from {', '.join(POWER_OF)}")
        lowest = {"n_shared": 0, "gamma": 1, "virtual_batch_size": 2}
        settings: dict[str, Any] = {"mask": self.mask}
        for field in fields(TabNetConfig):
            if field.type in (int, float):
                value, whole = getattr(self, field.name), field.type is int
                check_number(field.name, value, whole, lowest.get(field.name, int(whole)))
                settings[field.name] = field.type(value)
        if self.attention_width is not None:
            check_number("attention_width", self.attention_width, True, 1)
            settings["attention_width"] = int(self.attention_width)
        if self.validation_fraction > 0.5 or not 0 < self.pretrain_ratio < 1:
            raise UserError("keep validation_fraction up to 0.5, and pretrain_ratio inside (0, 1)")
        return TabNetConfig(**settings)


def check_number(name: str, value: Any, whole: bool, lowest: int) -> None:
    """Refuse a setting that is not a number from `lowest` up, or not an integer if `whole`."""
    if not isinstance(value, Integral if whole else Real) or not float(value) >= lowest:
        kind = "whole number" if whole else "number"
        raise UserError(f"{name} is {value!r}; give a {kind} from {lowest} up")
