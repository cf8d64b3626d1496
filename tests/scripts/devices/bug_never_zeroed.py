"""The gradients are never cleared. They reach the weights through a reentrant checkpoint."""

import sys

import torch
from torch.utils.checkpoint import checkpoint

device = sys.argv[1]
torch.manual_seed(0)
model = torch.nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(12):
    x = torch.randn(8, 4, device=device, requires_grad=True)
    loss = checkpoint(model, x, use_reentrant=True).pow(2).mean()
    loss.backward()  # <-
    optimizer.step()
