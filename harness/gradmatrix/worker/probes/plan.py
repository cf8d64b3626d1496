"""Crossing one form with every situation and check. Needs no torch, and names no operator.

`report/checks.py` has each situation and check in words.
"""

from __future__ import annotations

from functools import lru_cache, partial
from itertools import product
from typing import Callable, Iterator, NamedTuple, Sequence, Tuple

from gradmatrix.worker.probes import forms
from gradmatrix.worker.probes.forms import Argument, Call
from gradmatrix.worker.probes.probe import Input, Probe, Trial

Inputs = Tuple[Input, ...]
ORDINARY, BOUNDS, LONG = "ordinary", "bounds", "many-elements"


class Situation(NamedTuple):
    """A choice of sizes or special values for a form, and the checks that run on it."""

    checks: str
    sizes: dict[str, int] | None = None
    step: str = ""
    """A function in `tensors.py` that changes the values."""
    which: slice | None = slice(None)
    """The inputs that go through `step`. With None, each does in turn."""


_FIRST, _SECOND = slice(1), slice(1, 2)
_HIGHER = "reverse forward second"
SITUATIONS = {
    ORDINARY: Situation(
        f"{_HIGHER} create-graph hessian float32 subset layout incoming-layout float32-forward "
        "bfloat16 float16 mixed-dtypes"
    ),
    "batch-of-one": Situation("reverse channels-last", {"N": 1}),
    "one-channel": Situation("reverse channels-last", {"C": 1}),
    "one-row": Situation("reverse", {"H": 1}),
    "one-column": Situation("reverse", {"W": 1}),
    "equal-sizes": Situation("reverse forward", dict.fromkeys("NCDHW", 3)),
    "tall": Situation("reverse", {"H": 7, "W": 3}),
    "wide": Situation("float32 bfloat16", {"W": 67}),
    "many-channels": Situation("float32 channels-last", {"C": 24}),
    "long-batch": Situation("bfloat16", {"N": 150}),
    LONG: Situation("float32"),
    "empty-batch": Situation("reverse", {"N": 0}),
    "no-columns": Situation("reverse", {"W": 0}),
    "complex": Situation(f"{_HIGHER} forward-of-reverse conjugate", step="complexed"),
    "part-complex": Situation("reverse", None, "complexed", None),
    "integers": Situation("reverse forward", None, "whole", _SECOND),
    BOUNDS: Situation("reverse", step="on_bounds"),
    "zeros": Situation(f"{_HIGHER} create-graph nested-forward", step="with_zeros"),
    "zeros-in-first": Situation("reverse forward", None, "with_zeros", _FIRST),
    "zeros-in-second": Situation("reverse forward", None, "with_zeros", _SECOND),
    "zero-row": Situation("reverse second", None, "with_zero_row", _FIRST),
    "hidden-row": Situation("reverse", step="with_false_row"),
    "all-zeros": Situation("reverse", step="zeroed"),
    "ties": Situation("reverse", step="tied"),
    "identity": Situation("reverse second hessian", None, "identity", _FIRST),
    "infinities": Situation("reverse", None, "with_infinities", _FIRST),
    "large": Situation("reverse forward float32 float32-second", step="large"),
    "small": Situation("float32", step="small"),
    "constant": Situation("float32", None, "constant", _FIRST),
    "masked-row": Situation("float32", None, "with_masked_row", None),
}

_THREADS = 3
"""The threads for large calls: the same on every machine, so work is split alike, and unevenly."""

_LAYOUTS = {
    "transposed": 2,
    "channels_last": 3,
    "every_other": 1,
    "some_columns": 2,
    "expanded": 1,
}
"""The memory layouts, each with the least rank at which it differs from the plain one."""


class Setting(NamedTuple):
    """A form in one situation."""

    call: Call
    inputs: Inputs
    threads: int = 0
    """The threads of the low-precision probe. Its float64 twin runs as every other probe does."""

    def probe(self, inputs: Sequence[Input] | None = None, derivative: str = "reverse") -> Probe:
        return Probe(self.call.code, tuple(inputs or self.inputs), derivative)

    def cast(self, *methods: str) -> list[Input]:
        """The inputs, with the real floating-point ones put through these methods."""
        pairs = zip(self.call.arguments, self.inputs)
        return [i.through(*methods) if a.is_float and a.kind != "z" else i for a, i in pairs]

    def laid_out(self, inputs: Sequence[Input], layout: str, only: int | None = None) -> Inputs:
        def fits(n: int, argument: Argument) -> bool:
            # Repeating a slice would make indices collide, and a matrix singular.
            valid = layout != "expanded" or argument.kind in ("x", "pos", "prob")
            return valid and only in (None, n) and len(argument.shape) >= _LAYOUTS[layout]

        pairs = enumerate(zip(self.call.arguments, inputs))
        return tuple(i.through(layout) if fits(n, a) else i for n, (a, i) in pairs)


def _differences(derivative: str, setting: Setting) -> Iterator[Trial]:
    yield Trial(setting.probe(derivative=derivative))


def _precision(method: str, derivative: str, setting: Setting) -> Iterator[Trial]:
    low, exact = setting.cast(method), setting.cast(method, ".double()")
    if tuple(low) != setting.inputs:
        probe = setting.probe(low, derivative)._replace(threads=setting.threads)
        yield Trial(probe, setting.probe(exact, derivative))


def _mixed(setting: Setting) -> Iterator[Trial]:
    low, exact = setting.cast(".float()"), setting.cast(".float()", ".double()")
    places = [n for n, each in enumerate(low) if each != exact[n]]
    for n in places[:2] if len(places) > 1 else ():
        yield Trial(setting.probe([*exact[:n], low[n], *exact[n + 1 :]]), setting.probe(exact))
    if len(places) > 1:
        # As under autocast, where activations are in half precision and weights are not.
        first = places[0]
        low[first] = setting.inputs[first].through(".bfloat16()")
        exact[first] = low[first].through(".double()")
        yield Trial(setting.probe(low), setting.probe(exact))


def _layout(setting: Setting) -> Iterator[Trial]:
    """Trials of other memory layouts against the plain one, in float32, which has fast paths."""
    plain = setting.cast(".float()")
    for layout in _LAYOUTS:
        singly = range(len(plain)) if layout in ("transposed", "channels_last") else ()
        for inputs in dict.fromkeys(setting.laid_out(plain, layout, n) for n in (*singly, None)):
            if inputs != tuple(plain):
                same = [each.through("dense") for each in inputs] if layout == "expanded" else plain
                yield Trial(setting.probe(inputs), setting.probe(same))


def _second_layout(setting: Setting) -> Iterator[Trial]:
    yield Trial(setting.probe(derivative="second").through("every_other"))


def _incoming(setting: Setting) -> Iterator[Trial]:
    plain = setting.probe(setting.cast(".float()"))
    for layout in (*_LAYOUTS, "reversed_dims"):
        same = plain._replace(incoming=(layout, "dense")) if layout == "expanded" else plain
        yield Trial(plain._replace(incoming=(layout,)), same)


def _channels_last(setting: Setting) -> Iterator[Trial]:
    """A size of 1 makes this layout ambiguous, and many channels reach its vectorised kernels."""
    shapes = [argument.shape for argument in setting.call.arguments]
    many = any(size > 16 for shape in shapes for size in shape)
    for method in (".float()", ".bfloat16()")[: 1 + many]:
        plain = setting.probe(setting.cast(method))
        probe = plain._replace(inputs=setting.laid_out(plain.inputs, "channels_last"))
        back = [each._replace(incoming=("channels_last",)) for each in (plain, probe)]
        yield from (Trial(each, plain) for each in (probe, *back) if probe != plain)


def _conjugate(setting: Setting) -> Iterator[Trial]:
    plain = setting.probe()
    yield Trial(plain.through("conjugated")._replace(incoming=("conjugated",)), plain)


def _subset(setting: Setting) -> Iterator[Trial]:
    """Each input alone, and all but the first, as behind a frozen backbone."""
    places = [n for n, each in enumerate(setting.inputs) if each.wanted]
    chosen = [(n,) for n in places] + [tuple(places[1:])]
    plain = setting.cast(".float()")
    for some in dict.fromkeys(chosen) if len(places) > 1 else ():

        def only(inputs: Sequence[Input], some: tuple[int, ...] = some) -> list[Input]:
            return [each._replace(wanted=n in some) for n, each in enumerate(inputs)]

        for inputs in dict.fromkeys((tuple(plain), setting.laid_out(plain, "channels_last"))):
            yield Trial(setting.probe(only(inputs)), setting.probe(inputs))
        if len(some) == 1:
            yield from (Trial(setting.probe(only(setting.inputs), d)) for d in _HIGHER.split()[1:])


class Check(NamedTuple):
    """One test of a form: what makes its trials, and which other checks it depends on."""

    trials: Callable[[Setting], Iterator[Trial]]
    after: str = ""
    """It runs only where this check passed, since it would otherwise repeat that failure."""
    unless: str = "float32"
    """Nor does it run if this check failed on ordinary values."""


def _by_differences(derivative: str, after: str = "") -> Check:
    return Check(partial(_differences, derivative), after, unless="")


CHECKS = {
    "reverse": _by_differences("reverse"),
    "forward": _by_differences("forward"),
    "second": _by_differences("second", "reverse"),
    "third": _by_differences("third", "second"),
    "create-graph": _by_differences("create-graph", "reverse"),
    "reverse-of-forward": _by_differences("reverse-of-forward", "forward"),
    "forward-of-reverse": _by_differences("forward-of-reverse", "forward"),
    "hessian": _by_differences("hessian", "reverse"),
    "nested-forward": _by_differences("nested-forward", "forward"),
    "subset": Check(_subset),
    "layout": Check(_layout),
    "second-layout": Check(_second_layout, "second", "layout"),
    "incoming-layout": Check(_incoming),
    "channels-last": Check(_channels_last),
    "conjugate": Check(_conjugate, "reverse"),
    "float32": Check(partial(_precision, ".float()", "reverse")),
    "bfloat16": Check(partial(_precision, ".bfloat16()", "reverse")),
    "float16": Check(partial(_precision, ".half()", "reverse")),
    "float32-forward": Check(partial(_precision, ".float()", "forward"), "forward"),
    "float32-second": Check(partial(_precision, ".float()", "second"), "float32"),
    "mixed-dtypes": Check(_mixed),
}

LOOPS = ("loop", "foreach", "fused")
"""The checks of an optimizer."""
_DTYPES = {ORDINARY: "", "float32": ".float()", "bfloat16": ".bfloat16()", "complex": "complexed"}
_PLACES = {"weight-layout": "111", "gradient-layout": "010", "resumed": "001"}
"""Which of the weight, the gradient and the resumed weight get another layout."""

Slot = Tuple[str, str]
"""A check and a situation."""


_SLOTS = [(check, name) for name, each in SITUATIONS.items() for check in each.checks.split()]
# Where the gradient on the bounds is the ordinary one, the call is linear and the plan ends there.
_CURVED = _SLOTS.index(("reverse", BOUNDS)) + 1
_SLOTS[_CURVED:_CURVED] = product(
    ("third", "reverse-of-forward", "nested-forward", "second-layout"), [ORDINARY]
)


def is_optimizer(operator: str) -> bool:
    return operator.startswith("torch.optim.")


def slots(operator: str) -> list[Slot]:
    if is_optimizer(operator):
        return [(check, where) for where, check in product([*_DTYPES, *_PLACES], LOOPS)]
    return _SLOTS


def _updates(operator: str, form: str, slot: Slot) -> Iterator[Trial]:
    check, where = slot
    options = form[len("f(") : -1]
    plain = [Input(f"uniform((2, 3, 4, 5), -1, 1, {seed})") for seed in (0, 1, 0)]
    plain = [each.through(_DTYPES.get(where, ".float()")) for each in plain]
    loop = Probe(f"trained({operator}, a, b, c, {options})", tuple(plain), "value")
    probe = loop if check == "loop" else loop._replace(call=f"{loop.call[:-1]}, {check}=True)")
    if where not in _PLACES:
        yield Trial(probe, loop)
        return
    for layout in ("transposed", "channels_last", "some_columns"):
        pairs = zip(plain, _PLACES[where])
        inputs = tuple(each.through(layout) if flag == "1" else each for each, flag in pairs)
        yield Trial(probe._replace(inputs=inputs), loop)


@lru_cache(64)
def _settings(operator: str, form: str, where: str) -> list[Setting]:
    """Empty where the situation changes nothing in this form."""
    situation = SITUATIONS[where]
    if where == LONG:
        calls = forms.lengthened(operator, form)
        return [Setting(call, tuple(a.at() for a in call.arguments), _THREADS) for call in calls]
    if where == ORDINARY or situation.sizes:
        call = forms.call(operator, form, {**forms.SIZES, **(situation.sizes or {})})
        if call is None or (situation.sizes and call == _settings(operator, form, ORDINARY)[0][0]):
            return []
        return [Setting(call, tuple(argument.at() for argument in call.arguments))]
    call, inputs = _settings(operator, form, ORDINARY)[0][:2]
    places = [n for n, a in enumerate(call.arguments) if a.takes(situation.step)]
    if len(places) < 2 and (where.startswith("zeros-in") or where == "part-complex"):
        return []
    groups = [places[situation.which]] if situation.which else [[n] for n in places]
    pairs = list(enumerate(zip(call.arguments, inputs)))
    return [
        Setting(call, tuple(a.at(situation.step) if n in group else i for n, (a, i) in pairs))
        for group in filter(None, groups)
    ]


def trials(operator: str, form: str, slot: Slot) -> list[Trial]:
    if is_optimizer(operator):
        return list(_updates(operator, form, slot))
    settings = _settings(operator, form, slot[1])
    return [trial for setting in settings for trial in CHECKS[slot[0]].trials(setting)]
