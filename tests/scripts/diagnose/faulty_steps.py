"""Loops that break one invariant of a training step, or raise. They are marked as in faulty.py."""

import copy

import numpy as np
import torch
from pieces import REENTRANT, STEPS, batch, mlp, sgd, train, update
from torch import nn
from torch.utils.checkpoint import checkpoint


def forward_under_no_grad():
    """no-grad 1.4"""
    model = mlp()
    with torch.no_grad():  # at
        out = model(batch())  # origin
    out.pow(2).mean().backward()  # backward


def loss_of_an_index():
    """not-differentiable 1.4"""
    chosen = mlp()(batch()).argmax(1)  # at
    loss = chosen.float().mean().requires_grad_()
    loss.backward()


def everything_frozen():
    """frozen 1.4"""
    model = mlp()
    for weight in model.parameters():
        weight.requires_grad = False  # at
    train(model)


def a_constant_loss():
    """constant 1.4"""
    loss = torch.zeros(())  # at
    (loss / 2).backward()


def a_term_through_python():
    """escaped 1.4"""
    out = mlp()(batch())
    spread = out.std().item()  # at
    weighted = 0.1 * spread
    (out.mean() + weighted).backward()  # used


def terms_gathered_in_a_new_tensor():
    """rewrapped 1.13"""
    out = mlp()(batch())
    terms = torch.tensor([out.mean(), out.std()], requires_grad=True)  # at
    terms.sum().backward()


def an_encoder_cut_off():
    """detached 1.4"""
    model = nn.ModuleList([mlp(), mlp()])

    def loss(x):
        code = model[0](x).data  # at
        return model[1](code)

    train(model, loss)


def a_term_that_reaches_only_the_other_network():
    """detached 1.4"""
    maker, judge = mlp(), mlp()
    make, rate = sgd(maker), sgd(judge)
    for _ in STEPS:
        fake = maker(batch())
        matching = judge(fake.detach()).std()  # at
        update(make, judge(fake).mean() + matching)
        update(rate, judge(batch()).mean())


def a_penalty_without_create_graph():
    """gradient 1.4"""
    x = batch().requires_grad_()
    score = mlp()(x).sum()
    (slope,) = torch.autograd.grad(score, x, retain_graph=True)  # at
    (score + slope.norm()).backward()


def a_checkpoint_of_plain_inputs():
    """reentrant 1.4"""
    hidden = checkpoint(mlp(), batch(), **REENTRANT)  # at
    mlp()(hidden).sum().backward()


def a_table_from_inference_mode():
    """inference-tensor 1.10"""
    with torch.inference_mode():  # at
        table = torch.randn(4)  # origin
    mlp()(batch()) * table  # failed


def losses_for_numpy():
    """to-numpy 1.8"""
    losses = [mlp()(batch()).sum()]  # at
    np.mean(losses)


def a_result_kept_on_the_model():
    """kept-result 1.13"""
    model = mlp()
    out = model(batch())
    model.last = out  # at
    copy.deepcopy(model)


def a_weight_written_in_place():
    """leaf-write 1.4"""
    mlp()[0].weight.mul_(2)  # at


def a_loss_for_each_sample():
    """not-scalar 1.4"""
    criterion = nn.MSELoss(reduction="none")  # at
    criterion(mlp()(batch()), batch()).backward()


def the_gradient_of_a_slice():
    """not-in-graph 2.0"""
    x = batch().requires_grad_()
    first = x[0]  # at
    torch.autograd.grad(mlp()(x).sum(), first)


def an_optimizer_of_a_result():
    """not-a-leaf 1.4"""
    weight = torch.ones(3, requires_grad=True) * 0.1  # at
    torch.optim.SGD([weight], 0.1)


def the_grad_of_a_result():
    """not-a-leaf 1.4"""
    x = batch().requires_grad_().double()  # at
    x.sum().backward()
    return x.grad  # used


def a_function_that_returns_too_little():
    """function 1.4"""

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def backward(ctx, gradient):
            return gradient  # at

    scaled = Scale.apply(mlp()(batch()), 2)  # origin
    scaled.sum().backward()


def a_function_with_a_wrong_formula():
    """function-gradient 1.4"""

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0] ** 2  # at

    Cube.apply(mlp()(batch())).sum().backward()  # origin


def a_derivative_that_torch_lacks():
    """no-derivative 1.13"""
    levels = mlp()(batch()).unique()  # at
    levels.sum().backward()


def a_checkpoint_that_reads_a_growing_list():
    """recomputed 2.1"""
    seen = []

    def segment(x):
        seen.append(x)
        return torch.cat(seen).sin()  # at

    checkpoint(segment, mlp()(batch()), use_reentrant=False).sum().backward()


def the_log_of_a_negative_number():
    """forward 1.4"""
    scores = mlp()(batch()).tanh() - 2
    logs = scores.log()  # at
    logs.mean().backward()


def a_row_masked_whole():
    """forward 1.4"""
    scores = mlp()(batch()).masked_fill(torch.ones(5, 4) > 0, -float("inf"))
    weights = scores.softmax(1)  # at
    weights.mean().backward()


def distances_to_itself():
    """backward 1.4"""
    points = mlp()(batch())
    squares = (points[:, None] - points).pow(2).sum(-1)
    distances = squares.sqrt()  # at
    distances.mean().backward()


def a_gap_in_the_data():
    """data 1.4"""
    x = torch.tensor([[1.0, 2.0, np.nan, 4.0]])  # at
    mlp()(x).sum().backward()


def a_learning_rate_far_too_high():
    """diverged 1.4"""
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 1e6)  # at
    for _ in STEPS:
        update(optimizer, model(batch()).pow(2).mean())


def a_head_replaced_after_the_optimizer():
    """made-later 1.4"""
    model = mlp()
    optimizer = sgd(model)
    model[2] = nn.Linear(6, 2)  # at
    for _ in STEPS:
        update(optimizer, model(batch()).sum())


def layers_in_a_plain_list():
    """unregistered 1.4"""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(4, 4)]  # at
            self.head = nn.Linear(4, 4)

        def forward(self, x):
            return self.head(self.layers[0](x))

    train(Net())


def a_decoder_left_out():
    """not-held 1.4"""
    encoder, decoder = mlp(), mlp()
    optimizer = torch.optim.SGD(encoder.parameters(), 0.1)  # at
    for _ in STEPS:
        update(optimizer, decoder(encoder(batch())).sum())


def rounding_in_the_middle():
    """zero-gradient 1.4"""
    model = nn.ModuleList([mlp(), mlp()])

    def loss(x):
        code = model[0](x).round()  # at
        return model[1](code + 1)

    train(model, loss)


def a_learning_rate_of_zero():
    """not-moving 1.4"""
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0)  # at
    for _ in STEPS:
        update(optimizer, model(batch()).sum())


def no_step():
    """no-step 1.4"""
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        optimizer.zero_grad()
        model(batch()).sum().backward()  # at


def cleared_before_the_step():
    """wiped 1.4"""
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        model(batch()).sum().backward()
        optimizer.zero_grad()  # at
        optimizer.step()


def never_cleared():
    """not-zeroed 1.4"""
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        model(batch()).sum().backward()  # at
        optimizer.step()


def never_cleared_by_hand():
    """not-zeroed 1.4"""
    weight = torch.ones(4, requires_grad=True)
    for _ in STEPS:
        (batch() @ weight).sum().backward()  # at
        weight.data -= 0.1 * weight.grad


def clipped_after_the_step():
    """clipped-late 1.4"""
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        update(optimizer, model(batch()).sum())
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)  # at


def clipped_before_backward():
    """clipped-early 1.4"""
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        loss = model(batch()).sum()
        optimizer.zero_grad()
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)  # at
        loss.backward()
        optimizer.step()


def clipped_while_scaled():
    """clipped-scaled 2.3"""
    model, scaler = mlp(), torch.amp.GradScaler("cpu")
    scaler.scale(model(batch()).mean()).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)  # at
    scaler.step(sgd(model))


def stepped_while_scaled():
    """stepped-scaled 2.3"""
    model = mlp()
    torch.amp.GradScaler("cpu").scale(model(batch()).mean()).backward()
    sgd(model).step()  # at


def a_skip_connection_that_is_rectified_too():
    """branch 1.4"""
    skip = hidden = mlp()(batch())
    hidden = torch.relu_(hidden)  # at
    (mlp()(hidden) + skip).sum().backward()  # used


def gradients_left_off():
    """left-off 1.4"""
    model = mlp()
    torch.set_grad_enabled(False)  # at
    model(batch()).mean().backward()  # backward


def a_part_that_the_loss_does_not_depend_on():
    """no-effect 1.4"""
    model = mlp()
    train(model, lambda x: model(x) * torch.zeros(4) + 1)  # at


def every_unit_dead():
    """saturated 1.4"""
    model = mlp()
    train(model, lambda x: torch.relu(model(x) - 99) + 1)  # at


def a_penalty_through_backward_with_create_graph():
    """create-graph 1.4"""
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        x = batch().requires_grad_()
        model(x).sum().backward(create_graph=True)  # at
        update(optimizer, x.grad.norm().pow(2))
