"""Ctrl-C and SIGTERM as requests, which the loop answers between two updates."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from jax.experimental import multihost_utils

# Whether to stop after this step. Call it after every step.
Stop = Callable[[int], bool]


@contextmanager
def stop_requests() -> Iterator[Stop]:
    """The first signal asks to stop. A second one acts as it normally would.

    Among several processes JAX itself takes SIGTERM, and has them all stop at the same step.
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
        yield (
            (lambda _: requested.is_set())
            if alone
            else multihost_utils.reached_preemption_sync_point
        )
    finally:
        restore()
