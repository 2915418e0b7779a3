"""The keys of `mtp eval-ood`."""

from dataclasses import dataclass, field

from mini_tabpfn.cli.configs.shared import ScoringConfig
from mini_tabpfn.errors import UserError


@dataclass(kw_only=True)
class Config(ScoringConfig):
    """Choose the shifts, and the runs to score on them.

    ood=        a list of suites and shifts
                standard: nine named shifts, each of which can also be chosen alone
                function, target, context_rows, features, noise_scale, missing, distance:
                  one axis at several values; axes: all seven
                your own: graph:star+features:20..30, or function:mlp/rules
    n_tasks=    tasks of each shift
    long_every= of a shift with over 1,000 context rows on average, score one task in so many
    prior=      the prior to shift; by default the run's own, or `default` if that has no axes
    run=, checkpoint=, baselines= and seed.run= are as in `mtp eval-heldout --help`
    """

    ood: list[str] = field(default_factory=lambda: ["standard"])
    n_tasks: int = 48
    long_every: int = 3
    baselines: list[str] = field(default_factory=lambda: ["mean", "linear"])

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.ood:
            raise UserError("ood is empty; choose a suite, such as ood=standard")
        if self.long_every < 1:
            raise UserError(f"long_every is {self.long_every}; choose 1 or more")
