"""Checks Pullback against PyTorch and ONNX Runtime: interop.py PROGRAM

It moves four models from PyTorch to Pullback and back, runs their exports, and fine-tunes PyTorch's exports.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import Tensor, nn

from finetuning import CASES, Case, export_and_step

TOLERANCE = 1e-5
Row = tuple[str, float]


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(5, 8, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(16, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0])


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, 64)
        self.positions = nn.Parameter(torch.randn(64, 64))
        blocks = [nn.TransformerEncoderLayer(64, 4, 256, 0, "gelu", batch_first=True, norm_first=True) for _ in "12"]
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(64), nn.Linear(64, 256))

    def forward(self, x: Tensor) -> Tensor:
        h = self.tokens(x) + self.positions
        for block in self.layers[:2]:
            h = block(h, nn.Transformer.generate_square_subsequent_mask(64), is_causal=True)
        return self.layers[2:](h)


def models() -> dict[str, tuple[nn.Module, Tensor]]:
    mlp = nn.Sequential(nn.Linear(13, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 2))
    first = [nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return {
        "mlp": (mlp, torch.randn(5, 13)),
        "conv": (nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(32 * 7 * 7, 10)), torch.randn(5, 1, 28, 28)),
        "lstm": (Tagger(), torch.randn(5, 7, 5)),
        "transformer": (Transformer(), torch.randint(256, (5, 64))),
    }


def difference(found: npt.ArrayLike, expected: npt.ArrayLike) -> float:
    """The largest, relative to the largest expected magnitude."""
    a, b = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    return float(np.abs(a - b).max() / max(np.abs(b).max(), 1e-30)) if a.shape == b.shape else np.inf


def run_onnx(path: Path, x: Tensor) -> list[npt.NDArray[np.generic]]:
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"input": x.numpy()})


def compare_model(folder: Path, name: str, model: nn.Module, x: Tensor) -> list[Row]:
    rows = [(f"{name}: PyTorch to Pullback", difference(np.load(folder / f"{name}.before.npy"), model.eval()(x)))]
    model.load_state_dict(load_file(folder / f"{name}.trained.safetensors"))
    after = np.load(folder / f"{name}.after.npy")
    rows.append((f"{name}: trained, and back to PyTorch", difference(model(x), after)))
    for batch in (1, 5):
        found = run_onnx(folder / f"{name}.onnx", x[:batch])[0]
        rows.append((f"{name}: ONNX Runtime, batch {batch}", difference(found, after[:batch])))
    return rows


def compare_ops(folder: Path, name: str, x: Tensor) -> Row:
    expected = load_file(folder / f"{name}.safetensors")
    gaps = {
        f"{batch}/{i}": difference(found, expected[f"{batch}/{i}"])
        for batch in (1, 5)
        for i, found in enumerate(run_onnx(folder / f"{name}.onnx", x[:batch]))
    }
    worst = max(expected, key=lambda key: np.nan_to_num(gaps[key], nan=np.inf))
    return f"{name}: ONNX Runtime, worst at batch/output {worst}", gaps[worst]


def compare_step(prefix: Path, case: Case, expected: Tensor) -> Row:
    refusal = Path(f"{prefix}.refusal")
    if case.refusal or refusal.exists():
        error = refusal.read_text() if refusal.exists() else ""
        if case.refusal and case.refusal in error:
            return f"{case.name}: training is refused", 0
        return f"{case.name}: {error or 'training was not refused'}", np.inf
    written = run_onnx(Path(f"{prefix}.tuned.onnx"), load_file(f"{prefix}.safetensors")["input"])[0]
    gaps = [difference(found, expected) for found in (np.load(f"{prefix}.after.npy"), written)]
    return f"{case.name}: PyTorch's SGD step, and written back", float(np.max(gaps))


def compare_free_axes(prefix: Path) -> Row:
    ours = load_file(prefix.with_suffix(".safetensors"))
    found = run_onnx(prefix.with_suffix(".onnx"), ours["input"])[0]
    return f"{prefix.name}: a free batch and length in ONNX Runtime", difference(found, ours["output"])


def compare_events(folder: Path) -> Row:
    """The epoch that was cut short must have given way to the whole one."""
    events = EventAccumulator(str(folder / "events")).Reload()
    history = np.genfromtxt(folder / "history.csv", delimiter=",", names=True)
    columns = {"loss/training": "loss", "accuracy/validation": "validation_accuracy", "lr": "lr"}
    gaps = [difference([each.value for each in events.Scalars(tag)], history[name]) for tag, name in columns.items()]
    gaps.append(difference([each.step for each in events.Scalars("loss/step")], np.arange(1, 9)))
    return "a resumed run's events in TensorBoard", float(np.max(gaps))


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    cases, images = models(), torch.randn(5, 2, 4, 6)
    kinds = [
        torch.float16,
        torch.bfloat16,
        torch.float64,
        torch.int8,
        torch.int16,
        torch.int32,
        torch.uint8,
        torch.bool,
    ]
    types = {str(kind): (100 * torch.rand(3, 5)).to(kind) for kind in kinds}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for name, (model, x) in cases.items():
            save_file(model.state_dict(), folder / f"{name}.safetensors")
            np.save(folder / f"{name}.input.npy", np.asfortranarray(x.numpy()))
        np.save(folder / "ops.input.npy", images.numpy().astype(">f4"))
        save_file(types, folder / "types.safetensors")
        stepped = [export_and_step(case, folder / f"tune{i}") for i, case in enumerate(CASES)]
        subprocess.run([sys.argv[1], folder], check=True)

        rows = [row for name, (model, x) in cases.items() for row in compare_model(folder, name, model, x)]
        rows += [compare_ops(folder, name, images) for name in ("ops", "slopes", "loops", "corners", "signals")]
        rows += [compare_free_axes(folder / name) for name in ("text", "sound")]
        rows.append(compare_events(folder))
        rows += [compare_step(folder / f"tune{i}", case, stepped[i]) for i, case in enumerate(CASES)]
        read = load_file(folder / "types.read.safetensors")
        gaps = [difference(read[name], value.double()) for name, value in types.items()]
        rows.append(("eight dtypes", float(np.max(gaps))))
    for what, gap in rows:
        print(f"{'pass' if gap <= TOLERANCE else 'FAIL'}  {gap:7.1e}  {what}")
    sys.exit(0 if all(gap <= TOLERANCE for _, gap in rows) else 1)


if __name__ == "__main__":
    main()
