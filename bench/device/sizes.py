"""What the peers' workloads share: the sizes of workloads.cpp, and the way of timing."""

import statistics
import time
from typing import Callable, NamedTuple


class Transformer(NamedTuple):
    length: int
    width: int
    heads: int
    depth: int
    words: int


ROWS = {"fashion": 128, "wide": 512, "rnn": 16, "conv": 64, "transformer": 16, "wide4096": 4096, "resnet18": 64,
        "distilgpt2": 8}
LARGE = ("wide4096", "resnet18", "distilgpt2")
MLP_WIDTHS = {"fashion": [784, 256, 128, 10], "wide": [1024] * 4 + [10], "wide4096": [4096] * 4 + [10]}
TRANSFORMERS = {"transformer": Transformer(64, 64, 4, 2, 256), "distilgpt2": Transformer(512, 768, 12, 6, 50257)}
RESNET_WIDTHS = [64, 64, 128, 128, 256, 256, 512, 512]


def microseconds(name: str, step: Callable[[], object], wait: Callable[[], object]) -> float:
    """The median of three rounds of steps on one batch, after one round that compiles and warms up."""
    count = 16 if name in LARGE else 400
    rounds = []
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(count):
            step()
        wait()
        rounds.append(1e6 * (time.perf_counter() - start) / count)
    return round(statistics.median(rounds[1:]), 1)
