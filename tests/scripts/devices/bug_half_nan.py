"""In half precision, the derivative of a square root at 0 makes the gradient NaN."""

import sys

import torch

device = sys.argv[1]
points = torch.arange(6.0, device=device).view(3, 2).bfloat16().requires_grad_()
optimizer = torch.optim.SGD([points], 0.01)
for _ in range(12):
    squares = (points[:, None] - points[None]).pow(2).sum(-1)
    distances = squares.sqrt()  # <-
    optimizer.zero_grad()
    distances.mean().backward()
    optimizer.step()
