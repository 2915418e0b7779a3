"""The plain names by which a checkpoint says which model and which source of tasks made it."""

from dataclasses import asdict
from typing import Any

from mini_tabpfn.data.scm.config import check_prior_version
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.source import TaskSource
from mini_tabpfn.data.stored_tasks import StoredTasks
from mini_tabpfn.data.table_tasks import TableTasks
from mini_tabpfn.data.user_source import UserSource
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.build import user_config_of
from mini_tabpfn.models.config import MODEL_KINDS
from mini_tabpfn.training.checkpoint import SCM, USER_DEFINED, Checkpoint

SOURCE_KINDS: dict[type, str] = {Prior: SCM, StoredTasks: "stored", TableTasks: "tables"}
KIND_OF_MODEL = {path: kind for kind, path in MODEL_KINDS.items()}


def kind_of(part: object) -> str:
    """Name a model or a source. A subclass of ours may behave otherwise, so it is the user's."""
    cls = type(part.source if isinstance(part, UserSource) else part)
    built_in = SOURCE_KINDS.get(cls) or KIND_OF_MODEL.get(f"{cls.__module__}:{cls.__name__}")
    return built_in or USER_DEFINED + cls.__name__


def model_settings(model: Any) -> dict[str, Any]:
    """Return the settings that build the model again. One that no config named has only a name."""
    if config := user_config_of(model):
        return dict(config)
    return asdict(model.config) if kind_of(model) in MODEL_KINDS else {"name": kind_of(model)}


def check_source_version(checkpoint: Checkpoint, source: TaskSource, name: object) -> None:
    """Refuse a source that no longer gives the tasks of the checkpoint that the user calls `name`.

    A run from an earlier version of the built-in prior goes on with today's tasks instead.
    """
    if checkpoint.task_source == SCM:
        check_prior_version(checkpoint.prior_version, name)
    elif (version := source.describe()["version"]) != checkpoint.prior_version:
        raise UserError(
            f"{name} was trained on version {checkpoint.prior_version} of its tasks, which now "
            f"have version {version}; score it with prior=NAME, or go on from it with init="
        )
