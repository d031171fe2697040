"""Lays out what compare.py measured."""

from pathlib import Path
from typing import Any

# By library or mode: "microseconds" a step, and where it was measured, "peak_MB".
Row = dict[str, dict[str, Any]]
# By workload, then by number of threads.
Results = dict[str, dict[int, Row]]

# How many times faster than libtorch eager training should be.
TARGETS = {
    "scalar": 35,
    "housing1": 25,
    "housing32": 20,
    "housing506": 5,
    "fashion": 1.7,
    "wide": 1.05,
    "rnn": 4,
    "pointwise": 1.5,
}
PEERS = ["libtorch", "PyTorch", "JAX"]


def number(value: float | None) -> str:
    return "" if value is None else f"{float(f'{value:.3g}'):,g}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(len(row[i]) for row in [header, *rows]) for i in range(len(header))]
    rule = ["-" * widths[0]] + ["-" * (width - 1) + ":" for width in widths[1:]]
    cells = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in [header, rule, *rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def at_best(by_threads: dict[int, Row], who: str, figure: str = "microseconds") -> float | None:
    """A peer is given its better number of threads."""
    return min((row[who][figure] for row in by_threads.values() if figure in row.get(who, {})), default=None)


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.2f} ({target}{'' if ratio >= target else ', missed'})"


def tables(results: Results, context: dict[str, Any]) -> str:
    rows = []
    for workload, by_threads in results.items():
        ours = by_threads[max(by_threads)]
        eager = ours["eager"]["microseconds"]
        peers = [at_best(by_threads, peer) for peer in PEERS]
        rows.append([workload, number(eager), number(by_threads[1]["eager"]["microseconds"]), *map(number, peers), verdict(peers[0] / eager, TARGETS[workload]),
           number(ours["eager"]["peak_MB"]), number(ours["libtorch"]["peak_MB"])])
    return markdown(["µs a step", "eager", "1 thread", *PEERS, "eager vs libtorch (target)", "MB", "libtorch MB"], rows)
