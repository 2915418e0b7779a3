"""A pool of threads that each run torch on one core.

Torch can split one operation over several cores, but its threads then spin while they wait for
each other. That is slow when other programs need the cores, and it hangs in a forked process. So
each thread here gets whole pieces of work: a shard of tasks, a member of an ensemble, or a block
of a large table. `training.config.available_cores` says how many threads to start.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Start threads that use one core each, and hold the calling thread to one core meanwhile.

    Denormal numbers, which CPUs handle slowly, count as zero until the pool closes.
    """

    def configure_thread() -> None:  # torch keeps both settings for each thread
        torch.get_num_threads()  # or a new thread would later take the count that was set last
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

    before, was_flushing = torch.get_num_threads(), torch.tensor(1e-40).item() == 0
    configure_thread()
    pool = ThreadPoolExecutor(threads, initializer=configure_thread)
    token = _POOL.set(pool if threads > 1 else None)
    try:
        yield pool
    finally:
        _POOL.reset(token)
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
        torch.set_flush_denormal(was_flushing)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield the function's results in order, from the caller's `thread_pool` if it has one.

    A pool's own threads have none, so only the outermost call with several items is spread.
    """
    pool, inference = _POOL.get(), torch.is_inference_mode_enabled()
    if pool is None or len(items) < 2 or not inference:
        return map(function, items)
    return pool.map(torch.inference_mode()(function), items)
