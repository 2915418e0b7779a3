"""The model's settings under `mtp train init=`: the parent's, except those that the user chose.

A composed config does not tell a chosen `model.width=64` from the default 64. So the command line
is composed once more without any default for the model, and what then has a value was chosen.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, OmegaConf

from mini_tabpfn.cli.compose import Composer, split_override
from mini_tabpfn.cli.configs.train import Config
from mini_tabpfn.errors import UserError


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
    chosen = {
        name: getattr(config.model, name)
        for name, value in _model_without_defaults(composer, overrides).items()
        if value != MISSING or f"model.{name}" in typed  # Hydra never sees typed text keys
    }
    parent = Parent.load(config.init)
    model = replace(parent.checkpoint.model, **chosen)
    parent.network(model)  # refuses a misfit before the first job of a sweep starts
    return replace(config, model=model)


def _model_without_defaults(composer: Composer, overrides: Sequence[str]) -> dict:
    """Compose the `model` section with no preset, and with `MISSING` for every default."""
    source = next(each for each in composer.loader.get_sources() if each.is_config("train.yaml"))
    primary = source.load_config("train.yaml").config
    primary["defaults"] = [
        {"model": None} if OmegaConf.is_dict(entry) and "model" in entry else entry
        for entry in primary["defaults"]
    ]
    bare = copy(composer)
    bare.command = "train_without_model"
    bare.defaults = composer.defaults | {
        "model": dict.fromkeys(composer.defaults["model"], MISSING)
    }
    ConfigStore.instance().store(bare.command, primary)
    return dict(bare.compose(overrides).model.items_ex(resolve=False))
