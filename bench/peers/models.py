"""PyTorch's side of ../survey/model_jobs.cpp, in each form that might be its fastest."""

import copy
from collections.abc import Callable

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from survey_cases import Job, Named, errors_of, under

Work = Callable[[], Tensor]
FORMATS = (torch.contiguous_format, torch.channels_last)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        around = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*around)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, self.fc = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.Linear(512, 1000)
        for stage, stride in enumerate((1, 2, 2, 2)):
            width = 64 << stage
            blocks = ResidualBlock(width // stride, width, stride), ResidualBlock(width, width, 1)
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


class Gpt2:
    def __init__(self, weights: Named) -> None:
        self.w = weights

    def project(self, x: Tensor, name: str) -> Tensor:
        y = torch.addmm(self.w[name + ".bias"], x, self.w[name + ".weight"])
        return y + x @ self.w[name + ".lora_a"] @ self.w[name + ".lora_b"] if name + ".lora_a" in self.w else y

    def norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, (768,), self.w[name + ".weight"], self.w[name + ".bias"])

    def states(self, tokens: Tensor, caches: Tensor | None = None, past: int = 0) -> Tensor:
        batch, length = tokens.shape
        x = (F.embedding(tokens, self.w["wte.weight"]) + self.w["wpe.weight"][past : past + length]).flatten(0, 1)
        for i in range(6):
            parts = self.project(self.norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn").view(batch, length, 36, 64)
            q, k, v = (part.transpose(1, 2) for part in parts.split(12, 2))
            if caches is not None:
                caches[i, 0, :, :, past : past + length], caches[i, 1, :, :, past : past + length] = k, v
                k, v = caches[i, :, :, :, : past + length]
            seen = F.scaled_dot_product_attention(q, k, v, is_causal=past == 0)
            x = x + self.project(seen.transpose(1, 2).reshape(x.shape), f"h.{i}.attn.c_proj")
            wide = F.gelu(self.project(self.norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"), approximate="tanh")
            x = x + self.project(wide, f"h.{i}.mlp.c_proj")
        return x

    def scores(self, x: Tensor) -> Tensor:
        return F.linear(self.norm(x, "ln_f"), self.w["wte.weight"])

    def generate(self, prompt: Tensor, count: int) -> Tensor:
        caches = torch.zeros(6, 2, 1, 12, len(prompt) + count, 64, dtype=self.w["wte.weight"].dtype)
        chosen, fresh, past = [], prompt[None], 0
        for _ in range(count):
            last, past = self.states(fresh, caches, past)[-1:], past + fresh.shape[1]
            chosen.append(fresh := self.scores(last).argmax(1, keepdim=True))
        return torch.cat(chosen).flatten()


def checked(results: Callable[[], Named], forms: list[Work], exact: Callable[[], Named] | None = None) -> Job:
    """With `exact` results, gradients may be a few times as far from those as PyTorch's own are.

    A unit that rounding puts on the other side of its kink moves a gradient by far more than rounding does.
    """

    def check(ours: Named) -> str:
        truth = (exact or results)()
        errors = errors_of(ours, truth)
        value, gradient = errors.pop("value"), max(errors.values(), default=0)
        own = max(errors_of(results(), truth).values()) if exact else 0
        job.note = f"value within {value:.0e}" + (f", gradients {gradient:.0e} (PyTorch's {own:.0e})" if errors else "")
        return "too far" if value > 1e-5 or gradient > max(1e-5, 4 * own) else ""

    job = Job("", check, {"any": forms})
    return job


def inference(forms: list[Work]) -> Job:
    """The first form is the one to agree with."""
    return checked(lambda: {"value": torch.inference_mode()(forms[0])()}, [torch.inference_mode()(f) for f in forms])


def with_gradients(loss: Work, learners: Named) -> Named:
    value = loss()
    gradients = torch.autograd.grad(value, list(learners.values()))
    return {"value": value} | {"gradient." + name: gradient for name, gradient in zip(learners, gradients)}


def step_of(loss: Work, learners: list[Tensor], optimizer: torch.optim.Optimizer | None = None) -> Work:
    def step() -> Tensor:
        for learner in learners:
            learner.grad = None
        value = loss()
        value.backward()
        if optimizer is not None:
            optimizer.step()
        return value

    return step


def in_each_format(module: nn.Module, x: Tensor) -> list[tuple[nn.Module, Tensor]]:
    return [(copy.deepcopy(module).to(memory_format=form), x.clone(memory_format=form)) for form in FORMATS]


def training(
    copies: list[tuple[nn.Module, Tensor]],
    loss: Callable[[nn.Module, Tensor], Tensor],
    optimizer: Callable[[nn.Module], torch.optim.Optimizer | None] = lambda module: None,
) -> Job:
    def results(dtype: torch.dtype) -> Named:
        module, x = copy.deepcopy(copies[0][0]).to(dtype), copies[0][1].detach().to(dtype)
        return with_gradients(lambda: loss(module, x), dict(module.named_parameters()))

    forms = [step_of(lambda m=m, x=x: loss(m, x), [x, *m.parameters()], optimizer(m)) for m, x in copies]
    return checked(lambda: results(torch.float32), forms, lambda: results(torch.float64))


def resnet(task: str, path: str, inputs: Named) -> Job:
    model = ResNet().train(task.startswith("step"))
    model.load_state_dict(safetensors.torch.load_file(path))
    copies = in_each_format(model, inputs["x"])
    if not model.training:
        return inference([lambda m=m, x=x: m(x) for m, x in copies])
    return training(
        copies,
        lambda m, x: F.cross_entropy(m(x), inputs["labels"]),
        lambda m: torch.optim.SGD(m.parameters(), 1e-5, 0.9, fused=True),
    )


def gpt2(task: str, path: str, inputs: Named) -> Job:
    stored = under(safetensors.torch.load_file(path), "transformer.")
    weights = {name: value.clone() for name, value in stored.items() if not name.endswith(".attn.bias")}
    model, tokens = Gpt2(weights | under(inputs, "state.")), inputs["tokens"]
    if task == "forward":
        return inference([lambda: model.scores(model.states(tokens[:, :-1])).view(2, 128, -1)])
    if task.startswith("decode"):
        halves = {name: value.bfloat16() for name, value in weights.items()}
        if task == "decode_bf16":
            model.w = {name: halves[name].float() if value.dim() == 2 else value for name, value in weights.items()}
        kinds = [model.w] + [halves] * (task == "decode_bf16")
        kinds += [{name: x.T.contiguous().T if name.startswith("h.") and x.dim() == 2 else x for name, x in w.items()}
                  for w in kinds]
        return inference([lambda w=w: Gpt2(w).generate(tokens, 48) for w in kinds])

    def loss(gpt: Gpt2) -> Tensor:
        return F.cross_entropy(gpt.scores(gpt.states(tokens[:, :-1])), tokens[:, 1:].flatten())

    def learners(gpt: Gpt2) -> Named:
        return {name: x.requires_grad_() for name, x in gpt.w.items() if task == "step" or "lora" in name}

    def results(dtype: torch.dtype) -> Named:
        gpt = Gpt2({name: x.detach().to(dtype) for name, x in model.w.items()})
        return with_gradients(lambda: loss(gpt), learners(gpt))

    own = list(learners(model).values())
    step = step_of(lambda: loss(model), own, torch.optim.AdamW(own, 1e-6, fused=True))
    return checked(lambda: results(torch.float32), [step], lambda: results(torch.float64))


def job_of(name: str, description: dict[str, str], inputs: Named) -> Job:
    family, task = name.split("/")
    if family in ("resnet", "gpt2"):
        return (resnet if family == "resnet" else gpt2)(task, description["path"], inputs)
    x = inputs["x"]

    def loaded(module: nn.Module) -> nn.Module:
        module.load_state_dict(under(inputs, "state."))
        return module

    if family == "depthwise":
        channels, size = x.shape[1], int(task[0])
        layer = nn.Conv2d(channels, channels, size, 2 if "stride" in task else 1, size // 2, groups=channels)
        return inference([lambda m=m, x=x: m(x) for m, x in in_each_format(loaded(layer), x)])
    if family == "mobile":
        block = nn.Sequential(
            *(nn.Conv2d(32, 192, 1, bias=False), nn.BatchNorm2d(192), nn.ReLU6(True)),
            *(nn.Conv2d(192, 192, 3, 1, 1, groups=192, bias=False), nn.BatchNorm2d(192), nn.ReLU6(True)),
            *(nn.Conv2d(192, 32, 1, bias=False), nn.BatchNorm2d(32)),
        )
        copies = [(m, x.requires_grad_()) for m, x in in_each_format(loaded(block), x)]
        return training(copies, lambda m, x: (x + m(x)).square().mean())
    if family == "lstm":
        layer = loaded(nn.LSTM(x.shape[2], x.shape[2]))
        return training([(layer, x.requires_grad_())], lambda m, x: m(x)[0].square().mean())

    def over_edges(layer: nn.Module, x: Tensor) -> Tensor:
        h = layer(x)
        sums = torch.zeros_like(h).index_add_(0, inputs["to"], h.index_select(0, inputs["from"]))
        return (sums / inputs["degrees"]).square().mean()

    return training([(loaded(nn.Linear(64, 64)), x)], over_edges)
