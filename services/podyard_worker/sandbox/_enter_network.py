"""A program that sends back new sockets from a job's network: NAMESPACE_FD REPLY_FD FAMILY.

Only a process with one thread may enter a user namespace, so the worker cannot do this itself.
"""

import ctypes
import fcntl
import os
import socket
import sys

_NS_GET_USERNS = 0xB701
_AT_ONCE = 8


def main(network: int, reply: int, family: int) -> None:
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            sys.exit(f"setns: {os.strerror(ctypes.get_errno())}")
    made = [socket.socket(family) for _ in range(_AT_ONCE)]
    socket.send_fds(socket.socket(fileno=reply), [b"."], [each.fileno() for each in made])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
