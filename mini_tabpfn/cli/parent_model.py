"""The model's settings under `mtp train init=`: the parent's, except those that the user chose.

A composed config does not tell a chosen `model.width=64` from the default 64. So the command line
is composed once more without any default for the model, and what then has a value was chosen.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from mini_tabpfn.cli.compose import Composer, split_override
from mini_tabpfn.cli.configs.train import Config
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import jsonable
from mini_tabpfn.user_code import UserConfig


def with_parent_model(config: Config, composer: Composer, overrides: Sequence[str]) -> Config:
    """Return the config with the `model` section that its `init` leads to."""
    if not config.init:
        return config
    # This loads torch, which only a job with a parent has to wait for here.
    from mini_tabpfn.training.parent import Parent

    typed = [split_override(word)[0].lstrip("+") for word in overrides]
    # A typed resume= may stand beside the experiment file that the run was started with.
    if config.resume and ("init" in typed or "resume" not in typed):
        raise UserError("init= starts a new run and resume= goes on with one; give only one")
    parent, model = Parent.load(config.init), config.model
    if not isinstance(model, UserConfig):  # which only the user can have chosen, with all its keys
        set_by_hydra = _model_without_preset(composer, overrides)
        chosen = {
            name: value
            for name, value in vars(model).items()
            if name in set_by_hydra or f"model.{name}" in typed  # it never sees typed text keys
        }
        own, kind = parent.checkpoint.model, parent.checkpoint.model_kind
        if "name" in set_by_hydra and model.kind != kind:  # a preset of another family
            raise UserError(
                f"init={config.init} holds a {kind} model, whose weights do not fit "
                f"model={model.name}; leave out init=, or choose a model of its kind"
            )
        model = type(own)(**jsonable(own) | chosen)
    parent.network(model)  # refuses a misfit before the first job of a sweep starts
    return replace(config, model=model)


def _model_without_preset(composer: Composer, overrides: Sequence[str]) -> list[str]:
    """Return the keys that the `model` section has when it is composed with no default preset."""
    source = next(each for each in composer.loader.get_sources() if each.is_config("train.yaml"))
    primary = source.load_config("train.yaml").config
    primary["defaults"] = [
        {"model": None} if OmegaConf.is_dict(entry) and "model" in entry else entry
        for entry in primary["defaults"]
    ]
    bare = copy(composer)
    bare.command = "train_without_model"
    ConfigStore.instance().store(bare.command, primary)
    return list(bare.compose(overrides).model)
