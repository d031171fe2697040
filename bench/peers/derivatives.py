"""Times the workloads of ../derivatives.cpp in JAX or PyTorch, and prints microseconds.

    python derivatives.py jax|torch [PATTERN]
"""

import itertools
import re
import statistics
import sys
import timeit
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

Array = Any
Work = Callable[[], object]
Normal = Callable[..., Array]


def functions(xp: ModuleType, normal: Normal) -> Iterator[tuple[str, Callable[[Array], Array], Array]]:
    """Each with the point at which its Jacobian, or its Hessian, is taken."""
    for rows in (1000, 10_000, 100_000):
        t, y = xp.linspace(0, 1, rows), normal(rows)
        yield f"tall_jacobian/{rows}", lambda p, t=t, y=y: p[0] * xp.exp(p[1] * t) + p[2] - y, normal(3)
    a, b = normal(500, 500) / 22, normal(500, 500) / 22
    yield "dense_jacobian", lambda x: xp.tanh(b @ xp.tanh(a @ x)), normal(500)

    def bands(x: Array) -> Array:
        padded = xp.concatenate([xp.zeros(1), x, xp.zeros(1)])
        return (3 - 2 * x) * x - padded[:500] - 2 * padded[2:] + 1

    yield "banded_jacobian", bands, normal(500)
    data, labels = normal(1000, 100), (normal(1000) > 0) * 1.0

    def logistic(w: Array) -> Array:
        z = data @ w
        return (xp.logaddexp(z, xp.zeros(1)) - labels * z).mean()

    yield "logistic_hessian", logistic, normal(100) / 10
    yield "rosenbrock_hessian", lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(), normal(100)


def likelihoods(
    xp: ModuleType, normal: Normal, lgamma: Callable[[Array], Array], cholesky_solve: Callable[[Array, Array], Array]
) -> Iterator[tuple[str, Callable[[Array], Array], Array]]:
    """Each with the point at which its gradient is taken."""
    for n in (500, 1000):
        points, y = normal(n, 2), normal(n, 1)

        def process(logs: Array, squares: Array = ((points[:, None] - points) ** 2).sum(-1), y: Array = y) -> Array:
            scales = xp.exp(logs)
            factor = xp.linalg.cholesky(scales[0] * xp.exp(squares * -scales[1]) + scales[2] * xp.eye(len(y)))
            return (y * cholesky_solve(y, factor)).sum() / 2 + xp.log(factor.diagonal()).sum()

        yield f"gaussian_process/{n}", process, xp.zeros(3)
    x, counts = normal(100_000, 10), xp.floor(xp.exp(1 + normal(100_000)))

    def regression(p: Array) -> Array:
        log_mean, size = x @ p[:10], xp.exp(p[10])
        terms = lgamma(counts + size) - lgamma(size) + size * p[10] + counts * log_mean
        return -(terms - (counts + size) * xp.logaddexp(log_mean, p[10])).sum()

    yield "negative_binomial", regression, normal(11) / 4


def network_weights(normal: Normal) -> list[Array]:
    return [normal(*shape) / 10 for shape in [(8, 1, 3, 3), (8,), (16, 8, 3, 3), (16,), (10, 16 * 11 * 11), (10,)]]


def jax_work() -> Iterator[tuple[str, Work]]:
    import jax
    import jax.numpy as jnp
    import numpy as np

    jax.config.update("jax_enable_x64", True)
    generator = np.random.default_rng(1)

    def normal(*shape: int) -> Array:
        return jnp.asarray(generator.normal(size=shape))

    def jitted(function: Callable[..., Array], *arguments: Array) -> Work:
        compiled = jax.jit(function)
        return lambda: jax.block_until_ready(compiled(*arguments))

    for name, function, at in functions(jnp, normal):
        for transform in [jax.hessian] if "hessian" in name else [jax.jacfwd] + [jax.jacrev] * ("tall" not in name):
            yield name, jitted(transform(function), at)

    for name, function, at in likelihoods(jnp, normal, jax.lax.lgamma, lambda y, l: jax.scipy.linalg.cho_solve((l, True), y)):
        yield name, jitted(jax.grad(function), at)

    def loss(w: list[Array], image: Array, label: Array) -> Array:
        h = jax.nn.relu(jax.lax.conv(image, w[0], (1, 1), "VALID") + w[1][:, None, None])
        h = h.reshape(1, 8, 13, 2, 13, 2).max((3, 5))
        h = jax.nn.relu(jax.lax.conv(h, w[2], (1, 1), "VALID") + w[3][:, None, None])
        return -jax.nn.log_softmax(w[4] @ h.ravel() + w[5])[label]

    batch = normal(128, 1, 1, 28, 28), jnp.arange(128) % 10
    yield "sample_gradients", jitted(jax.vmap(jax.grad(loss), (None, 0, 0)), network_weights(normal), *batch)

    motion, seen = jnp.eye(4) + 0.1 * jnp.eye(4, k=2), normal(1000, 2, 1)

    def kalman_misfit(noises: Array) -> Array:
        sensor, variances = jnp.eye(2, 4), jnp.exp(noises)

        def step(belief: tuple[Array, Array], position: Array) -> tuple[tuple[Array, Array], Array]:
            mean, spread = motion @ belief[0], motion @ belief[1] @ motion.T + variances[0] * jnp.eye(4)
            surprise, across = position - sensor @ mean, sensor @ spread
            expected = across @ sensor.T + variances[1] * jnp.eye(2)
            gain = jnp.linalg.solve(expected, across).T
            misfit = (surprise * jnp.linalg.solve(expected, surprise)).sum() / 2
            misfit += jnp.log(jnp.linalg.cholesky(expected).diagonal()).sum()
            return (mean + gain @ surprise, spread - gain @ across), misfit

        return jax.lax.scan(step, (jnp.zeros((4, 1)), jnp.eye(4)), seen)[1].sum()

    yield "kalman_filter", jitted(jax.grad(kalman_misfit), normal(2))

    letters = (normal(1025, 14) > 0) * 1.0

    def lstm_misfit(w: Array) -> Array:
        def step(layers: list[tuple[Array, Array]], pair: tuple[Array, Array]) -> tuple[list[tuple[Array, Array]], Array]:
            x, after, sigmoid = pair[0] * w[16], [], jax.nn.sigmoid
            for own, (h, cell) in zip([w[:8], w[8:16]], layers):
                cell = cell * sigmoid(x * own[0] + own[4]) + sigmoid(h * own[1] + own[5]) * jnp.tanh(h * own[3] + own[7])
                x = sigmoid(x * own[2] + own[6]) * jnp.tanh(cell)
                after.append((x, cell))
            scores = x * w[17] + w[18]
            return after, -(pair[1] * (scores - jnp.log(jnp.exp(scores).sum() + 2))).sum()

        return jax.lax.scan(step, [(jnp.zeros(14), jnp.zeros(14))] * 2, (letters[:-1], letters[1:]))[1].mean()

    yield "narrow_lstm", jitted(jax.grad(lstm_misfit), normal(19, 14))


def torch_work() -> Iterator[tuple[str, Work]]:
    import torch
    from torch import func
    from torch.nn import functional

    torch.set_default_dtype(torch.float64)
    for name, function, at in functions(torch, torch.randn):
        for transform in [func.hessian] if "hessian" in name else [func.jacfwd] + [func.jacrev] * ("tall" not in name):
            yield name, lambda derived=transform(function), at=at: derived(at)

    for name, function, at in likelihoods(torch, torch.randn, torch.lgamma, torch.cholesky_solve):
        yield name, lambda function=function, at=at.requires_grad_(): torch.autograd.grad(function(at), at)

    def loss(w: list[Array], image: Array, label: Array) -> Array:
        h = functional.max_pool2d(functional.conv2d(image, w[0], w[1]).relu(), 2)
        h = functional.conv2d(h, w[2], w[3]).relu().flatten(1)
        return functional.cross_entropy(functional.linear(h, w[4], w[5]), label)

    arguments = network_weights(torch.randn), torch.randn(128, 1, 1, 28, 28), torch.randint(10, (128, 1))
    yield "sample_gradients", lambda: func.vmap(func.grad(loss), (None, 0, 0))(*arguments)

    for name, kind in [("sgd", torch.optim.SGD), ("sparse_adam", torch.optim.SparseAdam)]:
        for rows in (32, 4096):
            table = torch.nn.Embedding(1_000_000, 32, sparse=True, dtype=torch.float32)
            optimizer = kind(table.parameters())
            batches = itertools.cycle(torch.randint(1_000_000, (256, rows)))

            def step() -> None:
                optimizer.zero_grad()
                table(next(batches)).square().mean().backward()
                optimizer.step()

            yield f"embedding_{name}/{rows}", step


def main() -> None:
    best: dict[str, float] = {}
    for name, work in {"jax": jax_work, "torch": torch_work}[sys.argv[1]]():
        if not re.search("".join(sys.argv[2:]), name):
            continue
        work()
        calls = max(1, int(0.05 / timeit.timeit(work, number=1)))
        time = statistics.median(timeit.repeat(work, number=calls, repeat=7)) / calls * 1e6
        best[name] = min(time, best.get(name, time))
    for name, time in best.items():
        print(f"{name:28}{time:12.1f}")


if __name__ == "__main__":
    main()
