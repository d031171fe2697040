"""Runs pretrained ONNX models in Pullback and in ONNX Runtime, for values and times: imports.py PROGRAM [PATTERN]"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnxruntime
import safetensors.numpy
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from interop import TOLERANCE, difference

sys.path.append(str(Path(__file__).parents[2] / "bench" / "peers"))
from models import ResNet  # noqa: E402

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pullback" / "exports"
THREADS = len(os.sched_getaffinity(0))
WAYS = ("eager", "compile", "jit", "constant")  # The last is jit with constant_weights.
TURNS, SECONDS = 3, 0.3
Arrays = dict[str, npt.NDArray[np.generic]]


@dataclass
class Pretrained:
    name: str
    path: Callable[[], Path]
    inputs: Callable[[int, int], Arrays]
    sizes: tuple[tuple[int, int], ...]  # The batch, and the length or the side of an image.


class Logits(nn.Module):
    def __init__(self) -> None:
        from transformers import GPT2LMHeadModel

        super().__init__()
        self.model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids, attention_mask=attention_mask, use_cache=False).logits


class Encoder(nn.Module):
    def __init__(self) -> None:
        from transformers import T5EncoderModel

        super().__init__()
        self.model = T5EncoderModel.from_pretrained("google-t5/t5-small")

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids, attention_mask=attention_mask).last_hidden_state


def resnet() -> nn.Module:
    model = ResNet()
    model.load_state_dict(safetensors.torch.load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def images(batch: int, side: int) -> Arrays:
    return {"x": np.random.default_rng(side).standard_normal((batch, 3, side, side), np.float32)}


def tokens(batch: int, length: int) -> Arrays:
    """All rows but the first end in padding."""
    mask = (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": np.random.default_rng(length).integers(1000, 30000, mask.shape), "attention_mask": mask}


def sentences(batch: int, length: int) -> Arrays:
    return tokens(batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def exported(name: str, make: Callable[[], nn.Module], example: Arrays, free: list[int]) -> Path:
    """It is made once, by the exporter that needs no further package."""
    path = CACHE / f"{name}-torchscript.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        axes = {key: {axis: f"axis{axis}" for axis in free} for key in example}
        arguments, partial = tuple(map(torch.from_numpy, example.values())), path.with_suffix(".partial")
        torch.onnx.export(
            make().eval(),
            arguments,
            partial,
            input_names=list(example),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
        partial.rename(path)
    return path


MODELS = [
    Pretrained(
        "all-MiniLM-L6-v2",
        lambda: Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
        sentences,
        ((1, 16), (8, 128)),
    ),
    Pretrained(
        "ResNet-18", lambda: exported("resnet18", resnet, images(2, 96), [0, 2, 3]), images, ((1, 224), (8, 160))
    ),
    Pretrained("distilgpt2", lambda: exported("distilgpt2", Logits, tokens(2, 9), [0, 1]), tokens, ((1, 16), (4, 128))),
    Pretrained(
        "T5-small encoder", lambda: exported("t5-encoder", Encoder, tokens(2, 9), [0, 1]), tokens, ((1, 16), (4, 128))
    ),
]


def session_for(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def best_milliseconds(call: Callable[[], object]) -> float:
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def compare(program: str, path: Path, inputs: Arrays, folder: Path) -> tuple[float, dict[str, float]]:
    """The largest difference, and each side's best time. The sides take turns."""
    safetensors.numpy.save_file(inputs, folder / "inputs.safetensors")
    session = session_for(path)
    expected = dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs)))
    times = dict.fromkeys((*WAYS, "runtime"), np.inf)
    with subprocess.Popen([program, path, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ours:
        assert ours.stdin and ours.stdout and ours.stdout.readline() == "ready\n"
        for _ in range(TURNS):
            times["runtime"] = min(times["runtime"], best_milliseconds(lambda: session.run(None, inputs)))
            time.sleep(0.1)  # Its threads spin for a while.
            for way in WAYS:
                print(way, SECONDS, file=ours.stdin, flush=True)
                times[way] = min(times[way], float(ours.stdout.readline()))
    found = [safetensors.numpy.load_file(folder / f"{way}.safetensors") for way in WAYS]
    found.append(dict(zip(expected, session_for(folder / "written.onnx").run(None, inputs))))
    return float(np.max([difference(each[name], value) for each in found for name, value in expected.items()])), times


def main(models: list[Pretrained]) -> None:
    print(f"Milliseconds on {THREADS} threads, beside ONNX Runtime {onnxruntime.__version__}")
    print(f"{'':<32}difference    eager  compile      jit constant  runtime  over jit  over constant")
    passed = True
    for model in models:
        for batch, length in model.sizes:
            with tempfile.TemporaryDirectory() as folder:
                gap, times = compare(sys.argv[1], model.path(), model.inputs(batch, length), Path(folder))
            passed = passed and gap <= TOLERANCE
            label, ratios = f"{model.name}, {batch} by {length}", [times["runtime"] / times[way] for way in WAYS[2:]]
            cells = "".join(f"{each:9.2f}" for each in (*times.values(), *ratios))
            print(f"{'pass' if gap <= TOLERANCE else 'FAIL'}  {label:<29}{gap:7.1e}{cells}", flush=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main([model for model in MODELS if re.search(sys.argv[2] if sys.argv[2:] else "", model.name)])
