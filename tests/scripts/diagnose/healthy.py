"""Training loops with nothing wrong. Each returns what it trained."""

import copy
import io
from collections import deque

import numpy as np
import torch
from pieces import REENTRANT, RELEASE, STEPS, batch, mlp, sgd, since, train, update
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


def moving_average_teacher():
    student = mlp()
    teacher, optimizer = copy.deepcopy(student), sgd(student)
    for _ in STEPS:
        x = batch()
        loss = F.mse_loss(student(x), teacher(x + 1).detach())
        for slow, fast in zip(teacher.parameters(), student.parameters()):
            slow.data.mul_(0.9).add_(0.1 * fast.data)
        update(optimizer, loss)
    return student, teacher


def clipping_and_a_scheduler():
    model = mlp()
    optimizer = sgd(model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in STEPS:
        optimizer.zero_grad()
        model(batch()).pow(2).sum().backward(retain_graph=True)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
        for weight in model.parameters():
            weight.data.clamp_(-0.2, 0.2)
    return model


def truncated_backpropagation():
    cell, state = nn.LSTM(4, 4, 2), None
    optimizer = sgd(cell)
    for _ in STEPS:
        output, state = cell(torch.randn(3, 2, 4), state)
        update(optimizer, output.sum())
        state = [part.detach() for part in state]
    return cell


def a_backward_call_for_each_time_step():
    cell = nn.GRUCell(4, 4)
    optimizer = sgd(cell)
    for _ in STEPS:
        state = None
        optimizer.zero_grad()
        for _ in range(6):
            state = cell(batch(), state)
            state.sum().backward(retain_graph=True)
        optimizer.step()
    return cell


def evaluation_between_steps():
    model = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8), nn.BatchNorm1d(2))
    if RELEASE >= (1, 9):
        model[0] = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    optimizer, scores = sgd(model), []
    for _ in STEPS:
        x = torch.randn(3, 2, 4)
        update(optimizer, (model.train()(x) * model(x + 1)).sum())
        with torch.no_grad():
            scores.append(model.eval()(x))
        last = model(x).sum()
    return model, scores, last.item()


def evaluation_without_no_grad_that_keeps_numbers():
    model, cell, state = train(mlp()).eval(), nn.GRUCell(4, 4).eval(), None
    scores = [model(batch()).sum().item() for _ in range(20)]
    for _ in range(20):
        state = cell(model(batch()), state)
    return scores, state.detach()


def a_frozen_network_on_many_crops():
    model, frozen = mlp(), mlp().eval()
    return train(model, lambda x: torch.stack([frozen(model(x + n)) for n in range(12)]))


def a_window_of_recent_losses():
    model, recent, best = mlp(), deque(maxlen=20), None
    optimizer = sgd(model)
    for _ in STEPS:
        loss = model(batch()).pow(2).mean()
        update(optimizer, loss)
        recent.append(loss)
        best = loss if best is None or loss < best else best
    return model


def a_policy_that_waits_for_the_end_of_the_episode():
    policy, value, chosen = mlp(), mlp(), []
    optimizer = sgd(value)
    for _ in STEPS:
        chosen.append(policy(batch()).log_softmax(1)[:, 0])
        update(optimizer, value(batch()).pow(2).mean())
    return policy, value


def in_place_layers_and_tied_weights():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True), nn.Linear(4, 4), nn.Dropout(0.2, True))
    model[2].weight = model[0].weight
    transposed = model[0].weight.t()

    def loss(x):
        out = model(x.expand(2, 5, 4))
        out += x @ transposed
        return out

    return train(model, loss)


def layers_that_write_to_their_own_state():
    model = nn.Sequential(
        nn.utils.spectral_norm(nn.Conv1d(5, 5, 1)),
        nn.BatchNorm1d(5),
        nn.RReLU(),
        nn.InstanceNorm1d(5, affine=True, track_running_stats=True),
    )
    return train(model, lambda x: model(x.expand(2, 5, 4)) + model(torch.randn(2, 5, 4)))


def writes_that_no_gradient_depends_on():
    model = nn.Sequential(nn.Conv1d(5, 5, 1), nn.LayerNorm(4))

    def loss(x):
        out = model(x[None])
        model[0].weight.data.mul_(0.9)
        model[1].bias.data.add_(0.1)
        return out

    return train(model, loss)


def weights_that_are_put_back():
    model = mlp()

    def loss(x):
        out, kept = model(x), model[2].weight.data.clone()
        model[2].weight.data.add_(1)
        with torch.no_grad():
            target = model(x)
        model[2].weight.data.copy_(kept)
        return out - target

    return train(model, loss)


def a_numpy_buffer_refilled_after_backward():
    model, buffer = mlp(), np.zeros((2, 5, 4), np.float32)

    def loss(_):
        buffer[0] = np.random.rand(5, 4)
        out = model(torch.from_numpy(buffer)[0])
        buffer[1] = out.detach().numpy()
        return out

    return train(model, loss)


def sparse_tensors():
    table, links = nn.Embedding(9, 4, sparse=True), torch.eye(3).to_sparse()
    optimizer = torch.optim.SparseAdam(list(table.parameters()))
    for _ in STEPS:
        optimizer.zero_grad()
        torch.sparse.mm(links, table(torch.tensor([1, 2, 2]))).sum().backward()
        table(torch.tensor([3])).sum().backward()
        optimizer.step()
    return table


def ctc_with_targets_of_different_lengths():
    net = nn.Linear(4, 5)
    opt = sgd(net)
    for length in (2, 3, 4):
        scores = net(torch.randn(8, 2, 4)).log_softmax(2)
        target = torch.randint(1, 5, (2, length))
        update(opt, F.ctc_loss(scores, target, (8, 8), (length, length)))
    return net


def a_closure():
    model, x = mlp(), batch()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=4)

    def closure():
        optimizer.zero_grad()
        loss = model(x).pow(2).sum()
        loss.backward()
        return loss

    for _ in STEPS:
        optimizer.step(closure)
    return model


def meta_learning():
    model = nn.Linear(4, 4)

    def loss(x):
        fast = model.weight
        for _ in range(6):
            (slope,) = torch.autograd.grad((x @ fast).pow(2).mean(), fast, create_graph=True)
            fast = fast - 0.1 * slope
        return x @ fast

    return train(model, loss)


def a_gradient_check():
    return torch.autograd.gradcheck(lambda x: (x * x).exp(), batch().double().requires_grad_())


@since(2, 1)
def an_export_and_nested_tensors():
    model = nn.Linear(4, 4)
    exported = torch.export.export(model, (batch(),)).module()

    def loss(x):
        return model(torch.nested.as_nested_tensor([x, x[:2]])).to_padded_tensor(0)

    return train(model, loss), exported(batch()).detach()


def updates_by_hand():
    weight = torch.ones(4, requires_grad=True)
    for _ in STEPS:
        (batch() @ weight).pow(2).mean().backward()
        weight.data -= 0.1 * weight.grad
        weight.grad.zero_()
    return weight


def a_reentrant_checkpoint():
    model = nn.Sequential(mlp(), nn.BatchNorm1d(4), nn.Dropout())

    def loss(x):
        return checkpoint(model, checkpoint(model, x.requires_grad_(), **REENTRANT), **REENTRANT)

    return train(model, loss)


@since(1, 11)
def a_checkpoint_that_is_not_reentrant():
    model = nn.Sequential(mlp(), nn.BatchNorm1d(4), nn.Dropout())
    return train(model, lambda x: checkpoint(model, model(x), use_reentrant=False) + model(x))


@since(1, 10)
def saved_tensor_hooks():
    model, unpacked = nn.Sequential(mlp(), nn.BatchNorm1d(4)), []

    def unpack(tensor):
        unpacked.append(tensor.numel())
        return tensor

    def loss(x):
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, unpack):
            return model(x) * model(x + 1)

    return train(model, loss), unpacked


@since(1, 8)
def full_hooks_without_in_place_operations():
    model = mlp()
    for layer in model:
        layer.register_full_backward_hook(lambda *_: None)
    return train(model, lambda x: (model(x.requires_grad_()) * 2).relu_())


@since(2, 3)
def mixed_precision():
    model, scaler = mlp(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.AdamW(model.parameters(), fused=RELEASE >= (2, 4))
    for _ in STEPS:
        with torch.autocast("cpu"):
            loss = model(model(batch())).float().pow(2).mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    return model


@since(2, 0)
def function_transforms():
    model = mlp()
    return train(model, torch.func.vmap(torch.func.jacrev(model)))


@since(2, 1)
def a_compiled_model():
    class Halting(nn.Module):
        def forward(self, x):
            return x.relu_() if x.sum().item() > 0 else x.sin()

    model = nn.Sequential(mlp(), Halting(), mlp())
    return train(model, torch.compile(model, backend="aot_eager"))


@since(2, 1)
def steps_inside_backward():
    model = mlp()
    optimizers = {weight: torch.optim.Adam([weight]) for weight in model.parameters()}

    def step(weight):
        optimizers[weight].step()
        weight.grad = None

    for weight in optimizers:
        weight.register_post_accumulate_grad_hook(step)
    for _ in STEPS:
        model(batch()).sum().backward()
    return model


def torchscript():
    if not hasattr(torch.jit, "script"):
        return "not on this release"
    model = nn.Sequential(mlp(), nn.BatchNorm1d(4), nn.ReLU(True))
    scripted, traced = torch.jit.script(model), torch.jit.trace(model[0], batch())
    return train(model, lambda x: scripted(x) + traced(x))


def torch_functions_as_attributes():
    class Squash(nn.Module):
        function = torch.tanh

    model = mlp()
    model[0].function = torch.sigmoid
    torch.save(model, io.BytesIO())
    return train(copy.deepcopy(model)), Squash().function(batch())


def loader_workers():
    model = mlp()
    optimizer = sgd(model)
    for (x,) in DataLoader(TensorDataset(torch.randn(16, 4)), 2, shuffle=True, num_workers=1):
        update(optimizer, model(x).sum())
    return model


def deliberate_gradients():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    class Binarize(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.sign()

        @staticmethod
        def backward(ctx, gradient):
            return gradient.clamp(-1, 1)

    model = nn.ModuleList([mlp(), mlp(), mlp()])

    def loss(x):
        code = model[0](x)
        code = code + (code.round() - code).detach()
        hidden = code.masked_fill(torch.eye(5, 4) > 0, -float("inf")).softmax(1)
        return model[1](Reverse.apply(hidden)) + Binarize.apply(code)

    return train(model, loss)


def an_attack_between_steps():
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        x = batch()
        for _ in range(2):
            x = x.detach().requires_grad_()
            model(x).sum().backward()
            x = x + 0.1 * x.grad.sign()
        update(optimizer, model(x.detach()).pow(2).mean())
    return model


def gradients_that_decay_in_place_of_zeroing():
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        model(batch()).sum().backward()
        optimizer.step()
        for weight in model.parameters():
            weight.grad *= 0.5
    return model
