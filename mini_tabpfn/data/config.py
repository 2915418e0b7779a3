"""The `prior` section, which names a run's source of tasks. Free of numpy and torch.

It is the built-in prior's settings, unless it has a `source` or names a user's class.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from mini_tabpfn.data.scm.config import LIMITS, PriorConfig, check_number, check_range
from mini_tabpfn.errors import UserError
from mini_tabpfn.user_code import TARGET, UserConfig


@dataclass(kw_only=True)
class FilesConfig:
    """The keys of a source that reads files. Two are equal if they differ only in `sha256`."""

    name: str
    source: str
    path: str
    validation_share: float = 0.1
    heldout_share: float = 0.1
    sha256: str | None = field(default=None, compare=False)
    """If set, other content is refused. A checkpoint records that of the files it learned from."""

    def __post_init__(self) -> None:
        self.path = str(Path(self.path).expanduser().resolve())
        check_number("prior.validation_share", self.validation_share, 1)
        check_number("prior.heldout_share", self.heldout_share, 1)
        if self.validation_share + self.heldout_share > 1:
            raise UserError("prior.validation_share and prior.heldout_share exceed 1; lower one")

    def parts(self, count: int) -> dict[str, range]:
        """Cut the positions of `count` tasks, tables or rows into the three splits, in this order.

        A share above 0 gets one at least, while there is one left.
        """
        ends = [count]
        for share in (self.heldout_share, self.validation_share):
            ends.append(max(ends[-1] - max(round(share * count), share > 0), 0))
        _, heldout, validation = ends
        return {
            "train": range(validation),
            "validation": range(validation, heldout),
            "heldout": range(heldout, count),
        }

    def check_content(self, sha256: str) -> None:
        """Refuse files that are not those which `sha256` records."""
        if self.sha256 not in (None, sha256):
            raise UserError(
                f"{self.path} has changed since the run read it; restore it, or start a new run "
                "from these weights with init="
            )


@dataclass(kw_only=True)
class StoredConfig(FilesConfig):
    """`prior=stored`: the tasks in an HDF5 dump, or in a file or folder of `mtp sample`."""


@dataclass(kw_only=True)
class TablesConfig(FilesConfig):
    """`prior=tables`: episodes cut from a folder of real tables."""

    target_column: str = "target"
    split_by: str = "rows"
    """Whether the shares are of each table's `rows`, or of the `tables`."""
    context_rows: list[int] = field(default_factory=lambda: [64, 512])
    query_rows: int = 128
    max_features: int = 100
    """A wider table gives each episode a random choice of its columns."""
    tables_seen: dict[str, str] = field(default_factory=dict, compare=False)
    """For checkpoints: the name of each table that is trained or validated on, by its SHA-256."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_by not in ("rows", "tables"):
            raise UserError(f"prior.split_by is {self.split_by!r}; choose rows or tables")
        check_range("prior.context_rows", self.context_rows, *LIMITS["context_rows"])
        for key in ("query_rows", "max_features"):
            if getattr(self, key) < 1:
                raise UserError(f"prior.{key} is {getattr(self, key)}; choose 1 or more")


SourceConfig: TypeAlias = PriorConfig | StoredConfig | TablesConfig | UserConfig
SOURCES: dict[str, type[FilesConfig]] = {"stored": StoredConfig, "tables": TablesConfig}


def source_config_class(section: Mapping[str, Any]) -> type:
    """Return the class of a `prior` section, by the keys that it has."""
    if TARGET in section:
        return UserConfig
    if "source" not in section:
        return PriorConfig
    if (source := str(section["source"])) not in SOURCES:
        raise UserError(f"prior.source is {source!r}; choose {' or '.join(SOURCES)}")
    return SOURCES[source]
