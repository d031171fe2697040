"""Loads a workload's inputs and times its step, for the peers that are driven from Python.

A peer is run as `SCRIPT FOLDER WORKLOAD THREADS REPETITIONS SECONDS`, and prints one JSON object.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

# Set before a peer is imported, because thread pools size themselves when they load.
FOLDER, WORKLOAD = Path(sys.argv[1]), sys.argv[2]
THREADS, REPETITIONS, SECONDS = int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5])
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])

import numpy as np  # noqa: E402
import numpy.typing as npt  # noqa: E402

Array = npt.NDArray[np.generic]


def read_inputs() -> list[Array]:
    """In the order that Pullback made them: the data first, then the parameters."""
    dtypes = {"f32": "<f4", "f64": "<f8", "i64": "<i8"}
    arrays = []
    for line in (FOLDER / f"{WORKLOAD}.txt").read_text().splitlines():
        name, dtype, *shape = line.split()
        arrays.append(np.fromfile(FOLDER / f"{WORKLOAD}.{name}", dtypes[dtype]).reshape([int(n) for n in shape]))
    return arrays


def time_step(step: Callable[[], object], wait: Callable[[object], object]) -> float:
    """The median over batches of the microseconds a step takes. A batch waits only for its last step."""

    def seconds_for(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count - 1):
            step()
        wait(step())
        return time.perf_counter() - start

    count = 1
    while (elapsed := seconds_for(count)) < SECONDS / 4:
        count *= 2
    count = max(1, round(count * SECONDS / elapsed))
    return statistics.median(seconds_for(count) / count * 1e6 for _ in range(REPETITIONS))


def report(
    step: Callable[[], Sequence[npt.ArrayLike]],
    wait: Callable[[object], object] = lambda result: result,
    extra: Callable[[], dict[str, float]] = dict,
) -> None:
    results = [float(np.abs(np.asarray(result, np.float64)).sum()) for _ in range(3) for result in step()]
    print(json.dumps({"results": results, "microseconds": time_step(step, wait), **extra()}))
