"""The process that stands between the controller and one run of a script.

It reads a `Plan`, builds the view, answers with its `Coverage`, and reads an `Order`. It has a
session of its own, so it outlives a killed controller for long enough to end the script.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from gradmatrix.runner.isolation.mirror import Mirror, mirrored
from gradmatrix.runner.isolation.unguarded import Unguarded
from gradmatrix.runner.process import started
from gradmatrix.worker import processes
from gradmatrix.worker.isolation import linux
from gradmatrix.worker.isolation.overlay import Overlay
from gradmatrix.worker.isolation.plan import COPY, NONE, OVERLAY, Changes, Coverage, Order, Plan
from gradmatrix.worker.isolation.survey import inside

ELSEWHERE = "_elsewhere"
_View = Overlay | Mirror | Unguarded
_VIEWS: dict[str, type[_View]] = {OVERLAY: Overlay, COPY: Mirror, NONE: Unguarded}


def _answer(coverage: Coverage) -> None:
    os.write(1, json.dumps(asdict(coverage)).encode() + b"\n")


def _supervise(plan: Plan, coverage: Coverage) -> None:
    """Run the order. However that ends, the script and its descendants are then dead."""
    _answer(coverage)
    if not (line := sys.stdin.buffer.readline()):
        return
    processes.adopt_orphans()
    try:
        for order in (Order(**each) for each in json.loads(line)):
            processes.kill_orphans()
            command = (order.command, order.variables, order.cwd, order.seconds)
            with started(*command, stdout=2) as script:
                while script.popen.poll() is None:
                    if processes.is_abandoned():
                        return
                    time.sleep(0.02)
                status = script.wait()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        processes.kill_orphans()
    plan.status_file.write_text(json.dumps(status))


def _inside(view: Overlay | Mirror, plan: Plan) -> None:
    """A child enters the view, which it can never leave. We stay outside, to read the changes."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        processes.end_with_parent(signal.SIGTERM)
        try:
            coverage = view.enter()
        except OSError as error:
            _answer(Coverage(failed=str(error)))
        else:
            _supervise(plan, coverage)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _keep(changes: Changes, plan: Plan, into: Path) -> None:
    cwd = plan.project[0]
    for path, content in changes.written.items():
        if inside(path, cwd):
            place = into / Path(path).relative_to(cwd)
        else:
            place = into / ELSEWHERE / mirrored(Path(), path).relative_to("copy")
        if os.path.islink(content) or os.path.isfile(content):
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(content, place, follow_symlinks=False)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    plan = Plan(**json.loads(sys.stdin.buffer.readline()))
    try:
        view = _VIEWS[plan.method](plan)
        if isinstance(view, Overlay) and view.can_own_processes:
            # The kernel ends every process in the namespace with the first, which is our child.
            linux.call("unshare", linux.NEW_PIDS)
    except OSError as error:
        _answer(Coverage(failed=str(error)))
        return
    if isinstance(view, Unguarded):
        _supervise(plan, Coverage())
    else:
        _inside(view, plan)
    if plan.status_file.exists():
        changes = view.changes()
        if plan.keep:
            _keep(changes, plan, Path(plan.keep))
        summary = replace(changes, written=dict.fromkeys(changes.written, ""))
        plan.changes_file.write_text(json.dumps(asdict(summary)))


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
