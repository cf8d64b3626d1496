"""Common faulty loops, each with the causes that must be found, and healthy ones that look alike.

Run as a script, it watches each of them, and prints what was due and what was found.
"""

import copy
import io
import json

import torch
from relations import accuracy, classify, mlp, train
from torch import nn

from gradmatrix.watch import watch

RESULTS = {}


def finds(*causes):
    def run(function):
        torch.manual_seed(0)
        with watch(quiet=True) as seen:
            function()
        assert not seen.diagnosis.unchecked, seen
        RESULTS[function.__name__] = causes, [each.cause for each in seen.findings]

    return run


def loss_of(model):
    return classify(model(torch.randn(6, 4)))


def phases(switches):
    model = mlp(nn.Dropout())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for phase in ("train", "val") * 3:
        model.train(phase == "train" or not switches)
        optimizer.zero_grad()
        with torch.set_grad_enabled(phase == "train"):
            loss = loss_of(model)
            if phase == "train":
                loss.backward()
                optimizer.step()


@finds("no-eval")
def phases_without_eval():
    phases(switches=False)


@finds()
def phases_with_eval():
    phases(switches=True)


@finds()
def first_loss_printed_before_training():
    model = mlp(nn.Dropout())
    loss_of(model).item()
    train(model, lambda: loss_of(model))


@finds("left-in-eval")
def evaluated_after_every_step():
    model = mlp(nn.Dropout())
    train(model, lambda: loss_of(model), after=lambda: accuracy(model.eval()))


@finds()
def frozen_batch_norm_and_an_accuracy_after_every_step():
    model = mlp(nn.BatchNorm1d(8))
    train(model, lambda: loss_of(model))
    model[1].eval()
    accuracy(model)
    train(model, lambda: loss_of(model), after=lambda: accuracy(model))


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(nn.Tanh()).requires_grad_(False)

    def forward(self, x):
        taken = []
        for layer in self.layers:
            x = layer(x)
            taken.append(x)
        return taken[1]


class HookedFeatures(Features):
    def forward(self, x):
        self.layers(x)
        return self.taken.pop()


@finds("result-dropped")
def frozen_layers_called_in_vain():
    class InVain(Features):
        def forward(self, x):
            self.layers(x)
            return x

    model = nn.Sequential(nn.Linear(4, 4), InVain())
    train(model[0], lambda: loss_of(model))


@finds()
def features_from_a_loop_over_frozen_layers():
    model = nn.Sequential(nn.Linear(4, 4), Features())
    train(model[0], lambda: model(torch.randn(6, 4)).pow(2).mean())


@finds()
def features_from_a_hook():
    model = nn.Sequential(nn.Linear(4, 4), HookedFeatures())
    taken = model[1].taken = []
    model[1].layers[1].register_forward_hook(lambda _, __, result: taken.append(result))
    train(model[0], lambda: model(torch.randn(6, 4)).pow(2).mean())


def best_and_last(keep):
    model = mlp()
    best = keep(model.state_dict())
    train(model, lambda: loss_of(model))
    torch.save(model.state_dict(), io.BytesIO())
    model.load_state_dict(best)


@finds("own-tensors")
def best_state_not_copied_and_last_state_saved():
    best_and_last(dict)


@finds()
def best_state_copied_and_last_state_saved():
    best_and_last(copy.deepcopy)


if __name__ == "__main__":
    print(json.dumps(RESULTS))
