"""The workloads in JAX: one jitted call a step, with donated buffers."""

import harness  # isort: skip

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

Parameters = list[Array]
State = tuple[Parameters, ...]
Loss = Callable[[Parameters, Array, Array], Array]
Update = Callable[[State, Parameters], State]


def squared_loss(prediction: Array, target: Array) -> Array:
    return jnp.sum((prediction - target) ** 2) / (2 * target.shape[0])


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1))


def housing(p: Parameters, x: Array, y: Array) -> Array:
    for weight, threshold in zip(p[::2], p[1::2]):
        x = jax.nn.sigmoid(x @ weight - threshold)
    return squared_loss(x, y)


def classifier(p: Parameters, x: Array, y: Array) -> Array:
    x = x @ p[0] + p[1]
    for weight, bias in zip(p[2::2], p[3::2]):
        x = jnp.tanh(x) @ weight + bias
    return cross_entropy(x, y)


def rnn(p: Parameters, x: Array, y: Array) -> Array:
    w, b, u, v, c = p
    h, _ = jax.lax.scan(lambda h, x_t: (jnp.tanh(x_t @ w + b + h @ u), None), jnp.zeros((16, 64)), x)
    return squared_loss(h @ v + c, y)


def conv(p: Parameters, x: Array, y: Array) -> Array:
    x = x.transpose(0, 2, 3, 1)
    for kernel, bias in (p[0:2], p[2:4]):
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "OIHW", "NHWC")) + bias
        x = jax.lax.reduce_window(jax.nn.relu(x), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return cross_entropy(x.transpose(0, 3, 1, 2).reshape(64, -1) @ p[4] + p[5], y)


def transformer(p: Parameters, x: Array, y: Array) -> Array:
    def linear(h: Array, weight: Array, bias: Array) -> Array:
        return h @ weight.T + bias

    def norm(h: Array, weight: Array, bias: Array) -> Array:
        return (h - h.mean(-1, keepdims=True)) * jax.lax.rsqrt(h.var(-1, keepdims=True) + 1e-5) * weight + bias

    h = p[0][x] + p[1]
    for b in (p[2:14], p[14:26]):
        q, k, v = linear(norm(h, *b[8:10]), *b[0:2]).reshape(16, 64, 3, 4, 16).transpose(2, 0, 1, 3, 4)
        h += linear(jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(16, 64, 64), *b[2:4])
        h += linear(jax.nn.gelu(linear(norm(h, *b[10:12]), *b[4:6]), approximate=False), *b[6:8])
    return cross_entropy(linear(norm(h, *p[26:28]), *p[28:30]).reshape(-1, 256), y)


def sgd(lr: float) -> Update:
    return lambda state, gradients: ([p - lr * g for p, g in zip(state[0], gradients)],)


def adam(state: State, gradients: Parameters) -> State:
    parameters, means, squares, (steps,) = state
    steps += 1
    means = [0.9 * m + 0.1 * g for m, g in zip(means, gradients)]
    squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, gradients)]
    rate, correction = 1e-3 / (1 - 0.9**steps), 1 / (1 - 0.999**steps)
    parameters = [p - rate * m / (jnp.sqrt(v * correction) + 1e-8) for p, m, v in zip(parameters, means, squares)]
    return parameters, means, squares, [steps]


def descend(loss_of: Loss, update: Update, x: Array, y: Array, parameters: Parameters) -> None:
    state: State = (parameters,)
    if update is adam:
        state += tuple([jnp.zeros_like(p) for p in parameters] for _ in range(2)) + ([jnp.zeros(())],)

    def one_step(state: State, x: Array, y: Array) -> tuple[State, Array]:
        loss, gradients = jax.value_and_grad(loss_of)(state[0], x, y)
        return update(state, gradients), loss

    jitted = jax.jit(one_step, donate_argnums=0)

    def step() -> list[Array]:
        nonlocal state
        state, loss = jitted(state, x, y)
        return [loss]

    def inside_scan() -> dict[str, float]:
        """The fastest form known for a small network: 1,000 steps in one call."""
        if loss_of is not housing:
            return {}
        scanned = jax.jit(lambda state, x, y: jax.lax.scan(lambda s, _: one_step(s, x, y), state, length=1000))
        jax.block_until_ready(scanned(state, x, y))
        return {"scan_microseconds": harness.time_step(lambda: scanned(state, x, y), jax.block_until_ready) / 1000}

    harness.report(step, jax.block_until_ready, inside_scan)


def main() -> None:
    x, y, *parameters = (jnp.array(array) for array in harness.read_inputs())
    if harness.WORKLOAD == "pointwise":
        both = jax.jit(
            jax.value_and_grad(lambda a, b: jnp.mean((jax.nn.sigmoid(a) * jnp.tanh(b) + a * b) ** 2), (0, 1))
        )
        harness.report(lambda: jax.tree.leaves(both(x, y)), jax.block_until_ready)
    elif harness.WORKLOAD.startswith("housing"):
        descend(housing, sgd(0.05), x, y, parameters)
    elif harness.WORKLOAD == "rnn":
        descend(rnn, sgd(0.01), x, y, parameters)
    else:
        descend({"conv": conv, "transformer": transformer}.get(harness.WORKLOAD, classifier), adam, x, y, parameters)


main()
