"""The files that a page of the docs tells the reader to write."""

import re
import sys
from pathlib import Path

FILE = re.compile(r"^<!-- file: (\S+) -->\n```\w+\n(.*?)^```", re.MULTILINE | re.DOTALL)


def save_files(page, folder):
    for name, text in FILE.findall((Path(__file__).parents[1] / page).read_text(encoding="utf-8")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def imported_modules():
    return [name for name in sys.modules if name.partition(".")[0] == "my_lab"]


def forget_package():
    """Be as a new process, which has not imported `my_lab`."""
    for name in imported_modules():
        del sys.modules[name]
