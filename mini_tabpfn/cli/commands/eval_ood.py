"""`mtp eval-ood`: runs and baselines on priors shifted along named axes."""

from mini_tabpfn.cli.configs.eval_ood import Config
from mini_tabpfn.cli.scoring import load_chosen_runs, logged_evaluation
from mini_tabpfn.evaluation.synthetic.ood import make_shifts
from mini_tabpfn.reporting.eval_ood import write_ood_report
from mini_tabpfn.run_folders.folder import RunFolder


def run(config: Config, folder: RunFolder) -> None:
    runs = load_chosen_runs(config, folder)

    shifts = make_shifts(config.ood, runs[0].checkpoint.prior)
    evaluation = logged_evaluation(runs, config.baselines, config.n_tasks, config.seed, folder)
    write_ood_report(folder.path, runs, shifts, evaluation.shifted(shifts))
