"""The plain names by which a checkpoint says which model and which source of tasks made it."""

from dataclasses import asdict
from typing import Any

from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.config import MODEL_KINDS
from mini_tabpfn.training.checkpoint import Checkpoint

BUILT_IN = {path: kind for kind, path in MODEL_KINDS.items()}
BUILT_IN[f"{Prior.__module__}:{Prior.__name__}"] = SCM = "scm"
USER_DEFINED = "user-defined "  # so that no class, whatever its name, passes for a built-in one


def kind_of(part: object) -> str:
    """Name a model or a source. A subclass of ours may behave otherwise, so it is the user's."""
    name = type(part).__name__
    return BUILT_IN.get(f"{type(part).__module__}:{name}", USER_DEFINED + name)


def model_settings(model: Any) -> dict[str, Any]:
    """Return the settings that build the model again. A user's model has only its name."""
    return asdict(model.config) if kind_of(model) in MODEL_KINDS else {"name": kind_of(model)}


def require_built_in_model(checkpoint: Checkpoint, name: object) -> None:
    """Refuse a checkpoint of a user's own model. `name` is what the user calls the checkpoint."""
    if checkpoint.model_kind.startswith(USER_DEFINED):
        raise UserError(
            f"{name} holds a {checkpoint.model_kind} model, which mtp cannot build; "
            "load its weights into your class with load_state_dict"
        )


def require_built_in(checkpoint: Checkpoint, name: object) -> None:
    """Refuse a checkpoint whose model or whose tasks cannot be made again from its settings."""
    require_built_in_model(checkpoint, name)
    if checkpoint.task_source != SCM:
        raise UserError(
            f"{name} was trained on a {checkpoint.task_source} source of tasks, which mtp cannot "
            "build; use it from Python, or with `mtp predict` or `mtp train init=`"
        )
