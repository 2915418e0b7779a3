"""What the network asks of a kind of layer.

To add a kind, subclass `Layer` and add one line to `LAYER_KINDS` in `models/config.py`. Its name
can then stand in `model.layers`. `column_layer.py` is the shortest example.
"""

from abc import ABC, abstractmethod
from typing import Any

from torch import nn

from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.ridge.columns import ColumnState
from mini_tabpfn.models.ridge.rows import RowState
from mini_tabpfn.models.ridge.targets import Targets


class Layer(nn.Module, ABC):
    """One step of in-context learning: it improves every row's estimate of its label.

    A layer makes a prediction for each row, and hands it to a `RowUpdate` of its own, which blends
    it into the row's estimate. It must keep two rules:

    - A context row's prediction leaves that row's own label out.
    - A query row's prediction depends on no other query row.

    Parameters
    ----------
    config : ModelConfig
        The network's settings.
    index : int
        The layer's place in `config.layers`.

    Attributes
    ----------
    kinds_before, kinds_after : list of str
        The kinds of the layers before and after this one.
    needs_full_precision : bool
        A subclass sets it to True if it must not run in mixed precision.
    """

    needs_full_precision = False

    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__()
        self.kinds_before, self.kinds_after = config.layers[:index], config.layers[index + 1 :]

    @abstractmethod
    def encode(
        self, columns: ColumnState, rows: RowState, targets: Targets
    ) -> tuple[Any, ColumnState, RowState]:
        """Learn from the context rows.

        Parameters
        ----------
        columns : ColumnState
            The column tokens and ARD weights that the layer before left.
        rows : RowState
            The cells, tokens and estimates of the context rows.
        targets : Targets
            The labels of the context rows.

        Returns
        -------
        cache : object
            Whatever `decode` needs.
        columns, rows : ColumnState, RowState
            The next layer's inputs. Either may be returned unchanged.
        """

    @abstractmethod
    def decode(self, cache: Any, rows: RowState, targets: Targets) -> RowState:
        """Update query rows as `encode` updated the context rows, whose labels `targets` holds."""
