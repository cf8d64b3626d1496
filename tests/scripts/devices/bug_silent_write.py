"""A write through `.data` changes a tensor that backward still needs."""

import sys

import torch

device = sys.argv[1]
torch.manual_seed(0)
model = torch.nn.Linear(4, 4).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(12):
    hidden = model(torch.randn(8, 4, device=device))
    loss = hidden.sin().mean()
    hidden.data.clamp_(-0.1, 0.1)  # <-
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
