"""The settings of a model selection, which are the keys of `mtp compare`. Free of torch."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import AVERAGE, CANDIDATES, CHOICES, check_models
from mini_tabpfn.tables.options import ReadOptions, check_kind


@dataclass(kw_only=True)
class SelectionConfig:
    """The table, how to split it, and the models to try. docs/compare.md explains each key."""

    target: str
    data: Path | None = None
    train: Path | None = None
    validation: Path | None = None
    test: Path | None = None
    order_by: str | None = None
    group_by: str | None = None
    split: str = "auto"
    validation_share: float = 0.2
    test_share: float = 0.2
    models: list[str] = field(default_factory=lambda: list(CANDIDATES))
    tune: int = 0
    tabnet_seeds: int = 1
    metric: str | None = None
    run: Path | None = None
    kind: str = "auto"
    categorical: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    read: ReadOptions
    seed: int = 0

    def __post_init__(self) -> None:
        check_kind(self.kind)
        check_models(self.models, CHOICES)
        if list(self.files) not in (["data"], ["train", "validation", "test"]):
            raise UserError("give either data=FILE, or all of train=, validation= and test=")
        if self.split not in ("auto", "random"):
            raise UserError(f"split is {self.split!r}; give auto or random, order_by= or group_by=")
        if sum(map(bool, (self.split == "random", self.order_by, self.group_by, self.train))) > 1:
            raise UserError("give one way to split: split=random, order_by=, group_by= or 3 files")
        if self.target in [*self.ignore, self.order_by, self.group_by]:
            raise UserError("the target cannot be in ignore=, order_by= or group_by=")
        if unseen := set(self.keep) & {*self.ignore, self.group_by, self.target}:
            raise UserError(f"models do not see {min(unseen)!r}; take it out of keep=")
        if not min(self.shares) > 0:
            raise UserError("validation_share and test_share must be above 0, and sum to below 1")
        if not self.models:
            raise UserError(f"models is empty; choose from {', '.join(CHOICES)}")
        if self.models == [AVERAGE]:
            self.models = list(CHOICES)
        if AVERAGE in self.models and len(set(self.models) - {AVERAGE, "mean"}) < 2:
            raise UserError("average needs two more models besides mean; add them to models=")
        if self.tabnet_seeds < 1:
            raise UserError(f"tabnet_seeds is {self.tabnet_seeds}; give a number from 1 up")
        if self.tabnet_seeds > 1 and "tabnet" not in self.models:
            raise UserError("tabnet_seeds= fits TabNet again; add tabnet to models=")
        if self.tune < 0 or not 0 <= self.seed < 2**32:
            raise UserError("tune and seed must be from 0 up, and seed below 2**32")

    def codes_among(self, columns: Collection[str]) -> list[str]:
        """Return the columns of `categorical` that a table still has."""
        return [name for name in self.categorical if name in columns]

    @property
    def files(self) -> dict[str, Path]:
        """The files that were given, by their key."""
        keys = ("data", "train", "validation", "test")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    @property
    def shares(self) -> list[float]:
        """The shares of the rows for training, validation and test."""
        return [1 - self.validation_share - self.test_share, self.validation_share, self.test_share]
