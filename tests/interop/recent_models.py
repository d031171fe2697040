"""Holds models at recent opsets to ONNX Runtime, and the chat sample to Transformers: recent_models.py IMPORTS CHAT"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from torch import Tensor, nn

from imports import Arrays, sentences, tokens
from interop import TOLERANCE, difference

ROOT = Path(__file__).parents[2]
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MIXED_TEXT = (
    "It's 3.14159, isn't it?  They'LL say we've   left.\r\n\n\tGrüße aus Köln; ça va? Привет, мир! 你好，世界。"
    " こんにちは مرحبا بالعالم नमस्ते दुनिया ١٢٣ ½ Ⅷ x² 🙂👩‍👩‍👧 e\u0301 \u00a0\u00ad\u2003 $1,000,000 a_b::c->d    "
)
Row = tuple[str, float, float]  # What was compared, its difference and the most that is allowed.


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs)))[0]


def gap_from_runtime(path: Path, inputs: Arrays, folder: Path) -> float:
    options = onnxruntime.SessionOptions()
    # Its optimiser joins quantised operators into others that round differently.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    expected = dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs)))
    safetensors.numpy.save_file(inputs, folder / "inputs.safetensors")
    said = subprocess.run([sys.argv[1], "--each", folder], input=f"{path}\n", text=True, capture_output=True, check=True)
    assert said.stdout == "ran\n", said.stdout
    found = safetensors.numpy.load_file(folder / "outputs.safetensors")
    return float(np.max([difference(found[name], value) for name, value in expected.items()]))


def at_opset_23(folder: Path) -> Iterator[Row]:
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    pixels = {"pixel_values": np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)}
    llama = transformers.LlamaConfig(**sizes, num_key_value_heads=2, use_cache=False)
    for name, model, inputs in (
        ("BERT", transformers.BertModel(transformers.BertConfig(**sizes)), sentences(2, 12)),
        ("ViT", transformers.ViTModel(transformers.ViTConfig(**sizes, image_size=32, patch_size=8)), pixels),
        ("Llama", transformers.LlamaForCausalLM(llama), tokens(2, 12)),
    ):
        path, arguments = folder / f"{name}.onnx", tuple(map(torch.from_numpy, inputs.values()))
        wrapped = FirstOutput(model, list(inputs)).eval()
        torch.onnx.export(wrapped, arguments, path, input_names=list(inputs), opset_version=23, verbose=False)
        assert any(node.op_type == "Attention" for node in onnx.load(path).graph.node)
        yield f"{name} at opset 23", gap_from_runtime(path, inputs, folder), TOLERANCE


def keras_gru(folder: Path) -> Row:
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    model = keras.Sequential([keras.Input((7, 5), batch_size=3), keras.layers.GRU(8), keras.layers.Dense(2)])
    x, path = np.random.default_rng(1).standard_normal((3, 7, 5), np.float32), folder / "gru.onnx"
    model(x)
    model.export(str(path), format="onnx", verbose=False)
    return "a Keras GRU", gap_from_runtime(path, {onnx.load(path).graph.input[0].name: x}, folder), TOLERANCE


def piper_voice(folder: Path) -> Row:
    """With both scales of its noise at 0, its draws count for nothing."""
    path = Path(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"))
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    inputs = {"input": phonemes, "input_lengths": np.array([15]), "scales": np.array([0, 1, 0], np.float32)}
    return "a Piper voice", gap_from_runtime(path, inputs, folder), 1e-3


class Examples(quantization.CalibrationDataReader):
    def __init__(self, inputs: Arrays) -> None:
        self.left = [inputs]

    def get_next(self) -> Arrays | None:
        return self.left.pop() if self.left else None


def quantised(folder: Path) -> Iterator[Row]:
    """A last bit can tip a rounding, and so move a value by a whole step. The limits are a few steps of 1/255."""
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    yield "all-MiniLM-L6-v2, quantised dynamically", gap_from_runtime(path, sentences(2, 12), folder), 8 / 255
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.Flatten(), nn.Linear(200, 10)
    x = torch.randn(4, 3, 16, 16)
    torch.onnx.export(nn.Sequential(*layers).eval(), (x,), folder / "plain.onnx", input_names=["x"], dynamo=False)
    inputs = {"x": x.numpy()}
    quantization.quantize_static(folder / "plain.onnx", folder / "qdq.onnx", Examples(inputs), per_channel=True)
    yield "a convolutional network in the QDQ form", gap_from_runtime(folder / "qdq.onnx", inputs, folder), 2 / 255


def chat(*words: str | Path) -> str:
    return subprocess.run([sys.argv[2], *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def chat_sample(folder: Path) -> Iterator[Row]:
    text = MIXED_TEXT + (ROOT / "README.md").read_text() + (ROOT / "samples" / "tokenizer.hpp").read_text() + MIXED_TEXT
    (folder / "text").write_bytes(text.encode())
    for name in (CHAT_MODEL, "distilbert/distilgpt2"):
        expected = transformers.PreTrainedTokenizerFast(tokenizer_file=hf_hub_download(name, "tokenizer.json")).encode(text)
        found = [int(token) for token in chat("tokens", folder / "text", "--model", name).split()]
        yield f"{len(expected)} tokens of {name}", float(found != expected), 0
    question, tokenizer = "What is the capital of France?", transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    turns = [{"role": "system", "content": "You are a helpful assistant."}, {"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    reply = model.generate(**prompt, do_sample=False, max_new_tokens=256)[0, prompt["input_ids"].shape[1] :]
    yield "the chat model's answer", float(chat(question) != tokenizer.decode(reply, skip_special_tokens=True) + "\n"), 0


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [*at_opset_23(folder), keras_gru(folder), piper_voice(folder), *quantised(folder), *chat_sample(folder)]
    for what, gap, limit in rows:
        print(f"{'pass' if gap <= limit else 'FAIL'}  {gap:7.1e}  {what}")
    sys.exit(0 if all(gap <= limit for _, gap, limit in rows) else 1)


if __name__ == "__main__":
    main()
