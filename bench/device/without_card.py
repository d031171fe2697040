"""Compiles each workload's step for an H100 that need not be there, beside JAX's own lowering, and prints a table."""

import argparse
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
from typing import NamedTuple

from sizes import ROWS

HERE = pathlib.Path(__file__).parent


class Compiled(NamedTuple):
    kernels: int
    temporary: int
    new_results: int  # Bytes of results that do not take an argument's place.


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def compiled(program: str, text: str) -> Compiled:
    """The kernels are the fusions, copies and library calls of the entry computation."""
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "step.mlir").write_text(text)
        sizes = json.loads(output_of([program, "compile", str(HERE / "h100.txtpb"), str(folder / "step.mlir"), name]))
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
        own = compiled(options.program, output_of([options.program, "text", name]))
        peer = compiled(options.program, output_of([sys.executable, str(HERE / "jax_steps.py"), name, "full", "text"]))
        print(f"| {name} | {own.kernels} | {peer.kernels} | {own.kernels / peer.kernels:.2f} | {own.temporary / 1e6:,.1f} "
              f"| {peer.temporary / 1e6:,.1f} | {own.temporary / peer.temporary:.2f} | {own.new_results / 1e6:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
