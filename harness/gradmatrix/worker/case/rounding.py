"""Measuring how far rounding moves each element of a result.

The function is called again several times, while the result of every torch operation, forward and
backward, is moved at random by about one unit in its last place. An element that is the difference
of large terms moves far, and a small one that merely has a large neighbour does not.

torch stays patched, so this needs a process of its own. The values that are judged never come
from here.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import re
import time
from contextlib import ExitStack, suppress
from typing import Any, Callable

import numpy as np
import torch

from gradmatrix.worker.case.accuracy import Rounding, all_right, compare
from gradmatrix.worker.case.job import Record
from gradmatrix.worker.case.returned import Tree, pairs, values
from gradmatrix.worker.case.tolerances import precision
from gradmatrix.worker.observe import wrappers
from gradmatrix.worker.observe.graph import roots, walk
from gradmatrix.worker.observe.patches import replace

ROUNDS = 8

_OPERATOR = re.compile(r"__(r?(add|sub|mul|div|truediv|pow|matmul))__")
# These are exact, or give memory that is not the operation's own.
_LEFT_ALONE = re.compile(r"_|from|as_|asarray|empty|new_empty|floor|ceil|round|trunc|sign|.*_$")
_MOVES_DATA = re.compile(r"(to|cpu|cuda|type|type_as|double|float|clone|stack|cat|tensor)$")
# Their derivatives subtract nearly equal terms inside one kernel, as in `softmax(x) - 1`.
_SUBTRACTS = re.compile(r"(LogSoftmax|BinaryCrossEntropyWithLogits|LogSigmoid|Gelu|Silu|Mish|Elu)B")


def _floats(items: Any) -> list[Any]:
    items = items if isinstance(items, (list, tuple)) else [items]
    found = [item for item in items if isinstance(item, torch.Tensor)]
    return [
        t for t in found if t.layout == torch.strided and re.search("float|complex", str(t.dtype))
    ]


def _rounds(owner: Any, name: str) -> bool:
    """A method that is written in Python rounds only in the built-in ones that it calls."""
    built_in = owner is not torch.Tensor or inspect.ismethoddescriptor(getattr(owner, name))
    return bool(_OPERATOR.fullmatch(name) or (built_in and not _LEFT_ALONE.match(name)))


class Jitter:
    """Disturbs the result of every operation, and notes what it has seen on the way."""

    def __init__(self) -> None:
        self.seen = Rounding()
        self.random = np.random.RandomState(0)
        self.strength = 0.0
        self.busy = True
        self.computed = False

    def moved(self, tensor: Any) -> Any:
        dtype = str(tensor.dtype).replace("torch.", "")
        self.seen.dtype = max(self.seen.dtype, dtype, key=precision)
        reach = self.strength * precision(dtype).epsilon
        factor = np.asarray(1 + reach * self.random.uniform(-1, 1, tuple(tensor.shape)))
        wide = tensor if "complex" in dtype else tensor.double()
        return (wide * torch.from_numpy(factor).to(tensor.device)).to(tensor.dtype)

    def aside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run our own operations undisturbed. They fail on the stand-ins of `torch.func`."""
        if self.busy:
            return None
        self.busy = True
        try:
            return function(*args)
        except (RuntimeError, TypeError):
            return None
        finally:
            self.busy = False

    def disturb(self, name: str, args: tuple[Any, ...], result: Any) -> None:
        inputs = [tensor for arg in args for tensor in _floats(arg)]
        for tensor in _floats(result):
            if tensor._base is not None or any(tensor is given for given in inputs):
                continue
            arithmetic = bool(inputs) and not _MOVES_DATA.match(name)
            self.computed |= arithmetic
            data = tensor.data
            if all(data.data_ptr() != given.data_ptr() for given in inputs):
                moved = self.moved(data)
                if not (arithmetic or "complex" in str(data.dtype)):
                    # Whole numbers that were typed in are exact, and may be indices or masks.
                    whole = data.double() == data.double().round()
                    moved = torch.where(whole, data.double(), moved.double())
                data.copy_(moved)

    def operation(self, name: str, original: Any, args: Any, named: Any) -> Any:
        result = original(*args, **named)
        self.aside(self.disturb, name.rpartition(".")[2], args, result)
        return result

    def after_subtraction(self, leaving: Any, arriving: Any) -> Any:
        """`leaving` plus the rounding, hidden in the kernel, of terms as large as `arriving`."""
        terms = arriving.detach().double().abs()
        if terms.shape != leaving.shape:
            terms = max(float(terms.max()) / leaving.numel(), float(leaving.detach().abs().max()))
        # Half-precision kernels work in float32. The margin makes up for the eighth.
        reach = self.strength / 8 * 2.0 ** (-52 if leaving.dtype == torch.float64 else -23)
        shift = np.asarray(reach * self.random.uniform(-1, 1, tuple(leaving.shape)))
        return leaving + (torch.from_numpy(shift).to(leaving.device) * terms).to(leaving.dtype)

    def gradients(
        self, node: str, leaving: tuple[Any, ...], arriving: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        if _SUBTRACTS.match(node) and _floats(leaving[0]):
            leaving = (self.after_subtraction(leaving[0], arriving[0]), *leaving[1:])
        for tensor in _floats([*leaving, *arriving]):
            if "complex" not in str(tensor.dtype) and tensor.numel():
                size = float(tensor.detach().double().abs().max())
                self.seen.flowing = max(self.seen.flowing, size if np.isfinite(size) else 0)
        return tuple(self.moved(each) if _floats(each) else each for each in leaving)

    def hook(self, node: str) -> Any:
        # Not a `partial`: old releases ask a hook for its name.
        return lambda leaving, arriving: self.aside(self.gradients, node, leaving, arriving)

    def backward(self, original: Any, /, *args: Any, **named: Any) -> Any:
        outputs = args[0] if args else named.get("tensors", named.get("outputs"))
        for node in walk(roots(_floats(outputs))):
            if node.next_functions:
                node.register_hook(self.hook(type(node).__name__))
        return original(*args, **named)

    def install(self) -> None:
        # Compiled code rounds like the code that it came from, and cannot call our wrappers.
        with suppress(Exception):
            importlib.import_module("torch._dynamo")
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
        torch.jit.script = torch.jit.trace = lambda function, *_, **__: function
        # The patches are never undone. A function mode would change which kernels are chosen.
        undo = ExitStack()
        for owner, name, wrapper in wrappers.of_everything(self.operation):
            if _rounds(owner, name):
                replace(undo, owner, name, wrapper)
        for name in ("backward", "grad"):
            original = getattr(torch.autograd, name)
            replace(undo, torch.autograd, name, functools.partial(self.backward, original))
        if hasattr(torch, "autocast"):
            enter = torch.autocast.__enter__

            def entered(context: Any) -> Any:
                self.seen.autocast |= bool(getattr(context, "_enabled", True))
                return enter(context)

            replace(undo, torch.autocast, "__enter__", entered)


def settle(
    call: Callable[[bool], Any],
    got: Tree,
    expected: Tree,
    rtol: float | None,
    seconds: float,
) -> Record:
    """The comparison, given measured rounding. `call(True)` calls `expected` afresh, and
    `call(False)` the variant. It stops once all is explained, or after `seconds`."""
    jitter, deadline = Jitter(), time.monotonic() + seconds
    jitter.install()

    def sample(of_expected: bool, strength: float) -> dict[str, Any]:
        jitter.strength, jitter.busy, jitter.computed = strength, False, False
        try:
            answer = call(of_expected)
        finally:
            jitter.busy = True
        tree = values(answer)
        found = pairs(got, tree) if of_expected else pairs(tree, expected)
        sides = {name: right if of_expected else ours for name, ours, right in found}
        return {name: value.array for name, value in sides.items() if value is not None}

    seen, calm = jitter.seen, {False: sample(False, 0)}
    seen.noise = {name: np.zeros(array.shape) for name, array in calm[False].items()}
    for of_expected in (False, True) * ROUNDS:
        # A disturbed run may take another branch and fail, which only costs a sample.
        with suppress(Exception), np.errstate(all="ignore"):
            if of_expected not in calm:
                calm[True] = sample(True, 0)
                seen.opaque = not jitter.computed
            for name, array in sample(of_expected, 1).items():
                moved = np.abs(array - calm[of_expected][name])
                seen.noise[name] = np.fmax(seen.noise[name], moved)
        compared = compare(got, expected, rtol, seen)
        if all_right(compared) and not compared["detail"]:
            break
        if of_expected and time.monotonic() > deadline:
            break
    return compared
