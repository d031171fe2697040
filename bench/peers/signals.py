"""The gradients of bench/signals.cpp in one peer, as the mean and the best time of a call: signals.py jax|torch"""

import sys
import timeit
from collections.abc import Callable


def report(name: str, call: Callable[[], object]) -> None:
    call()
    times = timeit.repeat(call, number=1, repeat=200)
    print(f"{sys.argv[1]:<6}{name:<6}{1e6 * sum(times) / len(times):9.0f} us, and at best {1e6 * min(times):.0f}")


def in_jax() -> None:
    import jax
    from jax import numpy as jnp

    for transform, shape in ((jnp.fft.fft, (65_536,)), (jnp.fft.fft2, (512, 512))):

        def power(x: jax.Array) -> jax.Array:
            z = transform(x)
            return (z.real**2 + z.imag**2).sum()

        gradient, x = jax.jit(jax.grad(power)), jax.random.normal(jax.random.key(1), shape)
        report(transform.__name__, lambda: gradient(x).block_until_ready())


def in_torch() -> None:
    import torch

    x, window = torch.randn(16, 32_768, requires_grad=True), torch.hann_window(2048)

    def gradient() -> object:
        z = torch.stft(x, 2048, 512, window=window, return_complex=True)
        return torch.autograd.grad(torch.view_as_real(z).square().sum(), x)

    report("stft", gradient)


{"jax": in_jax, "torch": in_torch}[sys.argv[1]]()
