"""Walking autograd's graph."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator

import torch


def roots(outputs: Iterable[Any]) -> list[Any]:
    """The nodes that made these tensors. A `GradientEdge` may stand in the place of one."""
    found = (t.grad_fn if torch.is_tensor(t) else getattr(t, "node", None) for t in outputs)
    return [node for node in found if node is not None]


def parents(node: Any) -> list[Any]:
    """The nodes that made its inputs."""
    return [each for each, _ in node.next_functions if each is not None]


def walk(starts: Iterable[Any], step: Callable[[Any], Iterable[Any]] = parents) -> Iterator[Any]:
    """Each of these, and all that steps from them lead to, once."""
    waiting, seen = list(starts), set()
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            yield node
            waiting += step(node)


def readers(starts: Iterable[Any]) -> dict[Any, list[Any]]:
    """Every node below these, with the nodes that take its result."""
    found: dict[Any, list[Any]] = {node: [] for node in starts}
    waiting = list(found)
    while waiting:
        node = waiting.pop()
        for parent in parents(node):
            if parent not in found:
                found[parent] = []
                waiting.append(parent)
            found[parent].append(node)
    return found


def is_leaf(node: Any) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def leaves(starts: Iterable[Any]) -> list[torch.Tensor]:
    return [node.variable for node in walk(starts) if is_leaf(node)]
