"""Asking torch for a derivative. A function here takes tensors, and returns a list of tensors.

`export` copies the definitions that it needs.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Callable, List, Optional, Sequence

import torch

from gradmatrix.worker.probes.tensors import hermitian, uniform

Function = Callable[..., List[torch.Tensor]]
Tensors = Sequence[torch.Tensor]
Directions = Sequence[Optional[torch.Tensor]]


def floats(result: Any) -> list[torch.Tensor]:
    """The tensors in a result that can have a derivative."""
    if isinstance(result, (tuple, list)):
        return [t for each in result for t in floats(each)]
    is_float = torch.is_tensor(result) and (result.is_floating_point() or result.is_complex())
    return [result] if is_float else []


@lru_cache(1024)
def _pattern(
    shape: torch.Size, dtype: torch.dtype, device: torch.device, seed: int
) -> torch.Tensor:
    """Mostly positive, so that sums grow, and exact in every dtype."""
    real, imaginary = ((uniform(shape, -32, 96, seed + k).floor() + 0.5) / 64 for k in (0, 50))
    values = torch.complex(real, imaginary) if "complex" in str(dtype) else real
    return values.to(dtype).to(device)


def forget() -> None:
    """Empty the caches, which would keep a copy of every large tensor of a script."""
    uniform.cache_clear()
    _pattern.cache_clear()


def incoming(ys: Tensors) -> list[torch.Tensor]:
    """The gradient that comes into each output."""
    return [_pattern(y.shape, y.dtype, y.device, 100 + n) for n, y in enumerate(ys)]


def directions(xs: Tensors, symmetric: Sequence[int] = (), seed: int = 200) -> Directions:
    """A direction for each input that needs a gradient."""
    found = [
        _pattern(x.shape, x.dtype, x.device, seed + n) if x.requires_grad else None
        for n, x in enumerate(xs)
    ]
    return [hermitian(u) if n in symmetric and u is not None else u for n, u in enumerate(found)]


def keeping_ties(xs: Tensors) -> Directions:
    """Equal values stay equal and zeros stay zero, so every valid convention has one slope."""
    return [x.detach().tanh() if x.requires_grad else None for x in xs]


def moved(xs: Tensors, us: Directions, step: float) -> list[torch.Tensor]:
    pairs = zip(xs, us)
    return [x if u is None else x.data.add(u, alpha=step).requires_grad_() for x, u in pairs]


def reverse(ys: Tensors, xs: Tensors, vs: Tensors, again: bool = False) -> list[torch.Tensor]:
    """The gradients of the inputs that need one. Where torch gives none, that is zero."""
    wanted = [x for x in xs if x.requires_grad]
    live = [(y, v) for y, v in zip(ys, vs) if y.requires_grad]
    found = [None] * len(wanted)
    if live:
        outputs, arriving = zip(*live)
        found = torch.autograd.grad(
            outputs, wanted, arriving, create_graph=again, allow_unused=True
        )
    return [torch.zeros_like(x) if g is None else g for x, g in zip(wanted, found)]


def forward(f: Function, xs: Tensors, us: Directions) -> list[torch.Tensor]:
    from torch.autograd import forward_ad

    with forward_ad.dual_level():
        duals = [x if u is None else forward_ad.make_dual(x, u.clone()) for x, u in zip(xs, us)]
        pairs = map(forward_ad.unpack_dual, f(*duals))
        return [torch.zeros_like(y) if t is None else t.clone() for y, t in pairs]


def _of_some(f: Function, xs: Tensors, us: Directions) -> tuple[Function, Tensors]:
    """`f` as a function of the inputs that have a direction, and those inputs."""
    places = [n for n, u in enumerate(us) if u is not None]

    def partial(*some: torch.Tensor) -> list[torch.Tensor]:
        return f(*(some[places.index(n)] if n in places else x for n, x in enumerate(xs)))

    return partial, tuple(xs[n] for n in places)


def func_forward(f: Function, xs: Tensors, us: Directions) -> list[torch.Tensor]:
    tangents = tuple(u.clone() for u in us if u is not None)
    return [t.clone() for t in torch.func.jvp(*_of_some(f, xs, us), tangents)[1]]


# Each of these makes a derivative into a function, which can be differentiated in turn.


def _as_under_a_loss(ys: Tensors) -> list[torch.Tensor]:
    """Incoming gradients that depend on the outputs, as those of a real loss do."""
    return [v + v * y for v, y in zip(incoming(ys), ys)]


def gradient_of(f: Function, us: Directions, given: bool = False) -> Function:
    """With `given`, the function takes the incoming gradients too, after the inputs of `f`."""

    def gradient(*xs: torch.Tensor) -> list[torch.Tensor]:
        ys, some = f(*xs), [x for x, u in zip(xs, us) if u is not None]
        return reverse(ys, some, xs[len(us) :] if given else _as_under_a_loss(ys), again=True)

    return gradient


def func_gradient_of(f: Function, us: Directions) -> Function:
    def gradient(*xs: torch.Tensor) -> list[torch.Tensor]:
        partial, some = _of_some(f, xs, us)
        ys, pull = torch.func.vjp(partial, *some)
        return list(pull(_as_under_a_loss(ys)))

    return gradient


def tangent_of(f: Function, us: Directions) -> Function:
    return lambda *xs: forward(f, xs, us)


def func_tangent_of(f: Function, us: Directions) -> Function:
    return lambda *xs: func_forward(f, xs, us)
