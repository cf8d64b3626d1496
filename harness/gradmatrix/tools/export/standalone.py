"""The runner at the foot of an exported script.

It is never imported: `export` copies `main`, and all that `main` uses, out of the source files.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import os
import pickle
import platform
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
import warnings
from contextlib import suppress
from importlib import metadata
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import SkipTest

import torch

from gradmatrix.observation import Outcome
from gradmatrix.verdict import Kind, Rules, Verdict, judge
from gradmatrix.worker.case.accuracy import (
    all_right,
    at_first_sight,
    compare,
    is_right,
    require_repeat,
)
from gradmatrix.worker.case.control import prepare, seed
from gradmatrix.worker.case.failure import meaning
from gradmatrix.worker.case.job import CPU_ONLY, Record
from gradmatrix.worker.case.noise import OF_THE_MACHINE, PRINTED_WARNING
from gradmatrix.worker.case.returned import CaseError, reference, values
from gradmatrix.worker.case.rounding import settle
from gradmatrix.worker.devices import DeviceError
from gradmatrix.worker.processes import death


class Observation(SimpleNamespace):
    """As much of gradmatrix's own as `judge` reads."""


class Warned(SimpleNamespace):
    """The same for a warning."""


def version(package: str) -> tuple[int, ...]:
    """Empty if it is not installed. A nightly of 2.4 counts as 2.4."""
    with suppress(metadata.PackageNotFoundError):
        text = torch.__version__ if package == "torch" else metadata.version(package)
        return (*map(int, re.findall(r"\d+(?:\.\d+)*", text)[0].split(".")), 0, 0)[:3]
    return ()


def call(name: str, device: str, functions: Record) -> Any:
    function = functions[name]
    if "device" in signature(function).parameters:
        return function(device=device)
    if device != "cpu" and name not in ("expected", "alternatives"):
        raise SkipTest(CPU_ONLY)
    return function()


def answers(name: str, device: str, folder: Path, case: Record) -> list[Any]:
    """A variant's one answer; or the right answer, then the other valid ones; or, given an
    answer that rounding may explain, its comparison."""

    def afresh(of_expected: bool) -> Any:
        seed()
        functions = runpy.run_path(__file__) if case["runs_on_import"] else globals()
        return call("expected" if of_expected else name, device, functions)

    if (folder / "unsettled").exists():
        got, right, seconds = pickle.loads((folder / "unsettled").read_bytes())
        return [settle(afresh, got, right, case["rtol"], seconds)]
    if name != "expected":
        return [values(call(name, device, globals()), globals()[name])]
    found = [call(name, device, globals())]
    if callable(globals().get("alternatives")):
        found += call("alternatives", device, globals())
    return list(map(reference, found))


def child(name: str, device: str, folder: Path, case: Record) -> NoReturn:
    me, warned = os.getpid(), []
    with suppress(AttributeError, OSError):
        os.setsid()
    os.chdir(folder)
    tempfile.tempdir = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # Old releases print the warnings of a backward pass from C++, out of Python's sight.
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
    sys.stdout = sys.stderr = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115

    def note(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if not any("importlib._bootstrap" in f.filename for f in traceback.extract_stack()):
            warned.append(f"{category.__name__}: {message}")

    warnings.simplefilter("always")
    warnings.simplefilter("ignore", ResourceWarning)
    warnings.showwarning = note
    prepare(device, threads=1)
    if not case["runs_on_import"]:
        seed()
    seen: Record = {"outcome": "returned"}
    try:
        if device != "cpu" and not torch.cuda.is_available():
            raise DeviceError("this torch finds no GPU")
        seen.update(answers=answers(name, device, folder, case), live_graphs=case["live_graphs"]())
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if frame.filename == frames[0].filename][-1]
        raised = {"text": f"{type(error).__name__}: {error}", "line": last.lineno, "at": last.line}
        seen = meaning(error, str(error), name) or {"outcome": "raised", "exception": raised}
    if os.getpid() == me:
        (folder / "result").write_bytes(pickle.dumps({**seen, "warnings": warned}))
    os._exit(0)


def isolated(name: str, options: argparse.Namespace, case: Record, *unsettled: Any) -> Record:
    """Call one function in a process of its own, so that a crash ends only that process."""
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        if unsettled:
            (folder / "unsettled").write_bytes(pickle.dumps((*unsettled, options.timeout / 4)))
        process: Any
        if options.spawn or case["runs_on_import"] or sys.platform != "linux":
            command = [sys.executable, __file__, name, "--device", options.device, "--in", place]
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
            status, wait = process.poll, process.wait
        else:
            arguments = (name, options.device, folder, case)
            process = multiprocessing.get_context("fork").Process(target=child, args=arguments)
            process.start()
            status, wait = lambda: process.exitcode, process.join
        deadline = time.monotonic() + options.timeout
        try:
            while (code := status()) is None and time.monotonic() < deadline:
                time.sleep(0.01)
        except KeyboardInterrupt:
            sys.exit(130)
        finally:
            with suppress(AttributeError, OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            wait()
        if code is None:
            return {"outcome": "timed-out", "detail": f"still running after {options.timeout:g} s"}
        if not (folder / "result").exists():
            return {"outcome": "died", "detail": death(code)}
        seen: Record = pickle.loads((folder / "result").read_bytes())
        printed = PRINTED_WARNING.findall((folder / "stderr").read_text("utf-8", "replace"))
        seen["warnings"] += [f"stderr: {line}" for line in printed]
        return seen


def repeated(options: argparse.Namespace, case: Record) -> Record:
    """What `expected` gives, provided that it gives it twice, as a published case is known to."""
    first = isolated("expected", options, case)
    second = first if case["repeats"] else isolated("expected", options, case)
    try:
        if "answers" in first and "answers" in second:
            require_repeat(first["answers"][0], second["answers"][0], case["rtol"])
    except CaseError as error:
        return {"outcome": "faulty", "detail": f"`expected` {error}"}
    return second if "answers" in first else first


def checked(name: str, truth: Record, options: argparse.Namespace, case: Record) -> Record:
    """What became of a variant, with its answer set beside the right one."""
    seen = isolated(name, options, case)
    if "answers" not in truth:
        return {**seen, "reference": truth}
    if "answers" not in seen:
        return seen
    (got,), (right, *valid) = seen["answers"], truth["answers"]
    try:
        compared, unsettled = at_first_sight(got, right, case["rtol"])
        others = [all_right(compare(got, each, case["rtol"], None)) for each in valid]
    except CaseError as error:
        return {"outcome": "faulty", "detail": f"`{name}` {error}"}
    if unsettled:
        (compared,) = isolated(name, options, case, got, right).get("answers", [compared])
    return {**seen, **compared, "alternative": any(others) if others else None}


def observation(seen: Record) -> Any:
    return Observation(
        outcome=Outcome(seen["outcome"]),
        detail=seen.get("detail", ""),
        exception=SimpleNamespace(**seen["exception"]) if "exception" in seen else None,
        warnings=[
            Warned(text=text, noise=bool(OF_THE_MACHINE.search(text)))
            for text in dict.fromkeys(seen.get("warnings", ()))
        ],
        tensors=[
            SimpleNamespace(**{"fault": None, "error": None, "right": is_right(each), **each})
            for each in seen.get("tensors", ())
        ],
        alternative=seen.get("alternative"),
        live_graphs=seen.get("live_graphs", ()),
        reference=observation(seen["reference"]) if "reference" in seen else None,
    )


def told(seen: Any, case: Record) -> tuple[str, list[str]]:
    """The verdict, and the evidence for it."""
    said = judge(seen, Rules(Kind(case["kind"]), case["raises"], case["warns"]))
    evidence = [said.reason] if said.reason else []
    evidence += [seen.warnings[n].text for n in said.relevant[:2]]
    if raised := seen.exception:
        evidence += [raised.text, f"line {raised.line}: {raised.at}"]
    for t in [tensor for tensor in seen.tensors if not tensor.right][:3]:
        error = "" if t.error is None else f" (relative error {t.error:.3g})"
        evidence.append(f"{t.name}: got {t.got or None}, expected {t.expected or None}{error}")
    if said.verdict is Verdict.LEAKS:
        evidence.append(f"graphs alive at each step: {seen.live_graphs}")
    return str(said.verdict), evidence


def main(case: Record, arguments: list[str] | None) -> None:
    parser = argparse.ArgumentParser(description="Run each variant and print its verdict.")
    parser.add_argument("variants", nargs="*", help=", ".join(case["variants"]))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--timeout", type=float, default=120, help="seconds per variant")
    parser.add_argument("--spawn", action="store_true", help="start a new interpreter for each")
    parser.add_argument("--in", dest="folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.folder:
        child(options.variants[0], options.device, options.folder, case)
    for name in options.variants:
        if name not in case["variants"]:
            parser.error(f"{name!r} is not one of {', '.join(case['variants'])}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    for module in case["preload"]:
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            importlib.import_module(module)
    machine = f"Python {platform.python_version()}, {sys.platform} {platform.machine()}"
    print(f"torch {torch.__version__}, {machine}, {options.device}", flush=True)
    truth = None
    for name in options.variants or case["variants"]:
        unmet = [need for need, met in case["needs"].get(name, {}).items() if not met]
        absent = [pin for pin, met in case["packages"].get(name, {}).items() if not met]
        if unmet:
            verdict, evidence = "n/a", [f"needs {unmet[0]}"]
        elif absent:
            verdict, evidence = "not-run", [f"needs: pip install {' '.join(map(repr, absent))}"]
        else:
            truth = truth or repeated(options, case)
            verdict, evidence = told(observation(checked(name, truth, options, case)), case)
        print(f"\n{name}: {verdict}")
        for text in evidence:
            text = " ".join(text.split())
            text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
            lines = textwrap.wrap(text[:600] + " [cut]" * (len(text) > 600), 76)
            print(textwrap.indent("\n".join(lines), "    "))
        sys.stdout.flush()
