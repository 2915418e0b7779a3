"""Run folders: one for each command, with a manifest that says how to make it again.

Nothing in this package imports torch, so the command line can use it at once.
"""

import csv
import errno
import itertools
import json
import shutil
import signal
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn, Self

from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders import provenance
from mini_tabpfn.tables.digests import sha256
from mini_tabpfn.tables.writing import copy_file, escape_formula, replacing

FORMAT_VERSION = 1
# Every manifest has these keys. They stay null unless the command knows a value.
KEYS_SET_LATER = ("prior_version", "threads", "checkpoint", "parent_run", "sweep_id")
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RunFolder:
    """The folder that a running command writes to.

    Use it in a `with` block, which records the final status. A `UserError` removes the folder
    instead, unless it holds training that can be resumed, or results. A command can therefore
    check its input at any point, and a mistake leaves nothing behind. A full disk is no mistake
    in the input: the folder stays, with the status `failed`.

    Parameters
    ----------
    runs_dir : Path
        The folder in which DATE-TIME-COMMAND is made.
    command : str
    settings : mapping
        Every setting of the command, for the manifest.
    overrides : sequence of str
        The `key=value` words that the user typed.

    Attributes
    ----------
    path : Path
    manifest : dict
        The content of manifest.json.
    rows : list of dict
        The content of metrics.csv.
    started : float
        When the command started, on the monotonic clock.
    has_results : bool
        A command sets this once the folder holds work that a later error must not remove.
    """

    def __init__(
        self, runs_dir: Path, command: str, settings: Mapping[str, Any], overrides: Sequence[str]
    ) -> None:
        self.started = time.monotonic()
        now = datetime.now().astimezone()
        self.path = _new_folder(runs_dir, f"{now:%Y%m%d-%H%M%S}-{command}")
        self.rows: list[dict[str, Any]] = []
        self.columns: dict[str, None] = {}
        self.manifest: dict[str, Any] = {}
        self.has_results = False
        try:
            self._start(command, now, settings, overrides)
        except OSError as error:
            shutil.rmtree(self.path)
            raise _no_folder(runs_dir, error) from error

    def _start(
        self, command: str, now: datetime, settings: Mapping[str, Any], overrides: Sequence[str]
    ) -> None:
        (self.path / "metrics.csv").touch()
        self.record(
            format_version=FORMAT_VERSION,
            command=command,
            status="running",
            started=now.isoformat(timespec="microseconds"),
            config=settings,
            overrides=list(overrides),
            seeds=settings.get("seed"),
            **provenance.source(),
            versions=provenance.versions(),
            device="cpu",
            tasks_seen=0,
            cells_seen=0,
            **dict.fromkeys(KEYS_SET_LATER),
        )

    def record(self, **entries: Any) -> None:
        """Set keys of manifest.json. The file is replaced whole, so no reader sees half of it."""
        self.manifest |= jsonable(entries)
        self.manifest["deterministic"] = self.manifest["device"] == "cpu"
        self.manifest["wall_clock_seconds"] = round(time.monotonic() - self.started, 3)
        self.manifest["peak_memory_mb"] = provenance.peak_memory_mb()
        with replacing(self.path / "manifest.json") as draft:
            draft.write_text(json.dumps(self.manifest, indent=2) + "\n")

    def warn(self, warnings: Iterable[str]) -> None:
        """Add to the warnings that the command prints at its end, and that open its report."""
        self.record(run_warnings=[*self.manifest.get("run_warnings", []), *warnings])

    def log(self, *rows: Mapping[str, Any]) -> None:
        """Add rows to metrics.csv. A row may leave columns out, or bring new ones."""
        new = [{escape_formula(k): escape_formula(v) for k, v in row.items()} for row in rows]
        self.rows += new
        columns = self.columns | {key: None for row in new for key in row}
        rewrite, self.columns = columns != self.columns, columns  # a new column needs a new header
        path = self.path / "metrics.csv"
        with path.open("w" if rewrite else "a", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(columns))
            if rewrite:
                writer.writeheader()
            writer.writerows(self.rows if rewrite else new)

    def copy_checkpoint(self, checkpoint: Path, name: str = "model.pt") -> Path:
        """Keep a checkpoint that the command uses, record its hash, and return the copy's path."""
        copy = self.path / "checkpoints" / name
        copy.parent.mkdir(exist_ok=True)
        copy_file(checkpoint, copy)
        entry = {"file": f"checkpoints/{name}", "source": checkpoint, "sha256": sha256(copy)}
        self.record(checkpoint=entry, checkpoints=[*self.manifest.get("checkpoints", []), entry])
        return copy

    def __enter__(self) -> Self:
        self.previous_sigterm_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        signal.signal(signal.SIGTERM, self.previous_sigterm_handler)
        resumable = (self.path / "checkpoints/last.pt").exists()
        if error is not None and (cause := self._lack_of_space(error)):
            self._fail_without_space(cause, error)
        if isinstance(error, UserError) and not (resumable or self.has_results):
            shutil.rmtree(self.path)
            return
        if self.manifest["threads"] is None and (torch := sys.modules.get("torch")):
            self.manifest["threads"] = torch.get_num_threads()
        try:
            if error is None:
                self.record(status="finished")
            elif isinstance(error, KeyboardInterrupt):
                self.record(status="interrupted")
            else:
                self.record(status="failed", error=f"{type(error).__name__}: {error}")
        except OSError as late:
            self._fail_without_space(str(late.strerror), late)

    def _lack_of_space(self, error: BaseException) -> str | None:
        """Return the system's words if a lack of space lies behind an error."""
        link: BaseException | None = error
        while link is not None:
            if isinstance(link, OSError) and link.errno in NO_SPACE:
                return link.strerror
            link = link.__context__
        # torch.save reports a failed write as a RuntimeError with no error number.
        if isinstance(error, RuntimeError) and not shutil.disk_usage(self.path).free:
            return "No space left on device"
        return None

    def _fail_without_space(self, cause: str, error: BaseException) -> NoReturn:
        """Mark the run as failed, though the disk has no room for a draft of the manifest."""
        failed = self.manifest | {"status": "failed", "error": cause}
        # Without indents the text is shorter, so it fits into the blocks that the file has.
        with suppress(OSError), (self.path / "manifest.json").open("r+") as file:
            json.dump(failed, file)
            file.truncate()
        remedy = "free some space, or change runs_dir="
        if (self.path / "checkpoints/last.pt").exists():
            remedy += f", and go on with resume={self.path}"
        if isinstance(error, UserError) and self.has_results:  # it says where those are
            raise error
        raise UserError(f"{cause}; what was finished is in {self.path}; {remedy}") from error


@dataclass(frozen=True)
class Run:
    """A run folder as found on disk. An unreadable manifest gives the status `damaged`."""

    path: Path
    manifest: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the manifest of the folder at `path`."""
        try:
            manifest = json.loads((path / "manifest.json").read_bytes())
            readable = manifest["format_version"] == FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            readable = False
        return cls(path, manifest if readable else {})

    @property
    def command(self) -> str | None:
        """The command that made the folder."""
        return self.manifest.get("command")

    @property
    def status(self) -> str:
        """One of running, finished, interrupted, failed and damaged."""
        return self.manifest.get("status", "damaged")

    @property
    def is_finished_training(self) -> bool:
        """Whether this is a training run that reached its end."""
        return (self.command, self.status) == ("train", "finished")

    @property
    def sweep_id(self) -> str | None:
        """The id of the sweep that the run belongs to, if any."""
        return self.manifest.get("sweep_id")


def list_runs(runs_dir: Path) -> list[Run]:
    """Return the runs in a folder, oldest first."""
    runs = [Run.read(path) for path in runs_dir.glob("[!.]*") if path.is_dir()]
    return sorted(runs, key=lambda run: (str(run.manifest.get("started", "")), run.path))


def latest_training_run(runs_dir: Path) -> Run:
    """Return the finished training run that started last."""
    for run in reversed(list_runs(runs_dir)):
        if run.is_finished_training:
            return run
    raise UserError(f"{runs_dir} has no finished training run; run `mtp train`, or give run=FOLDER")


def _new_folder(runs_dir: Path, name: str) -> Path:
    """`mkdir` is atomic, so runs that start in the same second still get a folder each."""
    path, numbers = runs_dir / name, itertools.count(2)
    try:
        runs_dir.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                path.mkdir()
                return path
            path = runs_dir / f"{name}-{next(numbers)}"
    except OSError as error:
        raise _no_folder(runs_dir, error) from error


def _no_folder(runs_dir: Path, error: OSError) -> UserError:
    return UserError(
        f"cannot make a run folder in {runs_dir} ({error.strerror}); give another runs_dir="
    )


def check_recorded_hash(file: Path) -> None:
    """Refuse a file in a run's `checkpoints` folder that is not the one that the run kept there."""
    manifest = Run.read(file.resolve().parent.parent).manifest
    name = "/".join(file.resolve().parts[-2:])
    for entry in filter(None, [manifest.get("checkpoint"), *manifest.get("checkpoints", [])]):
        if entry.get("file") == name and file.is_file() and entry["sha256"] != sha256(file):
            raise UserError(
                f"{file} has changed since its run saved it, and no longer has the SHA-256 in "
                f"manifest.json; restore it, or run `mtp {manifest['command']}` again"
            )


def jsonable(value: Any) -> Any:
    """Turn the dataclasses, paths and NumPy values inside `value` into JSON's own types."""

    def convert(item: Any) -> Any:
        if isinstance(item, Path):
            return str(item)
        return item.tolist() if hasattr(item, "tolist") else asdict(item)

    return json.loads(json.dumps(value, default=convert))
