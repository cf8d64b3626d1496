"""Filters on the system calls of this thread, and of all that it starts from now on."""

from __future__ import annotations

import ctypes
import platform
import struct
from typing import Mapping, NamedTuple

from gradmatrix.worker.isolation import linux

ASK_THE_LISTENER = 0x7FC00000
_ALLOW, _FAIL = 0x7FFF0000, 0x50000
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_SET_FILTER, _WITH_LISTENER = 1, 8
_NUMBERS = {
    "x86_64": "open=2 connect=42 sendto=44 sendmsg=46 bind=49 truncate=76 openat=257 sendmmsg=307"
    " seccomp=317 io_uring_setup=425 openat2=437",
    "aarch64": "truncate=45 openat=56 bind=200 connect=203 sendto=206 sendmsg=211 sendmmsg=269"
    " seccomp=277 io_uring_setup=425 openat2=437",
}


class Rule(NamedTuple):
    """What becomes of one system call: always, or only for some values of one argument."""

    action: int
    argument: int | None = None
    mask: int = 0xFFFFFFFF
    value: int = 0
    if_equal: bool = True
    """Whether the action is taken when the masked argument equals `value`, or when it does not."""


def failure(code: int) -> int:
    return _FAIL | code


def numbers() -> dict[str, int]:
    if platform.machine() not in _NUMBERS:
        raise OSError(f"system calls cannot be filtered on {platform.machine()}")
    pairs = (each.split("=") for each in _NUMBERS[platform.machine()].split())
    return {name: int(number) for name, number in pairs}


def install(rules: Mapping[str, Rule]) -> int:
    """Gives the listener's descriptor, if a rule asks one."""
    known, steps = numbers(), [(_LOAD, 0, 0, 0)]
    for name, rule in rules.items():
        body = [(_RETURN, 0, 0, rule.action)]
        if rule.argument is not None:
            test = (_IF_EQUAL, not rule.if_equal, rule.if_equal, rule.value)
            argument = [(_LOAD, 0, 0, 16 + 8 * rule.argument), (_AND, 0, 0, rule.mask)]
            body = [*argument, test, *body, (_RETURN, 0, 0, _ALLOW)]
        if name in known:
            steps += [(_IF_EQUAL, 0, len(body), known[name]), *body]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    listens = any(rule.action == ASK_THE_LISTENER for rule in rules.values())
    linux.give_up_new_privileges()
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return linux.system_call(
        "seccomp", known["seccomp"], _SET_FILTER, _WITH_LISTENER * listens, program
    )
