"""Run folders: one per command, with a manifest that says how to make it again.

A folder is made when its command starts, and taken away again if the command finds a user's
mistake, so commands can check their input in any order. Nothing here imports torch.
"""

import csv
import hashlib
import itertools
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders import provenance
from mini_tabpfn.tables.writing import escape_formula

FORMAT_VERSION = 1


class RunFolder:
    """The folder of the running command. Its `with` block sets the final status."""

    def __init__(self, command: str, config: Any, overrides: Sequence[str]) -> None:
        self.started = time.monotonic()
        now = datetime.now().astimezone()
        self.path = new_folder(config.runs_dir, f"{now:%Y%m%d-%H%M%S}-{command}")
        self.rows: list[dict[str, Any]] = []
        self.columns: dict[str, None] = {}
        self.manifest: dict[str, Any] = {}
        settings = plain(config)
        (self.path / "metrics.csv").touch()
        self.record(
            format_version=FORMAT_VERSION,
            command=command,
            status="running",
            started=now.isoformat(timespec="microseconds"),
            config=settings,
            overrides=list(overrides),
            seeds=settings.get("seed"),
            prior_version=None,
            **provenance.source(),
            versions=provenance.versions(),
            device="cpu",
            threads=None,
            deterministic=None,
            wall_clock_seconds=0.0,
            peak_memory_mb=None,
            tasks_seen=0,
            cells_seen=0,
            checkpoint=None,
            parent_run=None,
            sweep_id=None,
        )

    def record(self, **facts: Any) -> None:
        """Set keys of manifest.json. A reader never sees half of the file."""
        self.manifest |= plain(facts)
        self.manifest["wall_clock_seconds"] = round(time.monotonic() - self.started, 3)
        self.manifest["peak_memory_mb"] = provenance.peak_memory_mb()
        draft = self.path / "manifest.json.part"
        draft.write_text(json.dumps(self.manifest, indent=2) + "\n")
        draft.replace(self.path / "manifest.json")

    def log(self, *rows: Mapping[str, Any]) -> None:
        """Add rows to metrics.csv. A row may leave columns out, or bring new ones."""
        new = [
            {escape_formula(key): escape_formula(value) for key, value in row.items()}
            for row in rows
        ]
        self.rows += new
        columns = self.columns | {key: None for row in new for key in row}
        grew, self.columns = columns != self.columns, columns
        with (self.path / "metrics.csv").open(
            "w" if grew else "a", newline="", encoding="utf-8"
        ) as file:
            writer = csv.DictWriter(file, list(columns))
            if grew:
                writer.writeheader()
            writer.writerows(self.rows if grew else new)

    def copy_checkpoint(self, checkpoint: Path, name: str = "model.pt") -> Path:
        """Keep the checkpoint file that this command uses, and record its hash."""
        held = self.path / "checkpoints" / name
        held.parent.mkdir(exist_ok=True)
        link_or_copy(checkpoint, held)
        facts = {"file": f"checkpoints/{name}", "source": checkpoint, "sha256": sha256(held)}
        self.record(checkpoint=facts, checkpoints=[*self.manifest.get("checkpoints", []), facts])
        return held

    def __enter__(self) -> Self:
        self.on_sigterm = signal.signal(signal.SIGTERM, signal.default_int_handler)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        signal.signal(signal.SIGTERM, self.on_sigterm)
        if isinstance(error, UserError) and not (self.path / "checkpoints/last.pt").exists():
            shutil.rmtree(self.path)
            return
        if self.manifest["threads"] is None and (torch := sys.modules.get("torch")):
            self.manifest["threads"] = torch.get_num_threads()
        self.manifest["deterministic"] = self.manifest["device"] == "cpu"
        if error is None:
            self.record(status="finished")
        elif isinstance(error, KeyboardInterrupt):
            self.record(status="interrupted")
        else:
            self.record(status="failed", error=f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Run:
    """A run folder as found on disk. An unreadable manifest gives the status `damaged`."""

    path: Path
    manifest: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            manifest = json.loads((path / "manifest.json").read_bytes())
            readable = manifest["format_version"] == FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            readable = False
        return cls(path, manifest if readable else {})

    @property
    def command(self) -> str | None:
        return self.manifest.get("command")

    @property
    def status(self) -> str:
        return self.manifest.get("status", "damaged")

    @property
    def is_finished_training(self) -> bool:
        return (self.command, self.status) == ("train", "finished")

    @property
    def sweep_id(self) -> str | None:
        return self.manifest.get("sweep_id")


def list_runs(runs_dir: Path) -> list[Run]:
    """Oldest first."""
    runs = [Run.read(path) for path in runs_dir.glob("[!.]*") if path.is_dir()]
    return sorted(runs, key=lambda run: (str(run.manifest.get("started", "")), run.path))


def latest_training_run(runs_dir: Path) -> Run:
    for run in reversed(list_runs(runs_dir)):
        if run.is_finished_training:
            return run
    raise UserError(f"{runs_dir} has no finished training run; run `mtp train`, or give run=FOLDER")


def new_folder(runs_dir: Path, name: str) -> Path:
    """`mkdir` is atomic, so runs that start in the same second still get a folder each."""
    try:
        runs_dir.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = runs_dir / (name if number == 1 else f"{name}-{number}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise UserError(
            f"cannot make a run folder in {runs_dir} ({error.strerror}); give another runs_dir="
        ) from error
    return path


def link_or_copy(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)  # a copy into an old link would overwrite that link's source
    try:
        os.link(source.resolve(), target)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(source, target)


def plain(value: Any) -> Any:
    """Dataclasses, paths and NumPy numbers as JSON has them."""

    def convert(item: Any) -> Any:
        if isinstance(item, Path):
            return str(item)
        return item.tolist() if hasattr(item, "tolist") else asdict(item)

    return json.loads(json.dumps(value, default=convert))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
