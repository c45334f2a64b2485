"""Signalling a process by a descriptor, which no later process with its id can inherit.

conda's builds of Python have no `signal.pidfd_send_signal`, so this makes the system call itself.
"""

import ctypes
import os

_PIDFD_SEND_SIGNAL = 424
"""From Linux 5.1, on x86 and ARM alike."""

_libc = ctypes.CDLL(None, use_errno=True)


def send_signal(process: int, number: int) -> None:
    """`process` is an open descriptor of its folder in /proc."""
    if _libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, process, number, 0, 0))):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
