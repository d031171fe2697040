"""Times training steps on a GPU beside JAX and PyTorch, each in a process of its own, and prints a table."""

import argparse
import json
import pathlib
import sys

from sizes import LARGE, ROWS

HERE = pathlib.Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from commands import output_of  # noqa: E402

COLUMNS = ["fit", "fit, not jitted", "jit", "JAX", "PyTorch's graph"]
SMALL_TARGETS = ("fashion", "rnn", "conv")


def measured(command: list[str], packages: str | None = None) -> dict[str, float]:
    variables = {"PYTHONPATH": packages} if packages else {}
    return json.loads(output_of(*command, **variables).splitlines()[-1])


def speed_ratio(name: str, times: dict[str, float]) -> str:
    """The peer's time over that of fit, with the target for it."""
    if name in LARGE:
        return f"{times['JAX'] / times['fit']:.2f} (0.95)"
    ratio = min(times["JAX"], times["PyTorch's graph"]) / times["fit"]
    return f"{ratio:.2f} (1.5)" if name in SMALL_TARGETS else f"{ratio:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="pullback_device_bench")
    parser.add_argument("workloads", nargs="*", default=list(ROWS))
    parser.add_argument("--precision", choices=["full", "tf32"], default="full", help="only full is repeatable")
    parser.add_argument("--pytorch", help="the folder that it is installed in, if this Python does not have it")
    options = parser.parse_intermixed_args()
    print(f"| Microseconds a step, {options.precision} | {' | '.join(COLUMNS)} | Speed against the peer (target) |")
    print("| --- |" + " ---: |" * (len(COLUMNS) + 1))
    for name in options.workloads:
        times = measured([options.program, "cuda", name, options.precision])
        for script, packages in (("jax_steps.py", None), ("pytorch_steps.py", options.pytorch)):
            times |= measured([sys.executable, str(HERE / script), name, options.precision], packages)
        cells = [name, *(f"{times[column]:,.0f}" for column in COLUMNS), speed_ratio(name, times)]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nOn {times['device']}.")


if __name__ == "__main__":
    main()
