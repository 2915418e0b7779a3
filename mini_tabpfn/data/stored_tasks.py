"""A file of tasks as a `TaskSource`: what `mtp sample` saves, or nanoTabPFN's HDF5 dump."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from mini_tabpfn.data.config import StoredConfig
from mini_tabpfn.data.episode import Episode, Split
from mini_tabpfn.data.hdf5 import Dump
from mini_tabpfn.data.seeds import derive
from mini_tabpfn.data.source import TaskSize
from mini_tabpfn.data.stored import FILES, load_episodes
from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.digests import cached_sha256

VERSION = 1  # raised whenever the same file and settings would give other tasks


class StoredTasks:
    """Serves the tasks of a file in their order, and goes round again at the end of a split.

    The file's first tasks are for training, the next for validation, and the last are held out. No
    seed has a say, so every run and every evaluation agrees on the splits. A task has only the rows
    that were stored, whatever the `episode_index`.

    Each later pass starts at another task. The work budget skips by position in the run, so it
    would otherwise skip the same tasks in every pass.
    """

    def __init__(self, config: StoredConfig) -> None:
        self.file = _find_file(Path(config.path))
        config.check_content(digest := cached_sha256(self.file))
        self.config = replace(config, sha256=digest)
        # torch writes zip archives.
        is_ours = self.file.suffix == ".pt" or is_zipfile(self.file)
        self.episodes = load_episodes(self.file)[0] if is_ours else Dump(self.file)
        self.parts = config.parts(len(self.episodes))

    def n_tasks(self, split: Split) -> int:
        """Return the number of tasks in a split, which must have some."""
        if not (part := self.parts.get(split)):
            sizes = ", ".join(f"{len(part):,} {name}" for name, part in self.parts.items())
            raise UserError(
                f"{self.file} has no {split} tasks, only {sizes}; store more tasks, or change "
                "prior.validation_share and prior.heldout_share"
            )
        return len(part)

    def episode(self, split: Split, task_id: int, episode_index: int = 0) -> Episode:
        """Return a stored episode."""
        if isinstance(self.episodes, Dump):  # which reads the file now
            self.config.check_content(cached_sha256(self.file) if self.file.is_file() else "")
        return self.episodes[self._position(split, task_id)]

    def size(self, split: Split, task_id: int) -> TaskSize:
        """Return the size of a stored episode."""
        if isinstance(self.episodes, Dump):
            return self.episodes.size(self._position(split, task_id))
        return TaskSize.of(self.episode(split, task_id))

    def describe(self) -> dict[str, Any]:
        """Return the settings, with the SHA-256 of the file."""
        return {"settings": asdict(self.config), "version": VERSION}

    def _position(self, split: Split, task_id: int) -> int:
        n_tasks = self.n_tasks(split)
        start = derive("pass", task_id // n_tasks) if task_id >= n_tasks else 0
        return self.parts[split][(start + task_id) % n_tasks]


def _find_file(path: Path) -> Path:
    for file in (path, *(path / name for name in FILES.values())):
        if file.is_file():
            return file
    raise UserError(
        f"{path} holds no stored tasks; give prior=stored prior.path= an HDF5 dump, or a folder "
        "of `mtp sample`"
    )
