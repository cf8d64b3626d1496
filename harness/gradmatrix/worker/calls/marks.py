"""Marks on autograd's nodes: which recorded call made each, and what leads to what."""

from __future__ import annotations

import itertools
import re
from typing import Any, Iterable, Iterator

import torch

from gradmatrix.worker.observe import graph, places

_SEEN, _TOKEN, _MAKER = "gradmatrix.seen", "gradmatrix.token", "gradmatrix.maker"
_PLUMBING = re.compile(
    r"AccumulateGrad|CopySlices|CheckpointFunction|BackwardHook|_DDPSink|_NoopSave|Error"
    r"|(AsStrided|View|Slice|Select|T|Transpose|Permute|Squeeze|Unsqueeze|Expand|Alias)Backward"
)
"""torch makes these by itself, as when the base of a view is written to."""
_tokens = itertools.count(1)


def mark(roots: Iterable[Any], inputs: Iterable[Any] = ()) -> None:
    """Mark the nodes between a call's outputs and its inputs as made by a watched call."""
    stops = set(inputs)

    def new(nodes: Iterable[Any]) -> list[Any]:
        return [node for node in nodes if node not in stops and _SEEN not in node.metadata]

    for node in graph.walk(new(roots), lambda node: new(graph.parents(node))):
        node.metadata[_SEEN] = True


def unwatched(
    roots: Iterable[Any], built_in_too: bool
) -> Iterator[tuple[str, bool, places.Line | None]]:
    """The nodes that no watched call made, as (name, whether it is a custom Function, place)."""
    for node in graph.walk(roots):
        name, function = type(node).__name__, getattr(node, "_forward_cls", None)
        if not (built_in_too or function or name == "CppFunction"):
            continue
        name = node.name() if name == "CppFunction" else name
        if _SEEN in node.metadata or _PLUMBING.match(name.replace("torch::autograd::", "")):
            continue
        code = getattr(getattr(function, "backward", None), "__code__", None)
        own = code is not None and places.is_users(code.co_filename)
        place = places.line_at(code.co_filename, code.co_firstlineno) if code and own else None
        yield (function.__name__ if function else name), function is not None, place


def note_maker(t: torch.Tensor, call: int, output: int) -> None:
    t.grad_fn.metadata[f"{_MAKER}{t.output_nr}"] = (call, output)


def maker(t: torch.Tensor) -> tuple[int, int] | None:
    """The watched call that made it, and which of its outputs it is."""
    return t.grad_fn and t.grad_fn.metadata.get(f"{_MAKER}{t.output_nr}")


def token(t: torch.Tensor) -> int:
    """Stands for where its gradient goes, without keeping the graph alive."""
    return -id(t) if t.grad_fn is None else _token_of(t.grad_fn)


def _token_of(node: Any) -> int:
    if graph.is_leaf(node):
        return -id(node.variable)
    return node.metadata.setdefault(_TOKEN, next(_tokens))


def leading_to(roots: Iterable[Any], targets: Iterable[torch.Tensor]) -> set[int]:
    """The tokens of all that depends on these tensors."""
    users = {_token_of(node): list(map(_token_of, by)) for node, by in graph.readers(roots).items()}
    return set(graph.walk(map(token, targets), lambda each: users.get(each, ())))
