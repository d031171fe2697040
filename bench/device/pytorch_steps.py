"""Times one workload's step in PyTorch, as a CUDA graph: pytorch_steps.py WORKLOAD full|tf32"""

import json
import os
import sys

from sizes import MLP_WIDTHS, RESNET_WIDTHS, ROWS, TRANSFORMERS, Transformer, microseconds

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Which repeatable products need.

import torch  # noqa: E402
from torch import Tensor, nn  # noqa: E402


class Rnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.entry, self.recurrent, self.exit = nn.Linear(32, 64), nn.Linear(64, 64, bias=False), nn.Linear(64, 1)

    def forward(self, x: Tensor) -> Tensor:
        h = x.new_zeros(len(x), 64)
        for t in range(50):
            h = torch.tanh(self.entry(x[:, t]) + self.recurrent(h))
        return self.exit(h)


class LanguageModel(nn.Module):
    def __init__(self, size: Transformer) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(size.words, size.width))
        self.places = nn.Parameter(0.02 * torch.randn(size.length, size.width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(size.width, size.heads, 4 * size.width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(size.depth))
        self.last = nn.LayerNorm(size.width)
        self.mask = nn.Transformer.generate_square_subsequent_mask(size.length, device="cuda")

    def forward(self, x: Tensor) -> Tensor:
        h = nn.functional.embedding(x, self.tokens) + self.places
        for block in self.blocks:
            h = block(h, self.mask, is_causal=True)
        return self.last(h).flatten(0, 1) @ self.tokens.T


def normalised_conv(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = normalised_conv(inputs, outputs, 3, outputs // inputs)
        self.second = normalised_conv(outputs, outputs, 3, 1)
        self.skip = nn.Identity() if inputs == outputs else normalised_conv(inputs, outputs, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + self.skip(x))


class MeanOfPixels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def model_and_batch(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    rows = ROWS[name]
    if name in MLP_WIDTHS:
        widths = MLP_WIDTHS[name]
        layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.Tanh())]
        return nn.Sequential(*layers[:-1]), torch.randn(rows, widths[0]), torch.randint(10, (rows,))
    if name in TRANSFORMERS:
        size = TRANSFORMERS[name]
        tokens = torch.randint(size.words, (2, rows, size.length))
        return LanguageModel(size), tokens[0], tokens[1].flatten()
    if name == "rnn":
        return Rnn(), torch.randn(rows, 50, 32), torch.randn(rows, 1)
    if name == "conv":
        layers = [layer for a, b in [(1, 16), (16, 32)] for layer in (nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 49, 10)), torch.randn(rows, 1, 28, 28), torch.randint(10, (rows,))
    blocks = [Block(*pair) for pair in zip([64, *RESNET_WIDTHS], RESNET_WIDTHS)]
    network = nn.Sequential(normalised_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks, MeanOfPixels(), nn.Linear(512, 1000))
    return network, torch.randn(rows, 3, 224, 224), torch.randint(1000, (rows,))


def main(name: str, precision: str) -> None:
    is_full = precision == "full"
    torch.use_deterministic_algorithms(is_full)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = not is_full
    model, x, y = (part.cuda() for part in model_and_batch(name))
    if name in ("rnn", "resnet18"):
        optimizer = torch.optim.SGD(model.parameters(), 0.01, 0 if name == "rnn" else 0.9, fused=True)
    else:
        optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True, capturable=True)
    loss = nn.functional.mse_loss if name == "rnn" else nn.functional.cross_entropy

    def step() -> None:
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()

    # A graph must be warmed up on a stream of its own.
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    print(json.dumps({"PyTorch's graph": microseconds(name, graph.replay, torch.cuda.synchronize)}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
