"""`mtp eval-heldout`: runs and baselines on unseen tasks of the runs' own priors."""

from dataclasses import dataclass, field

from mini_tabpfn.cli.scoring import ScoringConfig, chosen_checkpoints, contest_of, load_entrants
from mini_tabpfn.run_folders.folder import RunFolder


@dataclass(kw_only=True)
class Config(ScoringConfig):
    """run=        a run folder or checkpoint file, `bundled`, `sweep` for the latest sweep,
                a sweep's id, a pattern or a list; by default the latest finished training run
    checkpoint= best or last
    baselines=  any of mean, linear, mlp, random_forest, gradient_boosting, tabnet
    n_tasks=    tasks of each prior; runs trained on different priors give a transfer matrix
    seed.run=   chooses the tasks, which are the same for every run
    """

    n_tasks: int = 128
    baselines: list[str] = field(default_factory=lambda: ["mean", "linear", "mlp"])


def run(config: Config, folder: RunFolder) -> None:
    entrants = load_entrants(chosen_checkpoints(config), folder)
    from mini_tabpfn.reporting.eval_heldout import write_heldout_report

    contest = contest_of(entrants, config.baselines, config.n_tasks, config.seed, folder)
    write_heldout_report(folder.path, entrants, contest.heldout(), contest.pools())
