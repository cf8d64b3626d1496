"""Replaying recorded probes in this release.

A first round gives a sketch of each derivative. For those in which two releases differ, a second
round gives what tells rounding from a change, and a right side from a wrong one.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from gradmatrix.worker.calls import layout, soundness
from gradmatrix.worker.calls.layout import Probe
from gradmatrix.worker.calls.subject import Replay
from gradmatrix.worker.probes import derivatives, differences
from gradmatrix.worker.probes.probe import Outcome
from gradmatrix.worker.probes.referee import BETWEEN_RELEASES
from gradmatrix.worker.probes.subject import text_of
from gradmatrix.worker.script.sketch import flat, sketch

_WIDTH = 64
_FURTHEST = 3


def _sketches(ts: Any) -> list[dict[str, Any]]:
    return [sketch(t, _WIDTH) for t in ts]


def _first(replay: Replay) -> dict[str, Any]:
    letters = set(replay.probe.derivative)
    if letters & {layout.FUNC_GRAD, layout.FUNC_JVP} and not hasattr(torch, "func"):
        return {"stage": "absent", "error": "it has no torch.func"}
    try:
        subject, ys = replay.subject()
    except Exception as error:
        return {"stage": "forward", "error": text_of(error)}
    answer = {"stage": "done", "outputs": _sketches(ys), "epsilon": replay.epsilon(ys)}
    try:
        found = subject.derivative(ys if len(replay.probe.derivative) == 1 else None)
    except Exception as error:
        return {"stage": "backward", "error": text_of(error)}
    return {**answer, "gradients": _sketches(found)}


def _second(replay: Replay, epsilon: float, made: dict[int, Probe]) -> dict[str, Any]:
    """Each part is left out if it raises: float64 has no kernel for some calls."""
    found: dict[str, Any] = {}
    wide, scale = replay.on_cpu(), replay.unit_scale()
    with suppress(Exception):
        judged = soundness.reference(replay.but(scale=scale), "")
        wide, found["differences"] = judged.wide.but(scale=1.0), judged.result.outcome.name
        found["elsewhere"] = wide.device != replay.device
    with suppress(Exception):
        ys = replay.call()[2]
        found["random"] = soundness.is_random(replay)
        found["sizes"] = _sketches(flat(y.abs() if y.layout == torch.strided else y) for y in ys)
    for name, each in (("wide", wide), ("nudged", wide.but(nudge=BETWEEN_RELEASES.nudge(epsilon)))):
        with suppress(Exception):
            found[name] = _sketches(each.subject()[0].derivative())
    with suppress(Exception):
        if replay.probe.derivative in (layout.REVERSE, layout.GRAPHED):
            found["onward"] = _onward(wide, made)
    with suppress(Exception):
        own, exact = (each.but(scale=scale).subject()[0] for each in (replay, wide))
        found["contradicted"] = (
            differences.judge_linear(own, exact, epsilon).outcome is Outcome.WRONG
        )
    return found


def _pulled(
    replay: Replay, made: dict[int, Probe], pairs: list[tuple[Any, Any]]
) -> list[tuple[Any, Any]]:
    """Each gradient, with the maker of its tensor, taken one call further back if that is known."""
    found = []
    for maker, gradient in pairs:
        if not maker or maker[0] not in made:
            found.append((None, gradient))
            continue
        probe = replace(made[maker[0]], derivative=layout.REVERSE, path=(), incoming={})
        _, xs, ys = replay.but(probe=probe).call()
        gradients = derivatives.reverse([ys[maker[1]]], xs, [gradient])
        found += zip(_makers(probe), gradients)
    return found


def _makers(probe: Probe) -> list[Any]:
    return [maker for maker, told in zip(probe.makers, probe.tensors) if told.wanted]


def _onward(wide: Replay, made: dict[int, Probe]) -> list[list[dict[str, Any]]]:
    """What is left of each gradient a few calls on. A ReLU, for one, discards it at its zeros."""
    found = []
    for pair in zip(_makers(wide.probe), wide.subject()[0].derivative()):
        pairs = [pair]
        for _ in range(_FURTHEST):
            pairs = _pulled(wide, made, pairs)
        found.append(_sketches(gradient for _, gradient in pairs))
    return found


_probes = lru_cache(1)(layout.probes)


def of(replay: Replay, closely: bool, made: dict[int, Probe]) -> dict[str, Any]:
    """`made` are the probes of the recording, by their call."""
    found = _first(replay)
    if closely and found["stage"] == "done":
        found.update(_second(replay, found["epsilon"], made))
    derivatives.forget()
    return found


def answer(recording: str, number: int, device: str, closely: bool) -> dict[str, Any]:
    probes = _probes(Path(recording))
    made = {probe.call: probe for probe in probes} if closely else {}
    return of(Replay(probes[number], Path(recording), device), closely, made)
