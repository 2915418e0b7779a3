"""`mtp report`: list runs, and compare the training runs among them that finished whole."""

import math

from mini_tabpfn.cli.configs.report import Config
from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.runs import load_runs, survey_runs
from mini_tabpfn.evaluation.synthetic.evaluation import Evaluation
from mini_tabpfn.reporting.report import add_comparison, start_report
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.run_folders.selection import latest_sweep_or_all, select_runs


def run(config: Config, folder: RunFolder) -> None:
    """List the chosen runs, and score the usable ones on the same held-out tasks."""
    chosen, runs_dir = config.runs, config.runs_dir
    found = select_runs(chosen, runs_dir) if chosen else latest_sweep_or_all(runs_dir)
    found = [run for run in found if run.path.resolve() != folder.path.resolve()]
    if not found:
        raise UserError(f"{chosen or runs_dir} has no runs; run `mtp train` first")
    listing, histories = survey_runs(found)
    report = start_report(folder.path, listing)
    if histories:
        runs = load_runs({str(path): path / "checkpoints/best.pt" for path in histories}, folder)
        tasks_per_prior = math.ceil(config.n_tasks / len({run.prior_label for run in runs}))
        scores = Evaluation(runs, [], tasks_per_prior, config.seed, folder, say).heldout()
        add_comparison(report, runs, histories, scores)
    else:
        folder.log(*listing)
        report.text("None of these is a usable training run, so there is nothing to compare.")
    report.save()
