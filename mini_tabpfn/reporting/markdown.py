"""Builds a run folder's report.md. All text is escaped, so no caller has to remember to."""

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from mini_tabpfn.reporting.plots import GREY, panels
from mini_tabpfn.reporting.text import as_text, is_numeric, say, shorten, show_table

# An underscore within a word is not markup, and keys such as n_tasks read better without a slash.
MARKUP = re.compile(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])")
CAUSAL_NOTE = (
    "The prior's synthetic causal models are an inductive bias. A good score on them is no "
    "evidence that the network identifies causes."
)


def escape(value: object) -> str:
    """Return a value as text that Markdown shows as it is."""
    return MARKUP.sub(r"\\\g<0>", as_text(value))


def markdown_table(frame: pd.DataFrame) -> str:
    """Write a frame without its index, with numbers flush right."""
    rules = ["--:" if is_numeric(column) else "---" for _, column in frame.items()]
    rows = [map(escape, row) for row in frame.itertuples(index=False)]
    lines = [map(escape, frame.columns), rules, *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


class Report:
    """The report.md of a run folder. Add blocks in reading order, then `save`.

    Each figure is a PNG, with a copy for each suffix in `copies`.
    """

    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.copies = folder, [".svg", ".pdf"]
        self.blocks = [f"# {escape(title)}"]

    def heading(self, title: str) -> None:
        """Start a section."""
        self.blocks.append(f"## {escape(title)}")

    def text(self, paragraph: str) -> None:
        """Add a paragraph."""
        self.blocks.append(escape(paragraph))

    def bullets(self, lines: Iterable[str]) -> None:
        """Add a list."""
        self.blocks.append("\n".join(f"- {escape(line)}" for line in lines))

    def table(self, frame: pd.DataFrame, title: str | None = None, show: bool = False) -> None:
        """Add a frame without its index. With `show`, print it in the terminal as well."""
        if title:
            self.blocks.append(f"### {escape(title)}")
        self.blocks.append(markdown_table(frame))
        if show:
            show_table(frame, title)

    def plot(
        self, name: str, count: int = 1, columns: int = 3, size: tuple[float, float] = (4.2, 3.2)
    ) -> AbstractContextManager[list[Axes]]:
        """Add NAME.png, drawn in the block: `with report.plot("loss") as (axes,): ...`."""
        self.blocks.append(f"![{name}]({name}.png)")
        return panels(self.folder / f"{name}.png", count, columns, size, self.copies)

    def bar_chart(self, name: str, values: pd.Series, title: str) -> None:
        """Add NAME.png, with a labelled bar for each value, from the top down."""
        with self.plot(name, size=(5.5, 1.2 + 0.22 * len(values))) as (axes,):
            bars = axes.barh(range(len(values)), values, tick_label=values.index.map(shorten))
            axes.bar_label(bars, values.map(as_text), padding=3)
            axes.set(title=title, xticks=[], xmargin=0.3, ylim=(len(values) - 0.5, -0.5))
            axes.axvline(0, color=GREY, linewidth=0.8)
            axes.spines["bottom"].set_visible(False)
            axes.grid(False)

    def save(self) -> None:
        """Write report.md."""
        _write(self.folder, "w", self.blocks)


def add_file_notes(folder: Path, notes: Sequence[str]) -> None:
    """Print the notes on how a command's files were read, and end its report.md with them."""
    for note in notes:
        say(note)
    _write(folder, "a", ["\n## Files", "\n".join(f"- {escape(note)}" for note in notes)])


def _write(folder: Path, mode: str, blocks: Sequence[str]) -> None:
    # Under an ASCII locale, Python holds the other letters of a path as surrogates.
    with (folder / "report.md").open(mode, encoding="utf-8", errors="surrogateescape") as file:
        file.write("\n\n".join(blocks) + "\n")
