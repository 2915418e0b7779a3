"""`mtp train init=RUN`: a new run that takes its first weights, and nothing else, from another."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from mini_tabpfn.errors import UserError
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.run_folders.folder import sha256
from mini_tabpfn.training.checkpoint import Checkpoint, find_checkpoint, load_checkpoint
from mini_tabpfn.training.origin import require_built_in_model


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
        checkpoint = load_checkpoint(file)
        require_built_in_model(checkpoint, run)
        return cls(run, file, checkpoint)

    def describe(self) -> dict[str, Any]:
        """Return what identifies these weights. It holds no path, since checkpoints travel."""
        name = Path(self.run).resolve().name if Path(self.run).is_dir() else Path(self.run).name
        return {"run": name, "sha256": sha256(self.file), "step": self.checkpoint.step}

    def network(self, model: ModelConfig) -> InContextModel:
        """Build a network with these settings and the parent's weights."""
        network, weights = build_network(model, seed=0), self.checkpoint.network().state_dict()
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            own = asdict(self.checkpoint.model)
            changed = ", ".join(
                f"model.{name}={value} (it has {own[name]})"
                for name, value in asdict(model).items()
                if value != own[name]
            )
            raise UserError(
                f"the weights of init={self.run} do not fit {changed}; "
                "keep its settings, or train without init="
            ) from error
        return network
