"""Standard output that cannot end a command. Its results are in files, and printing is a view."""

import io
import sys
from typing import Any


class ForgivingPipe(io.FileIO):
    """Drops what is written after its reader has gone, as in `mtp predict ... | head -1`."""

    def write(self, data: Any) -> int:
        """Write the bytes, or pretend to."""
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def protect_stdout() -> None:
    """Escape the letters that the output's encoding lacks, and outlive a closed pipe."""
    stream = sys.__stdout__
    if stream is None or sys.stdout is not stream:  # a caller has taken the output over
        return
    stream.reconfigure(errors="backslashreplace")
    if not stream.isatty():
        pipe = io.BufferedWriter(ForgivingPipe(stream.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)
