"""Entry point, run by path: `boot.py FOLDER` runs the script that FOLDER/job.json names."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    runpy.run_path(str(here.parent / "worker" / "boot.py"))["load_package"]()
    import torch  # noqa: F401  (its own failure is not one of those below)

    from gradmatrix.inside.job import LACKING

    try:
        from gradmatrix.inside import script

        script.main(Path(sys.argv[1]))
    except (AttributeError, ImportError) as error:
        # The script's own errors never come here: this is our setting up.
        if not isinstance(error, ImportError) or (error.name or "").startswith("torch"):
            Path(sys.argv[1], LACKING).write_text(str(error), encoding="utf-8")
        else:
            raise
