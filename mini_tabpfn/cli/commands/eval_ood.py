"""`mtp eval-ood`: runs and baselines on priors shifted along named axes."""

from mini_tabpfn.cli.configs.eval_ood import Config
from mini_tabpfn.cli.scoring import load_chosen_runs
from mini_tabpfn.evaluation.synthetic.evaluation import Evaluation
from mini_tabpfn.evaluation.synthetic.shifts import make_shifts
from mini_tabpfn.reporting.eval_ood import write_ood_report
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import RunFolder


def run(config: Config, folder: RunFolder) -> None:
    """Shift the first run's prior, and score every run on the same shifted tasks."""
    runs = load_chosen_runs(config, folder)
    shifts = make_shifts(config.ood, runs[0].checkpoint.prior)
    evaluation = Evaluation(runs, config.baselines, config.n_tasks, config.seed, folder, say)
    scores = evaluation.shifted({shift.name: shift.source(config.seed) for shift in shifts})
    write_ood_report(folder.path, runs, shifts, scores)
