"""Where no network namespace is allowed, as in a container: deciding on each connection.

The kernel holds every system call that names an address, until a thread here has looked at it. Only
a socket that the script's own processes have bound may be reached.
"""

from __future__ import annotations

import errno
import os
import queue
import re
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import Iterator, Sequence

from gradmatrix.worker.isolation import linux, seccomp

_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_HELD_CALL, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_LONGEST_ADDRESS = 128
_LISTENING = "0A"


def _memory(pid: int, address: int, size: int) -> bytes:
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _destination(call: str, pid: int, arguments: Sequence[int]) -> bytes:
    """Empty for a message on a socket that is connected already."""
    if call == "connect":
        address, size = arguments[1:3]
    elif call == "sendto":
        address, size = arguments[4:6]
    else:
        address, size = struct.unpack("PI", _memory(pid, arguments[1], 12))
    return _memory(pid, address, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)) if address else b""


def _is_this_machine(family: int, address: bytes) -> bool:
    host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
    with suppress(OSError), socket.socket(family) as trial:
        trial.bind((host, 0))
        return True
    return False


def _listening_on(port: int) -> Iterator[int]:
    """The inodes of the sockets that would take what is sent there."""
    for table in ("tcp", "tcp6", "udp", "udp6"):
        path = Path("/proc/net", table)
        for row in map(str.split, path.read_text().splitlines()[1:] if path.exists() else ()):
            if int(row[1].rpartition(":")[2], 16) == port and (
                "udp" in table or row[3] == _LISTENING
            ):
                yield int(row[9])


def _refusal(address: bytes, own: set[int]) -> int:
    """The error that the call is to fail with, or 0."""
    family = struct.unpack_from("H", address)[0] if len(address) > 1 else socket.AF_UNSPEC
    if family in (socket.AF_UNSPEC, socket.AF_NETLINK):
        return 0
    if family == socket.AF_UNIX:
        raw = address[2:]
        name = os.fsdecode(raw.replace(b"\0", b"@") if raw[:1] == b"\0" else raw.split(b"\0")[0])
        ours = any(each == name and inode in own for each, inode in linux.unix_sockets())
        return 0 if ours or linux.is_system_socket(name) else errno.ECONNREFUSED
    if family not in (socket.AF_INET, socket.AF_INET6) or not _is_this_machine(family, address):
        return errno.ENETUNREACH
    listening = set(_listening_on(struct.unpack_from("!H", address, 2)[0]))
    return 0 if listening and listening <= own else errno.ECONNREFUSED


def _serve(listeners: queue.SimpleQueue[int | None]) -> None:
    import fcntl

    listener = listeners.get()
    names = {} if listener is None else {n: name for name, n in seccomp.numbers().items()}
    own: set[int] = set()
    while listener is not None:
        # Either call fails if the process that asked has been killed or interrupted since.
        with suppress(FileNotFoundError, InterruptedError):
            held = bytearray(_HELD_CALL.size)
            fcntl.ioctl(listener, _RECEIVE, held)
            ticket, pid, _, number, _, _, *arguments = _HELD_CALL.unpack(held)
            try:
                if names[number] == "bind":
                    own.add(os.stat(f"/proc/{pid}/fd/{arguments[0] & 0xFFFFFFFF}").st_ino)
                    error = 0
                else:
                    error = _refusal(_destination(names[number], pid, arguments), own)
            except (OSError, ValueError, OverflowError, struct.error):
                error = errno.ECONNREFUSED
            answer = bytearray(_ANSWER.pack(ticket, 0, -error, 0 if error else _GO_ON))
            fcntl.ioctl(listener, _SEND, answer)


def close() -> None:
    """Raises OSError if the kernel does not offer this."""
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (5, 5):
        raise OSError("before Linux 5.5, a call that was held cannot be let through")
    # Started first, since a thread has the filters of the one that started it.
    listeners: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    threading.Thread(target=_serve, args=(listeners,), daemon=True).start()
    ask, listener = seccomp.ASK_THE_LISTENER, None
    rules = dict.fromkeys(("bind", "connect", "sendmsg", "sendmmsg"), seccomp.Rule(ask))
    rules["sendto"] = seccomp.Rule(ask, argument=5, value=0, if_equal=False)
    # It would make connections without these calls.
    rules["io_uring_setup"] = seccomp.Rule(seccomp.failure(errno.ENOSYS))
    try:
        listener = seccomp.install(rules)
    finally:
        listeners.put(listener)
