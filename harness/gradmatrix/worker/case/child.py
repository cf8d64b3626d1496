"""One child's life: isolate itself, call one function of a case, and write down what happened."""

from __future__ import annotations

import inspect
import json
import linecache
import os
import pickle
import random
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator
from unittest import SkipTest

import torch

from gradmatrix.worker import accelerators, devices
from gradmatrix.worker.case import (
    accuracy,
    control,
    failure,
    observe,
    preloading,
    returned,
    rounding,
)
from gradmatrix.worker.case.job import CONTROL, CPU_ONLY, EXPECTED, Record, Settings, Task
from gradmatrix.worker.case.returned import CaseError
from gradmatrix.worker.processes import limit_memory

# At import, so that forked children inherit the state: seeding torch takes 4 ms.
control.seed()

_MODULE = "gradmatrix_case"
_reporter = [0]
"""The process that writes the result. One that the variant forked may come back as well."""


def _isolate(task: Task, settings: Settings, folder: Path) -> None:
    os.chdir(folder / "work")
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder / "work")
    # torch may have fixed this shared folder when it was imported.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "work" / "inductor")
    # What Python prints is dropped, which leaves descriptor 2 to C++ and to logging.
    sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115, PTH123
    sys.argv[:] = [task.path]
    random.seed(0)  # unlike numpy's and torch's, this generator is reseeded by a fork
    # CUDA maps far more than it uses; there the controller's watch on resident memory serves.
    if task.device == "cpu":
        limit_memory(settings.memory)
        os.environ.update(accelerators.HIDING)


def _load(task: Task) -> ModuleType:
    """Run the source that the controller hashed, not whatever the file holds by now."""
    module = ModuleType("__main__" if task.script else _MODULE)
    module.__file__ = task.path
    sys.modules[module.__name__] = module
    # Last, so that a stray `copy.py` beside the file shadows nothing.
    sys.path.append(str(Path(task.path).parent))
    lines = [f"{line}\n" for line in task.source.split("\n")]
    linecache.cache[task.path] = (len(task.source), None, lines, task.path)
    exec(compile(task.source, task.path, "exec", dont_inherit=True), vars(module))
    return module


def _make_importable(task: Task, folder: Path) -> None:
    """A process that the case spawns imports the case by name, to unpickle its functions."""
    code = f"__file__ = {task.path!r}\nexec(compile({task.source!r}, __file__, 'exec'))\n"
    (folder / f"{_MODULE}.py").write_text(code, encoding="utf-8")
    sys.path.append(str(folder))


@contextmanager
def _on(device: str, folder: Path) -> Iterator[None]:
    """The time limit does not count waking a GPU."""
    if device != "cpu":
        (folder / "started").unlink()
        devices.start(device)
        (folder / "started").touch()
    yield
    devices.wait(device)


def _call(module: ModuleType, name: str, task: Task, folder: Path) -> Any:
    function = getattr(module, name, None)
    if not callable(function):
        raise CaseError("is not a function once the file has been imported")
    signature = inspect.signature(function)
    arguments = {"device": task.device} if "device" in signature.parameters else {}
    if task.device != "cpu" and not arguments and name not in (EXPECTED, "alternatives"):
        raise SkipTest(CPU_ONLY)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise CaseError(f"may take only `device`, but is {error}") from None
    with _on(arguments.get("device", "cpu"), folder):
        return function(**arguments)


def _expected(module: ModuleType, task: Task, folder: Path) -> Record:
    right = returned.reference(_call(module, EXPECTED, task, folder))
    stored = folder.parent / f"reference-{task.number}"
    if task.again:
        accuracy.require_repeat(pickle.loads(stored.read_bytes())[0], right, task.rtol)
        return {}
    others = None
    if callable(getattr(module, "alternatives", None)):
        others = list(map(returned.reference, _call(module, "alternatives", task, folder)))
    stored.write_bytes(pickle.dumps((right, others), 4))
    return {}


def _variant(module: ModuleType, task: Task, folder: Path) -> Record:
    answer = _call(module, task.function, task, folder)
    got = returned.values(answer, getattr(module, task.function))
    kit = sys.modules.get("gradmatrix.kit")
    record: Record = {"live_graphs": kit.live_graph_counts() if kit else []}
    stored = folder.parent / f"reference-{task.after}"
    if not stored.exists():
        return record
    right, others = pickle.loads(stored.read_bytes())
    compared, unsettled = accuracy.at_first_sight(got, right, task.rtol)
    if others is not None:
        record["alternative"] = any(
            accuracy.all_right(accuracy.compare(got, other, task.rtol, None)) for other in others
        )
    if task.volatile and not accuracy.all_right(compared):
        return {**record, "tensors": list(map(accuracy.without_values, compared["tensors"]))}
    if unsettled:
        (folder.parent / f"unsettled-{task.number}").write_bytes(pickle.dumps((got, right), 4))
    agrees = not unsettled and accuracy.all_right(compared)
    return {**record, **compared, "again": unsettled, "agrees": agrees}


def _settle(task: Task, settings: Settings, folder: Path) -> Record:
    got, right = pickle.loads((folder.parent / f"unsettled-{task.number}").read_bytes())
    loaded, beside = set(sys.modules), f"{Path(task.path).parent}{os.sep}"
    dtype = torch.get_default_dtype()

    def call(of_expected: bool) -> Any:
        for name in set(sys.modules) - loaded:
            file = str(getattr(sys.modules[name], "__file__", ""))
            if file.startswith(beside) and "-packages" not in file:
                del sys.modules[name]
        torch.set_default_dtype(dtype)
        control.seed()
        with torch.enable_grad():
            return _call(_load(task), EXPECTED if of_expected else task.function, task, folder)

    return rounding.settle(call, got, right, task.rtol, settings.timeout / 4)


def _load_until_exit(task: Task) -> None:
    try:
        _load(task)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise


def _script(task: Task, settings: Settings, folder: Path) -> Record:
    """It was not written for us, and may save things or send them somewhere."""
    from gradmatrix.worker.case import strays
    from gradmatrix.worker.isolation.shelter import UnguardedError, shelter

    if task.device != "cpu":
        raise SkipTest(CPU_ONLY)
    try:
        guard = shelter(folder, settings.isolation, settings.online)
    except UnguardedError as error:
        return {"outcome": "unavailable", "detail": str(error)}
    _reporter[0] = os.getpid()
    os.chdir(folder / "work")
    random.seed(0)
    try:
        with strays.awaited():
            _load_until_exit(task)
    except Exception as error:
        seen = observe.exception(error, task, folder)
        if refusal := guard.refusal(f"{seen['type']}: {seen['message']}"):
            return {"outcome": "unavailable", "detail": refusal}
        raise
    return {"detail": failure.NOTHING_COMPARED}


def run(task: Task, settings: Settings, folder: Path) -> None:
    _reporter[0] = os.getpid()
    os.ftruncate(2, 0)  # a spawned child has printed whatever importing torch prints
    _isolate(task, settings, folder)
    _make_importable(task, folder)
    observe.record_warnings(task, folder)
    imported = task.function == CONTROL or task.script
    record: Record
    try:
        control.prepare(task.device, settings.threads)
        (folder / "started").touch()
        if task.function == CONTROL:
            with _on(task.device, folder):
                record = {"environment": control.run(task.device)}
        elif task.script:
            record = _script(task, settings, folder)
        elif task.again and task.function != EXPECTED:
            record = _settle(task, settings, folder)
        else:
            module = _load(task)
            imported = True
            record = (_expected if task.function == EXPECTED else _variant)(module, task, folder)
        record.setdefault("outcome", "returned")
    except BaseException as error:
        record = failure.describe(error, task, folder, imported)
    if os.getpid() == _reporter[0]:
        record["loaded"] = preloading.loaded()
        (folder / "result").write_text(json.dumps(record), encoding="utf-8")
