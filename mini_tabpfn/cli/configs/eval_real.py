"""The keys of `mtp eval-real`."""

from dataclasses import dataclass, field
from pathlib import Path

from mini_tabpfn.cli.configs.shared import RunsConfig
from mini_tabpfn.errors import UserError

SPLITS, MAX_ROWS = 3, 1000  # the protocol that a folder's recorded scores must have followed


@dataclass(kw_only=True)
class Config(RunsConfig):
    """Score training runs and baselines on real tables.

    run=        a run folder or checkpoint file, `bundled`, `sweep`, a pattern or a list;
                by default the latest finished training run
    data=       a folder of tables; by default those that scikit-learn ships
    target=     the column to predict in each of them
    baselines=  any of mean, linear, mlp, random_forest, gradient_boosting, tabnet
    max_rows=   the most rows to train on, and to score, in each of the `splits` shuffles
    """

    data: Path | None = None
    target: str = "target"
    baselines: list[str] = field(
        default_factory=lambda: ["mean", "linear", "random_forest", "gradient_boosting"]
    )
    splits: int = SPLITS
    max_rows: int = MAX_ROWS
    n_estimators: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.splits < 1 or self.max_rows < 2:
            raise UserError("give splits= of 1 or more, and max_rows= of 2 or more")
