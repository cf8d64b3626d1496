"""The standard library makes the call that overwrites a saved tensor, but the line is ours."""

import contextlib

import torch

weight = torch.ones(2, requires_grad=True)
scores = weight.exp()
stack = contextlib.ExitStack()
stack.callback(scores.add_, 1)
stack.close()  # <-
scores.sum().backward()
