"""The rules for output files: their formats, text that a spreadsheet must not run, and drafts.

This file is free of pandas, so that `--help` stays quick. `files.write_table` applies the rules.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mini_tabpfn.errors import UserError

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
# A lone sign, or a signed number in any notation, is harmless.
FORMULA = re.compile(r"\s*(=|@|[-+](?![\d.,\s]*([eE][-+]?\d+)?%?$))|[\t\r]")


def escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run, such as "=1+1"."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def suffix_of(path: Path) -> str:
    """Return the suffix that decides an output file's format, refusing an unknown one."""
    for suffix in SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise UserError(f"cannot write {path}; give a name that ends in {', '.join(SUFFIXES)}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which becomes `path` only if the block succeeds."""
    draft = path.parent / f"{os.getpid()}.{path.stem}.part"
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave an empty file in place of both
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def copy_file(source: Path, target: Path) -> None:
    """Copy a file whole or not at all. Unlike a link, a copy survives changes to its source."""
    with replacing(target) as draft:
        shutil.copyfile(source, draft)
