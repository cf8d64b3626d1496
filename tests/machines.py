"""The command as it runs on systems that allow less than this one."""

import shutil
import subprocess
import sys

import pytest

from support import COMMAND

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
HAS_NAMESPACES = shutil.which("unshare") and not subprocess.run([*UNSHARE, "true"]).returncode
needs_namespaces = pytest.mark.skipif(not HAS_NAMESPACES, reason="user namespaces are forbidden")


def after(setup):
    """The command, in a user namespace of the test's own in which `setup` has run."""
    return [*UNSHARE, "sh", "-ec", f'{setup}; exec "$@"', "sh", *COMMAND]


FORBID = "for kind in user mnt net; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done"
# A kernel without Landlock, as far as the command can tell: its system call is refused.
NO_LANDLOCK = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, n = ctypes.CDLL(None).prctl, ctypes.c_long
assert not prctl(38, n(1), n(0), n(0), n(0))
assert not prctl(22, n(2), struct.pack("HP", len(steps), ctypes.addressof(code)))
os.execvp(sys.argv[1], sys.argv[1:])
"""
WITHOUT_LANDLOCK = [sys.executable, "-c", NO_LANDLOCK]
MACHINES = {
    "here": ("overlay", COMMAND),
    "without-root": ("overlay", after("true")),
    "no-namespaces": ("copy", after(FORBID)),
    "no-overlay-nor-landlock": (
        "copy",
        [*WITHOUT_LANDLOCK, *after("export GRADMATRIX_ISOLATION=copy")],
    ),
    "nothing": (None, [*WITHOUT_LANDLOCK, *after(FORBID)]),
}
"""Each with the method that it ends up with."""
