"""The larger workloads in PyTorch, tuned with fused Adam."""

import harness  # isort: skip

import torch
import torch.nn.functional as F
from torch import Tensor


def classifier(p: list[Tensor], x: Tensor) -> Tensor:
    x = torch.addmm(p[1], x, p[0])
    for weight, bias in zip(p[2::2], p[3::2]):
        x = torch.addmm(bias, x.tanh(), weight)
    return x


def main() -> None:
    torch.set_num_threads(harness.THREADS)
    x, y, *parameters = (torch.from_numpy(array).clone() for array in harness.read_inputs())
    model = classifier
    adam = torch.optim.Adam([p.requires_grad_() for p in parameters], fused=True)

    def step() -> list[Tensor]:
        adam.zero_grad()
        loss = F.cross_entropy(model(parameters, x), y)
        loss.backward()
        adam.step()
        return [loss.detach()]

    harness.report(step)


main()
