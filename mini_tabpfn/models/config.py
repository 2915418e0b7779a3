"""The network's size and its stack of layers. Free of torch, so that Hydra can load it at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, TypeAlias

from mini_tabpfn.errors import UserError
from mini_tabpfn.user_code import TARGET, UserConfig

# The names that `model.kind` may hold, and each one's subclass of `InContextModel`. Classes are
# named here and imported when a network is built. Checkpoints store only the short names.
MODEL_KINDS = {
    "transformer": "mini_tabpfn.models.transformer.network:Transformer",
    "ridge": "mini_tabpfn.models.ridge.network:RidgeNetwork",
}
# The names that a Transformer's `model.layers` may hold, in the order that they run.
TRANSFORMER_STAGES = ("column", "row", "icl")
# Those of a ridge network, and each one's subclass of `ridge.layer.Layer`.
LAYER_KINDS = {
    "column": "mini_tabpfn.models.ridge.column_layer:ColumnLayer",
    "ridge": "mini_tabpfn.models.ridge.ridge_layer:RidgeLayer",
    "attention": "mini_tabpfn.models.ridge.attention_layer:AttentionLayer",
}
RIDGE_KEYS = ("max_repeats", "max_attention_rows", "derive_columns", "read_rows", "mix_columns")
MAX_REPEATS = 16  # each takes as much time and memory as a layer


@dataclass
class ModelConfig:
    """The `model` keys. `model=plain` and `model=ridge` are one network with different `layers`."""

    name: str = "ridge"
    width: int = 64
    """The size dial: the width of the network's widest tokens."""
    layers: list[str] = field(
        default_factory=lambda: ["column", "ridge", "ridge", "ridge", "attention", "attention"]
    )

    kind: str = "ridge"
    """The family of networks. The keys below are the ridge family's alone."""

    max_repeats: int = 1
    """The most times that the last ridge layer but one runs. Larger tables take more of them."""
    max_attention_rows: int | None = None
    """Classifying from more rows skips the attention layers, as a quarter of training does."""
    derive_columns: bool = False
    """Whether differences, ratios and products that explain a ridge layer's errors are added."""

    # False is for ablations.
    read_rows: bool = True
    """Whether the row tokens shape the ridge layers' kernels."""
    mix_columns: bool = True
    """Whether the ridge layers mix the scores of pairs of columns."""

    def __post_init__(self) -> None:
        if self.kind not in MODEL_KINDS:
            raise UserError(f"model.kind is {self.kind!r}: choose {' or '.join(MODEL_KINDS)}.")
        if self.kind == "transformer":
            self._check_transformer()
        else:
            self._check_ridge()

    def _check_transformer(self) -> None:
        if self.width < 8 or self.width % 8:
            raise UserError(f"model.width is {self.width}: choose a multiple of 8.")
        stages = tuple(stage for stage, _ in groupby(self.layers))
        if stages != TRANSFORMER_STAGES or list(self.layers).count("row") > 1:
            raise UserError(
                f"model.layers is {list(self.layers)}: a transformer takes column once or more, "
                "then row once, then icl once or more."
            )
        for name in RIDGE_KEYS:
            if getattr(self, name) != getattr(ModelConfig, name):
                raise UserError(f"model.{name} is for model=ridge: leave it out.")

    def _check_ridge(self) -> None:
        if self.width < 8 or self.width % 2:
            raise UserError(f"model.width is {self.width}: choose an even number from 8 up.")
        most = MAX_REPEATS if list(self.layers).count("ridge") >= 3 else 1
        if not 1 <= self.max_repeats <= most:
            raise UserError(
                f"model.max_repeats is {self.max_repeats}: choose from 1 to {MAX_REPEATS}, "
                "and 1 unless model.layers has three ridge layers or more."
            )
        if self.max_attention_rows is not None and "ridge" not in self.layers:
            raise UserError("model.max_attention_rows needs a ridge layer: set it to null.")
        if not self.layers or not set(self.layers) <= set(LAYER_KINDS):
            kinds = ", ".join(LAYER_KINDS)
            raise UserError(f"model.layers is {list(self.layers)}: list some of {kinds}.")


NetworkConfig: TypeAlias = ModelConfig | UserConfig


def model_config_class(section: Mapping[str, Any]) -> type[NetworkConfig]:
    """Return the class of a `model` section: it may name a user's class."""
    return UserConfig if TARGET in section else ModelConfig
