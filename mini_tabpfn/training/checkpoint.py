"""Checkpoints: plain tensors and settings, written atomically and loaded without running code.

A file is a dict of the fields of `Checkpoint` and a `format_version`. Files of earlier formats are
upgraded as they are read, by `migrations/checkpoints.py`.
"""

import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor

from mini_tabpfn.data.config import SOURCES, SourceConfig, source_config_class
from mini_tabpfn.data.scm.config import PriorConfig, earlier_prior_note
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError
from mini_tabpfn.migrations.checkpoints import FORMAT_VERSION, upgrade_checkpoint
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import MODEL_KINDS, NetworkConfig, model_config_class
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.paths import PACKAGE
from mini_tabpfn.run_folders.folder import check_recorded_hash
from mini_tabpfn.tables.writing import replacing
from mini_tabpfn.user_code import TARGET

BUNDLED = PACKAGE / "bundled" / "model.pt"
SCM = "scm"  # the `task_source` of the built-in prior
USER_DEFINED = "user-defined "  # so that no class, whatever its name, passes for a built-in one

Section = TypeVar("Section")


@dataclass(frozen=True)
class Checkpoint:
    """A network's weights, with all that is needed to build it again and to resume its training."""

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
    # What made it, as plain names. A user's class is imported only if the user has allowed it.
    model_kind: str = "ridge"  # the family of networks; `model=plain` belongs to it too
    task_source: str = SCM

    @property
    def model(self) -> NetworkConfig:
        """The `model` settings of the run."""
        section = self.config.get("model", {})
        if self.model_kind.startswith(USER_DEFINED) and TARGET not in section:
            raise UserError(
                f"the checkpoint holds a {self.model_kind} model that no config named, so it "
                "cannot be built; load its `weights` into your class with load_state_dict"
            )
        return self.section("model", model_config_class(section))

    @property
    def source_config(self) -> SourceConfig:
        """The `prior` settings of the run, whichever source of tasks they name."""
        section = self.config.get("prior", {})
        if self.task_source not in (SCM, *SOURCES) and TARGET not in section:
            raise UserError(
                f"the checkpoint was trained on a {self.task_source} source of tasks that no "
                "config named; score it with prior=NAME, or go on from it with init="
            )
        return self.section("prior", source_config_class(section))

    @property
    def prior(self) -> PriorConfig:
        """The settings of the built-in prior that the run was trained on."""
        if self.task_source != SCM:
            raise UserError(f"the checkpoint has {self.task_source} tasks; use its source_config")
        return self.section("prior", PriorConfig)

    @property
    def prior_note(self) -> str | None:
        """What to tell the user, if it learned from an earlier version of the built-in prior."""
        return earlier_prior_note(self.prior_version) if self.task_source == SCM else None

    @property
    def real_tables(self) -> dict[str, str]:
        """The name of each real table that it was trained or validated on, by the file's SHA-256.

        Those of the runs that it started from are among them.
        """
        return real_tables_of(
            self.task_source, self.config.get("prior", {}), self.config.get("init")
        )

    @property
    def seeds(self) -> Seeds:
        """The `seed` settings of the run."""
        return self.section("seed", Seeds)

    def section(self, name: str, kind: type[Section]) -> Section:
        """Return the section `name` of the stored settings, as the dataclass `kind`."""
        try:
            return kind(**self.config[name])
        except (KeyError, TypeError) as error:
            raise UserError(
                f"the checkpoint's {name} settings do not fit this version; train it again"
            ) from error

    def untrained_network(self) -> InContextModel:
        """Return the network as it was at step 0, on the CPU and in evaluation mode."""
        if self.model_kind not in MODEL_KINDS and not self.model_kind.startswith(USER_DEFINED):
            raise UserError(f"this version has no {self.model_kind} model; upgrade mini-tabpfn")
        return build_network(self.model, self.seeds.of("model")).eval()

    def network(self) -> InContextModel:
        """Return the trained network, on the CPU and in evaluation mode."""
        network = self.untrained_network()
        try:
            network.load_state_dict(self.weights)
        except (TypeError, RuntimeError) as error:
            what = self.config["model"].get(TARGET, "this version's network")
            raise UserError(
                f"the checkpoint's weights do not fit {what}; train it again"
            ) from error
        return network

    def save(self, path: Path) -> None:
        """Write the checkpoint. If the process is killed meanwhile, an earlier file stays whole."""
        with replacing(path) as draft, draft.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, **vars(self)}, file)


def real_tables_of(
    task_source: str, settings: dict[str, Any], init: dict[str, Any] | None
) -> dict[str, str]:
    """Return `Checkpoint.real_tables` for a run with this source, its settings and this `init`."""
    own = settings.get("tables_seen", {}) if task_source == "tables" else {}
    return (init or {}).get("real_tables", {}) | own


def find_checkpoint(path: str | Path | None, name: str = "best.pt") -> Path:
    """Return the checkpoint file that a user means.

    Parameters
    ----------
    path : str, Path or None
        A checkpoint file, a run folder, or None for the bundled model.
    name : str
        The file to take from the `checkpoints` folder of a training run.
    """
    path = BUNDLED if path is None else Path(path).expanduser()
    for file in (path, path / "checkpoints" / name, path / "checkpoints" / "model.pt"):
        if file.is_file():
            return file
    cause = f"holds no checkpoints/{name}" if path.is_dir() else "does not exist"
    raise UserError(f"{path} {cause}; give the folder of a training run, or a checkpoint file")


def load_checkpoint(path: str | Path | None = None) -> Checkpoint:
    """Read a checkpoint of this or any earlier version. No code in the file is run.

    Parameters
    ----------
    path : str or Path, optional
        A checkpoint file, or a run folder for its best checkpoint. By default, the bundled model.

    Returns
    -------
    Checkpoint
        Its `network()` method gives the trained network.

    Raises
    ------
    UserError
        If the file is missing, damaged, changed since a run kept it, or of a newer format.
    """
    file = find_checkpoint(path)
    remedy = "give another run folder or checkpoint file"
    check_recorded_hash(file)
    try:
        with ZipFile(file) as archive:  # torch.load skips the CRCs, so it would miss a flipped bit
            if member := archive.testzip():
                raise BadZipFile(f"{member} fails its CRC")
        with warnings.catch_warnings(action="ignore"):
            stored = dict(torch.load(file, map_location="cpu", weights_only=True))
        version = int(stored["format_version"])
        if 1 <= version <= FORMAT_VERSION:
            stored = upgrade_checkpoint(stored)
            return Checkpoint(**{field.name: stored[field.name] for field in fields(Checkpoint)})
    except Exception as error:  # torch has no one exception for a file that it cannot read
        raise UserError(f"{file} is damaged or is not an mtp checkpoint; {remedy}") from error
    raise UserError(
        f"{file} has checkpoint format {version} and this version reads 1 to {FORMAT_VERSION}; "
        f"upgrade mini-tabpfn, or {remedy}"
    )


def load_network(path: str | Path | None = None) -> InContextModel:
    """Return the trained network of a checkpoint, which is found as by `load_checkpoint`."""
    return load_checkpoint(path).network()
