"""PyTorch's side of the cases in ../survey, each of which gives its own expression."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy
import safetensors.torch
import torch
from torch import Tensor, nn

Named = dict[str, Tensor]


@dataclass
class Job:
    note: str
    check: Callable[[Named], str]  # Says what is wrong with Pullback's results, if anything.
    modes: dict[str, list[Callable[[], object]]]  # The forms in which PyTorch can do each.


def under(named: Named, prefix: str) -> Named:
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


def error_of(ours: Tensor, theirs: Tensor, least_scale: float = 0) -> float:
    """The largest difference, as a share of the largest magnitude."""
    if ours.shape != theirs.shape:
        return math.inf
    # A long product may overflow on both sides.
    is_same_infinity = ours.isinf() & (ours == theirs)
    ours, theirs = (side.detach().double().masked_fill(is_same_infinity, 0) for side in (ours, theirs))
    error = (ours - theirs).abs().max().item()
    return error / max(theirs.abs().max().item(), least_scale, 1e-30) if math.isfinite(error) else math.inf


def errors_of(ours: Named, theirs: Named, least_gradient: float = 0) -> dict[str, float]:
    """A gradient that should be 0 is judged beside the others."""
    scale = max([least_gradient, *(value.abs().max().item() for value in under(theirs, "gradient.").values())])
    errors = {name: error_of(ours[name], theirs[name], 0 if name == "value" else scale / 100) for name in ours}
    return errors | {name: math.inf for name in theirs.keys() - ours.keys()}


def rotary(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    rates = 10_000 ** (-torch.arange(first.shape[-1], dtype=torch.float64) / first.shape[-1])
    angles = torch.arange(x.shape[-2])[:, None] * rates
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def with_gradient(value: Tensor, gradient: Tensor) -> list[Tensor]:
    parameter = nn.Parameter(value.clone())
    parameter.grad = gradient
    return [parameter]


def stepped(optimizer: torch.optim.Optimizer) -> Tensor:
    optimizer.step()
    return optimizer.param_groups[0]["params"][0]


def noisy_step(optimizer: torch.optim.Optimizer, rows: Tensor) -> Tensor:
    table = optimizer.param_groups[0]["params"][0]
    with torch.enable_grad():
        (table.grad,) = torch.autograd.grad(table[rows].sum(), table)
    nn.utils.clip_grad_norm_(table, 1)
    optimizer.step()
    return torch.rand(rows.shape, dtype=table.dtype)


def repeated(holds: Callable[[Tensor], Tensor], step: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
    while holds(state):
        state = step(state)
    return state


def minimised(start: Tensor, weights: Tensor) -> Tensor:
    point = nn.Parameter(start.clone())
    optimizer = torch.optim.LBFGS([point], 1, 8, 100, 0, 0, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = (weights * point.square()).sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return point + 10


def job_of(name: str, description: dict[str, str], inputs: Named) -> Job:
    """Where the two sides differ in f32, PyTorch's rounding may be the cause. Then its f64 decides, at the same limit."""
    job = job_in(torch.float32 if description["dtype"] == "f32" else torch.float64, name, description, inputs)

    def check(ours: Named) -> str:
        fault = job.check(ours)
        if not fault or description["dtype"] != "f32" or "weights" not in inputs:
            return fault
        wide = {key: x.detach().double() if x.is_floating_point() else x for key, x in inputs.items()}
        fault = job_in(torch.float64, name, description, wide).check(ours)
        torch.set_default_dtype(torch.float32)
        return fault

    return Job(job.note, check, job.modes)


def job_in(dtype: torch.dtype, name: str, description: dict[str, str], inputs: Named) -> Job:
    torch.set_default_dtype(dtype)
    leaves, path, sort = under(inputs, "input."), description["path"], description["sort"]
    if path.endswith("npz"):
        numpy.savez(path + ".npz", numpy.load(path))
    scope = {"torch": torch, "nn": nn, "F": nn.functional, "numpy": numpy, "safetensors": safetensors, "path": path}
    functions = (with_gradient, stepped, noisy_step, minimised, repeated, accumulate, rotary)
    scope |= {function.__name__: function for function in functions} | leaves
    learners = {key: x.requires_grad_() for key, x in leaves.items() if x.is_floating_point() and sort != "effect"}
    if description["module"]:
        module = scope["m"] = eval(description["module"], scope)
        if isinstance(module, nn.Module):
            module.load_state_dict(under(inputs, "state."))
            learners |= dict(module.named_parameters())

    shape = json.loads(description["shape"])
    view = {"plain": "a", "transposed": "a.mT", "sliced": "a[..., 1:]", "broadcast": f"a.expand({shape})"}
    expression = description["torch"]
    if description["layout"] != "plain":
        expression = f"(lambda a: {expression})({view[description['layout']]})"
    value = eval("lambda: " + expression, scope)

    def gradients() -> tuple[Tensor, ...]:
        return torch.autograd.grad((value() * inputs["weights"]).sum(), list(learners.values()))

    def check(ours: Named) -> str:
        theirs = {"value": value()}
        if sort == "random":
            a, b = ours["value"].double(), theirs["value"].detach().double()
            bound = 12 * (a.std() + b.std() + 1) / a.numel() ** 0.5
            return "" if abs(a.mean() - b.mean()) + abs(a.std() - b.std()) <= bound else "another distribution"
        if "weights" in inputs:
            theirs |= {"gradient." + key: gradient for key, gradient in zip(learners, gradients())}
        is_single = description["dtype"] == "f32" or theirs["value"].dtype == torch.float32
        # PyTorch rounds a double to f32 before it rounds it to a half.
        limit = 1e-2 if "16" in name or "lbfgs" in name else 2e-4 if is_single else 1e-9
        # Along a broadcast axis, a gradient's terms may cancel exactly.
        errors = errors_of(ours, theirs, 100 if description["layout"] == "broadcast" else 0)
        return ", ".join(f"{key} is off by {error:.1e}" for key, error in errors.items() if error > limit)

    modes = {"once": [value]} if sort == "effect" else {"forward": [torch.no_grad()(value)]}
    if "weights" in inputs:
        modes["backward"] = [gradients]
    return Job(f"{description['layout']} {description['sizes']} {description['module']}".strip(), check, modes)
