"""Compiles each workload's step for an H100 that need not be there, beside JAX's own lowering, and prints a table."""

import argparse
import json
import pathlib
import re
import sys
import tempfile
from typing import NamedTuple

from sizes import ROWS

HERE = pathlib.Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from commands import output_of  # noqa: E402


class Compiled(NamedTuple):
    kernels: int
    temporary: int
    new_results: int  # Bytes of results that do not take an argument's place.


def run(*command: object) -> str:
    return output_of(*command, JAX_PLATFORMS="cpu")


def compiled(program: str, text: str) -> Compiled:
    """The kernels are the fusions, copies and library calls of the entry computation."""
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "step.mlir").write_text(text)
        sizes = json.loads(run(program, "compile", HERE / "h100.txtpb", folder / "step.mlir", name))
        entry = next(folder.glob("*gpu_after_optimizations.txt")).read_text().split("\nENTRY ")[1]
    kernels = len(re.findall(r" (fusion|custom-call|copy|sort|while)\(", entry))
    return Compiled(kernels, sizes["temporary"], sizes["new results"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="pullback_without_card")
    parser.add_argument("workloads", nargs="*", default=list(ROWS))
    options = parser.parse_args()
    print("| Compiled for an H100 | Kernels | JAX | Ratio (1.1) | Temporary MB | JAX | Ratio (1.1) | MB of next state |")
    print("| --- |" + " ---: |" * 7)
    for name in options.workloads:
        own = compiled(options.program, run(options.program, "text", name))
        peer = compiled(options.program, run(sys.executable, HERE / "jax_steps.py", name, "full", "text"))
        print(f"| {name} | {own.kernels} | {peer.kernels} | {own.kernels / peer.kernels:.2f} | {own.temporary / 1e6:,.1f} "
              f"| {peer.temporary / 1e6:,.1f} | {own.temporary / peer.temporary:.2f} | {own.new_results / 1e6:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
