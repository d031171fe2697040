"""Ops as PyTorch has them, each with the shape of its input. tests/ops/pytorch_ops_test.cpp has the same in Pullback."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch import distributions as D
from torch import linalg as la
from torch.nn import functional as F

LABELS = torch.tensor([2, 0, 2, 1])


def filled(shape: list[int] | torch.Size, number: int) -> Tensor:
    i = torch.arange(math.prod(shape), dtype=torch.float64)
    return torch.sin(0.37 * i * i + 1.1 * i + number).reshape(list(shape))


def joined(*parts: Tensor) -> Tensor:
    return torch.cat([part.flatten() for part in parts])


def described(p: D.Distribution, q: D.Distribution, value: Tensor) -> Tensor:
    return joined(p.log_prob(value), p.entropy(), D.kl_divergence(p, q))


def definite(x: Tensor) -> Tensor:
    return x @ x.mT + torch.eye(x.shape[-1])


def rotated(x: Tensor, positions: Tensor, base: float, interleaved: bool) -> Tensor:
    """As complex numbers, which is how Su and others state it."""
    pairs = x.shape[-1] // 2
    points = torch.complex(x[..., 0::2], x[..., 1::2]) if interleaved else torch.complex(x[..., :pairs], x[..., pairs:])
    turned = points * torch.exp(1j * positions[..., None] / base ** (torch.arange(pairs) / pairs))
    return torch.view_as_real(turned).flatten(-2) if interleaved else torch.cat([turned.real, turned.imag], -1)


def parts(*numbers: Tensor) -> Tensor:
    return joined(*(part for z in numbers for part in (z.real, z.imag)))


def complex_formula(x: Tensor) -> Tensor:
    a, b = torch.complex(x[0], x[1]), torch.complex(x[2], x[3])
    z = (a.exp() / b) @ (a.conj() - x[0]) + 2 / (1 - b) * x[1] * (1j * x[2]).exp() + x[3].to(b.dtype) @ -b
    return joined(parts(z), z.abs(), z.angle(), z.abs() ** 2)


def windows() -> Tensor:
    return torch.stack(
        [
            torch.hann_window(6),
            torch.hamming_window(6, False),
            torch.blackman_window(6),
            torch.bartlett_window(6, False),
            torch.kaiser_window(6, True, 5),
            torch.fft.fftfreq(6, 0.5),
            torch.fft.rfftfreq(11, 2),
        ]
    )


def ctc(x: Tensor) -> Tensor:
    given = x.log_softmax(2), torch.tensor([[1, 1, 3], [3, 4, 1], [4, 4, 4]]), [6, 4, 5], [3, 2, 0]
    return joined(F.ctc_loss(*given), F.ctc_loss(*given, blank=2, reduction="none"))


def weights(x: Tensor, shape: list[int]) -> Tensor:
    return filled(shape, 4) * (1 + x.mean())


def sampled_in_every_mode(x: Tensor) -> Tensor:
    grid = 1.7 * x[:, :, :1].permute(0, 2, 3, 1)
    ways = itertools.product(("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (False, True))
    return joined(*(F.grid_sample(x, grid, *way) for way in ways))


# PyTorch has no second derivatives for these, so the script takes differences of their gradients.
ONCE_DIFFERENTIABLE = ("ctc_loss", "grid_sample", "affine_volume")

OPS: dict[str, tuple[list[int], Callable[[Tensor], Tensor]]] = {
    "asin": ([7], lambda x: torch.asin(x * 0.99)),
    "acos": ([7], lambda x: torch.acos(x * 0.99)),
    "atan": ([7], lambda x: torch.atan(x * 4)),
    "sinh": ([7], lambda x: torch.sinh(x * 4)),
    "cosh": ([7], lambda x: torch.cosh(x * 4)),
    "asinh": ([7], lambda x: torch.asinh(x * 4)),
    "atanh": ([7], lambda x: torch.atanh(x * 0.99)),
    "erfc": ([7], lambda x: torch.erfc(x * 4)),
    "erfinv": ([7], lambda x: torch.erfinv(x * 0.99)),
    "floor": ([7], lambda x: torch.floor(x * 4)),
    "ceil": ([7], lambda x: torch.ceil(x * 4)),
    "round": ([7], lambda x: torch.round(x * 4)),
    "mish": ([7], lambda x: F.mish(x * 4)),
    "hardswish": ([7], lambda x: F.hardswish(x * 4)),
    "acosh": ([7], lambda x: torch.acosh(3 * x + 4.1)),
    "rsqrt": ([7], lambda x: torch.rsqrt(3 * x + 4.1)),
    "log2": ([7], lambda x: torch.log2(3 * x + 4.1)),
    "log10": ([7], lambda x: torch.log10(3 * x + 4.1)),
    "cbrt": ([7], lambda x: (x + 2) ** (1 / 3)),
    "log_ndtr": ([9], lambda x: torch.special.log_ndtr(9 * x)),
    "log_sigmoid": ([7], lambda x: F.logsigmoid(30 * x)),
    "logit": ([7], lambda x: torch.logit(0.49 * x + 0.5)),
    "lgamma": ([7], lambda x: torch.lgamma(x + 9)),
    "polygamma": ([7], lambda x: torch.polygamma(2, 4 * x + 4.5)),
    "hypot": ([2, 5], lambda x: torch.hypot(3 * x[0], x[1] + 0.1)),
    "logaddexp": ([2, 5], lambda x: torch.logaddexp(3 * x[0], x[1] + 0.1)),
    "remainder": ([2, 5], lambda x: torch.remainder(3 * x[0], x[1] + 0.1)),
    "floor_divide": ([2, 5], lambda x: x[0] * torch.floor_divide(3 * x[0], x[1]).detach()),
    "xlogy": ([2, 5], lambda x: torch.xlogy(x[0], x[1] + 2)),
    "solve": ([2, 5, 7], lambda x: la.solve(x[..., :5], x[..., 5:])),
    "inv": ([11, 11], lambda x: la.inv(x)[0]),
    "solve_triangular": ([2, 4, 4], lambda x: la.solve_triangular(x[0] + 2, x[1], upper=False)),
    "cholesky": ([5, 7], lambda x: la.cholesky(x @ x.mT)),
    "cholesky_solve": ([2, 4, 4], lambda x: torch.cholesky_solve(x[1], (x[0] + 2).tril())),
    "det": ([2, 4, 4], lambda x: la.det(x)),
    "slogdet": ([2, 4, 4], lambda x: torch.stack(tuple(la.slogdet(x)))),
    "qr_tall": ([2, 5, 3], lambda x: joined(*la.qr(x))),
    "svd_tall": ([2, 5, 3], lambda x: joined(*(part**2 for part in la.svd(x, full_matrices=False)))),
    "qr_wide": ([3, 5], lambda x: joined(*la.qr(x))),
    "svd_wide": ([3, 5], lambda x: joined(*(part**2 for part in la.svd(x, full_matrices=False)))),
    "lstsq_tall": ([6, 5], lambda x: la.pinv(x[:, :3]) @ x[:, 3:]),
    "lstsq_wide": ([3, 5], lambda x: la.pinv(x) @ x[:, 0]),
    "eigh": ([4, 4], lambda x: joined(la.eigh(x + x.mT)[0], la.eigh(x + x.mT)[1] ** 2)),
    "diagonals": ([3, 4], lambda x: joined(x.diagonal(2), x[0].diag(1), x.tril(-1), x.triu(1), x.trace())),
    "vectors": ([2, 3], lambda x: joined(x[0].outer(x[1]), la.cross(x[0], x[1]))),
    "cdist": ([2, 3, 4], lambda x: joined(*(la.vector_norm(x[0][:, None] - x[1], p, -1) for p in (2, 3)))),
    "vector_norm": ([3, 4], lambda x: joined(*(la.vector_norm(x + 0.1, p, 0) for p in (0, 1, 1.5, -2, math.inf)))),
    "moves": (
        [2, 3],
        lambda x: joined(x.flip(0, 1), x.roll(2, 1), x.tile(2, 1, 2), x.repeat_interleave(2, 0), x.diff(1, 0)),
    ),
    "pad": ([1, 3, 4], lambda x: F.pad(x, (2, 1, 1, 2), "reflect") * F.pad(x, (2, 1, 1, 2), "replicate")),
    "masks": (
        [3, 4],
        lambda x: joined(x[x > 0], x[x[:, 0] > 0], x.masked_select(x[1] < 0), *(x > 0).nonzero(as_tuple=True)),
    ),
    "sort": (
        [20, 2],
        lambda x: joined(x.sort(0, True)[0], x.argsort(0), torch.searchsorted(x[:, 0].sort()[0], x, right=True)),
    ),
    "cumprod": ([2, 7], lambda x: x.cumprod(1)),
    "scatter": ([2, 3, 4], lambda x: x[0].scatter(1, torch.tensor([[3, 0], [1, 2]]), x[1, :2, :2])),
    "scatter_sum": (
        [2, 4],
        lambda x: joined(*((x[0] + 2).scatter_reduce(0, LABELS, x[1] + 2, "sum", include_self=own) for own in (True, False))),
    ),
    "scatter_mean": (
        [2, 4],
        lambda x: joined(*((x[0] + 2).scatter_reduce(0, LABELS, x[1] + 2, "mean", include_self=own) for own in (True, False))),
    ),
    "scatter_prod": (
        [2, 4],
        lambda x: joined(*((x[0] + 2).scatter_reduce(0, LABELS, x[1] + 2, "prod", include_self=own) for own in (True, False))),
    ),
    "scatter_max": (
        [2, 4],
        lambda x: joined(*((x[0] + 2).scatter_reduce(0, LABELS, x[1] + 2, "amax", include_self=own) for own in (True, False))),
    ),
    "scatter_min": (
        [2, 4],
        lambda x: joined(*((x[0] + 2).scatter_reduce(0, LABELS, x[1] + 2, "amin", include_self=own) for own in (True, False))),
    ),
    "cross_entropy_labels": (
        [2, 3, 2],
        lambda x: F.cross_entropy(x, LABELS.view(2, 2), filled([3], 4) + 2, ignore_index=1, label_smoothing=0.2),
    ),
    "cross_entropy_chances": (
        [2, 3, 2],
        lambda x: F.cross_entropy(x, (2 * x).softmax(1), filled([3], 4) + 2, label_smoothing=0.2),
    ),
    "nll_loss": ([4, 3], lambda x: F.nll_loss(x, LABELS, filled([3], 4) + 2, ignore_index=0, reduction="sum")),
    "bce": (
        [2, 3],
        lambda x: F.binary_cross_entropy_with_logits(5 * x, filled([2, 3], 3) ** 2, filled([2, 1], 4) + 2, pos_weight=filled([3], 5) + 2),
    ),
    "kl_div": (
        [2, 2, 3],
        lambda x: F.kl_div(x[0], x[1] + 2, reduction="batchmean") + F.kl_div(x[0], x[1], reduction="none", log_target=True),
    ),
    "reductions": (
        [2, 3],
        lambda x: F.l1_loss(x[0], x[1], reduction="none") + F.huber_loss(x[0], x[1], delta=0.5, reduction="sum"),
    ),
    "cosine_similarity": ([3, 4], lambda x: F.cosine_similarity(x, x[:1] + 1)),
    "nearest": ([1, 1, 3, 5], lambda x: F.interpolate(x, (7, 3))),
    "bilinear": ([1, 1, 3, 5], lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear")),
    "bilinear_corners": ([1, 1, 3, 5], lambda x: F.interpolate(x, (5, 2), mode="bilinear", align_corners=True)),
    "bicubic": ([1, 1, 3, 5], lambda x: F.interpolate(x, (5, 4), mode="bicubic")),
    "max_pool": ([1, 1, 6, 7], lambda x: F.max_pool2d(x, 3, 2, 1, (2, 1), ceil_mode=True)),
    "avg_pool": ([1, 1, 6, 5], lambda x: F.avg_pool2d(x, (3, 2), 2, 1, ceil_mode=True)),
    "same_padding": ([1, 2, 3, 4], lambda x: F.conv2d(x, filled([1, 2, 2, 3], 4), padding="same", dilation=(1, 2))),
    "grouped_attention": ([4, 2, 3], lambda x: F.scaled_dot_product_attention(x, x[:2], x[2:], enable_gqa=True)),
    "circular_pad": ([1, 3, 4], lambda x: F.pad(x, (2, 4, 1, 2), "circular")),
    "rotary": ([2, 3, 6], lambda x: rotated(x, torch.arange(3), 10_000, False)),
    "rotary_interleaved": (
        [2, 3, 6],
        lambda x: torch.cat([rotated(x[..., :4], torch.tensor([[7], [900]]), 50, True), x[..., 4:]], -1),
    ),
    "fft2": ([2, 3, 4], lambda x: parts(torch.fft.ifft2(torch.fft.fft2(x, norm="ortho") * torch.complex(x, x * x)))),
    "irfft": (
        [2, 4, 3],
        lambda x: joined(torch.fft.irfft(torch.complex(*x)), torch.fft.irfft(torch.complex(*x), 5, 0, "ortho")),
    ),
    "complex": ([4, 2, 2], complex_formula),
    "windows": ([6], lambda x: x * windows()),
    "stft": ([2, 11], lambda x: parts(torch.stft(x, 8, 3, 5, x[0, :5], return_complex=True))),
    "stft_uncentred": (
        [13],
        lambda x: parts(
            torch.stft(x, 5, 7, window=torch.ones(5), center=False, normalized=True, return_complex=True),
            torch.stft(x, 4, window=torch.ones(4), pad_mode="constant", return_complex=True),
        ),
    ),
    "istft": (
        [2, 5, 4],
        lambda x: joined(
            torch.istft(torch.complex(*x), 8, 3, window=torch.hann_window(8)),
            torch.istft(torch.complex(*x), 9, 2, window=torch.ones(9), center=False, normalized=True, length=13),
        ),
    ),
    "ctc_loss": ([6, 3, 5], ctc),
    "conv3d": (
        [2, 2, 4, 2, 3],
        lambda x: joined(
            F.conv3d(x, weights(x, [4, 1, 2, 2, 3]), filled([4], 3), (2, 1, 2), (1, 0, 1), (2, 1, 1), 2),
            F.conv3d(x[0], weights(x, [1, 2, 4, 2, 1]), padding="same"),
        ),
    ),
    "conv_transpose3d": (
        [2, 2, 2, 1, 3],
        lambda x: F.conv_transpose3d(x, weights(x, [2, 2, 3, 1, 2]), filled([4], 3), (2, 1, 2), (1, 0, 1), (1, 0, 0), 2),
    ),
    "pool3d": (
        [1, 2, 6, 3, 4],
        lambda x: joined(
            F.max_pool3d(x, 2),
            F.max_pool3d(x[0], (2, 3, 2), 2, 1, (2, 1, 1)),
            F.avg_pool3d(x, (3, 2, 2), 2, (1, 0, 1), ceil_mode=True),
            F.adaptive_avg_pool3d(x, (4, 2, 3)),
            F.adaptive_max_pool3d(x, (4, 2, 3)),
        ),
    ),
    "grid_sample": ([2, 2, 3, 4], sampled_in_every_mode),
    "affine_volume": (
        [2, 1, 2, 3, 4],
        lambda x: joined(
            F.grid_sample(x, F.affine_grid(x[0, 0], [2, 1, 2, 2, 3], False), align_corners=False),
            F.affine_grid(x[1, 0, :, :2, :3], [2, 1, 2, 3], True),
        ),
    ),
    "Normal": ([5, 3], lambda x: described(D.Normal(x[0], x[1] + 2), D.Normal(x[2], x[3, :1] + 2), x[3:])),
    "StudentT": (
        [5, 3],
        lambda x: joined(D.StudentT(x[0] + 2, x[1], x[2] + 2).log_prob(x[3:]), D.StudentT(x[0] + 2, x[1], x[2] + 2).entropy()),
    ),
    "Gamma": ([5, 3], lambda x: described(D.Gamma(x[0] + 1.2, x[1] + 2), D.Gamma(x[2] + 3, x[3, :1] + 2), x[3:] + 1.5)),
    "Beta": ([5, 3], lambda x: described(D.Beta(x[0] + 1.2, x[1] + 2), D.Beta(x[2] + 3, x[3, :1] + 2), x[3:].sigmoid())),
    "Bernoulli": (
        [3, 4],
        lambda x: described(D.Bernoulli(logits=3 * x[0]), D.Bernoulli(x[1].sigmoid()), (x[1:] > 0).double())
        + D.Bernoulli(x[1].sigmoid()).entropy().sum(),
    ),
    "Categorical": (
        [2, 4, 3],
        lambda x: described(D.Categorical(logits=3 * x[0]), D.Categorical(x[1] + 2), LABELS)
        + D.Categorical(x[1] + 2).log_prob(LABELS[:3, None]).sum(),
    ),
    "Poisson": (
        [2, 4],
        lambda x: joined(D.Poisson(x[0] + 2).log_prob(LABELS), D.kl_divergence(D.Poisson(x[0] + 2), D.Poisson(x[1] + 3))),
    ),
    "MultivariateNormal": (
        [4, 3, 3],
        lambda x: described(
            D.MultivariateNormal(x[0, :2], definite(x[1:3])), D.MultivariateNormal(x[0, 2], definite(x[3])), x[3, :, None]
        ),
    ),
    "Dirichlet": ([4, 2, 3], lambda x: described(D.Dirichlet(x[0] + 1.2), D.Dirichlet(x[1, 0] + 3), x[2:].softmax(-1))),
}
