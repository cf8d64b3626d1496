"""Training loops with one fault each. A comment lists the places that its line must be named as.

The docstring gives the cause, and the first release on which the fault can be written.
"""

import numpy as np
import torch
from pieces import REENTRANT, STEPS, batch, mlp, sgd
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


def residual_added_in_place():
    """inplace 1.4"""
    x = batch()
    gate = mlp()(x).sigmoid()  # saved
    gate += x  # mutated
    gate.sum().backward()


def in_place_layers_on_a_sequence():
    """inplace 1.4"""
    hidden = F.linear(torch.randn(2, 5, 4), nn.Parameter(batch()), torch.zeros(5))[:, 1:]
    hidden = F.relu(hidden, inplace=True)  # saved
    hidden.mul_(2)  # mutated
    hidden.sum().backward()


def an_uncommon_operation():
    """slice 1.4"""
    hidden = mlp()(batch())
    angle = torch.atan(hidden)  # saved
    hidden[0] = 0  # mutated
    angle.sum().backward()


def result_written_with_out():
    """inplace 1.4"""
    mask = batch()
    loss = (mlp()(batch()) * mask).sum()  # saved
    torch.mul(batch(), 2, out=mask)  # mutated
    loss.backward()


def step_before_the_second_loss():
    """step 1.4"""
    maker, judge = mlp(), mlp()
    optimizer = sgd(judge)
    score = judge(maker(batch()))  # saved
    score.std().backward(retain_graph=True)
    optimizer.step()  # mutated
    score.mean().backward()


def fused_step_before_the_second_loss():
    """uncounted-step 2.4"""
    maker, judge = mlp(), mlp()
    optimizer = torch.optim.AdamW(judge.parameters(), fused=True)
    score = judge(maker(batch()))  # saved
    score.std().backward(retain_graph=True)
    optimizer.step()  # mutated
    score.mean().backward()


def weights_clipped_too_early():
    """data-write 1.4"""
    model = mlp()
    for _ in STEPS:
        loss = model(batch()).sum()  # saved
        for weight in model.parameters():
            weight.data.mul_(0.9)  # mutated
        loss.backward()


def data_replaced_too_early():
    """data-assign 1.10"""
    scale = nn.Parameter(torch.ones(4))
    loss = (mlp()(batch()) * scale).sum()  # saved
    scale.data = 2 * scale.data  # mutated
    loss.backward()


def observation_array_reused():
    """numpy 1.4"""
    model, observation, scores = mlp(), np.zeros(4, np.float32), []

    def advance():
        observation[2] += 1  # mutated

    for _ in STEPS:
        scores.append(model(torch.as_tensor(observation)[None]))  # saved
        advance()
    torch.cat(scores).sum().backward()


def output_edited_as_an_array():
    """numpy 1.4"""
    picture = mlp()(batch()).sigmoid()  # saved
    loss = picture.sum()
    pixels = picture.detach().numpy()
    pixels *= 255  # mutated
    loss.backward()


def one_pixel_of_a_large_array():
    """numpy 1.4"""
    weight, picture = nn.Parameter(torch.ones(300, 300)), np.ones((300, 300), np.float32)
    for _ in STEPS:
        loss = (weight * torch.from_numpy(picture)).sum()  # saved
        picture[0, 1] += 1  # mutated
        loss.backward()


def tensor_kept_on_ctx():
    """ctx 1.4"""

    class Gate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, mask):
            ctx.mask = mask  # saved
            return x * mask

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.mask, None

    mask = batch()
    loss = Gate.apply(mlp()(batch()), mask).sum()
    mask.normal_()  # mutated
    loss.backward()


def tensor_saved_by_a_function():
    """data-write 1.4"""

    class Grow(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp()
            ctx.save_for_backward(result)  # saved
            return result

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    grown = Grow.apply(mlp()(batch()))
    grown.data.zero_()  # mutated
    grown.sum().backward()


def mask_redrawn_before_a_checkpoint_recomputes():
    """checkpoint 1.4"""
    mask = batch()

    def segment(x):
        return x * mask  # saved

    loss = checkpoint(segment, mlp()(batch()), **REENTRANT).sum()
    mask.normal_()  # mutated
    loss.backward()


def statistics_updated_after_an_evaluation():
    """statistics 1.4"""
    norm = nn.BatchNorm1d(4)
    loss = norm.eval()(mlp()(batch())).sum()  # saved
    norm.train()(batch())  # mutated
    loss.backward()


def write_under_saved_tensor_hooks():
    """saved-hooks 1.10"""
    x = batch()
    with torch.autograd.graph.save_on_cpu():
        loss = mlp()(x).sum()  # saved
    x.zero_()  # mutated
    loss.backward()


def hooked_layer_before_an_in_place_add():
    """hooked-output 1.8"""
    model = mlp()
    model[2].register_full_backward_hook(lambda *_: None)  # registered
    out = model(batch())  # saved
    out += 1  # mutated
    out.sum().backward()


def hooks_on_every_module():
    """hooked-input 1.13"""
    nn.modules.module.register_module_full_backward_hook(lambda *_: None)  # registered
    nn.ReLU(inplace=True)(mlp()(batch())).sum().backward()  # saved mutated


def state_not_detached():
    """freed 1.4"""
    model, state = mlp(), batch()
    for _ in STEPS:
        mixed = state + batch()  # carried
        state = model(mixed)  # saved
        state.sum().backward()


def state_not_detached_and_retained():
    """retained 1.4"""
    model, state = mlp(), batch()
    optimizer = sgd(model)
    for _ in STEPS:
        mixed = state + batch()  # carried
        state = model(mixed)  # saved
        state.sum().backward(retain_graph=True)
        optimizer.step()  # mutated


def penalty_computed_once():
    """freed 1.4"""
    model = mlp()
    optimizer = sgd(model)
    penalty = model[0].bias.sum()  # saved
    for _ in STEPS:
        loss = model(batch()).sum() + penalty  # carried
        loss.backward()
        optimizer.step()  # mutated


def fake_not_detached():
    """shared 1.4"""
    maker, judge = mlp(), mlp()
    fake = maker(batch())  # saved
    judge(fake).std().backward()  # earlier_backward
    score = judge(fake)  # carried
    score.mean().backward()


def total_of_tensors():
    """kept 1.4"""
    model, total = mlp(), 0
    optimizer = sgd(model)
    for _ in STEPS:
        loss = model(batch()).sum()
        loss.backward()
        optimizer.step()
        total += loss  # saved


def predictions_kept_with_their_graphs():
    """kept 1.4"""
    model, predictions = mlp(), []
    optimizer = sgd(model)
    for _ in STEPS:
        model(batch()).sum().backward()
        optimizer.step()
        predictions.append(model(batch()))  # saved


def validation_loss_summed_as_a_tensor():
    """kept 1.4"""
    model, total = mlp(), 0
    model(batch()).sum().backward()
    sgd(model).step()
    model.eval()
    for _ in range(12):
        error = model(batch()).pow(2).mean()
        total = total + error  # saved


def both_calls_then_both_steps():
    """both-losses 1.4"""
    maker, judge = mlp(), mlp()
    optimizers = sgd(maker), sgd(judge)
    score = judge(maker(batch()))
    score.std().backward(retain_graph=True)  # backward
    score.mean().backward()  # mutated
    for optimizer in optimizers:
        optimizer.step()  # step


def both_calls_first_with_a_detached_fake():
    """both-losses 1.4"""
    maker, judge = mlp(), mlp()
    make, rate = sgd(maker), sgd(judge)
    fake = maker(batch())
    judge(fake).mean().backward()  # mutated
    judge(fake.detach()).std().backward()  # backward
    make.step()
    rate.step()  # step


def gradients_cleared_only_after_each_step():
    """left-over 1.4"""
    maker, judge = mlp(), mlp()
    make, rate = sgd(maker), sgd(judge)
    for _ in STEPS:
        judge(maker(batch()).detach()).std().backward()  # backward
        rate.step()  # step
        rate.zero_grad()
        judge(maker(batch())).mean().backward()  # mutated
        make.step()
        make.zero_grad()


def gradients_clamped_and_averaged_but_never_zeroed():
    """not-zeroed 1.4"""
    model = mlp()
    optimizer = sgd(model)
    for _ in STEPS:
        model(batch()).sum().backward()  # at
        for weight in model.parameters():
            weight.grad.data.clamp_(-1, 1)
            weight.grad.data /= 2
            weight.grad /= 2
        optimizer.step()


def softmax_before_a_loss_on_masked_samples():
    """squashed-twice 1.4"""
    scores = mlp()(batch()).softmax(1)  # at
    F.cross_entropy(scores[torch.arange(5) < 3], torch.arange(3)).backward()


def the_norm_of_an_error_that_broadcasts():
    """all-pairs 1.4"""
    error = mlp(last=1)(batch()) - torch.randn(5)  # at
    error.norm().backward()


def a_parameter_converted_after_it_was_wrapped():
    """unregistered 1.13"""

    class Shifted(nn.Linear):
        def __init__(self):
            super().__init__(4, 4)
            self.shift = nn.Parameter(torch.ones(4).double()).float()

        def forward(self, x):
            return F.linear(x, self.weight, self.bias) + self.shift

    model = Shifted()
    optimizer = sgd(model)
    for _ in STEPS:
        optimizer.zero_grad()
        model(batch()).sum().backward()
        optimizer.step()
