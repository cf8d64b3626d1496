"""Trying the drafts that the controller sends, one on each line of the input."""

from __future__ import annotations

import functools
import json
import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator, NoReturn

import numpy as np
import torch

from gradmatrix import kit
from gradmatrix.worker.calls import functions, layout, soundness
from gradmatrix.worker.calls import replay as replays
from gradmatrix.worker.calls.subject import Replay
from gradmatrix.worker.case import control
from gradmatrix.worker.case.job import Record
from gradmatrix.worker.probes import derivatives, differences
from gradmatrix.worker.probes.probe import Outcome
from gradmatrix.worker.probes.referee import AGAINST_FLOAT64
from gradmatrix.worker.probes.subject import joined
from gradmatrix.worker.trials import kernels


@functools.lru_cache(8)
def _module(source: str, shapes: str = "") -> dict[str, Any]:
    """Other shapes get other code objects, or the compiler would make its kernels dynamic."""
    # The compiler imports a function's module by its name.
    module = ModuleType(f"draft_{len(sys.modules)}")
    sys.modules[module.__name__] = module
    exec(source, vars(module))
    return vars(module)


@functools.lru_cache(8)
def _compiled(f: Any, options: str) -> Any:
    _prepare_compiler()
    return torch.compile(f, **json.loads(options))


_prepare_compiler = functools.lru_cache(1)(kernels.install)


def _paths(result: Any) -> Iterator[str]:
    """How to index it to reach each tensor that can have a derivative."""
    if isinstance(result, (tuple, list)):
        yield from (f"[{n}]{path}" for n, each in enumerate(result) for path in _paths(each))
    elif derivatives.floats(result):
        yield ""


def _both(replay: Replay) -> dict[str, Any]:
    subject, ys = replay.subject()
    return {"gradient": joined(subject.derivative(ys)), "result": joined(ys)}


def _against_eager(eager: Replay, compiled: Replay) -> Record:
    """Float64 must side with eager mode, so that no draft comes to rest on rounding."""
    right = exact = _both(eager)
    if soundness.is_random(eager):
        return {}
    smooth, share = False, AGAINST_FLOAT64.share(eager.epsilon(eager.call()[2]))
    # Float64 has no kernel for some calls.
    with suppress(Exception):
        exact = _both(eager.on_cpu())
        smooth = differences.judge(eager.on_cpu().subject()[0]).outcome is Outcome.OK
    got = _both(compiled)
    for kind, expected in right.items():
        allowed = share * (np.linalg.norm(expected) + 0.01)
        near = got[kind].shape == expected.shape and np.linalg.norm(got[kind] - expected) <= allowed
        if np.linalg.norm(exact[kind] - expected) < allowed / 4 and not near:
            return {"fails": kind, "smooth": smooth}
    return {}


def _alone(replay: Replay, name: str) -> Record:
    judge = functions.in_float64 if replay.probe.is_custom else soundness.judge
    verdict = judge(replay, name)
    if not (verdict and verdict.detail) or verdict.meant:
        return {}
    return {"fails": "in its own precision" if verdict.by_precision else "in float64"}


def _is_valid(replay: Replay) -> bool:
    """Some kernels take shapes that do not fit together, and then read out of bounds."""
    try:
        tensors = replay.probe.tensors
        dtypes = (getattr(torch, told.dtype) for told in tensors)
        xs = [torch.empty(t.shape, dtype=dtype, device="meta") for t, dtype in zip(tensors, dtypes)]
        replay.function(*(x.requires_grad_(told.wanted) for x, told in zip(xs, tensors)))
    except Exception:
        return False
    return True


def _is_steady(case: str) -> bool:
    """Whether the finite differences of a case's `expected` are a derivative.

    They must agree with those of a wider step, and the slopes to both sides must be alike.
    """
    names, slopes, bends = _module(case), [], []

    def differences(loss: Any, tensors: Any, step: float) -> Any:
        seen = [loss().item()]

        def noted() -> torch.Tensor:
            seen.append((value := loss()).item())
            return value

        found = kit.finite_differences(noted, tensors, step)
        bends.append((np.add(seen[1::2], seen[2::2]) - 2 * seen[0]) / step)
        slopes.append(np.concatenate([np.ravel(each) for each in found.values()]))
        return found

    for step in (1e-6, 7e-6):
        names["finite_differences"] = functools.partial(differences, step=step)
        names["expected"]()
    is_straight = (np.abs(bends[0]) <= 0.02 * np.abs(slopes[0]) + 1e-3).all()
    return bool(is_straight and np.allclose(slopes[0], slopes[1], rtol=1e-4, atol=1e-6))


def _answer(request: Record, folder: Path, device: str) -> Record:
    if "steady" in request:
        return {"steady": _is_steady(request["steady"])}
    if "case" in request:
        got = _module(request["case"])["broken"](device)
        return {"values": {name: each.tolist() for name, each in got.items()}}
    probe = layout.probe_of(request["probe"])
    told = [(each.shape, each.dtype, each.wanted) for each in probe.tensors]
    names = _module(request["source"], repr((told, probe.setting)))
    replay = Replay(probe, folder, device, function=functools.partial(names["call"], names["f"]))
    if request["judge"] == "results":
        results: list[Any] = []
        replay.but(function=lambda *xs: results.append(replay.function(*xs))).call()
        return {"paths": list(_paths(results[0])), "random": soundness.is_random(replay)}
    valid = _is_valid(replay)
    if request["valid"] and not valid:
        return {}
    if request["judge"] == "sides":
        return {"valid": valid, "answer": {"number": 0, **replays.of(replay, True, {})}}
    if request["judge"] == "alone":
        return {"valid": valid, **_alone(replay, probe.operator)}
    fast = functools.partial(names["call"], _compiled(names["f"], json.dumps(request["compile"])))
    return {"valid": valid, **_against_eager(replay, replay.but(function=fast))}


def main(folder: Path) -> NoReturn:
    device = json.loads((folder / "job.json").read_text(encoding="utf-8"))["device"]
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    control.prepare(device, 1)
    for line in sys.stdin:
        try:
            answer = _answer(json.loads(line), folder, device)
        except Exception as error:
            # Most drafts that are made smaller are no valid calls.
            answer = {"error": f"{type(error).__name__}: {error}"[:300]}
        print(json.dumps({"task": None, **answer}), file=answers, flush=True)
    os._exit(0)
