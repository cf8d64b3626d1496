"""Random draws that are the same on every release and device.

torch's own function is called, for its checks, shape and dtype, and its values are then replaced
from numpy's `RandomState`, whose streams are frozen. A draw's seed comes from its kind, its size
and how many such draws this step has seen, so a release that makes an extra draw shifts no others.

torch's generators are reseeded after each draw, and a draw from a state seen before repeats. Code
that restores the state, as checkpointing does, therefore works, and code that forgets to does not.
"""

from __future__ import annotations

import collections
import functools
import hashlib
import random
import sys
from typing import Any, Callable

import numpy as np
import torch

from gradmatrix.worker import devices
from gradmatrix.worker.observe import places, stand_ins

_REMEMBERED = 50_000
_CPU = ("cpu", 0)


def seed_of(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "little")


def _state(generator: Any) -> bytes:
    return hashlib.sha1(generator.get_state().numpy().tobytes()).digest()


def _states() -> dict[tuple[str, int], bytes]:
    return {place: _state(generator) for place, generator in devices.generators().items()}


def _place(device: Any) -> tuple[str, int]:
    """The key of the generator that a device draws from. An unknown device gets the CPU's."""
    place = _CPU if device is None else (device.type, device.index or 0)
    return place if place in devices.generators() else _CPU


class Draws:
    """Gives each random draw a numpy stream that is seeded alike on every release and device."""

    def __init__(self, seed: int, step: Callable[[], int], note: Callable[[str], None]) -> None:
        """`note` is told of each draw that a comparable run would make too."""
        self.seed, self._step, self._note = seed, step, note
        self._counted_at = 0
        self._counts: collections.Counter[str] = collections.Counter()
        self._seeds: dict[tuple[bytes, str], int] = {}
        self._left: dict[tuple[str, int], bytes] = {}
        # torch keeps the seed until each accelerator starts.
        torch.manual_seed(seed_of(seed, "start"))
        self.reseed("start")

    def reseed(self, *why: object) -> None:
        for generator in devices.generators().values():
            generator.manual_seed(seed_of(self.seed, *why))
        self._left = _states()

    def strayed(self) -> bool:
        """Whether torch has drawn by itself, in C++, since this was last asked."""
        before, self._left = self._left, _states()
        for place, generator in devices.generators().items():
            if self._left[place] != before.get(place):
                # The script may have seeded it, or its device has only just started.
                fresh = torch.Generator(generator.device).manual_seed(generator.initial_seed())
                if self._left[place] != _state(fresh):
                    return True
        return False

    def stream(
        self, kind: str, size: int, device: Any = None, generator: Any = None, state: bytes = b""
    ) -> Any:
        """`state` is the generator's before torch's own function moved it."""
        what = f"{kind} of {size}"
        key = (state or _state(generator or devices.generators()[_place(device)]), what)
        if key not in self._seeds:
            if self._counted_at != self._step():
                self._counted_at = self._step()
                self._counts.clear()
            self._counts[what] += 1
            self._seeds[key] = seed_of(self.seed, self._counted_at, what, self._counts[what])
            if len(self._seeds) > _REMEMBERED:
                del self._seeds[next(iter(self._seeds))]
            if not kind.startswith("initial"):
                self._note(what)
        seed = self._seeds[key]
        if generator is None or any(generator is each for each in devices.generators().values()):
            self.reseed(seed)
        else:
            generator.manual_seed(seed)
        return np.random.RandomState(seed)


def _array(value: Any) -> Any:
    return value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else value


def _unit(stream: Any, out: Any) -> Any:
    """Uniform values in the shape of `out` that stay in [0, 1) when rounded to its dtype."""
    bits = {torch.float64: 53, torch.float32: 24, torch.float16: 11}.get(out.dtype, 8)
    return np.floor(stream.random_sample(out.shape) * 2.0**bits) / 2.0**bits


def _uniform(stream: Any, out: Any, _: Any, low: float = 0, to: float = 1, **named: Any) -> Any:
    low = float(named.get("from", low))
    return low + (float(to) - low) * _unit(stream, out)


def _normal(stream: Any, out: Any, mean: Any = 0, std: Any = 1, *_: Any, **__: Any) -> Any:
    return _array(mean) + _array(std) * stream.standard_normal(out.shape)


def _integers(stream: Any, out: Any, *args: Any, **named: Any) -> Any:
    bounds = [int(arg) for arg in args if not isinstance(arg, (tuple, list, type(None)))]
    bounds += [int(named[name]) for name in ("low", "from", "high", "to") if name in named]
    low, high = [0, *(bounds or [2**24])][-2:]
    return stream.randint(low, high, tuple(out.shape), np.int64)


def _bernoulli(stream: Any, out: Any, input: Any, p: Any = None, **_: Any) -> Any:
    return stream.random_sample(out.shape) < _array(input if p is None else p)


def _multinomial(
    stream: Any, out: Any, input: Any, num_samples: int, replacement: bool = False, **_: Any
) -> Any:
    weights = np.atleast_2d(_array(input))
    if replacement:
        edges = weights.cumsum(-1)
        points = stream.random_sample((len(edges), num_samples)) * edges[:, -1:]
        return [np.searchsorted(row, at, "right") for row, at in zip(edges, points)]
    race = weights / stream.standard_exponential(weights.shape)
    return np.argsort(-race, -1, kind="stable")[:, :num_samples]


_Values = Callable[..., Any]
_FUNCTIONS: dict[str, _Values] = {
    "rand": lambda stream, out, *_, **__: _unit(stream, out),
    "rand_like": lambda stream, out, *_, **__: _unit(stream, out),
    "randn": lambda stream, out, *_, **__: _normal(stream, out),
    "randn_like": lambda stream, out, *_, **__: _normal(stream, out),
    "randint": _integers,
    "randint_like": lambda stream, out, input, *args, **k: _integers(stream, out, *args, **k),
    "randperm": lambda stream, out, *_, **__: stream.permutation(out.numel()),
    "normal": _normal,
    "bernoulli": _bernoulli,
    "multinomial": _multinomial,
}
_METHODS: dict[str, _Values] = {
    "uniform_": _uniform,
    "normal_": lambda stream, out, _, *args, **named: _normal(stream, out, *args, **named),
    "random_": lambda stream, out, _, *args, **named: _integers(stream, out, *args, **named),
    "bernoulli": _bernoulli,
    "bernoulli_": lambda stream, out, _, p=0.5, **__: _bernoulli(stream, out, p),
    "exponential_": lambda stream, out, _, lambd=1, **__: stream.exponential(1 / lambd, out.shape),
    "multinomial": _multinomial,
}
# Releases and scripts reach one distribution by several names.
_KINDS = {"rand": "uniform", "randn": "normal", "random": "randint"}


def _draw(
    draws: Draws,
    strayed: Callable[[], None],
    name: str,
    values: _Values,
    original: Any,
    /,
    *args: Any,
    **named: Any,
) -> Any:
    strayed()
    generator = named.get("generator")
    states, own = _states(), generator and _state(generator)
    out = original(*args, **named)
    if out.is_complex() or out.device.type == "meta" or not out.numel():
        return out
    stem = name.partition("_")[0]
    kind = _KINDS.get(stem, stem)
    if places.is_called_through("torch.nn.init"):
        # Layers draw their first weights differently on each release, and those are replayed.
        kind = f"initial {kind}"
    # A draw that starts a device has no earlier state there.
    state = own or states.get(_place(out.device), b"")
    stream = draws.stream(kind, out.numel(), out.device, generator, state)
    named.pop("out", None)
    with stand_ins.paused():
        drawn = np.asarray(values(stream, out, *args, **named))
        out.data.copy_(torch.from_numpy(drawn.reshape(-1)).view(out.shape).to(out.dtype))
    return out


def _fix_seeds(seed: int) -> None:
    """Seed numpy and `random`, and replace the script's own seeds, which may come from a clock."""
    seen: dict[tuple[str, str], int] = {}

    def seeded(family: str, original: Any) -> Any:
        @functools.wraps(original)
        def seed_it(*args: Any, **named: Any) -> Any:
            given = [*args, *named.values(), None][0]
            plain = isinstance(given, (int, float, np.integer, type(None)))
            if not plain or not places.is_users(sys._getframe(1).f_code.co_filename):
                return original(*args, **named)
            if not stand_ins.watching() and given is not None:
                return original(*args, **named)
            key = (family, f"#{len(seen)}" if given is None else str(given))
            return original(seed_of(seed, family, seen.setdefault(key, len(seen))))

        return seed_it

    random.seed(seed)
    np.random.seed(seed_of(seed))
    for owner, name in ((random, "seed"), (np.random, "seed"), (np.random, "default_rng")):
        setattr(owner, name, seeded(f"{owner.__name__}.{name}", getattr(owner, name)))


def install(draws: Draws, strayed: Callable[[], None]) -> None:
    """`strayed` is called before each draw, while a draw of torch's own can still be noticed."""
    _fix_seeds(draws.seed)
    for owner, table in ((torch, _FUNCTIONS), (torch.Tensor, _METHODS)):
        for name, values in table.items():
            stand_ins.install(owner, name, functools.partial(_draw, draws, strayed, name, values))
