"""Facts about the code and the machine for a manifest, found without importing any library."""

import json
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

if sys.platform != "win32":
    import resource

CHECKOUT = Path(__file__).parents[2]
LIBRARIES = ("mini-tabpfn", "torch", "numpy", "scipy", "pandas", "scikit-learn", "hydra-core")


def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that can change a result."""
    libraries = {name: metadata.version(name) for name in LIBRARIES}
    return {"python": platform.python_version(), **libraries}


def source() -> dict[str, Any]:
    """Return the commit of a checkout, or the one that pip noted for an install from git."""
    if (CHECKOUT / ".git").exists() and shutil.which("git"):
        command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch"]
        status = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
        if lines := status.stdout.splitlines():  # the first is "# branch.oid COMMIT"
            dirty = any(not line.startswith("#") for line in lines)
            return {"source_commit": lines[0].split()[-1], "source_dirty": dirty}
    origin = json.loads(metadata.distribution("mini-tabpfn").read_text("direct_url.json") or "{}")
    commit = origin.get("vcs_info", {}).get("commit_id")
    return {"source_commit": commit, "source_dirty": False if commit else None}


def peak_memory_mb() -> float | None:
    """Return the most memory that this process has held so far, or None on Windows."""
    if sys.platform == "win32":
        return None
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 1e6, 1)
