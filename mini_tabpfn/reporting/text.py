"""Tables and lines for the terminal. Nothing printed here is read as markup or a control code."""

import math
import re

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

CONTROL_CODES = re.compile(r"[\x00-\x1f\x7f-\x9f]")
UNWRAPPED_WIDTH = 10_000
MAX_LETTERS = 30  # of a label in a plot, so that it leaves room for the plot


def as_text(value: object) -> str:
    """Write any cell as one line: about four digits of a float, and nothing if it is missing."""
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        return f"{value:.0f}" if 1e4 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    return CONTROL_CODES.sub(" ", str(value))


def shorten(name: object) -> str:
    """Write a name as the label of a plot, with an ellipsis if it is too long."""
    text = as_text(name)
    return text if len(text) <= MAX_LETTERS else f"{text[: MAX_LETTERS - 1]}…"


def is_numeric(column: pd.Series) -> bool:
    """Whether a column holds only numbers, and so is set flush right."""
    return all(isinstance(cell, int | float | np.number) for cell in column.dropna())


def show_table(frame: pd.DataFrame, title: str | None = None) -> None:
    """Print a frame without its index. In a pipe or a log, a row is never wrapped."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, column in frame.items():
        header = Text(as_text(name))
        table.add_column(header, justify="right" if is_numeric(column) else "left", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(as_text(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = UNWRAPPED_WIDTH
    if title:
        console.print(Text(f"\n{as_text(title)}", style="bold"))
    console.print(table)


def say(line: str) -> None:
    """Print one line that may hold a user's text."""
    print(as_text(line), flush=True)
