"""The SHA-256 of files, by which runs record what they read."""

import hashlib
from functools import lru_cache
from pathlib import Path


def sha256(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached_sha256(path: Path) -> str:
    """Return the same, but read the file again only if it has been written since."""
    status = path.stat()
    return _stamped_sha256(path, (status.st_mtime_ns, status.st_ctime_ns, status.st_size))


@lru_cache
def _stamped_sha256(path: Path, stamp: tuple[int, ...]) -> str:
    return sha256(path)
