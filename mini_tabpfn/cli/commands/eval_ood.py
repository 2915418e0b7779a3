"""`mtp eval-ood`: runs and baselines on priors shifted along named axes."""

from mini_tabpfn.cli.compose import Composer
from mini_tabpfn.cli.configs.eval_ood import Config
from mini_tabpfn.cli.scoring import load_chosen_runs
from mini_tabpfn.evaluation.synthetic.evaluation import Evaluation
from mini_tabpfn.evaluation.synthetic.shifts import make_shifts
from mini_tabpfn.reporting.eval_ood import write_ood_report
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.training.checkpoint import SCM

OTHER_PRIOR = "Shifts, gaps and OOD labels refer to prior={}, and not to what a run was trained on."


def run(config: Config, folder: RunFolder) -> None:
    """Shift the first run's prior, and score every run on the same shifted tasks."""
    runs = load_chosen_runs(config, folder)
    prior = config.prior
    if prior is None and any(run.checkpoint.task_source != SCM for run in runs):
        prior = Composer("eval-ood").config(["prior=default"]).prior
    if prior:
        runs = [run.scored_on(prior) for run in runs]
        folder.warn([OTHER_PRIOR.format(prior.name)])
    shifts = make_shifts(config.ood, runs[0].prior)
    evaluation = Evaluation(runs, config.baselines, config.n_tasks, config.seed, folder, say)
    sources = {shift.name: shift.source(config.seed) for shift in shifts}
    scores = evaluation.shifted(sources, config.long_every)
    write_ood_report(folder.path, runs, shifts, scores)
