"""How the files in `templates/` are loaded, whatever their format."""

from __future__ import annotations

from collections.abc import Callable

import jinja2


def environment(
    finalize: Callable[[object], object] | None = None, autoescape: bool = False
) -> jinja2.Environment:
    """Every value that a template prints passes through `finalize`."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader("gradmatrix.report"),
        autoescape=autoescape,
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
