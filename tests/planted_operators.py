"""Operators with one known fault each, and right ones on which finite differences stumble."""

import os
import time

import torch


def square(slope):
    """x * x, with a backward pass of the caller's."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return slope(*ctx.saved_tensors, g)

    if hasattr(Square, "setup_context"):
        # The only style that `torch.func` takes.
        Square.forward = staticmethod(lambda x: x * x)
        Square.setup_context = staticmethod(lambda ctx, xs, y: ctx.save_for_backward(*xs))

    def call(x):
        if x.is_complex():
            raise TypeError("real numbers only")
        return Square.apply(x)

    return call


def in_memory_order(x):
    return x.as_strided(x.shape, x.contiguous().stride()) if 0 not in x.stride() else x


right = square(lambda x, g: 2 * x * g)
off_by_a_thousandth = square(lambda x, g: 2.002 * x * g)
slope_without_history = square(lambda x, g: 2 * x.detach() * g)
wrong_when_graphed = square(lambda x, g: (3 if torch.is_grad_enabled() else 2) * x * g)
assumes_dense_input = square(lambda x, g: 2 * in_memory_order(x) * g)
assumes_dense_gradient = square(lambda x, g: 2 * x * g.view(g.numel()).view(x.shape))
wrong_in_float32 = square(lambda x, g: (2.02 if x.dtype == torch.float32 else 2) * x * g)
divides_by_its_input = square(lambda x, g: 2 * x * x / x * g)
wrong_on_threads = square(
    lambda x, g: (3 if x.numel() > 32_768 and torch.get_num_threads() > 1 else 2) * x * g
)
wrong_for_one_sample = square(lambda x, g: min(len(x), 2) * x * g)


def cut_from_the_graph(x):
    return x.detach().sin()


def pays_every_maximum(x):
    top = x.detach().max()
    return top + ((x - x.detach()) * (x == top).to(x.dtype)).sum()


def kinked(x):
    return x.abs() + x.relu()


def jumping(x):
    return x.floor() + x


def random(x):
    return x * torch.rand_like(x.detach())


def middle_of_ties(x):
    return x.sort(-1)[0][..., x.shape[-1] // 2]


def ill_conditioned(x):
    return (x * 300).sin()


def when_tall(act):
    return square(lambda x, g: (x.shape[2] == 7 and act()) or 2 * x * g)


a_crash = when_tall(os.abort)
a_hang = when_tall(lambda: time.sleep(600))
damaged = []


def a_late_crash(x):
    """As a write out of bounds is noticed only by a later call."""
    if len(damaged) > 10:
        os.abort()
    if damaged or x.shape[2] == 7:
        damaged.append(1)
    return right(x)
