"""`mtp eval-ood`: runs and baselines on priors shifted along named axes."""

from dataclasses import dataclass, field

from mini_tabpfn.cli.scoring import ScoringConfig, chosen_checkpoints, contest_of, load_entrants
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import RunFolder


@dataclass(kw_only=True)
class Config(ScoringConfig):
    """ood=        a list of suites and shifts
                standard: nine named shifts, each of which can also be chosen alone
                function, target, context_rows, features, noise_scale, missing, distance:
                  that axis at several values; axes: all seven
                your own: graph:star+features:20..30, or function:mlp/rules
    n_tasks=    tasks of each shift
    run=, checkpoint=, baselines= and seed.run= are as in `mtp eval-heldout --help`
    """

    ood: list[str] = field(default_factory=lambda: ["standard"])
    n_tasks: int = 48
    baselines: list[str] = field(default_factory=lambda: ["mean", "linear"])

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.ood:
            raise UserError("ood is empty; choose a suite, such as ood=standard")


def run(config: Config, folder: RunFolder) -> None:
    entrants = load_entrants(chosen_checkpoints(config), folder)
    from mini_tabpfn.evaluation.synthetic.ood import make_shifts
    from mini_tabpfn.reporting.eval_ood import write_ood_report

    shifts = make_shifts(config.ood, entrants[0].checkpoint.prior)
    contest = contest_of(entrants, config.baselines, config.n_tasks, config.seed, folder)
    write_ood_report(folder.path, entrants, shifts, contest.shifted(shifts))
