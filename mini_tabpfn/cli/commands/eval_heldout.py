"""`mtp eval-heldout`: runs and baselines on unseen tasks of the runs' priors, or of another."""

from mini_tabpfn.cli.configs.eval_heldout import Config
from mini_tabpfn.cli.scoring import load_chosen_runs
from mini_tabpfn.evaluation.synthetic.evaluation import Evaluation
from mini_tabpfn.reporting.eval_heldout import write_heldout_report
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import RunFolder


def run(config: Config, folder: RunFolder) -> None:
    """Score the chosen runs on held-out tasks, and on their training pools if they have any."""
    runs = load_chosen_runs(config, folder)
    if config.prior:
        runs = [run.scored_on(config.prior) for run in runs]
    evaluation = Evaluation(runs, config.baselines, config.n_tasks, config.seed, folder, say)
    write_heldout_report(folder.path, runs, evaluation.heldout(), evaluation.pools())
