"""Attention with dropout, under autocast and inside a reentrant checkpoint."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

device = sys.argv[1]
torch.manual_seed(0)
embed, project = nn.Embedding(20, 16).to(device), nn.Linear(16, 48).to(device)
optimizer = torch.optim.Adam([*embed.parameters(), *project.parameters()], 0.01)


def block(x):
    query, key, value = project(x).chunk(3, -1)
    return F.scaled_dot_product_attention(query, key, value, dropout_p=0.1, is_causal=True)


for _ in range(12):
    tokens = torch.randint(20, (2, 2, 24), device=device)
    with torch.autocast(device, torch.bfloat16):
        attended = checkpoint(block, embed(tokens), use_reentrant=True)
    optimizer.zero_grad()
    attended.float().pow(2).mean().backward()
    optimizer.step()
