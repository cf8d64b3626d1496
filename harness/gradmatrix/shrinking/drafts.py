"""A draft: a few statements and the tensors that they take, on the way to being a case."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gradmatrix.corpus.definitions import names_in
from gradmatrix.worker.calls import layout
from gradmatrix.worker.calls.layout import Setting, Stored
from gradmatrix.worker.drafts import spelling
from gradmatrix.worker.drafts.spelling import Piece, UnfitError

Array = Any
MOST_LITERALS = 64
"""The most numbers of one tensor that are written out."""
_FORWARD = (layout.DUAL, layout.FUNC_JVP)


def pattern(shape: tuple[int, ...]) -> Array:
    """Values that a case can write as a formula, whatever their number."""
    return ((np.arange(np.prod(shape, dtype=int)) + 2) % 7 * 2 - 3).reshape(shape)


def plainness(values: Array) -> Array:
    """A cost for each number. From 100 on, it has digits enough to be somebody's data."""
    with np.errstate(all="ignore"):
        size = np.abs(values.astype(np.float64))
        first = size / 10 ** np.floor(np.log10(size))
        special = (
            ~np.isfinite(size) | np.isin(size, [65504, np.finfo(np.float32).max]) | (size > 3e38)
        )
        short = special | (np.abs(first - first.round()) < 1e-6)
        whole = (size == size.round()) & (size <= 20)
    return np.where(whole, size + 0.5 * (values < 0), np.where(short, 30, 100))


def renamed(source: str, names: Mapping[str, str]) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)


@dataclass(frozen=True, eq=False)
class Tensor:
    """One input of a draft. A case makes it as a plain leaf, and then gives it its layout."""

    values: Array
    dtype: str
    wanted: bool
    order: tuple[int, ...] = ()
    """The order of the dimensions in memory. Empty if that is their own order."""
    repeated: frozenset[int] = frozenset()
    """The dimensions that have a stride of 0."""
    gaps: bool = False
    written: bool = False
    """Whether the draft changes it in place."""
    on_device: bool = True

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def leaf(self) -> Array:
        ends = (1 if n in self.repeated else None for n in range(self.values.ndim))
        return self.values[(*map(slice, ends), ...)]

    @cached_property
    def is_constant(self) -> bool:
        return len(np.unique(self.leaf)) == 1

    @cached_property
    def is_pattern(self) -> bool:
        return self.leaf.size > 7 and np.array_equal(self.leaf, pattern(self.leaf.shape))

    @cached_property
    def is_anonymous(self) -> bool:
        """Whether it can be written down in few and small numbers, which tell nothing."""
        short = self.leaf.size <= MOST_LITERALS or self.is_constant or self.is_pattern
        return short and bool((plainness(self.leaf) < 100).all())

    def laid(self, name: str) -> str:
        """The expression that gives the leaf its layout."""
        if self.order:
            back = tuple(map(int, np.argsort(self.order)))
            name = f"{name}.permute{self.order}.contiguous().permute{back}"
        if self.gaps:
            name = f"torch.stack([{name}] * 2, -1)[..., 0]"
        if self.repeated:
            name = f"{name}.expand({list(self.values.shape)})"
        return name + ".clone()" * self.written


@dataclass(frozen=True, eq=False)
class Draft:
    """The function `f`, its inputs, and how it is differentiated."""

    tensors: Mapping[str, Tensor]
    statements: tuple[str, ...]
    returns: tuple[str, ...]
    derivative: str = layout.REVERSE
    """Spelled as in `worker/calls/layout.py`."""
    path: tuple[str, ...] = ()
    """The tensors by which the inner derivatives are taken."""
    squared: bool = False
    """Whether the loss of an inner gradient is squared, so that it depends on the result."""
    incoming: tuple[int, ...] = ()
    """The order in memory of the gradient that comes into a single result."""
    setting: Setting = field(default_factory=Setting)
    compile: Mapping[str, Any] | None = None
    """The arguments of `torch.compile`, if `f` is compiled."""
    prelude: tuple[str, ...] = ()
    """The source of a custom Function, and of what that uses."""

    @property
    def is_forward(self) -> bool:
        return self.derivative[0] in _FORWARD

    @property
    def wanted(self) -> list[str]:
        return [name for name, each in self.tensors.items() if each.wanted]

    def but(self, **changes: Any) -> Draft:
        """A copy with these changes, and without the tensors that nothing uses any more."""
        draft = replace(self, **changes)
        used = names_in(ast.parse("\n".join([*draft.statements, *draft.returns])))
        tensors = {name: each for name, each in draft.tensors.items() if name in used}
        return replace(draft, tensors=tensors, path=tuple(n for n in draft.path if n in used))

    def tree(self) -> ast.Module:
        """A new syntax tree of its statements, which the caller may change."""
        return ast.parse("\n".join(self.statements))

    @property
    def functions(self) -> list[str]:
        """The names of what it calls."""
        calls = (node for node in ast.walk(self.tree()) if isinstance(node, ast.Call))
        return list(dict.fromkeys(ast.unparse(each.func).rpartition(".")[2] for each in calls))

    def tidied(self) -> Draft:
        """The same draft, with its tensors and results named in order again."""
        steps = (each.partition(" = ")[0] for each in self.statements if re.match(r"y\d* = ", each))
        names = dict(zip(self.tensors, spelling.NAMES, strict=False))
        names |= {name: f"y{n or ''}" for n, name in enumerate(steps)}
        return self.but(
            tensors={names[name]: t for name, t in self.tensors.items()},
            statements=tuple(renamed(each, names) for each in self.statements),
            returns=tuple(renamed(each, names) for each in self.returns),
            path=tuple(names[name] for name in self.path),
        )

    def along_ties(self) -> Draft:
        """The draft as a function of one number, which moves its inputs but keeps ties and zeros.

        Every valid convention gives one derivative for that, even where the inputs have none.
        """
        moves = tuple(f"{name} = {name} + t * {name}.tanh()" for name in self.wanted)
        tensors = {name: replace(each, wanted=False) for name, each in self.tensors.items()}
        tensors["t"] = Tensor(np.zeros((), np.float32), tensors[self.wanted[0]].dtype, True)
        return self.but(tensors=tensors, statements=moves + self.statements)

    def having(self, name: str, **changes: Any) -> Draft:
        """A copy with these changes to one tensor."""
        return replace(self, tensors={**self.tensors, name: replace(self.tensors[name], **changes)})


def _order(told: Stored) -> tuple[int, ...]:
    strides, shape = told.strides, told.shape
    order = tuple(sorted(range(len(strides)), key=lambda n: -strides[n]))
    telling = [n for n in order if shape[n] > 1 and strides[n]]
    return order if telling != sorted(telling) else ()


def _tensor(told: Stored, folder: Path, device: str) -> Tensor:
    if told.sparse or "complex" in told.dtype:
        raise UnfitError("it takes a sparse or a complex tensor")
    leaf, shape = np.load(folder / told.files[-1]), told.shape
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, told.strides, strict=True))
    return Tensor(
        np.broadcast_to(leaf, shape),
        told.dtype,
        told.wanted,
        _order(told),
        frozenset(n for n, size in enumerate(leaf.shape) if size != shape[n]),
        gaps=span > leaf.size > 0 and not _order(told),
        on_device=told.device.partition(":")[0] == device,
    )


def _spelled(piece: Piece) -> Piece:
    """The piece with its call written as a statement, if it is a single call."""
    if piece.statements:
        return piece
    probe = piece.probe
    args = list(map(spelling.argument, probe.args))
    kwargs = {key: spelling.argument(each) for key, each in probe.kwargs.items()}
    call = spelling.call(probe.operator, args, kwargs)
    if probe.writes:
        return replace(piece, statements=[call], returns=args[:1], written=args[:1])
    return replace(piece, statements=[f"y = {call}"], returns=["y"])


def of(piece: Piece, folder: Path) -> Iterator[Draft]:
    """The forms in which a recorded call or a piece of a graph may fail by itself."""
    code, probe, setting = _spelled(piece), piece.probe, piece.probe.setting
    tensors, path = {}, [spelling.name_of(n) for n in probe.path]
    for n, told in enumerate(probe.tensors):
        name, tensor = spelling.name_of(n), _tensor(told, folder, probe.device)
        wanted = name in path or (tensor.wanted and probe.derivative[0] not in _FORWARD)
        tensors[name] = replace(tensor, wanted=wanted, written=name in code.written)
    incoming = [_order(told) for told in probe.incoming.values() if told]
    draft = Draft(
        tensors,
        tuple(ast.unparse(ast.parse(each)) for each in code.statements),
        tuple(code.returns),
        probe.derivative,
        tuple(path),
        setting=Setting(setting.autocast, mkldnn=setting.mkldnn, off=tuple(setting.off)),
        compile=piece.compile,
        prelude=tuple(piece.prelude),
    ).but()
    yield draft
    if len(draft.derivative) > 1:
        yield draft.but(squared=True)
    elif len(incoming) == 1 and incoming[0]:
        yield draft.but(incoming=incoming[0])
