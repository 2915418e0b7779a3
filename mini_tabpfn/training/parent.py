"""`mtp train init=RUN`: a new run that takes its first weights, and nothing else, from another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mini_tabpfn.errors import UserError
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import NetworkConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.run_folders.folder import jsonable
from mini_tabpfn.tables.digests import sha256
from mini_tabpfn.training.checkpoint import Checkpoint, find_checkpoint, load_checkpoint


@dataclass(frozen=True)
class Parent:
    """The checkpoint that a run starts from, and the folder, file or `bundled` that named it."""

    run: str
    file: Path
    checkpoint: Checkpoint

    @classmethod
    def load(cls, run: str) -> Self:
        """Load a run folder's best checkpoint, a checkpoint file, or the bundled model."""
        file = find_checkpoint(None if run == "bundled" else run)
        return cls(run, file, load_checkpoint(file))

    def describe(self) -> dict[str, Any]:
        """Return what identifies these weights. It holds no path, since checkpoints travel."""
        name = Path(self.run).resolve().name if Path(self.run).is_dir() else Path(self.run).name
        facts = {"run": name, "sha256": sha256(self.file), "step": self.checkpoint.step}
        tables = self.checkpoint.real_tables
        return facts | ({"real_tables": tables} if tables else {})

    def network(self, model: NetworkConfig) -> InContextModel:
        """Build a network with these settings and the parent's weights."""
        network, weights = build_network(model, seed=0), self.checkpoint.network().state_dict()
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            own = jsonable(self.checkpoint.model)
            changed = ", ".join(
                f"model.{name}={value} (it has {own.get(name)})"
                for name, value in jsonable(model).items()
                if value != own.get(name)
            )
            raise UserError(
                f"the weights of init={self.run} do not fit {changed}; "
                "keep its settings, or train without init="
            ) from error
        return network
