"""Stop a sweep on joblib's processes in such a way that every job saves first.

joblib kills all its processes as soon as one dies, or the command itself is interrupted. So the
command only passes a signal on and waits, and a process outlives the job that was interrupted. A
file tells the jobs that are still queued not to start.
"""

import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mini_tabpfn.training.signals import STOP_SIGNALS


@contextmanager
def stopping_together() -> Iterator[Path]:
    """Pass Ctrl-C and SIGTERM on to the jobs, and raise `KeyboardInterrupt` after the block.

    A second Ctrl-C is final. The block gets the file to hand to `run_until_stopped`.
    """

    def stop(number: int, frame: object) -> None:
        stop_file.touch()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for process in multiprocessing.active_children():
            process.terminate()

    with TemporaryDirectory() as folder:
        stop_file = Path(folder) / "stop"
        before = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
        try:
            yield stop_file
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            if stop_file.exists():
                raise KeyboardInterrupt("interrupted; go on with the same command and --finish")


def run_until_stopped(job: Callable[[], None], stop_file: Path) -> None:
    """Run a job in one of joblib's processes, which ignores signals between jobs."""
    try:
        _handle_stop_signals(signal.default_int_handler)
        if not stop_file.exists():
            job()
    except KeyboardInterrupt:
        stop_file.touch()
    finally:
        _handle_stop_signals(signal.SIG_IGN)


def _handle_stop_signals(handler: Any) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)
