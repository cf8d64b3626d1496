"""The guilty nodes of a compiled graph as drafts: by themselves, and with more and more around."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

import torch

from gradmatrix.worker.calls import layout, naming, setting, values
from gradmatrix.worker.calls.store import Store
from gradmatrix.worker.compiled import nodes
from gradmatrix.worker.compiled.sample import Sample
from gradmatrix.worker.drafts import spelling
from gradmatrix.worker.drafts.spelling import Piece, UnfitError

_MARGINS = (0, 2, 8, 32)
"""How many nodes on each side a draft takes along, since a fault may need an earlier view."""
_MOST_BYTES = 1 << 30


def _text(value: Any, names: dict[Any, str]) -> str:
    if isinstance(value, torch.fx.Node):
        return names[value]
    if isinstance(value, slice):
        parts = (value.start, value.stop, value.step)
        return spelling.listed("slice", [_text(each, names) for each in parts])
    if isinstance(value, (tuple, list)):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return spelling.listed(kind, [_text(each, names) for each in value])
    if isinstance(value, torch.Tensor):
        raise UnfitError("it takes a list of tensors from other compiled code")
    return spelling.argument(values.encode(value, [], None))


def _call(node: Any, names: dict[Any, str]) -> str:
    args = [_text(each, names) for each in node.args]
    kwargs = {key: _text(each, names) for key, each in node.kwargs.items()}
    if node.op == "call_method":
        return spelling.call(f"torch.Tensor.{node.target}", args, kwargs)
    if node.target is getattr:
        return f"{args[0]}.{node.args[1]}"
    if getattr(node.target, "__module__", "") == "_operator":
        return spelling.call(f"operator.{node.target.__name__}", args, kwargs)
    if node.op == "call_module" or "higher_order" in type(node.target).__module__:
        raise UnfitError(f"`{nodes.name_of(node)}` holds a graph or a module of its own")
    return spelling.call(naming.name_of(node.target), args, kwargs)


def _draft(module: Any, chosen: Sequence[Any], sample: Sample, store: Store) -> Piece:
    read = (n for each in chosen for n in each.all_input_nodes)
    taken = dict.fromkeys(n for n in read if n not in chosen)
    seen: dict[Any, Any] = {}
    names: dict[Any, str] = {}
    versions: dict[Any, int] = {}
    tensors: list[layout.Stored] = []
    settings: list[layout.Setting] = []
    written: list[str] = []

    def take(node: Any) -> None:
        value = seen[node]
        if not isinstance(value, torch.Tensor):
            names[node] = _text(value, names)
            return
        names[node], versions[node] = spelling.name_of(len(tensors)), value._version
        files = [store.save(store.hold(array)) for array in values.copied(value)]
        tensors.append(replace(values.describe(value, value.requires_grad), files=files))

    def see(node: Any, value: Any) -> None:
        seen[node] = value
        if node.next is chosen[0]:
            settings.append(setting.current(sample.device))
        # An input is copied as late as can be, since an earlier node may write to it.
        for each in (n for n in taken if settings and n in seen and n not in names):
            take(each)
        if node is chosen[-1]:
            written.extend(names[n] for n, then in versions.items() if seen[n]._version != then)

    sample.answer(nodes.eagerly(module, see))
    names.update({node: f"y{n or ''}" for n, node in enumerate(chosen)})
    # A later node may read what was changed through a view.
    used = [names[node] for node in chosen if not set(chosen).issuperset(node.users)]
    statements = [f"{names[node]} = {_call(node, names)}" for node in chosen]
    probe = layout.Probe("torch.compile", sample.device, tensors, setting=settings[0])
    return Piece(probe, statements, used + written, written)


def arguments(name: str, backend: Any, dynamic: bool) -> dict[str, Any]:
    """The arguments for `torch.compile`. Dynamo wraps the backend and its options many times."""
    while backend is not None and not isinstance(getattr(backend, "config", None), dict):
        inner = ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable", "__wrapped__")
        backend = next(filter(None, (getattr(backend, name, None) for name in inner)), None)
    given = {"backend": name, "options": backend and dict(backend.config), "dynamic": dynamic}
    return {key: value for key, value in given.items() if value}


def of_nodes(
    module: Any, guilty: Sequence[Any], sample: Sample, folder: Path, compiled: dict[str, Any]
) -> list[Piece]:
    """`compiled` are the arguments of `torch.compile`."""
    calls, store = nodes.calls_in(module), Store(folder, _MOST_BYTES)
    first, last = calls.index(guilty[0]), calls.index(guilty[-1])
    spans = dict.fromkeys((max(0, first - n), min(len(calls), last + 1 + n)) for n in _MARGINS)
    drafts, errors = [], []
    for start, stop in spans:
        try:
            drafts.append(_draft(module, calls[start:stop], sample, store))
        except (UnfitError, values.UnfitError) as error:
            errors.append(error)
    if not drafts:
        raise errors[0]
    return [replace(each, compile=compiled) for each in drafts]
