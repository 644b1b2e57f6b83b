"""Ctrl-C and SIGTERM as requests, which the loop answers between two updates.

At any other time there is nothing to save, so they end the process at once.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils

from simreal_jax.parallel import hosts


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], bool]]:
    """Yields a function to call after every step, which says whether to save and stop.

    The first signal asks to stop. A second one acts as it normally would. Among several processes
    JAX itself takes SIGTERM, and has them all stop at the same step.
    """
    requested, alone = threading.Event(), jax.process_count() == 1
    signals = (signal.SIGINT, signal.SIGTERM) if alone else (signal.SIGINT,)
    is_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in signals if is_main}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        requested.set()
        restore()
        if not alone:
            os.kill(os.getpid(), signal.SIGTERM)

    for number in usual:
        signal.signal(number, request)
    try:
        if alone:
            yield lambda _: requested.is_set()
        else:
            with hosts.sigterm_for_jax():
                yield multihost_utils.reached_preemption_sync_point
    finally:
        restore()
    if requested.is_set():  # it came while the last step was being saved
        raise KeyboardInterrupt
