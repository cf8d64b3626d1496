"""The names in which a probe's tensors and calls are written. `export` copies those it needs."""

from __future__ import annotations

import copy
import inspect
from functools import lru_cache
from typing import Any, Callable, Sequence

import torch


@lru_cache(1024)
def uniform(shape: tuple[int, ...], low: float, high: float, seed: int) -> torch.Tensor:
    """The same numbers on every release, which torch's own generator does not give."""
    k = (torch.arange(torch.Size(shape).numel()) + 1 + 1000003 * seed) * 48271
    for _ in range(3):
        k = (k % 2147483647) * (k % 2147483647) + 12345
    return ((k % 2147483647).double() / 2147483647 * (high - low) + low).reshape(shape)


def integers(shape: tuple[int, ...], bound: int, seed: int) -> torch.Tensor:
    return uniform(shape, 0, bound, seed).long()


def distinct(shape: Sequence[int], bound: int, seed: int) -> torch.Tensor:
    """Integers below `bound` that do not repeat along the last dimension."""
    return uniform((*shape[:-1], bound), 0, 1, seed).argsort(-1)[..., : shape[-1]].contiguous()


def unique(shape: Sequence[int], bound: int, seed: int) -> torch.Tensor:
    """Integers below `bound` that do not repeat at all."""
    return distinct((torch.Size(shape).numel(),), bound, seed).reshape(tuple(shape))


def listed(*values: int) -> torch.Tensor:
    return torch.tensor(values)


def identity(t: torch.Tensor) -> torch.Tensor:
    return t * 0 + torch.eye(*t.shape[-2:], dtype=t.dtype)


def regular(shape: tuple[int, ...], seed: int) -> torch.Tensor:
    """Well-conditioned matrices whose eigenvalues and singular values lie apart."""
    t = uniform(shape, -1.2, 1.2, seed) / max(*shape[-2:], 1) ** 0.5
    return t + identity(t) * (1.6 + torch.arange(shape[-1]).double() * 0.7)


def hermitian(t: torch.Tensor) -> torch.Tensor:
    other = t.transpose(-1, -2)
    return ((t + (other.conj() if t.is_complex() else other)) / 2).contiguous()


def complexed(t: torch.Tensor) -> torch.Tensor:
    return torch.complex(t, (t * 7 + 1).sin() * 0.4)


# Special values.


def with_zeros(t: torch.Tensor) -> torch.Tensor:
    return t.masked_fill(uniform(t.shape, 0, 1, 7) < 0.3, 0)


def with_infinities(t: torch.Tensor) -> torch.Tensor:
    return t.masked_fill(uniform(t.shape, 0, 1, 7) < 0.3, float("-inf"))


def with_zero_row(t: torch.Tensor) -> torch.Tensor:
    t = t.clone()
    t.view(-1, *t.shape[-1:])[0] = 0
    return t


with_false_row = with_zero_row


def with_masked_row(t: torch.Tensor) -> torch.Tensor:
    t = t.clone()
    t.view(-1, *t.shape[-1:])[0] = -1e9
    return t


def tied(t: torch.Tensor) -> torch.Tensor:
    """Three values, and the same ones in every tensor of this shape."""
    return t.new_tensor([-0.7, 0.7, 1.3])[integers(t.shape, 3, 8)]


def on_bounds(t: torch.Tensor) -> torch.Tensor:
    """The values at which functions commonly change their formula."""
    bounds = t.new_tensor([0, 1, -1, 0.5, -0.5, 0, 1, 2, 3, -3, 6, 20])
    return bounds[(t.abs() * 1000).long() % len(bounds)]


def large(t: torch.Tensor) -> torch.Tensor:
    return t * t * t * 30


def whole(t: torch.Tensor) -> torch.Tensor:
    return (t.abs() + 1).long()


def small(t: torch.Tensor) -> torch.Tensor:
    return t * 1e-4


def constant(t: torch.Tensor) -> torch.Tensor:
    return t * 0 + 123456.7


def zeroed(t: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(t)


# Layouts. Each but `expanded` keeps the values.


def _strided(t: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """With its dimensions lying in memory in this order."""
    back = sorted(range(t.dim()), key=order.__getitem__)
    return t.new_zeros([t.shape[d] for d in order]).permute(back).copy_(t)


def dense(t: torch.Tensor) -> torch.Tensor:
    return t.new_zeros(t.shape).copy_(t)


def transposed(t: torch.Tensor) -> torch.Tensor:
    last = t.dim() - 1
    return _strided(t, [*range(last - 1), last, last - 1]) if t.dim() > 1 else t


def channels_last(t: torch.Tensor) -> torch.Tensor:
    return _strided(t, [0, *range(2, t.dim()), 1]) if t.dim() > 2 else t


def reversed_dims(t: torch.Tensor) -> torch.Tensor:
    return _strided(t, range(t.dim())[::-1]) if t.dim() > 2 else t


def every_other(t: torch.Tensor) -> torch.Tensor:
    return t.new_zeros((*t.shape, 2))[..., 1].copy_(t)


def some_columns(t: torch.Tensor) -> torch.Tensor:
    return t.new_zeros((*t.shape[:-1], t.shape[-1] + 3))[..., 1:-2].copy_(t) if t.dim() else t


def expanded(t: torch.Tensor) -> torch.Tensor:
    """Its first slice, repeated with a stride of 0, as the gradient of a sum is."""
    return t[:1].expand(t.shape) if t.dim() else t


def conjugated(t: torch.Tensor) -> torch.Tensor:
    """A view whose conjugation is still pending."""
    return dense(t.conj()).conj() if t.is_complex() else t


# Devices. A tensor is made on the CPU, so that every device gets the same values.


def _with_memory(t: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """Its memory goes through `change`. Its strides, gaps and pending conjugation stay."""
    if t.is_complex() and hasattr(t, "is_conj") and t.is_conj():
        return _with_memory(t.conj(), change).conj()
    if not t.numel():
        return change(t)
    last = t.storage_offset() + sum((n - 1) * stride for n, stride in zip(t.shape, t.stride()))
    memory = change(t.as_strided((last + 1,), (1,), 0))
    return memory.as_strided(t.shape, t.stride(), t.storage_offset())


def placed(t: torch.Tensor, device: str) -> torch.Tensor:
    return _with_memory(t, lambda memory: memory.to(device))


def narrowed(t: torch.Tensor) -> torch.Tensor:
    narrower = {torch.float64: torch.float32, torch.complex128: torch.complex64}
    return _with_memory(t, lambda memory: memory.to(narrower.get(t.dtype, t.dtype)))


def widened(t: torch.Tensor) -> torch.Tensor:
    wide = torch.complex128 if t.is_complex() else torch.float64
    return _with_memory(t, lambda m: m.to(wide)) if t.is_complex() or t.is_floating_point() else t


# Calls that take more than one step.


def weighted(module: torch.nn.Module, weights: torch.Tensor) -> torch.nn.Module:
    """The module, with its parameters cut from `weights`, which then gets their gradients."""
    named, owners = sorted(module.named_parameters()), dict(module.named_modules())
    supply = torch.cat([weights] * (1 + sum(p.numel() for _, p in named) // len(weights))) / 4
    for each in owners.values():
        for name, t in list(each.named_buffers(recurse=False)):
            setattr(each, name, t.to(weights if t.is_floating_point() else weights.device))
    for name, parameter in named:
        owner, _, field = name.rpartition(".")
        del owners[owner]._parameters[field]
        setattr(owners[owner], field, supply[: parameter.numel()].view(parameter.shape))
        supply = supply[parameter.numel() :]
    return module


def _twin(t: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A new tensor with the strides of `t`, gaps included."""
    size = 1 + sum((n - 1) * stride for n, stride in zip(t.shape, t.stride()))
    return t.new_zeros(size).as_strided(t.shape, t.stride()).copy_(values.detach())


def trained(
    kind: Callable[..., Any], w: torch.Tensor, g: torch.Tensor, later: torch.Tensor, **options: Any
) -> list[torch.Tensor]:
    """How far seven steps move two copies of `w`, and the gradient that the last step leaves.

    Gradients are laid out as `g` is, and one copy misses a step. Training is resumed half way, with
    the weights laid out as `later` is.
    """
    if "foreach" in inspect.signature(kind).parameters and not options.get("fused"):
        options.setdefault("foreach", False)
    weights = [_twin(w, w).requires_grad_() for _ in range(2)]
    optimizer = kind(weights, **options)
    for step, scale in enumerate([1, 0.2, -0.6, 0.05, 0.9, 0.1, -0.3]):
        if step == 4:
            weights = [_twin(later, each).requires_grad_() for each in weights]
            optimizer, state = kind(weights, **options), optimizer.state_dict()
            optimizer.load_state_dict(copy.deepcopy(state))
        for each in weights:
            each.grad = _twin(g, g * scale)
        if step == 1:
            weights[1].grad = None
        optimizer.step()
    return [*(each.detach() - w for each in weights), weights[0].grad]
