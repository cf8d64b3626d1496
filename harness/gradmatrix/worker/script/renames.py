"""Letting `os.rename` work where only the guard stands in its way.

Without root, an overlay cannot rename a folder that was there before the run, and one disk may be
several mounts. The first Landlock lets nothing move to another folder. The kernel then answers as
it does between disks, and we copy, as `mv` would.
"""

from __future__ import annotations

import errno
import functools
import os
import pathlib
import shutil
from typing import Any


def _rename(original: Any, src: Any, dst: Any, **named: Any) -> None:
    try:
        original(src, dst, **named)
    except OSError as error:
        if error.errno != errno.EXDEV or any(named.values()):
            raise
        is_folder = os.path.isdir(src) and not os.path.islink(src)
        if os.path.lexists(dst):
            (os.rmdir if is_folder else os.unlink)(dst)
        if is_folder:
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)
        else:
            shutil.copy2(src, dst, follow_symlinks=False)
            os.unlink(src)


def install() -> None:
    # Before Python 3.11, pathlib keeps its own references to these functions.
    owners = filter(None, (os, getattr(pathlib, "_NormalAccessor", None)))
    for owner in owners:
        for name in ("rename", "replace"):
            original = getattr(owner, name)
            setattr(owner, name, functools.wraps(original)(functools.partial(_rename, original)))
