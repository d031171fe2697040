"""PyTorch's exports, which must take PyTorch's own SGD step in Pullback or be refused. interop.py runs them."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY, LENGTH, WIDTH = 50, 6, 16
RATE = 0.5  # As in interop.cpp. It is large, so that a wrong step shows in the outputs.


class Llama(nn.Module):
    def __init__(self, vocabulary: int = VOCABULARY) -> None:
        super().__init__()
        config = LlamaConfig(
            vocab_size=vocabulary,
            hidden_size=WIDTH,
            intermediate_size=24,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            tie_word_embeddings=True,
            pad_token_id=0,
        )
        self.model = LlamaForCausalLM(config)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, use_cache=False).logits


class Causal(nn.Module):
    """A transformer with a table of positions, a mask of ones and zeros, and tied embeddings."""

    def __init__(self, learns_positions: bool = False) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        angles = torch.arange(10.0)[:, None] * 100 ** -torch.linspace(0, 1, WIDTH // 2)
        table = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        self.positions = nn.Parameter(table) if learns_positions else nn.Buffer(table)
        self.mask = nn.Buffer(torch.ones(LENGTH, LENGTH).tril())
        self.attend = nn.Linear(WIDTH, 3 * WIDTH)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 24, 0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, x: Tensor) -> Tensor:
        h = self.tokens(x) + self.positions[:LENGTH]
        query, key, value = self.attend(h).chunk(3, 2)
        scores = (query @ key.transpose(1, 2) / WIDTH).sigmoid() * self.mask
        return self.head(self.block(h + scores @ value))


class Classifier(nn.Module):
    """It takes the mean off an image itself."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]))
        self.spread = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]))
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.Tanh(), nn.Flatten(), nn.Linear(36, 5))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers((x - self.mean[:, None, None]) / self.spread[:, None, None])


class Masked(nn.Module):
    """The exporter stores its weight times its mask, in place of both."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(5, 5))
        self.mask = nn.Buffer(torch.ones(5, 5).tril())

    def forward(self, x: Tensor) -> Tensor:
        return x @ (self.weight * self.mask)


def tokens() -> Tensor:
    """The first is the padding."""
    return torch.randint(VOCABULARY, (2, LENGTH)).index_fill(1, torch.tensor(0), 0)


def images() -> Tensor:
    return torch.rand(2, 3, 5, 5)


@dataclass
class Case:
    name: str
    make: Callable[[], nn.Module]
    example: Callable[[], Tensor] = tokens
    export_options: dict[str, object] = field(default_factory=dict)
    is_fresh: bool = False  # Otherwise its parameters are moved, as training would, so that no two are equal.
    refusal: str = ""  # Words of the error, if training must be refused.


OLDER = {"dynamo": False}
ANY_LENGTH = {"dynamic_shapes": ({1: torch.export.Dim.DYNAMIC},)}
CASES = [
    Case("tied Llama", Llama),
    Case("tied Llama of any length", lambda: Llama(1000), export_options=ANY_LENGTH),
    Case("fresh Llama", Llama, is_fresh=True, refusal="merged it with"),
    Case("fresh Llama, not optimised", Llama, export_options={"optimize": False}, is_fresh=True),
    Case("table of positions", Causal),
    Case("table of positions, older exporter", Causal, export_options=OLDER),
    Case("learned positions", lambda: Causal(learns_positions=True)),
    Case("fresh transformer, older exporter", Causal, export_options=OLDER, is_fresh=True, refusal="merged it with"),
    Case("mean of an image", Classifier, images),
    Case("masked weight", Masked, images, refusal="by mul"),
]


def export_and_step(case: Case, prefix: Path) -> Tensor:
    """Writes the model and an example for Pullback, and gives PyTorch's output after one step."""
    model, x = case.make().eval(), case.example()
    if not case.is_fresh:
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    target = torch.randn_like(model(x))
    save_file({"input": x, "target": target}, f"{prefix}.safetensors")
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["input"], "verbose": False}
        torch.onnx.export(copy.deepcopy(model), (x,), f"{prefix}.onnx", **names, **case.export_options)
        nn.functional.mse_loss(model(x), target).backward()
    torch.optim.SGD(model.parameters(), RATE).step()
    return model(x)
