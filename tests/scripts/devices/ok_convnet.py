"""Convolution, batch norm, pooling and dropout, fed by a DataLoader with a worker."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

if __name__ == "__main__":
    device = sys.argv[1]
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(96, 3, 8, 8), torch.randint(4, (96,)))
    features = [nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()]
    head = [nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, 4)]
    model = nn.Sequential(*features, *head).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for images, labels in DataLoader(data, 8, shuffle=True, num_workers=1):
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
