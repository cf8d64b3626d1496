"""A finding of the sweep as a short script that needs only torch."""

from __future__ import annotations

import ast
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradmatrix.corpus import definitions
from gradmatrix.corpus.standalone import import_lines
from gradmatrix.locations import PACKAGE
from gradmatrix.report import checks, literals
from gradmatrix.report.addresses import Chosen
from gradmatrix.report.reproducer import comment
from gradmatrix.results.sweeps import Failure
from gradmatrix.verdict import Verdict
from gradmatrix.worker.modes.table import mode_of
from gradmatrix.worker.probes.probe import DERIVATIVES, NAMES, TIES, Input, Outcome, Probe, placed

SEVERAL = re.compile(
    r":= |trained|per_sample|reentrant|LSTM|GRU\(|RNN\(|Attention\(|attention_forward|return_|"
    r"AdaptiveLogSoftmax|packed|(_ex|_mean|split\w*|chunk|median|sort|[._]svd\w*|lu_\w+)\(|"
    r"\.(unbind\w*|meshgrid|broadcast_tensors|atleast_\dd|frexp|mode|kthvalue|topk|(cum|amin)?m(ax|in)|"
    r"(sym)?eigh?|qr|slogdet|lu|lstsq|(triangular_)?solve|pca_lowrank|lobpcg|gradient|geqrf|"
    r"linalg.polar|native_\w+|ldl_factor|\w+_with_indices)\("
)
"""Matches every call that gives something else than one tensor. A test holds it to the table."""
DRAWS = re.compile(r"(?i)dropout|rrelu|gumbel|fractional|rand|normal\b|lowrank|lobpcg|weighted")
"""Matches every call that draws random numbers."""
_COMPLEX = re.compile(r"complex|fft|eig\b|eigvals\b|polar|stft|\dj\b")
_TAKES_ITS_OWN = re.compile(r"per_sample|reentrant")
"""These wrappers choose the incoming gradient of each output themselves."""
_PLAIN = ("eager", "compile", "programs", "offload", "autocast")
"""The modes that are known to return just what the operator does, which makes a script shorter."""
_MODULES = ("probes.tensors", "probes.derivatives", "modes.wrapping")
_IMPORTS = {
    r"F\.": "import torch.nn.functional as F",
    r"nn\.": "from torch import nn",
    r"forward_ad\.": "from torch.autograd import forward_ad",
    r"torch\.utils\.checkpoint": "import torch.utils.checkpoint",
}
_LIKE = "def like(t): return ((torch.arange(t.numel()) + 2) % 7 * 2 - 3).view(t.shape).to(t)"
"""Incoming gradients and directions: of both signs, exact in every dtype, and 1 for a scalar."""
_GAP = "(got.to(expected) - expected).abs().max()"
_TOLERANCES = {r"\.bfloat16\(|\.half\(": 0.05, r"\.float\(|narrowed\(": 1e-3, "": 1e-6}
"""The script is a second opinion, so it judges by a plain rule of its own."""


def _tupled(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


@dataclass(frozen=True)
class _Side:
    """A probe or its twin, as lines of the script."""

    probe: Probe
    function: str
    given: Sequence[str]
    """The names of its tensors at the top level."""
    listing: bool
    """Whether its mode's wrapper may give a list of outputs, whatever the operator gives."""

    @property
    def mode(self) -> str:
        return DERIVATIVES.get(self.probe.derivative, ("value", ()))[0]

    @property
    def turns(self) -> Sequence[str]:
        return DERIVATIVES.get(self.probe.derivative, ("value", ()))[1]

    @property
    def last(self) -> str:
        """The name of the function that is differentiated in the end."""
        return "d" * len(self.turns) + self.function

    @property
    def wanted(self) -> list[int]:
        return [n for n, each in enumerate(self.probe.inputs) if each.wanted]

    def direction(self, n: int, names: Sequence[str]) -> str:
        found = f"like({names[n]})" + " * (1 + 1j)" * ("complexed" in self.probe.inputs[n].source)
        return f"hermitian({found})" if self.probe.inputs[n].symmetric else found

    def called(self, name: str, names: Sequence[str], changed: dict[int, str]) -> str:
        listed = (changed.get(n, names[n]) for n in range(len(self.probe.inputs)))
        return f"{name}({', '.join(listed)})"

    @property
    def incoming(self) -> str:
        """The gradient that comes into the result `y`, in the probe's layout."""
        return Input("like(y)").through(*self.probe.incoming).source

    def tangent(self, name: str, names: Sequence[str], us: dict[int, str], func: bool) -> list[str]:
        """Lines that leave the result in `y`, and its tangent in `t`."""
        if func:
            some = [names[n] for n in us]
            inner = f"lambda {', '.join(some)}: {self.called(name, names, {})}"
            return [f"y, t = torch.func.jvp({inner}, {_tupled(some)}, {_tupled([*us.values()])})"]
        duals = {n: f"forward_ad.make_dual({names[n]}, {u})" for n, u in us.items()}
        return [
            "with forward_ad.dual_level():",
            f"    y, t = forward_ad.unpack_dual({self.called(name, names, duals)})",
        ]

    def _turned(self, turn: str, name: str) -> list[str]:
        some = [NAMES[n] for n in self.wanted]
        if turn.endswith("tangent_of"):
            us = {n: self.direction(n, NAMES) for n in self.wanted}
            return [*self.tangent(name, NAMES, us, turn.startswith("func")), "return t"]
        # The incoming gradient depends on the output, as it does under a real loss.
        call, v = self.called(name, NAMES, {}), "like(y) * (1 + y)"
        if turn.startswith("func"):
            first = f"y, pull = torch.func.vjp(lambda {', '.join(some)}: {call}, {', '.join(some)})"
            found = f"pull({v})"
        else:
            options = "create_graph=True" + ", allow_unused=True" * (len(some) > 1)
            first, found = f"y = {call}", f"torch.autograd.grad(y, {_tupled(some)}, {v}, {options})"
        if len(some) == 1:
            return [first, f"return {found}[0]"]
        joined = "torch.cat([g.flatten() for g in gs if g is not None])"
        return [first, f"gs = {found}", f"return {joined}"]

    def functions(self, whole: bool, linked: str) -> Iterator[str]:
        """Each gives one tensor. `whole` sums no output, and `linked` is added to the last."""
        call = self.probe.call
        if not (self.listing or SEVERAL.search(call)):
            result = call
        elif not whole and (_TAKES_ITS_OWN.search(call) or self.probe.incoming):
            real = ".real" * bool(_COMPLEX.search(call))
            result = f"sum((y * {self.incoming}){real}.sum() for y in floats({call}))"
        else:
            result = f"torch.cat([y.flatten() for y in floats({call})])"
        seeding = ["torch.manual_seed(0)"] if DRAWS.search(call) else []
        bodies = [[*seeding, f"return {result}"]]
        for n, turn in enumerate(self.turns):
            bodies.append(self._turned(turn, "d" * n + self.function))
        if linked and bodies[-1][-1] == "return t":
            bodies[-1][-1] = "return (0 * y if t is None else t)"
        bodies[-1][-1] += linked
        for n, body in enumerate(bodies):
            lines = "".join(f"\n    {line}" for line in body)
            yield f"def {'d' * n}{self.function}({self.probe.names}):{lines}\n"

    def derivative(
        self, name: str, us: dict[int, str] | None = None, at: int | None = None
    ) -> list[str]:
        """Lines that leave it in `name`. `us` are directions, and `at` chooses one gradient."""
        lines = [f"torch.set_num_threads({self.probe.threads})"] * bool(self.probe.threads)
        if self.mode.endswith("forward"):
            us = us or {n: self.direction(n, self.given) for n in self.wanted}
            lines += self.tangent(self.last, self.given, us, self.mode.startswith("func"))
            return [line.replace("y, t =", f"y, {name} =") for line in lines]
        call = self.called(self.last, self.given, {})
        if self.mode == "value":
            return [*lines, f"{name} = {call}"]
        some = [self.given[n] for n in self.wanted]
        options = ", create_graph=True" * (self.mode == "graphed")
        options += ", allow_unused=True" * (len(some) > 1)
        found = f"torch.autograd.grad(y, {_tupled(some)}, {self.incoming}{options})"
        index = "" if at is None else f"[{self.wanted.index(at)}]"
        return [*lines, f"y = {call}", f"{name} = {found}{index}"]


def _assigned(name: str, source: str) -> str:
    """A long literal is broken between its numbers."""
    source = re.sub(r", dtype=torch.float64\)\.float\(\)", ")", source)
    glued = re.sub(r"(?<!,) ", "\0", f"{name} = {source}")
    lines = textwrap.wrap(
        glued, 100, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines).replace("\0", " ")


def _tensors(sides: Sequence[_Side]) -> Iterator[str]:
    """Values that both sides use are written once."""
    sources = {
        name: each.source + ".requires_grad_()" * each.wanted
        for side in sides
        for name, each in zip(side.given, side.probe.inputs, strict=True)
    }
    parts = {name: list(literals.within(source)) for name, source in sources.items()}
    values = {text: value for found in parts.values() for text, value in found}
    short = literals.shortest(values.values())
    uses = Counter(text for found in parts.values() for text, _ in found)
    written = {text: literals.text(value, short) for text, value in values.items()}
    for n, text in enumerate(text for text in values if uses[text] > 1):
        yield _assigned(f"values{n or ''}", written[text])
        written[text] = f"values{n or ''}.clone()"
    for name, source in sources.items():
        for text, _ in parts[name]:
            source = source.replace(text, written[text])
        yield _assigned(name, re.sub(r"\.clone\(\)(?=\.(float|half|bfloat16))", "", source))


def _differences(side: _Side, failure: Failure, is_complex: bool) -> list[str]:
    along, step = failure.along, failure.step
    assert along is not None
    if along == TIES:
        us = {n: f"u{n}" for n in side.wanted}
        lines = [f"{u} = {NAMES[n]}.detach().tanh()" for n, u in us.items()]
        lines[0] += "  # This direction keeps ties and zeros as they are."
    else:
        us, lines = {along: "u"}, [f"u = {side.direction(along, NAMES)}"]
    up = {n: f"{NAMES[n]} + {step:g} * {u}" for n, u in us.items()}
    down = {n: f"{NAMES[n]} - {step:g} * {u}" for n, u in us.items()}
    above, below = (side.called(side.last, NAMES, moved) for moved in (up, down))
    slope = f"({above} - {below}) / {2 * step:g}"
    if side.mode.endswith("forward"):
        return [*lines, *side.derivative("got", us), f"expected = {slope}"]

    def dot(one: str, other: str) -> str:
        return f"({one}{'.conj()' * is_complex} * {other}).sum().item(){'.real' * is_complex}"

    moving = side.probe.inputs[min(us)]
    is_special = moving.symmetric or "complexed" in moving.source
    if along == TIES or is_special or "many" in failure.situation:
        got = " + ".join(dot(f"gs[{side.wanted.index(n)}]", u) for n, u in us.items())
        lines += [
            *side.derivative("gs"),
            f"got = torch.tensor({got}, dtype=torch.float64)",
            f"expected = got.new_tensor({dot('like(y)', slope)})",
        ]
        # Tied outputs have equal errors, which whole weights can cancel. And a sign can matter.
        weights = "like(y).cos()" if along == TIES else "like(y)"
        return [line.replace("like(y)", weights) for line in lines]
    x = NAMES[along]
    return [
        *side.derivative("got", at=along),
        f"units = torch.eye({x}.numel()).to({x}).view(-1, *{x}.shape)  # For finite differences.",
        f"expected = {x}.new_tensor([{dot('like(y)', slope)} for u in units]).view({x}.shape)",
    ]


def _against_twin(side: _Side, twin: _Side, failure: Failure) -> list[str]:
    restore = ["torch.set_num_threads(1)"] * bool(side.probe.threads)
    if failure.detail.startswith("output"):
        got, right = (each.called(each.last, each.given, {}) for each in (side, twin))
        return [f"got, expected = {got}, {right}"]
    named = re.match(rf"the gradient of ([{NAMES}])", failure.detail)
    at = NAMES.index(named[1]) if named else None
    same = ['assert got.dtype == y.dtype, f"the tangent is {got.dtype}, and the output {y.dtype}"']
    return [
        *side.derivative("got", at=at),
        *same * side.mode.endswith("forward"),
        *restore,
        *twin.derivative("expected", at=at),
    ]


def _body(chosen: Chosen, probe: Probe, is_complex: bool) -> Iterator[str]:
    failure, names = chosen.failure, NAMES[: len(probe.inputs)]
    wrong = failure if failure and failure.outcome is Outcome.WRONG else None
    side = _Side(probe, "f", names, listing=mode_of(chosen.check) not in _PLAIN)
    sides = [side]
    if wrong and wrong.along is None and (other := chosen.trial.reference):
        pairs = zip(names, probe.inputs, other.inputs, strict=True)
        given = [name if ours == theirs else name.upper() for name, ours, theirs in pairs]
        alike = (other.call, other.incoming) == (probe.call, probe.incoming)
        sides.append(_Side(other, "f" if alike else "twin", given, side.listing))
    whole = bool(wrong and wrong.detail.startswith("output"))
    linked = ""
    if wrong and wrong.along not in (None, TIES) and re.search(r" is -?0,", wrong.detail):
        x = NAMES[wrong.along or 0]
        real = ".real" * ("complexed" in probe.inputs[wrong.along or 0].source)
        linked = f" + 0 * {x}.tanh().sum(){real}  # So that a missing derivative counts as zero."
    for each in {each.function: each for each in sides}.values():
        yield from each.functions(whole, linked)
    yield from _tensors(sides)
    if wrong and (wrong.along is not None or sides[1:]):
        if wrong.along is None:
            yield from _against_twin(side, sides[1], wrong)
        else:
            yield from _differences(side, wrong, is_complex)
        sources = " ".join(each.source for each in probe.inputs)
        tolerance = next(t for text, t in _TOLERANCES.items() if re.search(text, sources))
        if "placed(" in sources:
            yield "got, expected = got.cpu(), expected.cpu()"
        if "sparse" in probe.call:
            yield "got, expected = (t.to_dense() if t.is_sparse else t for t in (got, expected))"
        yield 'print("got", got, "expected", expected, sep="\\n")'
        yield f"assert {_GAP} <= {tolerance:g} * (expected.abs().max() + 0.001), 'they differ'"
    elif failure and failure.verdict is Verdict.CRASHES:
        yield "for _ in range(20):  # Damaged memory may take a while to be noticed."
        yield from (f"    {line}" for line in side.derivative("got"))
    else:
        if side.mode.endswith("forward") and side.turns:
            yield side.called(side.last, names, {})
        yield from side.derivative("got")
        yield "print(got)"


def _inlined(body: str) -> str:
    """A function that is called once, and only returns something, is not worth its lines."""
    found = re.match(r"def (f\(.*\)):\n((?:    torch.manual_seed.*\n)?)    return (.*)\n\n", body)
    if not found or len(re.findall(r"(?<![\w.])f\(", body)) != 2 or "def df" in body:
        return body
    rest = found[2].lstrip() + body[found.end() :]
    return rest.replace(f"= {found[1]}\n", f"= {found[3]}\n") if f"= {found[1]}\n" in rest else body


def render(chosen: Chosen) -> str:
    probe, failure = chosen.trial.probe, chosen.failure
    if chosen.sweep and chosen.sweep.device == "cuda" and "placed(" not in probe.inputs[0].source:
        # In the first stored sweeps, a probe does not name its device.
        probe = placed(probe, "cuda")
    is_complex = bool(_COMPLEX.search(" ".join([probe.call, *(i.source for i in probe.inputs)])))
    body = _inlined("\n".join(_body(chosen, probe, is_complex)))
    own = {
        "like": _LIKE + (" + (0.8j if t.is_complex() else 0)" if is_complex else ""),
        "incoming": "def incoming(ys): return [like(y) for y in ys]",
    }
    mode = mode_of(chosen.check)
    has_wrappers = (PACKAGE / f"worker/modes/{mode}.py").exists()
    modules = [*_MODULES, f"modes.{mode}"] if has_wrappers else _MODULES
    used = definitions.names_in(ast.parse(body))
    imports, copied = definitions.bare([f"gradmatrix.worker.{m}" for m in modules], used, own)
    used = used.union(*(each.uses for each in copied))
    helpers = [text for name, text in own.items() if name in used or "incoming" in used]
    code = "\n\n".join([*helpers, *(each.text for each in copied), body])
    lines = [*import_lines(i for i in imports if i.name != "torch").splitlines(), "import torch"]
    lines += [line for word, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){word}", code)]
    title = f"{chosen.operator}: {checks.phrase(chosen.check, chosen.situation)}. "
    if failure and chosen.sweep:
        where = f"torch {chosen.sweep.torch}, {chosen.sweep.device}"
        title += f"Measured on {where}: {failure.verdict}."
    else:
        title += "Run this on two releases, and compare what it prints."
    return "\n".join([comment(title), *lines, "", code, ""])
