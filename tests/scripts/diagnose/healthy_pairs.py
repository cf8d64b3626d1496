"""Loops with several optimizers and nothing wrong. Each returns what it trained."""

import torch
from pieces import STEPS, batch, mlp, sgd, since, update
from torch import nn


def accumulation_with_two_optimizers():
    body, head = mlp(), mlp()
    optimizers = sgd(body), sgd(head)
    for _ in STEPS:
        losses = []
        for _ in range(6):
            losses.append(head(body(batch())).mean())
            losses[-1].backward()
        head(body(batch() + 1)).std().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return body, head


def optimizers_with_different_periods():
    body, head = mlp(), mlp()
    slow, fast = sgd(body), sgd(head)
    for _ in STEPS:
        head(body(batch())).mean().backward()
        fast.step()
        fast.zero_grad()
        head(body(batch())).std().backward()
        slow.step()
        fast.step()
        slow.zero_grad()
        fast.zero_grad()
    return body, head


def _adversaries():
    maker, judge = mlp(), nn.Sequential(mlp(), nn.BatchNorm1d(4), nn.LeakyReLU(0.1, True))
    return maker, judge, sgd(maker), sgd(judge)


def gan_with_two_calls_for_the_judge():
    maker, judge, make, rate = _adversaries()
    for _ in STEPS:
        judge.zero_grad()
        judge(batch()).mean().backward()
        fake = maker(batch())
        (-judge(fake.detach()).mean()).backward()
        rate.step()
        maker.zero_grad()
        judge(fake).mean().backward()
        make.step()
    return maker, judge


def gan_with_the_maker_first():
    maker, judge, make, rate = _adversaries()
    for _ in STEPS:
        fake = maker(batch())
        update(make, judge(fake).mean())
        update(rate, judge(batch()).mean() - judge(fake.detach()).mean())
    return maker, judge


def gan_that_clears_instead_of_detaching():
    maker, judge, make, rate = _adversaries()
    for _ in STEPS:
        fake = maker(batch())
        rate.zero_grad()
        (judge(batch()).mean() - judge(fake).mean()).backward(retain_graph=True)
        rate.step()
        update(make, judge(fake).mean())
    return maker, judge


def gan_that_freezes_the_other_network_for_each_call():
    maker, judge, make, rate = _adversaries()
    for _ in STEPS:
        score = judge(maker(batch()))
        for frozen, loss in ((judge, score.mean()), (maker, score.std())):
            frozen.requires_grad_(False)
            loss.backward(retain_graph=True)
            frozen.requires_grad_(True)
        for optimizer in (make, rate):
            optimizer.step()
            optimizer.zero_grad()
    return maker, judge


def gan_with_a_gradient_penalty():
    maker, judge = mlp(), mlp()
    make, rate = sgd(maker), sgd(judge)
    for _ in STEPS:
        for _ in range(3):
            between = (0.5 * batch() + 0.5 * maker(batch()).detach()).requires_grad_()
            (slope,) = torch.autograd.grad(judge(between).sum(), between, create_graph=True)
            update(rate, judge(batch()).mean() + (slope.norm(dim=1) - 1).pow(2).mean())
        update(make, judge(maker(batch())).mean())
    return maker, judge


def shared_encoder_with_a_call_for_each_task():
    encoder, one, two = mlp(), mlp(), mlp()
    for optimizers in ([sgd(encoder), sgd(one), sgd(two)], [sgd(encoder), sgd(one, two)]):
        for _ in STEPS:
            code = encoder(batch())
            print(code.detach().mean())
            one(code).mean().backward(retain_graph=True)
            two(code).std().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    return encoder, one, two


def shared_encoder_stepped_after_its_heads():
    encoder, one, two = mlp(), mlp(), mlp()
    shared, first, second = sgd(encoder), sgd(one), sgd(two)
    for _ in STEPS:
        shared.zero_grad()
        update(first, one(encoder(batch())).mean())
        update(second, two(encoder(batch())).std())
        shared.step()
    return encoder, one, two


def shared_encoder_in_both_optimizers():
    encoder, one, two = mlp(), mlp(), mlp()
    first, second = sgd(encoder, one), sgd(encoder, two)
    for _ in STEPS:
        update(first, one(encoder(batch())).mean())
        update(second, two(encoder(batch())).std())
    return encoder, one, two


def autoencoder_with_a_penalty_on_the_code():
    encoder, decoder = mlp(), mlp()
    optimizers = sgd(encoder), sgd(decoder)
    for _ in STEPS:
        code = encoder(batch())
        code.abs().mean().backward(retain_graph=True)
        decoder(code).pow(2).mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return encoder, decoder


def gan_that_drops_the_other_losss_gradient_before_either_step():
    generator, critic = mlp(), mlp()
    first, second = sgd(generator), sgd(critic)
    for _ in STEPS:
        fake = generator(batch())
        own, other = critic(fake).mean(), critic(fake.detach()).pow(2).mean()
        first.zero_grad()
        own.backward()
        second.zero_grad()
        other.backward()
        second.step()
        first.step()
    return generator, critic


@since(2, 3)
def scaled_gradients_that_share_one_buffer():
    model = mlp()
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
    sizes = [p.numel() for p in model.parameters()]
    for parameter, part in zip(model.parameters(), torch.zeros(sum(sizes)).split(sizes)):
        parameter.grad = part.view_as(parameter)
    for _ in STEPS:
        optimizer.zero_grad(set_to_none=False)
        scaler.scale(model(batch()).pow(2).mean()).backward()
        scaler.step(optimizer)
        scaler.update()
    return model
