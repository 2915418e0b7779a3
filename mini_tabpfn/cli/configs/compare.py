"""The keys of `mtp compare`."""

from dataclasses import dataclass, field
from pathlib import Path

from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import CANDIDATES, check_models
from mini_tabpfn.tables.options import ReadOptions, check_kind


@dataclass(kw_only=True)
class Config(CommandConfig):
    """data=FILE         one table to split; or give train=, validation= and test=
    target=NAME       the column to predict
    order_by=NAME     split by this date or number: the latest rows are the test rows
    group_by=NAME     keep the rows of each group, such as a patient, on one side
    models=[a,b]      the candidates; by default all
    tune=N            also try N random settings of every candidate
    metric=           choose by mae or rmse; for classes by log_loss, accuracy or auc
    run=FOLDER        the training run for mini_tabpfn (default: the bundled model)
    kind= categorical= ignore= read.*    as for `mtp predict`
    """

    target: str
    data: Path | None = None
    train: Path | None = None
    validation: Path | None = None
    test: Path | None = None
    order_by: str | None = None
    group_by: str | None = None
    validation_share: float = 0.2
    test_share: float = 0.2
    models: list[str] = field(default_factory=lambda: list(CANDIDATES))
    tune: int = 0
    metric: str | None = None
    run: Path | None = None
    kind: str = "auto"
    categorical: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    read: ReadOptions
    seed: int = 0

    def __post_init__(self) -> None:
        check_kind(self.kind)
        check_models(self.models)
        if list(self.files) not in (["data"], ["train", "validation", "test"]):
            raise UserError("give either data=FILE, or all of train=, validation= and test=")
        if sum(map(bool, (self.order_by, self.group_by, self.train))) > 1:
            raise UserError("give one way to split: order_by=, group_by=, or three files")
        if self.target in [*self.ignore, *self.categorical, self.order_by, self.group_by]:
            raise UserError(
                "the target cannot also be in ignore, categorical, order_by or group_by"
            )
        if not min(self.shares) > 0:
            raise UserError("validation_share and test_share must be above 0, and sum to below 1")
        if not self.models:
            raise UserError(f"models is empty; choose from {', '.join(CANDIDATES)}")
        if self.tune < 0 or not 0 <= self.seed < 2**32:
            raise UserError("tune and seed must be from 0 up, and seed below 2**32")

    @property
    def files(self) -> dict[str, Path]:
        keys = ("data", "train", "validation", "test")
        return {key: getattr(self, key) for key in keys if getattr(self, key)}

    @property
    def shares(self) -> list[float]:
        return [1 - self.validation_share - self.test_share, self.validation_share, self.test_share]
