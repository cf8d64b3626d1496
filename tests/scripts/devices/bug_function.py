"""Of two custom Functions, one has a wrong backward."""

import sys

import torch


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, gradient):
        return ctx.saved_tensors[0].sigmoid() * gradient  # <-


device = sys.argv[1]
torch.manual_seed(0)
model = torch.nn.Linear(4, 4).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(12):
    loss = Cube.apply(Swish.apply(model(torch.randn(8, 4, device=device)))).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
