"""Using several cores for NumPy's work.

BLAS starts a thread for each core, and those threads keep their cores busy while they wait. Our
matrices are too small to gain from them. So BLAS gets one thread, and we share out larger pieces.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_SETTINGS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"
_MOST_THREADS = 4  # more would mostly wait for Python's lock, and each one needs memory
_NAME = "simreal-worker"


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limits BLAS within the block, unless the environment sets its number of threads."""
    import scipy.linalg  # noqa: F401  # NumPy and SciPy each have a BLAS, which must be loaded
    from threadpoolctl import threadpool_limits

    with threadpool_limits(None if any(map(os.environ.get, _SETTINGS)) else 1, "blas"):
        yield


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The function's result for each item, in order. A call within a call starts no threads.

    The items must not depend on the number of cores, so that the results do not either.
    """
    items = list(items)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(cores or 1, len(items), _MOST_THREADS)
    if count < 2 or threading.current_thread().name.startswith(_NAME):
        return [function(item) for item in items]
    with ThreadPoolExecutor(count, _NAME) as pool:
        return list(pool.map(function, items))
