"""Two recurrent layers with dropout between them, whose state is carried and detached."""

import sys

import torch
from torch import nn

device = sys.argv[1]
torch.manual_seed(0)
core = nn.RNN(4, 8, num_layers=2, dropout=0.1).to(device)
optimizer = torch.optim.RMSprop(core.parameters(), 0.01)
state = torch.zeros(2, 3, 8, device=device)
for _ in range(12):
    outputs, state = core(torch.randn(5, 3, 4, device=device), state.detach())
    optimizer.zero_grad()
    (outputs - 0.5).pow(2).mean().backward()
    optimizer.step()
