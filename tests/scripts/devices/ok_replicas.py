"""Each half of the batch goes forward on a thread of its own, as under `DataParallel`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

device = sys.argv[1]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.GELU(), nn.Linear(12, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
x, y = torch.randn(16, 6, device=device), torch.randn(16, 1, device=device)
with ThreadPoolExecutor(2) as pool:
    for _ in range(12):
        loss = (torch.cat(list(pool.map(model, x.chunk(2)))) - y).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
