"""Progress bars, which say what is being done during a long wait."""

import logging
import math
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

_DELAY = 2.0  # in seconds, before a bar appears
_PAUSE_IN_TERMINAL, _PAUSE_IN_FILE = 0.25, 30.0  # the most seconds between two drawings


def progress(
    iterable: Iterable[Any] | None = None, *, doing: str, total: int | None = None, unit: str = "it"
) -> tqdm:
    """A bar that appears after two seconds, and disappears at the end.

    Loop over it, or use it in a `with` block and call its `update`. The remaining time comes from
    the mean speed so far. Without an iterable or a total, it shows only the time that has passed.
    A process that logs no warnings, such as any but the first of several hosts, shows no bar.
    """
    bar = _Bar(
        iterable,
        doing,
        total,
        leave=False,
        disable=not logging.getLogger(__name__).isEnabledFor(logging.WARNING),
        unit=unit,
        unit_scale=unit == "B",
        dynamic_ncols=True,
        smoothing=0,
        delay=_DELAY,
        mininterval=math.inf,  # only `_draw` draws it
        bar_format="{desc}: {elapsed}" if iterable is None and total is None else None,
    )
    pause = _PAUSE_IN_TERMINAL if sys.stderr.isatty() else _PAUSE_IN_FILE
    threading.Thread(target=_draw, args=(weakref.ref(bar), pause), daemon=True).start()
    return bar


class _Bar(tqdm):
    """A bar that another thread can draw. tqdm alone stays silent until the first step ends."""

    monitor_interval = 0

    def __iter__(self) -> Iterator[Any]:
        with self:
            for item in self.iterable:
                yield item
                self.update()

    def close(self) -> None:
        with self.get_lock():
            super().close()


def _draw(reference: "weakref.ref[_Bar]", longest: float) -> None:
    """Draws the bar until it is closed or no longer used. The pauses grow up to `longest`."""
    time.sleep(pause := _DELAY)
    while True:
        with _Bar.get_lock():
            if (bar := reference()) is None or bar.disable:
                return
            bar.last_print_t = time.time()  # `close` erases only a bar that was drawn
            bar.refresh()
            del bar
        time.sleep(pause := min(1.5 * pause, longest))
