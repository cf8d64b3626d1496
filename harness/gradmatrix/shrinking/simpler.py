"""Making a draft smaller in every way, for as long as it still fails."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from gradmatrix.shrinking.drafts import (
    MOST_LITERALS,
    Array,
    Draft,
    Tensor,
    pattern,
    plainness,
    renamed,
)
from gradmatrix.worker.calls.layout import Setting

Axis = tuple[str, int]
"""A tensor's name, and one of its dimensions."""


def _constants(tree: ast.AST, kind: type) -> list[ast.Constant]:
    """Negative integers are left alone, since they mostly mean "the last" or "none"."""
    nodes = list(ast.walk(tree))
    negated = {n.operand for n in nodes if isinstance(n, ast.UnaryOp) and kind is int}
    found = (n for n in nodes if isinstance(n, ast.Constant) and type(n.value) is kind)
    return [node for node in found if node not in negated]


def _with(draft: Draft, tree: ast.Module) -> Draft:
    return draft.but(statements=tuple(map(ast.unparse, tree.body)))


def _form(t: Tensor) -> tuple[object, ...]:
    return t.order, t.repeated, t.gaps, t.written, t.wanted, "16" in t.dtype


def cost(draft: Draft) -> tuple[float, ...]:
    """Each step of the shrinking lowers this, so that it comes to an end."""
    tensors, tree = draft.tensors.values(), draft.tree()
    switches = vars(draft.setting).items() - vars(Setting()).items()
    parts = (draft.returns, draft.path, draft.incoming, draft.compile or (), switches)
    extras = sum(map(len, parts)) + draft.squared
    floats = np.array([node.value for node in _constants(tree, float)])
    return (
        sum(t.values.size + 1 for t in tensors),
        len([*ast.walk(tree)]) + extras + sum(sum(map(bool, _form(t))) for t in tensors),
        len([n for n in ast.walk(tree) if isinstance(n, ast.Name)]),
        sum(node.value for node in _constants(tree, int)) + plainness(floats).sum(),  # type: ignore[misc]
        sum(not t.is_anonymous for t in tensors),
        sum(t.leaf.size > 4 and not t.is_constant for t in tensors),
        sum(plainness(t.leaf).sum() for t in tensors),
    )


def _forms(draft: Draft) -> Iterator[Draft]:
    """Variations of the draft with fewer results, options, gradients and layouts."""
    for key in ("returns", "path"):
        items = getattr(draft, key)
        for each in items if items[1:] else ():
            yield draft.but(**{key: (each,)})
            yield draft.but(**{key: tuple(other for other in items if other != each)})
    yield from (draft.but(incoming=()), draft.but(squared=False))
    for key, value in vars(Setting()).items():
        yield draft.but(setting=replace(draft.setting, **{key: value}))
    for key in {*(draft.compile or ())} - {"backend"}:
        yield draft.but(compile={k: v for k, v in (draft.compile or {}).items() if k != key})
    narrow = {
        n: replace(t, dtype="float32") for n, t in draft.tensors.items() if "float16" in t.dtype
    }
    yield draft.but(tensors={**draft.tensors, **narrow})
    for name in draft.tensors:
        if draft.wanted != [name]:
            yield draft.having(name, wanted=False)
        for key in ("order", "repeated", "gaps", "written"):
            yield draft.having(name, **{key: getattr(Tensor, key)})


def _statements(draft: Draft) -> Iterator[Draft]:
    """Variations of the draft that drop a statement, and use one of its inputs for its result."""
    for n, statement in reversed(list(enumerate(draft.tree().body))):
        rest = draft.statements[:n] + draft.statements[n + 1 :]
        if not (rest and isinstance(statement, ast.Assign)):
            continue
        result, *read = (each.id for each in ast.walk(statement) if isinstance(each, ast.Name))
        for other in dict.fromkeys(x for x in read if x in draft.tensors or x.startswith("y")):
            statements = tuple(renamed(each, {result: other}) for each in rest)
            returns = dict.fromkeys(other if each == result else each for each in draft.returns)
            yield draft.but(statements=statements, returns=tuple(returns))


def _edits(node: ast.AST) -> Iterator[tuple[str, object]]:
    """The fields of this node that can be simpler, each with its simpler value."""
    match node:
        case ast.Call(args=args, keywords=keywords):
            yield from (("keywords", [k for k in keywords if k is not each]) for each in keywords)
            yield "args", args[:-1]
            for each in (each for each in args[1:] if isinstance(each, ast.Name)):
                yield "args", [ast.Constant(None) if a is each else a for a in args]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            yield from (("elts", [e for e in items if e is not each]) for each in items[:8])
        case ast.Constant(value=int(number)):
            yield from (("value", n) for n in (0, 1, number // 2, max(0, number - 1)))
        case ast.Constant(value=float(number)):
            yield from (("value", x) for x in (0.0, 1.0, float(f"{number:.1g}")))


def _arguments(draft: Draft) -> Iterator[Draft]:
    """Variations of the draft that drop an argument or a list's item, or simplify a number."""
    tree = draft.tree()
    numbers = [*_constants(tree, int), *_constants(tree, float)]
    for node in [n for n in ast.walk(tree) if n in numbers or not isinstance(n, ast.Constant)]:
        for name, value in list(_edits(node)):
            before = getattr(node, name)
            setattr(node, name, value)
            yield _with(draft, tree)
            setattr(node, name, before)


def _cut(draft: Draft, axes: Collection[Axis], size: int, kept: range, numbers: bool) -> Draft:
    """Each of these axes is a multiple of `size`, and keeps that share of its length.

    With `numbers`, the integers among the arguments follow, and so do indices and lengths.
    """
    tensors = dict(draft.tensors)
    for name, axis in axes:
        values = tensors[name].values
        times = values.shape[axis] // size
        part = (*[slice(None)] * axis, slice(kept.start * times, kept.stop * times))
        tensors[name] = replace(tensors[name], values=values[part])
    if not numbers:
        return draft.but(tensors=tensors)
    for name, t in tensors.items():
        if "int" in t.dtype and t.values.size and len(kept) <= t.values.max() < size:
            wide = t.values.astype(np.int64)  # A position may not fit in the tensor's own dtype.
            moved = np.where(wide < 0, wide, (wide - kept.start) % len(kept))
            tensors[name] = replace(t, values=moved.astype(t.values.dtype))
        elif "int" in t.dtype and t.values.size and t.values.max() == size:
            tensors[name] = replace(t, values=np.minimum(t.values, len(kept)))
    tree = draft.tree()
    for node in _constants(tree, int):
        if isinstance(node.value, int) and node.value % size == 0:
            node.value = node.value // size * len(kept)
    return _with(draft.but(tensors=tensors), tree)


def _sizes(draft: Draft) -> Iterator[Draft]:
    """Axes of one length mostly belong together, and so do the numbers that equal it."""
    shapes = {name: t.values.shape for name, t in draft.tensors.items()}
    lengths = {(name, axis): n for name, shape in shapes.items() for axis, n in enumerate(shape)}
    sizes = sorted({*lengths.values(), *(2 for n in lengths.values() if n % 2 == 0)} - {0, 1})
    for size in reversed(sizes):
        equal = [axis for axis, n in lengths.items() if n == size]
        groups = [equal, [axis for axis, n in lengths.items() if n % size == 0]]
        for place in range(-1, -1 - max(map(len, shapes.values())), -1):
            groups.append([(name, n) for name, n in equal if n - len(shapes[name]) == place])
        groups += [[*some] for count in (1, 2, 3) for some in combinations(equal[:8], count)]
        shorter = [n for n in (1, 2, (size + 1) // 2, size - 2, size - 1) if 0 < n < size]
        for length, group in product(dict.fromkeys(shorter), filter(None, groups)):
            for kept in (range(length), range(size - length, size)):
                yield from (_cut(draft, group, size, kept, numbers) for numbers in (False, True))


def _plainer(leaf: Array) -> Iterator[Array]:
    yield from (np.zeros_like(leaf), np.ones_like(leaf), pattern(leaf.shape))
    if leaf.dtype.kind == "f":
        telling = plainness(leaf) >= 100
        with np.errstate(all="ignore"):
            unit = 10 ** np.floor(np.log10(np.abs(leaf.astype(np.float64))))
            one_digit = np.where(telling, (leaf / unit).round() * unit, leaf)
        for plain in (0, np.sign(leaf), pattern(leaf.shape)):
            yield np.where(telling, plain, leaf)
        yield from (leaf.round(), one_digit)
    distinct, places = np.unique(leaf, return_inverse=True)
    # This keeps the order of the values, their ties and their signs.
    above = (leaf > 0) & (0 not in distinct)
    yield places.reshape(leaf.shape) - np.searchsorted(distinct, 0) + above
    yield from (np.full_like(leaf, each) for each in (*distinct[:1], *distinct[-1:]))


def _holding(draft: Draft, name: str, leaf: Array) -> Draft:
    values = draft.tensors[name].values
    return draft.having(
        name, values=np.broadcast_to(np.asarray(leaf).astype(values.dtype), values.shape)
    )


def _tensors(draft: Draft) -> Iterator[Draft]:
    for name, t in draft.tensors.items():
        yield from (_holding(draft, name, leaf) for leaf in _plainer(t.leaf))


def _numbers(draft: Draft) -> Iterator[Draft]:
    for name, t in draft.tensors.items():
        for place in np.ndindex(t.leaf.shape) if t.leaf.size <= MOST_LITERALS else ():
            for number in (0, 1, -1, 2, -2, 3, 0.5, float(f"{float(t.leaf[place]):.1g}")):
                if t.is_float or (0 <= number < t.leaf[place] and number % 1 == 0):
                    leaf = t.leaf.copy()
                    leaf[place] = number
                    yield _holding(draft, name, leaf)


def _key(draft: Draft) -> bytes:
    forms = [(name, t.values.shape, _form(t)) for name, t in draft.tensors.items()]
    digest = hashlib.sha1(repr((forms, {**vars(draft), "tensors": None})).encode())
    for t in draft.tensors.values():
        digest.update(np.ascontiguousarray(t.leaf).tobytes())
    return digest.digest()


def shrunk(draft: Draft, fails: Callable[[Draft], bool], in_time: Callable[[], bool]) -> Draft:
    """A draft that fails, from which no single step leads to a smaller one, unless time ran out."""
    tried: set[bytes] = set()
    # Other values need no new kernel, and make many slices of a tensor alike.
    first = (_tensors,) if draft.compile is not None else ()
    ways = (*first, _statements, _sizes, _forms, _arguments, _tensors, _numbers)
    start = None
    while start is not draft:
        start = draft
        for way in ways:
            candidates, least = way(draft), cost(draft)
            while in_time() and (each := next(candidates, None)):
                if each.wanted and (key := _key(each)) not in tried and cost(each) < least:
                    tried.add(key)
                    if fails(each):
                        draft, candidates, least = each, way(each), cost(each)
    return draft
