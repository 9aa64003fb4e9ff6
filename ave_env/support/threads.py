"""Thread pools that survive a fork, and the compiler of the kernels that run on them.

The kernels release the GIL and run here rather than under Numba's own threading layers, which either
abort after a fork or start a second OpenMP runtime that spins against torch's.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any


@cache
def thread_count() -> int:
    """The cores that this process may use, up to 16, or OMP_NUM_THREADS where that is set."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, int(wanted))
    return min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@cache
def pool(job: str) -> ThreadPoolExecutor:
    """One pool for each job, so that a step never queues behind decoding."""
    return ThreadPoolExecutor(thread_count(), thread_name_prefix=f"ave-{job}")


@cache
def named_lock(job: str) -> threading.RLock:
    """One for each job. A forked process gets new ones, as the thread that held one was left behind."""
    return threading.RLock()


def in_parallel(work: Callable[[int, int], None], count: int, least: int) -> None:
    """Call `work(start, stop)` over range(count), giving no thread fewer than `least` items."""
    parts = max(1, min(thread_count(), count // least))
    own, *others = pairwise(count * part // parts for part in range(parts + 1))
    futures = [pool("kernel").submit(work, *span) for span in others]
    work(*own)
    for future in futures:
        future.result()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
    os.register_at_fork(after_in_child=named_lock.cache_clear)


def compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    from numba import njit

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        except RuntimeError:  # Neither the install nor the home folder can be written, so compile in each process.
            return njit(nogil=True, error_model="numpy", **options)(function)

    return compiled
