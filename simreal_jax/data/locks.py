"""Locks between processes. The system releases a lock however its process ends.

The library filelock does not suit us. On a file system without locks it either fails, or takes the
file itself for the lock, and then waits for ever on a file that an earlier run has left.
"""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# What some Lustre, NFS and Cray mounts answer. The last is the kernel's own ENOTSUPP.
_UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524


@contextmanager
def lock(path: Path, wait: bool = True) -> Iterator[bool]:
    """Locks the file, and yields False if its file system has no locks.

    Without `wait`, it raises `BlockingIOError` if another process has the lock.
    """
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_locked = True
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            is_locked = False
        yield is_locked
