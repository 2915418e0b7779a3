"""The keys of `mtp eval-heldout`."""

from dataclasses import dataclass, field

from mini_tabpfn.cli.configs.shared import ScoringConfig


@dataclass(kw_only=True)
class Config(ScoringConfig):
    """Choose the runs, the baselines and the tasks.

    run=        a run folder or checkpoint file, `bundled`, `sweep` for the latest sweep,
                a sweep's id, a pattern or a list; by default the latest finished training run
    checkpoint= best or last
    baselines=  any of mean, linear, mlp, random_forest, gradient_boosting, tabnet
    n_tasks=    tasks of each prior; runs trained on different priors give a transfer matrix
    prior=      score every run on this prior, and not on its own
    seed.run=   chooses the tasks, which are the same for every run
    """

    n_tasks: int = 128
    baselines: list[str] = field(default_factory=lambda: ["mean", "linear", "mlp"])
