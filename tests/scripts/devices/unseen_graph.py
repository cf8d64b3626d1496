"""The whole step is captured as a graph, which watching must not spoil, and then replayed."""

import contextlib
import sys

import torch

device = sys.argv[1]
module = getattr(torch, device)
torch.manual_seed(0)
model = torch.nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x = torch.randn(8, 4, device=device)


def step():
    optimizer.zero_grad()
    model(x).pow(2).mean().backward()  # <-
    optimizer.step()


graph = getattr(module, f"{device.upper()}Graph")()
module.synchronize()
# torch captures only what runs on a stream other than the default one.
with module.stream(module.Stream()) if hasattr(module, "stream") else contextlib.nullcontext():
    for _ in range(3):
        step()
    module.synchronize()
    graph.capture_begin()
    step()
    graph.capture_end()
while True:
    graph.replay()
