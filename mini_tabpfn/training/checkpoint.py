"""Checkpoints: plain tensors and settings, written atomically and loaded without running code."""

import os
import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.paths import PACKAGE

FORMAT_VERSION = 1
BUNDLED = PACKAGE / "bundled" / "model.pt"

Section = TypeVar("Section")


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    step: int
    config: dict[str, Any]  # the sections model, prior, seed and train of `mtp train`
    prior_version: int
    source_commit: str | None
    torch_version: str
    device: str
    # What only resuming needs. A checkpoint without these still predicts, at a third of the size.
    optimizer: dict[str, Any] | None = None
    progress: dict[str, Any] | None = None

    @property
    def model(self) -> ModelConfig:
        return self.section("model", ModelConfig)

    @property
    def prior(self) -> PriorConfig:
        return self.section("prior", PriorConfig)

    @property
    def seeds(self) -> Seeds:
        return self.section("seed", Seeds)

    def section(self, name: str, kind: type[Section]) -> Section:
        try:
            return kind(**self.config[name])
        except (KeyError, TypeError) as error:
            raise UserError(
                f"the checkpoint's {name} settings do not fit this version; train it again"
            ) from error

    def untrained_network(self) -> InContextModel:
        """The network of step 0."""
        return build_network(self.model, self.seeds.of("model")).eval()

    def network(self) -> InContextModel:
        network = self.untrained_network()
        try:
            network.load_state_dict(self.weights)
        except (TypeError, RuntimeError) as error:
            raise UserError(
                "the checkpoint's weights do not fit this version's network; train it again"
            ) from error
        return network

    def save(self, path: Path) -> None:
        """A process that is killed in here leaves the file before it whole."""
        draft = path.with_suffix(".part")
        with draft.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, **vars(self)}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def find_checkpoint(path: str | Path | None, name: str = "best.pt") -> Path:
    """The file meant by a checkpoint file, a run folder, or None for the bundled model."""
    path = BUNDLED if path is None else Path(path).expanduser()
    for file in (path, path / "checkpoints" / name, path / "checkpoints" / "model.pt"):
        if file.is_file():
            return file
    cause = f"holds no checkpoints/{name}" if path.is_dir() else "does not exist"
    raise UserError(f"{path} {cause}; give the folder of a training run, or a checkpoint file")


def load_checkpoint(path: str | Path | None = None) -> Checkpoint:
    file = find_checkpoint(path)
    remedy = "give another run folder or checkpoint file"
    try:
        with warnings.catch_warnings(action="ignore"):
            stored = dict(torch.load(file, map_location="cpu", weights_only=True))
        version = int(stored["format_version"])
        if version == FORMAT_VERSION:
            return Checkpoint(**{field.name: stored[field.name] for field in fields(Checkpoint)})
    except Exception as error:  # torch has no one exception for a file that it cannot read
        raise UserError(f"{file} is damaged or is not an mtp checkpoint; {remedy}") from error
    raise UserError(
        f"{file} has checkpoint format {version} and this version reads {FORMAT_VERSION}; "
        f"upgrade mini-tabpfn, or {remedy}"
    )


def load_network(path: str | Path | None = None) -> InContextModel:
    return load_checkpoint(path).network()
