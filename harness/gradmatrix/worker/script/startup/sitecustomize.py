"""Python imports this in each interpreter of a watched script. See `../children.py`."""

from __future__ import annotations

import os
import runpy
import site
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


class _AfterTorch:
    """Waits for the program's own import, so that what it sets beforehand still counts."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path, target) if name == "torch" else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            sys.meta_path.remove(self)
            # `roster.is_unsettled` looks for this.
            loading = Path(os.environ["GRADMATRIX_RUN"], f"loading-{os.getpid()}")
            loading.touch()
            try:
                load(module)
                if "gradmatrix" not in sys.modules:
                    runpy.run_path(str(_HERE.parents[1] / "boot.py"))["load_package"]()
                from gradmatrix.worker.script import children

                children.attach()
            finally:
                loading.unlink()

        spec.loader.exec_module = exec_module
        return spec


def _run_the_usual_one() -> None:
    others = [entry for entry in sys.path if Path(entry) != _HERE]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


# An editable package is only a `.pth` file, which Python does not look for on its `PYTHONPATH`.
# A folder that is not on that path goes after the environment's own packages.
for layer in filter(None, os.environ.get("GRADMATRIX_LAYERS", "").split(os.pathsep)):
    site.addsitedir(layer)
if os.environ.get("GRADMATRIX_PROCESS"):
    sys.meta_path.insert(0, _AfterTorch())
_run_the_usual_one()
