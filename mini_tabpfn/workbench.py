"""Pretraining and evaluation from Python or a notebook.

Each method composes the config of an `mtp` command and runs that command in this process. So it
takes the same keys, makes the same run folder, and returns the command's results as a DataFrame.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from mini_tabpfn.cli.compose import Composer
from mini_tabpfn.cli.configs.train import Config
from mini_tabpfn.cli.jobs import Job, job_config
from mini_tabpfn.data.build import build_source
from mini_tabpfn.data.episode import Split
from mini_tabpfn.data.source import TaskSource
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.run_folders.folder import Run, jsonable
from mini_tabpfn.training.checkpoint import find_checkpoint, load_network
from mini_tabpfn.training.outcome import best_loss
from mini_tabpfn.user_code import TARGET, allow_imports

Overrides: TypeAlias = Mapping[str, Any] | None


def load_preset(
    experiment: str | None = None, overrides: Overrides = None, config_dir: str | Path | None = None
) -> "Preset":
    """Compose and check the settings of a training run, as `mtp train` does.

    Parameters
    ----------
    experiment : str, optional
        The name of an experiment file, such as "reference". By default, the default recipe.
    overrides : dict, optional
        Keys of `mtp train` with their values, as in `{"prior": "linear_chain", "train.steps": 50}`.
        The value of "model" or "prior" may also be a class of your own.
    config_dir : str or Path, optional
        A folder of your own YAML files, which is searched first.

    Returns
    -------
    Preset
    """
    overrides = ({"experiment": experiment} if experiment else {}) | dict(overrides or {})
    return Preset(_job("train", overrides, config_dir), config_dir)


def load_run(path: str | Path, config_dir: str | Path | None = None) -> "TrainedRun":
    """Open the folder of a training run.

    Parameters
    ----------
    path : str or Path
        The folder. Evaluations of the run make their folders beside it.
    config_dir : str or Path, optional
        A folder of your own YAML files, for the priors to evaluate on.

    Returns
    -------
    TrainedRun
    """
    path = Path(path).expanduser().resolve()
    if Run.read(path).command != "train":
        raise UserError(f"{path} is not the folder of a training run; give one of `mtp train`")
    find_checkpoint(path)
    return TrainedRun(path, config_dir)


class Preset:
    """The checked settings of a training run, from `load_preset`.

    Attributes
    ----------
    config : dataclass
        Every setting, as in `config.train.steps`.
    """

    def __init__(self, job: Job, config_dir: str | Path | None) -> None:
        assert isinstance(job.config, Config)
        self.config, self._job, self._config_dir = job.config, job, config_dir

    def __repr__(self) -> str:
        return f"Preset({' '.join(self._job.overrides)})"

    @cached_property
    def source(self) -> TaskSource:
        """The source of its tasks, whose episodes are tensors."""
        return build_source(self.config.prior, self.config.seed)

    def episode(
        self, task_id: int = 0, split: Split = "train", episode_index: int = 0
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw the rows of one task.

        Parameters
        ----------
        task_id : int, default=0
            The task's number within the split.
        split : {"train", "validation", "heldout", "ood"}, default="train"
            The stream of tasks.
        episode_index : int, default=0
            Another index gives other rows of the same task.

        Returns
        -------
        context, query : DataFrame
            The columns `x0`, `x1`, ... and the target `y`. Nominal columns are categorical.
        """
        episode = self.source.episode(split, task_id, episode_index)
        x, y = episode.to_arrays()
        rows = pd.DataFrame(x).add_prefix("x")
        rows = rows.astype(dict.fromkeys(rows.columns[episode.nominal.numpy()], "category"))
        rows["y"] = y
        return rows[: len(episode.y_context)], rows[len(episode.y_context) :]

    def train(self) -> "TrainedRun":
        """Run `mtp train` with these settings, in a new run folder.

        Returns
        -------
        TrainedRun
        """
        return load_run(self._job.run_in_new_folder().path, self._config_dir)


@dataclass(frozen=True)
class TrainedRun:
    """The folder of a training run, from `Preset.train` or `load_run`.

    Attributes
    ----------
    path : Path
        The folder, which the estimators take as `checkpoint` and the commands as `run=`.
    """

    path: Path
    config_dir: str | Path | None = None

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of its manifest.json."""
        return Run.read(self.path).manifest

    @property
    def history(self) -> pd.DataFrame:
        """A row for each validation, indexed by the step."""
        return pd.read_csv(self.path / "metrics.csv", index_col="step")

    @property
    def validation_loss(self) -> float:
        """The lowest validation loss, which is that of `best.pt`, or infinity."""
        return best_loss(self.manifest)

    def network(self) -> InContextModel:
        """Return the network of `best.pt`, on the CPU and in evaluation mode."""
        return load_network(self.path)

    def eval_heldout(self, overrides: Overrides = None) -> pd.DataFrame:
        """Run `mtp eval-heldout` on this run.

        Parameters
        ----------
        overrides : dict, optional
            Keys of the command with their values, as in `{"n_tasks": 32, "prior": "default"}`.

        Returns
        -------
        DataFrame
            A row for each model and task. `attrs["folder"]` is the folder with the report.
        """
        return self._evaluate("eval-heldout", overrides)

    def eval_ood(self, overrides: Overrides = None) -> pd.DataFrame:
        """Run `mtp eval-ood` on this run.

        Parameters
        ----------
        overrides : dict, optional
            Keys of the command with their values, as in `{"ood": ["more_noise"]}`.

        Returns
        -------
        DataFrame
            A row for each shift, model and task, with `attrs["folder"]`.
        """
        return self._evaluate("eval-ood", overrides)

    def eval_real(self, overrides: Overrides = None) -> pd.DataFrame:
        """Run `mtp eval-real` on this run.

        Parameters
        ----------
        overrides : dict, optional
            Keys of the command with their values, as in `{"data": "tables"}`.

        Returns
        -------
        DataFrame
            A row for each model and table, with `attrs["folder"]`.
        """
        return self._evaluate("eval-real", overrides)

    def _evaluate(self, command: str, overrides: Overrides) -> pd.DataFrame:
        keys = {"run": self.path, "runs_dir": self.path.parent, **(overrides or {})}
        folder = _job(command, keys, self.config_dir).run_in_new_folder()
        scores = pd.DataFrame(folder.rows)
        scores.attrs["folder"] = str(folder.path)
        return scores


def _job(command: str, overrides: Mapping[str, Any], config_dir: str | Path | None) -> Job:
    """Check a command's config. The classes that it names stay allowed, for the estimators."""
    composer = Composer(command, Path(config_dir).expanduser() if config_dir else None)
    words = [word for key, value in overrides.items() for word in _words(composer, key, value)]
    config = job_config(composer, composer.compose(words), words)
    allow_imports(*config.imports)
    return Job(command, config, words)


def _words(composer: Composer, key: str, value: Any) -> list[str]:
    """Write a key and its value as they would be typed."""
    if isinstance(value, type):
        if value.__qualname__ != value.__name__:
            raise UserError(f"{value.__qualname__} has no dotted name; define it at the top level")
        return [f"{key}=custom", f"{key}.{TARGET}={value.__module__}.{value.__name__}"]
    return [composer.word(key, jsonable(value))]
