"""Times one workload's jitted step in JAX, with its state donated, or prints its StableHLO for a GPU.

Usage: jax_steps.py WORKLOAD full|tf32 [text]
"""

import functools
import json
import os
import sys
from typing import Any, Callable

from sizes import MLP_WIDTHS, RESNET_WIDTHS, ROWS, TRANSFORMERS, Transformer, microseconds

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
if sys.argv[2] == "full":
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_deterministic_ops=true"
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402

Array = jax.Array
Tree = Any
# The weights, a loss that also gives any batch statistics, and a batch.
Model = tuple[Tree, Callable[[Tree, Array, Array], tuple[Array, Tree]], Array, Array]
random = np.random.default_rng(1)


def normal(*shape: int, scale: float = 1) -> Array:
    return jnp.asarray(random.standard_normal(shape, dtype=np.float32) * np.float32(scale))


def labels(classes: int, *shape: int) -> Array:
    return jnp.asarray(random.integers(0, classes, shape, dtype=np.int32))


def dense(inputs: int, outputs: int) -> Tree:
    return normal(inputs, outputs, scale=inputs**-0.5), jnp.zeros(outputs)


def gain_and_bias(width: int) -> Tree:
    return jnp.ones(width), jnp.zeros(width)


def linear(layer: Tree, x: Array) -> Array:
    return x @ layer[0] + layer[1]


def cross_entropy(logits: Array, wanted: Array) -> Array:
    return jnp.mean(jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, wanted[..., None], -1)[..., 0])


def convolve(x: Array, weights: Array, stride: int = 1) -> Array:
    return jax.lax.conv_general_dilated(x, weights, (stride, stride), [(weights.shape[-1] // 2,) * 2] * 2)


def max_pool(x: Array, size: int, padding: int) -> Array:
    edges = [(0, 0)] * 2 + [(padding, padding)] * 2
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, size, size), (1, 1, 2, 2), edges)


def mlp(rows: int, widths: list[int]) -> Model:
    def loss(layers: Tree, x: Array, y: Array) -> tuple[Array, Tree]:
        for layer in layers[:-1]:
            x = jnp.tanh(linear(layer, x))
        return cross_entropy(linear(layers[-1], x), y), []

    return [dense(*pair) for pair in zip(widths, widths[1:])], loss, normal(rows, widths[0]), labels(10, rows)


def rnn(rows: int) -> Model:
    def loss(weights: Tree, x: Array, y: Array) -> tuple[Array, Tree]:
        h = jnp.zeros((rows, 64))
        for t in range(50):
            h = jnp.tanh(linear(weights[0], x[:, t]) + h @ weights[1])
        return jnp.mean((linear(weights[2], h) - y) ** 2), []

    return [dense(32, 64), normal(64, 64, scale=0.125), dense(64, 1)], loss, normal(rows, 50, 32), normal(rows, 1)


def conv(rows: int) -> Model:
    def loss(weights: Tree, x: Array, y: Array) -> tuple[Array, Tree]:
        for kernel, bias in weights[:2]:
            x = max_pool(jax.nn.relu(convolve(x, kernel) + bias[:, None, None]), 2, 0)
        return cross_entropy(linear(weights[2], x.reshape(rows, -1)), y), []

    kernels = [(normal(b, a, 3, 3, scale=(9 * a) ** -0.5), jnp.zeros(b)) for a, b in [(1, 16), (16, 32)]]
    return [*kernels, dense(32 * 49, 10)], loss, normal(rows, 1, 28, 28), labels(10, rows)


def transformer(rows: int, size: Transformer) -> Model:
    length, width, heads, depth, words = size

    def norm(layer: Tree, x: Array) -> Array:
        return jax.nn.standardize(x, -1, epsilon=1e-5) * layer[0] + layer[1]

    def loss(weights: Tree, x: Array, y: Array) -> tuple[Array, Tree]:
        tokens, places, blocks, last = weights
        h = tokens[x] + places
        for first_norm, entry, joined, second_norm, up, down in blocks:
            parts = jnp.split(linear(entry, norm(first_norm, h)), 3, -1)
            q, k, v = (part.reshape(rows, length, heads, -1) for part in parts)
            h += linear(joined, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(h.shape))
            h += linear(down, jax.nn.gelu(linear(up, norm(second_norm, h)), approximate=False))
        return cross_entropy(norm(last, h).reshape(-1, width) @ tokens.T, y.reshape(-1)), []

    blocks = [[gain_and_bias(width), dense(width, 3 * width), dense(width, width), gain_and_bias(width),
               dense(width, 4 * width), dense(4 * width, width)] for _ in range(depth)]
    weights = [normal(words, width, scale=0.02), normal(length, width, scale=0.02), blocks, gain_and_bias(width)]
    return weights, loss, labels(words, rows, length), labels(words, rows, length)


def resnet18(rows: int) -> Model:
    def unit(inputs: int, outputs: int, size: int) -> Tree:
        return normal(outputs, inputs, size, size, scale=(inputs * size * size) ** -0.5), *gain_and_bias(outputs)

    def loss(weights: Tree, x: Array, y: Array) -> tuple[Array, Tree]:
        statistics = []

        def apply(layer: Tree, h: Array, stride: int) -> Array:
            h = convolve(h, layer[0], stride)
            mean = h.mean((0, 2, 3), keepdims=True)
            variance = jnp.maximum(jnp.square(h).mean((0, 2, 3), keepdims=True) - jnp.square(mean), 0)
            statistics.append((mean, variance))
            return (h - mean) * (jax.lax.rsqrt(variance + 1e-5) * layer[1][:, None, None]) + layer[2][:, None, None]

        h = max_pool(jax.nn.relu(apply(weights[0], x, 2)), 3, 1)
        for first, second, skip in weights[1]:
            stride = 1 if skip is None else 2
            shortcut = h if skip is None else apply(skip, h, 2)
            h = jax.nn.relu(apply(second, jax.nn.relu(apply(first, h, stride)), 1) + shortcut)
        return cross_entropy(linear(weights[2], h.mean((2, 3))), y), statistics

    pairs = zip([64, *RESNET_WIDTHS], RESNET_WIDTHS)
    blocks = [[unit(a, b, 3), unit(b, b, 3), None if a == b else unit(a, b, 1)] for a, b in pairs]
    return [unit(3, 64, 7), blocks, dense(512, 1000)], loss, normal(rows, 3, 224, 224), labels(1000, rows)


def model_for(name: str) -> Model:
    if name in MLP_WIDTHS:
        return mlp(ROWS[name], MLP_WIDTHS[name])
    if name in TRANSFORMERS:
        return transformer(ROWS[name], TRANSFORMERS[name])
    return {"rnn": rnn, "conv": conv, "resnet18": resnet18}[name](ROWS[name])


def updated(name: str, weights: Tree, slots: Tree, gradients: Tree, count: Array) -> tuple[Tree, Tree]:
    each = jax.tree.map
    if name == "rnn":
        return each(lambda w, g: w - 0.01 * g, weights, gradients), slots
    if name == "resnet18":
        velocity = each(lambda v, g: 0.9 * v + g, slots[0], gradients)
        return each(lambda w, v: w - 0.01 * v, weights, velocity), [velocity]
    mean = each(lambda m, g: 0.9 * m + 0.1 * g, slots[0], gradients)
    square = each(lambda s, g: 0.999 * s + 0.001 * g * g, slots[1], gradients)
    rate, correction = 1e-4 / (1 - 0.9**count), 1 / (1 - 0.999**count)
    return each(lambda w, m, s: w - rate * m / (jnp.sqrt(s * correction) + 1e-8), weights, mean, square), [mean, square]


def main(name: str, prints_text: bool) -> None:
    weights, loss, x, y = model_for(name)

    @functools.partial(jax.jit, donate_argnums=0)
    def take_step(state: Tree, x: Array, y: Array) -> tuple[Tree, Array]:
        weights, slots, running, count = state
        (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(weights, x, y)
        running = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, running, statistics)
        return (*updated(name, weights, slots, gradients, count + 1), running, count + 1), value

    slots = [jax.tree.map(jnp.zeros_like, weights) for _ in range({"rnn": 0, "resnet18": 1}.get(name, 2))]
    running = jax.tree.map(lambda like: jnp.zeros(like.shape), jax.eval_shape(loss, weights, x, y)[1])
    state = (weights, slots, running, jnp.zeros(()))
    if prints_text:
        print(take_step.trace(state, x, y).lower(lowering_platforms=("cuda",)).as_text())
        return

    def step() -> None:
        nonlocal state
        state, _ = take_step(state, x, y)

    print(json.dumps({"JAX": microseconds(name, step, lambda: jax.block_until_ready(state))}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[3:] == ["text"])
