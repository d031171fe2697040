"""The larger workloads in PyTorch, tuned with fused Adam and channels-last."""

import harness  # isort: skip

import torch
import torch.nn.functional as F
from torch import Tensor


def classifier(p: list[Tensor], x: Tensor) -> Tensor:
    x = torch.addmm(p[1], x, p[0])
    for weight, bias in zip(p[2::2], p[3::2]):
        x = torch.addmm(bias, x.tanh(), weight)
    return x


def conv(p: list[Tensor], x: Tensor) -> Tensor:
    for i in (0, 2):
        x = F.max_pool2d(F.conv2d(x, p[i], p[i + 1], padding=1).relu_(), 2)
    return torch.addmm(p[5], x.flatten(1), p[4])


def transformer(p: list[Tensor], x: Tensor) -> Tensor:
    h = F.embedding(x, p[0]) + p[1]
    for b in (p[2:14], p[14:26]):
        q, k, v = F.linear(F.layer_norm(h, [64], *b[8:10]), *b[0:2]).view(16, 64, 3, 4, 16).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        h = h + F.linear(mixed.transpose(1, 2).reshape(16, 64, 64), *b[2:4])
        h = h + F.linear(F.gelu(F.linear(F.layer_norm(h, [64], *b[10:12]), *b[4:6])), *b[6:8])
    return F.linear(F.layer_norm(h, [64], *p[26:28]), *p[28:30]).view(-1, 256)


def main() -> None:
    torch.set_num_threads(harness.THREADS)
    x, y, *parameters = (torch.from_numpy(array).clone() for array in harness.read_inputs())
    x, *parameters = (t.to(memory_format=torch.channels_last) if t.dim() == 4 else t for t in [x, *parameters])
    model = {"conv": conv, "transformer": transformer}.get(harness.WORKLOAD, classifier)
    adam = torch.optim.Adam([p.requires_grad_() for p in parameters], fused=True)

    def step() -> list[Tensor]:
        adam.zero_grad()
        loss = F.cross_entropy(model(parameters, x), y)
        loss.backward()
        adam.step()
        return [loss.detach()]

    harness.report(step)


main()
