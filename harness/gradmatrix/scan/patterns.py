"""Parsing the entries of a case's `apis`. The case format has the notation."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, replace
from functools import cache

from gradmatrix.errors import GradmatrixError
from gradmatrix.scan.spellings import canonical
from gradmatrix.scan.uses import COMPUTED, literal

GROUPS = {
    "BACKWARD": "torch.Tensor.backward | lightning.LightningModule.manual_backward",
    "FORWARD_MODE": "torch.func.jvp | torch.func.jacfwd | torch.func.hessian | torch.func.linearize"
    " | torch.autograd.forward_ad.make_dual"
    " | torch.autograd.functional.jacobian(strategy='forward-mode')",
    "SECOND_ORDER": "torch.autograd.grad(create_graph=True)"
    " | torch.Tensor.backward(create_graph=True) | torch.func.hessian"
    " | torch.autograd.functional.hessian | torch.autograd.functional.hvp"
    " | torch.autograd.functional.vhp | torch.autograd.functional.jvp"
    " | torch.autograd.functional.jacobian(create_graph=True) | torch.autograd.gradgradcheck"
    " | maybe(torch.func.grad | torch.func.jacrev | torch.func.vjp | torch.func.grad_and_value)"
    " | higher.innerloop_ctx | learn2learn.algorithms.MAML | deepxde.grad.jacobian"
    " | deepxde.grad.hessian",
    "FLOAT16": "torch.float16 | torch.half | torch.Tensor.half",
    "BFLOAT16": "torch.bfloat16 | torch.Tensor.bfloat16",
    "AUTOCAST": "torch.autocast(enabled=(None, True, ...))"
    " | maybe(accelerate.Accelerator | transformers.Trainer"
    " | lightning.Trainer(precision=...) | lightning.pytorch.Trainer(precision=...)"
    " | pytorch_lightning.Trainer(precision=...) | lightning.Fabric(precision=...))",
    "CACHING": "torch.autocast(enabled=(None, True, ...), cache_enabled=(None, True, ...))",
    "COMPLEX": "torch.complex | torch.polar | torch.view_as_complex | torch.view_as_real"
    " | torch.complex64 | torch.complex128 | torch.cfloat | torch.cdouble | torch.stft"
    " | torch.fft.fft | torch.fft.fft2 | torch.fft.fftn | torch.fft.rfft | torch.fft.rfft2"
    " | torch.fft.rfftn | torch.linalg.eig | torch.linalg.eigvals",
    "INPLACE_RELU": "torch.nn.ReLU(inplace=True) | torch.nn.ReLU(True)"
    " | torch.nn.functional.relu(inplace=True) | torch.relu_",
    "CHECKPOINT": "torch.utils.checkpoint.checkpoint",
    "REENTRANT": "torch.utils.checkpoint.checkpoint(use_reentrant=(None, True, ...))",
}
"""Names for patterns that many entries share."""


@dataclass(frozen=True, eq=False)
class Term:
    """One API, and what a use of it must have."""

    name: str
    """A name with no dot stands for any call."""
    arguments: tuple[object, ...] = ()
    """Each is a literal, `...`, a tuple of those, or `COMPUTED` for one that is no literal."""
    keywords: tuple[tuple[str, object], ...] = ()
    is_sure: bool = True
    """False under `maybe`."""
    is_assigned: bool = False
    is_later: bool = False
    """Whether it must not stand above the term before it."""


Way = tuple[Term, ...]
"""Terms that one function must all use."""


@dataclass(frozen=True, eq=False)
class Pattern:
    """One entry of `apis`, which is met in any of its ways."""

    ways: tuple[Way, ...]
    is_needed: bool = False
    """Whether a project that does not meet it is ruled out."""


def _value(node: ast.expr) -> object:
    if isinstance(node, ast.Tuple):
        return tuple(map(literal, node.elts))
    is_variable = isinstance(node, ast.Name) and node.id.islower()
    if literal(node) is COMPUTED and not (is_variable or isinstance(node, ast.List)):
        raise SyntaxError(f"the argument {ast.unparse(node)} is no literal and no plain name")
    return literal(node)


def _call(node: ast.Call) -> list[Way]:
    callees: list[Way]
    match node:
        case ast.Call(ast.Name("maybe"), [inner]):
            return [(replace(first, is_sure=False), *rest) for first, *rest in _ways(inner)]
        case ast.Call(ast.Name("assigned"), [inner]):
            return [(replace(first, is_assigned=True), *rest) for first, *rest in _ways(inner)]
        case ast.Call(ast.Name(word), _, keywords) if word not in GROUPS:
            if node.args or not keywords:
                raise SyntaxError(f"there is no condition called {word}")
            callees = [(Term(word),)]
        case ast.Call(ast.Call()):
            raise SyntaxError("what a call returns cannot be followed")
        case _:
            callees = _ways(node.func)
    arguments = tuple(map(_value, node.args))
    named = tuple((each.arg or "", _value(each.value)) for each in node.keywords)
    return [
        (replace(t, arguments=arguments or t.arguments, keywords=t.keywords + named), *rest)
        for t, *rest in callees
    ]


def _ways(node: ast.expr) -> list[Way]:
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            return _ways(left) + _ways(right)
        case ast.BinOp(left, ast.BitAnd(), right):
            return [one + other for one in _ways(left) for other in _ways(right)]
        case ast.BinOp(left, ast.RShift(), right):
            later = [(replace(first, is_later=True), *rest) for first, *rest in _ways(right)]
            return [one + other for one in _ways(left) for other in later]
        case ast.Call():
            return _call(node)
        case ast.Name(name) if name in GROUPS:
            return list(parse(GROUPS[name], name).ways)
    if not re.fullmatch(r"\w+(\.\w+)+", name := ast.unparse(node)):
        raise SyntaxError(f"{name} is not a dotted name")
    return [(Term(canonical(name)),)]


@cache
def parse(entry: str, case: str) -> Pattern:
    try:
        match tree := ast.parse(f"({entry.strip()}\n)", mode="eval").body:
            case ast.Call(ast.Name("needs"), [inner]):
                return Pattern(tuple(_ways(inner)), is_needed=True)
        return Pattern(tuple(_ways(tree)))
    except (SyntaxError, ValueError) as error:
        raise GradmatrixError(
            f"{case}: {entry!r} in its `apis` is not valid ({error.args[0]}). Write dotted names "
            "with literal arguments, such as torch.nn.ReLU(inplace=True), joined by |, & or >>. "
            "Where more than that decides, put maybe(...) around the name."
        ) from error
