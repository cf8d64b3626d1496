"""The checks. Each is the module that is named after its line in `findings.Kind`."""

from __future__ import annotations

from importlib import import_module

from gradmatrix.worker.diagnose.check import Check
from gradmatrix.worker.diagnose.findings import Kind


def _class_of(kind: Kind) -> type[Check]:
    module = import_module(f"{__name__}.{kind.value.replace('-', '_')}")
    classes = (each for each in vars(module).values() if isinstance(each, type))
    (found,) = (c for c in classes if issubclass(c, Check) and c.__module__ == module.__name__)
    found.kind = kind
    return found


CHECKS = {kind: _class_of(kind) for kind in Kind}
