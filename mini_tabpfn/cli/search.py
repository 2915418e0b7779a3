"""Let one of Hydra's sweeper plugins, such as Optuna's, search for the lowest validation loss.

A grid is known in advance, so `jobs.py` checks all of it first. Here the sweeper makes up each
trial from the losses of the earlier ones, and a trial is checked when its turn comes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from omegaconf import DictConfig

from mini_tabpfn.cli.compose import Composer, split_override
from mini_tabpfn.cli.hydra_internals import launcher_context
from mini_tabpfn.cli.jobs import Job, job_config, new_sweep_id, set_sweep_dir
from mini_tabpfn.cli.stdout import protect_stdout
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.selection import select_runs
from mini_tabpfn.training.outcome import best_loss


@dataclass(frozen=True)
class Trials:
    """The function that the sweeper minimises. A launcher may send it to other processes."""

    config_dir: Path | None
    fixed: list[str]
    searched: dict[str, str]  # each key as the user wrote it, by the key that Hydra gets
    sweep_id: str

    def __call__(self, _: DictConfig) -> float:
        """Train with the values that the sweeper has chosen, and return the validation loss."""
        protect_stdout()
        hydra, composer = HydraConfig.get(), Composer("train", self.config_dir)
        values = dict(map(split_override, hydra.overrides.task))
        chosen = [f"{typed}={values[key]}" for key, typed in self.searched.items()]
        print(f"Trial {hydra.job.num}: {' '.join(chosen)}")
        words = [*self.fixed, *chosen]
        config = job_config(composer, composer.compose(words), words)
        try:
            folder = Job("train", config, words, self.sweep_id, hydra.job.num).run_in_new_folder()
        except FloatingPointError as error:  # a bad trial, from which the search can learn
            print(f"Trial {hydra.job.num} diverged: {error}")
            return math.inf
        return best_loss(folder.manifest)


def has_sweeper_plugin(composed: DictConfig) -> bool:
    """Whether `hydra/sweeper=` names another sweeper than Hydra's own grid."""
    return not composed.hydra.sweeper._target_.endswith(".BasicSweeper")


def split_search(
    composer: Composer, composed: DictConfig, overrides: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the words that all trials share, and the range of each key that is searched."""
    values = composer.swept_values(composed, overrides)
    searched = {key: value for key, value in values.items() if composer.is_swept(key, value)}
    if not searched:
        raise UserError("there is nothing to search; add 'train.learning_rate=interval(1e-4,1e-2)'")
    fixed = [f"{key}={value}" for key, value in values.items() if key not in searched]
    return fixed, searched


def search(
    composer: Composer, composed: DictConfig, overrides: Sequence[str], finish: bool
) -> None:
    """Run the sweeper's trials as one sweep, and name the best."""
    if composer.command != "train" or finish:
        raise UserError("a sweeper starts a new search with `mtp train`; leave hydra/sweeper= out")
    fixed, searched = split_search(composer, composed, overrides)
    runs_dir = job_config(composer, composer.compose(fixed), fixed).runs_dir
    sweep_id = new_sweep_id("search")
    set_sweep_dir(composed, runs_dir / f".{sweep_id}")  # for the sweeper's own files
    composed.hydra.sweeper.params = None  # they are among the arguments
    keys = {composer.hydra_key(key): key for key in searched}
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=launcher_context(composer.loader, composed),
        task_function=Trials(composer.config_dir, fixed, keys, sweep_id),
        config=composed,
    )
    print(f"Sweep {sweep_id}: searching {', '.join(searched)}")
    with composer.one_line_errors():
        ranges = [f"{key}={searched[typed]}" for key, typed in keys.items()]
        sweeper.sweep([*composer.hydra_words(fixed), *ranges])

    finished = [run for run in select_runs(sweep_id, runs_dir) if run.is_finished_training]
    if not finished:
        raise FloatingPointError("every trial diverged; search lower values of train.learning_rate")
    best = min(finished, key=lambda run: best_loss(run.manifest))
    chosen = " ".join(best.manifest["overrides"][len(fixed) :])
    print(
        f"Best trial: {best.path}, with validation loss {best_loss(best.manifest):.4f} at {chosen}"
    )
