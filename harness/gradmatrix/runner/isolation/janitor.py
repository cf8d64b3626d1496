"""Run by path: `janitor.py FOLDER...` removes the folders once its own input closes.

The controller holds that input, so the folders go even if the controller is killed.
"""

from __future__ import annotations

import os
import shutil
import sys
import time
from contextlib import suppress


def _unlock(folder: str) -> None:
    """An overlay leaves folders with no permissions. No link is followed: it may be the user's."""
    with suppress(OSError):
        os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            status = os.lstat(entry)
            if entry.is_symlink() or bool(getattr(status, "st_reparse_tag", False)):
                continue
            if entry.is_dir():
                _unlock(entry.path)
            elif sys.platform == "win32" and status.st_nlink == 1:
                os.chmod(entry, 0o600)


def remove(folder: str) -> None:
    """A keeper that is on its way out may still be writing there, hence the tries."""
    for _ in range(100):
        _unlock(folder)
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.lexists(folder):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    # As no one's child, it also outlives a kill of the controller's whole tree.
    if sys.platform != "win32" and os.fork():
        os._exit(0)
    sys.stdin.buffer.read()
    for path in sys.argv[1:]:
        remove(path)
