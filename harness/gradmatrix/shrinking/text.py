"""A draft as source: the module that the worker tries, and the case file that it ends as."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradmatrix.shrinking.drafts import Draft, Tensor
from gradmatrix.worker.calls import layout
from gradmatrix.worker.drafts.spelling import listed

MOST_LINES = 49
_LONGEST_LOSS = 45
"""A longer one gets a function, so that it is not written twice."""
_LINES = textwrap.TextWrapper(
    96, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
)
_HELPERS = {
    "pattern": "def pattern(shape):\n"
    "    return ((torch.arange(torch.Size(shape).numel()) + 2) % 7 * 2 - 3).view(shape)",
    "weighted": "def weighted(y):\n    return (y * pattern(y.shape).to(y)).sum()",
}
_IMPORTS = {
    r"operator\.": "import operator",
    r"torch\b": "import torch",
    r"F\.": "import torch.nn.functional as F",
    r"torch\.ops\.torchvision": "import torchvision",
    r"finite_differences\(": "from gradmatrix.kit import finite_differences",
}


def _dict(expressions: Mapping[str, str]) -> str:
    return "{" + ", ".join(f'"{key}": {each}' for key, each in expressions.items()) + "}"


def _total(results: str, several: bool, weighted: bool) -> str:
    if several:
        return f"sum({'weighted(y)' if weighted else 'y.sum()'} for y in {results})"
    return f"weighted({results})" if weighted else f"{results}.sum()"


def _tangent(expression: str, names: Sequence[str]) -> str:
    directions = listed("tuple", [f"pattern({name}.shape).to({name})" for name in names])
    function = f"lambda {', '.join(names)}: {expression}"
    return f"torch.func.jvp({function}, {listed('tuple', names)}, {directions})[1]"


def _results(draft: Draft) -> tuple[str, bool]:
    """What the outermost derivative is taken of, and whether that is several tensors."""
    found = f"f({', '.join(t.laid(name) for name, t in draft.tensors.items())})"
    several, path, inner = len(draft.returns) > 1, draft.path, ", ".join(draft.path)
    if draft.incoming and not several:
        found += f".permute{draft.incoming}"
    by_func = bool({layout.DUAL, layout.FUNC_JVP, layout.FUNC_GRAD} & {*draft.derivative})
    for letter in reversed(draft.derivative[1:]):
        if letter in (layout.DUAL, layout.FUNC_JVP):
            found = _tangent(found, path)
            continue
        loss = _total(found, several, weighted=True) + " ** 2" * draft.squared
        if by_func:
            found = f"torch.func.grad(lambda {inner}: {loss}, {tuple(range(len(path)))})({inner})"
        else:
            found = f"torch.autograd.grad({loss}, [{inner}], create_graph=True)"
        several = len(path) > 1
        found += "[0]" * (not several)
    return found, several


def _function(draft: Draft, seeded: bool = False) -> str:
    lines = [*["torch.manual_seed(0)"] * seeded, *draft.statements]
    name, _, value = lines[-1].partition(" = ")
    if draft.returns == (name,):
        lines[-1] = f"return {value}"
    else:
        lines.append(f"return {', '.join(draft.returns)}")
    lines[seeded] += "  # <-" * (len(draft.statements) == 1)
    return _defined(f"f({', '.join(draft.tensors)})", *lines)


def _defined(head: str, *lines: str) -> str:
    return "\n".join([f"def {head}:", *(textwrap.indent(line, "    ") for line in lines)])


def _module(draft: Draft, definitions: list[str], settings: str = "") -> str:
    for name in ("weighted", "pattern"):
        if any(f"{name}(" in each for each in definitions):
            definitions = [_HELPERS[name], *definitions]
    imports = [each for each in draft.prelude if each.startswith(("import ", "from "))]
    definitions = [*(each for each in draft.prelude if each not in imports), *definitions]
    code = "\n\n\n".join(definitions)
    needed = [line for word, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){word}", code)]
    return "\n".join(dict.fromkeys([*needed, *imports])) + f"{settings}\n\n\n{code}\n"


def to_try(draft: Draft) -> str:
    """It defines `f`, and `call`, which takes `f` or its compiled form."""
    call = _defined(f"call(f, {', '.join(draft.tensors)})", f"return {_results(draft)[0]}")
    return _module(draft, [_function(draft), call])


def _written(x: Any, dtype: str) -> str:
    """The source of a number, or of nested lists of numbers."""
    if isinstance(x, list):
        return listed("list", [_written(each, dtype) for each in x])
    if not isinstance(x, float):
        return repr(x)
    if not math.isfinite(x):
        return f'float("{x}")'
    if abs(x) > 3e38 or abs(x) == 65504:
        dtype = "float16" if abs(x) == 65504 else dtype
        return f"torch.finfo(torch.{dtype}).{'max' if x > 0 else 'min'}"
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{x:.6g}") + ".0" * (x % 1 == 0 and abs(x) < 1e6)


def _literal(t: Tensor) -> str:
    leaf = t.leaf
    options = [f"dtype=torch.{t.dtype}"] * (t.dtype not in ("float32", "int64", "bool"))
    options += ["device=device"] * t.on_device
    if t.is_pattern:
        made = f"pattern({leaf.shape}).to({'device, ' * t.on_device}torch.{t.dtype})"
        return made + ".requires_grad_()" * t.wanted
    if (leaf.size > 4 and t.is_constant) or not leaf.size:
        value = _written((leaf.ravel()[:1].tolist() or [0])[0], t.dtype)
        first = f"torch.full({leaf.shape}, {value}"
        options = list(dict.fromkeys([f"dtype=torch.{t.dtype}", *options]))
    else:
        first = f"torch.tensor({_written(np.asarray(leaf).tolist(), t.dtype)}"
    return ", ".join([first, *options, *["requires_grad=True"] * t.wanted]) + ")"


@dataclass(frozen=True)
class Form:
    """The choices that are left in writing a draft as a case."""

    title: str
    kind: str
    weighted: bool = False
    """Whether the loss weighs the elements of the result, or only adds them up."""
    negated: bool = False
    of_results: bool = False
    """Whether it is the results that differ, and not the gradients."""
    seeded: bool = False
    raises: str = ""
    given: tuple[str, Mapping[str, Any]] | None = None
    """A release and its answer, which then stands as the expected one."""
    fixed: bool = True


def _derivatives(draft: Draft, form: Form, loss: str) -> Iterator[str]:
    """The lines that follow the inputs."""
    wanted = draft.wanted
    if draft.is_forward:
        loss = _tangent(loss, wanted)
    if draft.setting.autocast:
        yield f"with torch.autocast(device, dtype=torch.{draft.setting.autocast}):"
        yield f"    loss = {loss}"
    else:
        yield f"loss = {loss}"
    if draft.is_forward or form.of_results:
        yield f"return {_dict({'tangent' if draft.is_forward else 'loss': 'loss.detach()'})}"
        return
    yield f"loss.backward({'create_graph=True' if draft.derivative == layout.GRAPHED else ''})"
    yield f"return {_dict({name: f'{name}.grad' for name in wanted})}"


def _by_differences(draft: Draft, form: Form, inputs: str, loss: str) -> Iterator[str]:
    yield '"""Finite differences in float64."""'
    yield inputs.replace("device", '"cpu"')
    if narrow := [n for n, t in draft.tensors.items() if t.is_float and t.dtype != "float64"]:
        yield f"{', '.join(narrow)} = {', '.join(f'{name}.double()' for name in narrow)}"
    found = f"finite_differences(lambda: {loss}, {_dict({n: n for n in draft.wanted})})"
    if draft.is_forward:
        yield f"slopes = {found}.values()"
        found = '{"tangent": sum((s * pattern(s.shape).numpy()).sum() for s in slopes)}'
    yield f"return {found}"


def _variants(draft: Draft, form: Form) -> Iterator[str]:
    inputs = f"{', '.join(draft.tensors)} = inputs(device)"
    switches = ["torch.backends.mkldnn.enabled = False"] * (not draft.setting.mkldnn)
    switches += [f"torch.backends.cuda.enable_{k}_sdp(False)" for k in draft.setting.off]
    loss = "-" * form.negated + _total(*_results(draft), form.weighted)
    if len(loss) > _LONGEST_LOSS and draft.compile is None and not form.given:
        yield _defined(call := f"loss_of({', '.join(draft.tensors)})", f"return {loss}")
        loss = call
    lines = [*switches, inputs, *_derivatives(draft, form, loss)]
    if draft.compile is not None:
        yield _defined("gradients(f, device)", *lines)
        given = {k: v for k, v in draft.compile.items() if (k, v) != ("backend", "inductor")}
        options = "".join(f", {key}={value!r}" for key, value in given.items())
        yield _defined("broken(device)", f"return gradients(torch.compile(f{options}), device)")
        if form.fixed:
            backend = "eager" if draft.compile["backend"] == "aot_eager" else "aot_eager"
            call = f'return gradients(torch.compile(f, backend="{backend}"), device)'
            yield _defined("fixed(device)", '"""Leave out the stage that is at fault."""', call)
        yield _defined("expected()", '"""Eager mode."""', 'return gradients(f, "cpu")')
        return
    yield _defined("broken(device)", *lines)
    if form.given:
        torch, values = form.given
        answer = _dict({name: _written(each, "float32") for name, each in values.items()})
        yield _defined("expected()", f'"""What torch {torch} gives."""', f"return {answer}")
    else:
        yield _defined("expected()", *_by_differences(draft, form, inputs, loss))


def case(draft: Draft, form: Form) -> str:
    made = [_LINES.fill(f"{name} = {_literal(t)}") for name, t in draft.tensors.items()]
    inputs = _defined("inputs(device)", *made, f"return {', '.join(draft.tensors)}")
    raises = f', "raises": ["^{form.raises}"]' * bool(form.raises)
    settings = f'\n\nCASE = {{"kind": "{form.kind}"{raises}}}'
    definitions = [_function(draft, form.seeded), inputs, *_variants(draft, form)]
    source = f'"""{form.title}"""\n\n{_module(draft, definitions, settings)}'
    return source if source.count("\n") <= MOST_LINES else source.replace("\n\n\n", "\n\n")
