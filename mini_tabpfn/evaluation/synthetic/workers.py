"""Spread the scoring of networks over the cores.

On a small task, a network spends most of its time in Python, so threads would only queue for the
interpreter's lock. On Linux the workers are therefore forked processes, which need no time to start
and inherit the networks and the tasks. They run torch on one core, which is safe after a fork.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from operator import call
from typing import Any, TypeVar

from mini_tabpfn.models.threads import thread_pool
from mini_tabpfn.training.config import available_cores
from mini_tabpfn.training.signals import REQUEUE_SIGNALS

Result = TypeVar("Result")

# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, by their numbers. With these sizes it reuses the
# memory of large tensors. Taking each anew from the system costs up to a third of a worker's time.
MALLOC_OPTIONS = {-1: 2**30, -3: 2**25}

_inherited_jobs: list[Callable[[], Any]] = []  # filled in a worker process only


@contextmanager
def running(jobs: Sequence[Callable[[], Result]]) -> Iterator[Iterator[Result]]:
    """Start the jobs, and give their results in order. The caller may do other work meanwhile."""
    workers = min(available_cores(), len(jobs))
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    with thread_pool(workers) as threads:  # which also holds a fork of this thread to one core
        if workers == 1 or not can_fork:
            yield threads.map(call, jobs)
            return
        fork = multiprocessing.get_context("fork")
        processes = ProcessPoolExecutor(workers, fork, _start_worker, (jobs,))
        try:
            yield processes.map(_run_job, range(len(jobs)))
        finally:
            processes.shutdown(cancel_futures=True)


def _start_worker(jobs: Sequence[Callable[[], Any]]) -> None:
    """Keep the jobs, leave the answer to a signal to the parent, and never outlive it."""
    _inherited_jobs.extend(jobs)
    for number in (signal.SIGINT, *REQUEUE_SIGNALS):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the pool ends its workers with it
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, size in MALLOC_OPTIONS.items():
            mallopt(option, size)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_job(number: int) -> Any:
    return _inherited_jobs[number]()
