"""The keys of `mtp train`."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.errors import UserError
from mini_tabpfn.training.config import Machine, Recipe


@dataclass(kw_only=True)
class Config(Machine, Recipe, CommandConfig):
    """Choose how long to train, and on how many cores.

    train.minutes=M  train for M minutes; the manifest records the steps that this came to
    train.steps=N    train for N steps; if both are given, this one counts
    resume=RUN       go on from a run's last.pt with its settings, in a new folder
    init=RUN         start a new run from a run's best weights, or from init=bundled
    prior=stored     train on a file of tasks, or with prior=tables on real ones; add prior.path=
    imports=[a,b]    your own packages, whose classes resume= and init= may import
    threads=N        cores to use; on a CPU the weights do not depend on it
    """

    resume: Path | None = None
    init: str | None = None
    tensorboard: bool = False

    def __post_init__(self) -> None:
        Machine.__post_init__(self)
        Recipe.__post_init__(self)
        if self.tensorboard and not find_spec("tensorboard"):
            raise UserError("tensorboard=true needs TensorBoard; run `pip install tensorboard`")
