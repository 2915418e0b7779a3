"""A pool of threads that each run torch on one core.

Torch can split one operation over several cores, but its threads then spin while they wait for
each other. That is slow when other programs need the cores, and it hangs in a forked process. So
each thread here gets whole pieces of work: a shard of tasks, a member of an ensemble, or a block
of a large table. `training.config.available_cores` says how many threads to start.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


class _Usage:
    """Torch gives a new thread the count that was set last, which is 1 while any pool is open."""

    lock = threading.Lock()
    open_pools = 0
    count_before = 1  # what torch's count was before the first of them opened
    this_thread = threading.local()  # its `is_held` says that we hold it to one core


def _hold_to_one_core() -> None:
    torch.get_num_threads()  # a thread's first call would overwrite what is set here
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    _Usage.this_thread.is_held = True


@contextmanager
def thread_pool(threads: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """Start threads that use one core each, and hold the calling thread to one core meanwhile.

    By default there are as many as torch would use. Denormal numbers, which CPUs handle slowly,
    count as zero until the pool closes.
    """
    was_held = getattr(_Usage.this_thread, "is_held", False)
    with _Usage.lock:
        if _Usage.open_pools == 0:
            _Usage.count_before = torch.get_num_threads()
        _Usage.open_pools += 1
        before = 1 if was_held else _Usage.count_before
        _hold_to_one_core()
    pool = ThreadPoolExecutor(threads or before, initializer=_hold_to_one_core)
    token = _POOL.set(pool if (threads or before) > 1 else _POOL.get())
    try:
        yield pool
    finally:
        _POOL.reset(token)
        pool.shutdown(cancel_futures=True)
        with _Usage.lock:
            _Usage.open_pools -= 1
            torch.set_num_threads(before)
        torch.set_flush_denormal(was_held)
        _Usage.this_thread.is_held = was_held


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield the function's results in order, from the caller's `thread_pool` if it has one.

    A pool's own threads have none, so only the outermost call with several items is spread.
    """
    pool, inference = _POOL.get(), torch.is_inference_mode_enabled()
    if pool is None or len(items) < 2 or not inference:
        return map(function, items)
    return pool.map(torch.inference_mode()(function), items)
