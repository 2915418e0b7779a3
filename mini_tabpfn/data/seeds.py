"""One seed for the run, from which the tasks, their rows and the weights each get their own.

Seeds are derived by hashing names, so no stream depends on what another has drawn.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal

from mini_tabpfn.errors import UserError


def derive(*parts: int | str) -> int:
    """Hash the parts to a 63-bit seed, the same on every machine and in every process."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


@dataclass
class Seeds:
    """The seeds of a run.

    Parameters
    ----------
    run : int
        Each of the other three is derived from this one, unless it is given.
    task, episode, model : int, optional
        They decide the tasks' mechanisms, the rows drawn from them, and the initial weights.
    """

    run: int = 0
    task: int | None = None
    episode: int | None = None
    model: int | None = None

    def __post_init__(self) -> None:
        self.task, self.episode, self.model = self.of("task"), self.of("episode"), self.of("model")
        for name, seed in vars(self).items():
            if not 0 <= seed < 2**63:
                raise UserError(f"seed.{name}={seed} is out of range: use 0 to 2**63 - 1.")

    def of(self, part: Literal["task", "episode", "model"]) -> int:
        """Return the part's own seed if it was set, or else the one derived from `run`."""
        seed = getattr(self, part)
        return derive(self.run, part) if seed is None else seed
