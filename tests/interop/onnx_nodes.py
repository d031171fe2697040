"""Runs the node tests of the installed ONNX package: onnx_nodes.py PROGRAM [-v]. Each must pass or be refused by name."""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
import safetensors.numpy
from onnx import numpy_helper

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
LEAST_TO_PASS = 1400
DRAWS = ("test_bernoulli", "test_training_dropout")  # Their data are one runtime's random numbers.
# Their data have 1.9e-7 where the exact result is 0, which is past their own tolerance.
FAULTY = ("test_dft_inverse", "test_dft_inverse_opset19")
Array = npt.NDArray[np.generic]


def stored(folder: Path, role: str, declared: list[onnx.ValueInfoProto]) -> dict[str, Array]:
    """Floats of 16 bits are widened, since NumPy's files have no bfloat16."""
    arrays = {}
    for i, info in enumerate(declared):
        if not info.type.HasField("tensor_type"):
            continue
        array = numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / f"{role}_{i}.pb"))
        if array.dtype.name in ("float16", "bfloat16"):
            array = array.astype(np.float32)
        if array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1:
            arrays[info.name] = np.array(array, order="C")
    return arrays


def agrees(found: Array, expected: Array, declared: onnx.ValueInfoProto) -> bool:
    """With the tolerances of ONNX's own runner."""
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool((found == expected).all())
    relative = 2**-6 if declared.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 else 1e-3
    return np.allclose(found, expected, rtol=relative, atol=1e-7, equal_nan=True)


def verdict_on(test: Path, program: subprocess.Popen[str], folder: Path) -> tuple[str, str]:
    graph = onnx.load(test / "model.onnx").graph
    safetensors.numpy.save_file(stored(test, "input", list(graph.input)), folder / "inputs.safetensors")
    assert program.stdin and program.stdout
    print(test / "model.onnx", file=program.stdin, flush=True)
    if (error := program.stdout.readline().strip()) != "ran":
        return "refused" if "not supported" in error else "wrong", error.split("model.onnx: ")[-1]
    if test.name.startswith(DRAWS) and "zero_ratio" not in test.name:
        return "random", ""
    if test.name in FAULTY:
        return "with faulty data", ""
    found, expected = safetensors.numpy.load_file(folder / "outputs.safetensors"), stored(test, "output", list(graph.output))
    wrong = [info.name for info in graph.output if not agrees(found[info.name], expected[info.name], info)]
    return "wrong" if wrong else "passed", ", ".join(wrong)


def main() -> None:
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.argv[1], "--each", folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
            for test in sorted(DATA.iterdir()):
                verdict, detail = verdict_on(test, program, Path(folder))
                counts[verdict] += 1
                if verdict == "wrong" or (verdict != "passed" and "-v" in sys.argv):
                    print(f"{verdict:<8}{test.name}: {detail}")
    print(f"ONNX {onnx.__version__}, {counts.total()} node tests:", ", ".join(f"{n} {what}" for what, n in counts.most_common()))
    sys.exit(0 if counts["wrong"] == 0 and counts["passed"] >= LEAST_TO_PASS else 1)


if __name__ == "__main__":
    main()
