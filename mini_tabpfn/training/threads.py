"""A pool of threads that each run torch on one core.

`training.config.available_cores` says how many to start. It lives there because the command line
needs it without torch.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Start threads that use one core each, and hold the calling thread to one core meanwhile.

    Denormal numbers, which CPUs handle slowly, count as zero until the pool closes.
    """

    def configure_thread() -> None:  # torch keeps both settings for each thread
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

    before = torch.get_num_threads()
    configure_thread()
    try:
        with ThreadPoolExecutor(threads, initializer=configure_thread) as pool:
            yield pool
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(False)
