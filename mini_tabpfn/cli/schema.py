"""What the config of every command shares.

A command is a module in `cli/commands` with a dataclass `Config(CommandConfig)`, which holds its
keys and their defaults and whose docstring is its help, and a function `run(config, folder)`.
"""

from dataclasses import dataclass
from pathlib import Path


@dataclass(kw_only=True)
class CommandConfig:
    runs_dir: Path = Path("runs")
