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
    data=       a folder of tables; by default those that scikit-learn ships. Tables with a
                column is_test are scored whole, and ranked among those of a published.csv
    target=     the column to predict in each of them
    baselines=  any of mean, linear, mlp, random_forest, gradient_boosting, tabnet;
                `auto` is four of them, or none beside published results
    max_rows=   the most rows to train on, and to score, in each of the `splits` shuffles
    min_table_rows= max_table_rows=    leave out the tables with fewer or more rows
    """

    data: Path | None = None
    target: str = "target"
    baselines: list[str] = field(default_factory=lambda: ["auto"])
    splits: int = SPLITS
    max_rows: int = MAX_ROWS
    min_table_rows: int = 0
    max_table_rows: int | None = None
    n_estimators: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        # Making the shared keys' config checks them, here with `auto` resolved.
        RunsConfig(checkpoint=self.checkpoint, baselines=self.baseline_names(published=False))
        if self.splits < 1 or self.max_rows < 2:
            raise UserError("give splits= of 1 or more, and max_rows= of 2 or more")

    def baseline_names(self, published: bool) -> list[str]:
        """Return the baselines to fit. Published results make slow fits of our own needless."""
        if self.baselines != ["auto"]:
            return self.baselines
        return [] if published else ["mean", "linear", "random_forest", "gradient_boosting"]
