"""Notes on how files were read, such as "Left out of a.csv: 1 row of totals (line 31)".

Readers add notes wherever they are called from. `mtp` collects them around every command and shows
them at its end, so no command has to pass them along.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

MAX_PLACES = 5  # so that a note stays one line
_notes: ContextVar[list[str]] = ContextVar("notes")


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """Yield a list that fills with the notes added inside the block."""
    token = _notes.set([])
    try:
        yield _notes.get()
    finally:
        _notes.reset(token)


def add_note(sentence: str) -> None:
    """Add a note, once only, since a command may read a file twice."""
    if sentence not in (notes := _notes.get([])):
        notes.append(sentence)


def first_few(places: Sequence[object]) -> str:
    """Join the first few places in a file, and count the rest."""
    more = f" and {len(places) - MAX_PLACES:,} more" if len(places) > MAX_PLACES else ""
    return ", ".join(map(str, places[:MAX_PLACES])) + more
