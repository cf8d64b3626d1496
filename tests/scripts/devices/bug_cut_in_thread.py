"""The training runs on a thread, and rebuilds its loss from a Python number."""

import sys
import threading

import torch

device = sys.argv[1]
torch.manual_seed(0)
model = torch.nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def train():
    for _ in range(12):
        error = model(torch.randn(8, 4, device=device)).pow(2).mean()
        loss = torch.tensor(error.item(), device=device, requires_grad=True)  # <-
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


threading.Thread(target=train).start()
