"""The file of episodes that `mtp sample` saves: tensors and plain values, and no code."""

from collections.abc import Iterable
from pathlib import Path

import torch

from mini_tabpfn.data.episode import Episode, TaskSpec
from mini_tabpfn.errors import UserError

FORMAT_VERSION = 1
FILES = {"pt": "checkpoints/episodes.pt", "hdf5": "checkpoints/episodes.h5"}  # in its run folder


def save_episodes(path: Path, episodes: Iterable[Episode], specs: Iterable[TaskSpec]) -> None:
    """Write episodes and their specs to a file, each as a list of dicts."""
    lists = {"episodes": list(map(vars, episodes)), "specs": list(map(vars, specs))}
    torch.save({"format_version": FORMAT_VERSION, **lists}, path)


def load_episodes(path: str | Path) -> tuple[list[Episode], list[TaskSpec]]:
    """Read the episodes and the specs that `save_episodes` wrote, in their order."""
    try:
        stored = torch.load(path, weights_only=True)
        if (version := stored["format_version"]) == FORMAT_VERSION:
            episodes = [Episode(**fields) for fields in stored["episodes"]]
            return episodes, [TaskSpec(**fields) for fields in stored["specs"]]
    except Exception as error:  # torch has no one exception for a file that it cannot read
        raise UserError(f"{path} is not a readable episodes.pt of `mtp sample`") from error
    raise UserError(f"{path} has format {version}, not {FORMAT_VERSION}; upgrade mini-tabpfn")
