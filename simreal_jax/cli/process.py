"""Settings for the whole process, which only a program's entry point may make."""

import atexit
import gc
import os
import platform
import sys
from importlib.util import find_spec

_HUGE_PAGES = "glibc.malloc.hugetlb"
_EFFORT = "--xla_backend_optimization_level"


def set_up_process() -> None:
    """Call it before the program reads or writes anything, and before it imports NumPy."""
    _use_huge_pages()
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # or each idle thread spins for 0.1 s
    gc.set_threshold(100_000)  # with the default of 700, collecting takes a tenth of the imports
    atexit.register(gc.freeze)  # so that Python does not search all objects for garbage as it ends
    has_only_a_cpu = not any(map(find_spec, ("jax_plugins", "libtpu")))
    if has_only_a_cpu and _EFFORT not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {_EFFORT}=1".strip()  # more effort gains no speed


def _use_huge_pages() -> None:
    """Starts this program again from its first line, unless the setting is already made.

    XLA allocates its scratch memory again in every update, and Linux then provides it 4 kB at a
    time. glibc can ask for pages of 2 MB, but it reads that setting only as a process starts.
    """
    tunables, arguments = os.environ.get("GLIBC_TUNABLES", ""), sys.argv[1:]
    # Under `runpy`, the process may be another program, which must not start again.
    own_process = arguments and sys.orig_argv[-len(arguments) :] == arguments
    if own_process and _HUGE_PAGES not in tunables and platform.libc_ver()[0] == "glibc":
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
