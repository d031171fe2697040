"""Writes pytorch.json: what PyTorch's ops, layers, optimizers and schedules give in float64.

    python make_pytorch_json.py > pytorch.json

Inputs and weights follow `filled`, which the tests repeat, so only results are stored.
"""

import json
from collections.abc import Callable

import torch
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler

from pytorch_ops import ONCE_DIFFERENTIABLE, OPS, filled, joined

torch.set_default_dtype(torch.float64)
Call = Callable[[nn.Module, Tensor], Tensor]


def listed(tensor: Tensor) -> list[float]:
    return [float(f"{value:.13g}") for value in tensor.detach().flatten().tolist()]


def layer(module: nn.Module, shape: list[int], call: Call = lambda module, x: module(x)) -> dict[str, object]:
    parameters = dict(sorted(module.named_parameters()))
    with torch.no_grad():
        for number, parameter in enumerate(parameters.values(), 2):
            parameter.copy_(filled(parameter.shape, number) / 2)
    x = filled(shape, 0).requires_grad_()
    y = call(module, x)
    gradients = torch.autograd.grad((y * filled(y.shape, 1)).sum(), [x, *parameters.values()])
    return {
        "input": shape,
        "state": {name: list(value.shape) for name, value in module.state_dict().items()},
        "shape": list(y.shape),
        "output": listed(y),
        "gradients": listed(torch.cat([gradient.flatten() for gradient in gradients])),
    }


def op(shape: list[int], function: Callable[[Tensor], Tensor], by_differences: bool) -> dict[str, object]:
    """With the gradient of a loss on the result, and that loss's Hessian times a vector."""

    def gradient_at(x: Tensor) -> Tensor:
        y = function(x)
        return torch.autograd.grad((y * filled(y.shape, 1) + y * y / 2).sum() + (x * x).sum(), x, create_graph=True)[0]

    x, direction, step = filled(shape, 6).requires_grad_(), filled(shape, 2), 2e-5
    y, gradient = function(x), gradient_at(x)
    if by_differences:
        stencil = {-2: 1, -1: -8, 1: 8, 2: -1}
        curvature = sum(weight * gradient_at(x + k * step * direction) for k, weight in stencil.items()) / (12 * step)
    else:
        (curvature,) = torch.autograd.grad(gradient, x, direction)
    return {"input": shape, "shape": list(y.shape), "output": listed(y), "gradient": listed(gradient), "hvp": listed(curvature)}


def packed(module: nn.Module, x: Tensor) -> Tensor:
    output, states = module(nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))
    return joined(nn.utils.rnn.pad_packed_sequence(output)[0], *states)


def bag(mode: str) -> dict[str, object]:
    indices, offsets = torch.tensor([3, 1, 0, 3, 2, 1]), torch.tensor([0, 3, 3, 5])
    return layer(nn.EmbeddingBag(4, 2, mode=mode, padding_idx=1), [4, 2], lambda module, x: module(indices, offsets) * x)


def trained_then_evaluated(module: nn.Module, x: Tensor) -> Tensor:
    return module(x) + module.eval()(x)


def unrolled(module: nn.Module, x: Tensor) -> Tensor:
    """Runs twice, the second time from the first's last states."""
    output, states = module(x, module(x)[1])
    return torch.cat([part.flatten() for part in [output, *(states if isinstance(states, tuple) else [states])]])


def causal(module: nn.Module, x: Tensor) -> Tensor:
    return module(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1]), is_causal=True)


def layers() -> dict[str, object]:
    hidden = torch.tensor([[False, True], [False, False], [True, False]])
    return {
        "Linear": layer(nn.Linear(3, 2), [2, 2, 3]),
        "Conv1d": layer(nn.Conv1d(2, 4, 3, stride=2, padding=2, dilation=2, groups=2), [2, 2, 6]),
        "Conv2d": layer(nn.Conv2d(2, 3, (2, 3), stride=(2, 1), padding=(0, 1)), [2, 2, 4, 3]),
        "ConvTranspose1d": layer(nn.ConvTranspose1d(2, 3, 3, stride=2, bias=False), [2, 2, 3]),
        "ConvTranspose2d": layer(nn.ConvTranspose2d(4, 2, 2, 2, 1, 1, groups=2, dilation=2), [1, 4, 2, 3]),
        "MaxPool1d": layer(nn.MaxPool1d(3, 2, 1), [1, 2, 7]),
        "MaxPool2d": layer(nn.MaxPool2d(2), [1, 2, 4, 5]),
        "AvgPool1d": layer(nn.AvgPool1d(2), [1, 2, 5]),
        "AvgPool2d": layer(nn.AvgPool2d((2, 3), 1, 1), [1, 1, 3, 4]),
        "Embedding": layer(nn.Embedding(4, 3), [3, 3], lambda module, x: module(torch.tensor([3, 0, 3])) * x),
        "LayerNorm": layer(nn.LayerNorm([2, 3]), [2, 2, 3]),
        "RmsNorm": layer(nn.RMSNorm(4), [3, 4]),
        "BatchNorm1d": layer(nn.BatchNorm1d(3), [4, 3], trained_then_evaluated),
        "BatchNorm2d": layer(nn.BatchNorm2d(2), [2, 2, 2, 3], trained_then_evaluated),
        "Activations": layer(nn.Sequential(nn.ELU(), nn.GELU(), nn.SiLU(), nn.LeakyReLU(), nn.Flatten()), [2, 2, 2]),
        "Rnn": layer(nn.RNN(2, 3, num_layers=2), [3, 2, 2], unrolled),
        "Lstm": layer(nn.LSTM(2, 2, num_layers=2, bidirectional=True, batch_first=True), [2, 6, 2], unrolled),
        "Gru": layer(nn.GRU(2, 3), [3, 2, 2], unrolled),
        "GruWithoutBias": layer(nn.GRU(2, 2, bias=False), [2, 1, 2], unrolled),
        "MultiheadAttention": layer(
            nn.MultiheadAttention(4, 2), [3, 2, 4], lambda module, x: module(x, x[:2], 2 * x[1:], attn_mask=hidden)[0]
        ),
        "TransformerBlock": layer(nn.TransformerEncoderLayer(4, 2, 3, dropout=0), [3, 2, 4]),
        "DecoderBlock": layer(nn.TransformerDecoderLayer(4, 2, 3, 0), [3, 2, 4], lambda module, x: module(x, 2 * x[1:])),
        "GroupNorm": layer(nn.GroupNorm(2, 4), [2, 4, 3]),
        "InstanceNorm": layer(nn.InstanceNorm2d(2), [2, 2, 2, 3]),
        "PRelu": layer(nn.PReLU(3), [2, 3, 2]),
        "PaddedEmbedding": layer(
            nn.Embedding(4, 3, padding_idx=-1), [3, 3], lambda module, x: module(torch.tensor([3, 0, 3])) * x
        ),
        **{f"EmbeddingBag {mode}": bag(mode) for mode in ("sum", "mean", "max")},
        "LstmCell": layer(nn.LSTMCell(2, 3), [2, 2, 2], lambda module, x: joined(*module(x[1], module(x[0])))),
        "GruCell": layer(nn.GRUCell(2, 3), [2, 2, 2], lambda module, x: module(x[1], module(x[0]))),
        "LstmWithLengths": layer(nn.LSTM(2, 2, num_layers=2, bidirectional=True), [4, 3, 2], packed),
        "PreNormBlock": layer(
            nn.TransformerEncoderLayer(4, 2, 3, 0, "gelu", batch_first=True, norm_first=True), [2, 3, 4], causal
        ),
    }


def descend(make: Callable[[list[Tensor]], optim.Optimizer], clip: float | None = None) -> list[float]:
    """Both parameters after each of 20 steps."""
    a, b = (filled([2], number).requires_grad_() for number in (1, 2))
    optimizer = make([a, b])
    path = []
    for _ in range(20):
        optimizer.zero_grad()
        ((a * b - 1) ** 2 + torch.sin(a)).sum().backward()
        if clip is not None:
            nn.utils.clip_grad_norm_([a, b], clip)
        optimizer.step()
        path += listed(a) + listed(b)
    return path


def optimizers() -> dict[str, list[float]]:
    return {
        "Sgd": descend(optim.SGD),
        "SgdWithMomentum": descend(lambda p: optim.SGD(p, lr=0.05, momentum=0.9, weight_decay=0.1)),
        "Nesterov": descend(lambda p: optim.SGD(p, lr=0.05, momentum=0.9, nesterov=True)),
        "Adam": descend(optim.Adam),
        "AdamWithDecay": descend(lambda p: optim.Adam(p, lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1)),
        "AdamW": descend(optim.AdamW),
        "RmsProp": descend(optim.RMSprop),
        "RmsPropWithMomentum": descend(lambda p: optim.RMSprop(p, momentum=0.5)),
        "RmsPropCentered": descend(lambda p: optim.RMSprop(p, centered=True)),
        "RmsPropWithAll": descend(lambda p: optim.RMSprop(p, alpha=0.9, weight_decay=0.1, momentum=0.5, centered=True)),
        "Adagrad": descend(optim.Adagrad),
        "AdagradWithAll": descend(lambda p: optim.Adagrad(p, 0.1, 0.05, 0.1, 0.5)),
        "Groups": descend(lambda p: optim.AdamW([{"params": p[:1]}, {"params": p[1:], "lr": 0.1, "weight_decay": 0}])),
        "Clipped": descend(lambda p: optim.SGD(p, lr=0.1), clip=1),
    }


def rates(make: Callable[[optim.Optimizer], lr_scheduler.LRScheduler]) -> list[float]:
    optimizer = optim.SGD([torch.zeros(1)], lr=1)
    schedule = make(optimizer)
    found = []
    for t in range(20):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
            schedule.step(abs(t - 3) + 1 - 20 * (t == 11) / 2.4)
        else:
            schedule.step()
    return found


def schedules() -> dict[str, list[float]]:
    def warm_then_cosine(o: optim.Optimizer) -> lr_scheduler.LRScheduler:
        stages = [lr_scheduler.LinearLR(o, 0.1, total_iters=5), lr_scheduler.CosineAnnealingLR(o, 15)]
        return lr_scheduler.SequentialLR(o, stages, [5])

    return {
        "exponential": rates(lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
        "step": rates(lambda o: lr_scheduler.StepLR(o, 6)),
        "cosine": rates(lambda o: lr_scheduler.CosineAnnealingLR(o, 19, eta_min=0.1)),
        "warm_up": rates(lambda o: lr_scheduler.LinearLR(o, total_iters=5)),
        "warm_then_cosine": rates(warm_then_cosine),
        "one_cycle": rates(lambda o: lr_scheduler.OneCycleLR(o, 1, total_steps=20, cycle_momentum=False)),
        "plateau": rates(lambda o: lr_scheduler.ReduceLROnPlateau(o, factor=0.5, patience=2, cooldown=1, min_lr=0.2)),
    }


def rosenbrock_minimum() -> list[float]:
    p = torch.tensor([-1.2, 1.0], requires_grad=True)
    optimizer = optim.LBFGS([p], 1, 200, tolerance_grad=1e-12, tolerance_change=1e-30, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2
        loss.backward()
        return loss

    optimizer.step(closure)
    return listed(p)


def main() -> None:
    entries = {"torch": torch.__version__, **layers(), **optimizers(), **schedules(), "Lbfgs": rosenbrock_minimum()}
    entries |= {f"op {name}": op(*entry, name in ONCE_DIFFERENTIABLE) for name, entry in OPS.items()}
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()) + "\n}")


main()
