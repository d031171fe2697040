"""Lays out what compare.py measured, as Markdown tables and as an SVG chart."""

import math

# "microseconds" a step and, where they were measured, "peak_MB", "planning_ms" and "scan_microseconds".
Figures = dict[str, float]
# By library or mode.
Row = dict[str, Figures]
# By workload, then by number of threads.
Results = dict[str, dict[int, Row]]

# How many times faster Pullback should be: eager than libtorch, and at its best than the fastest peer.
TARGETS: dict[str, tuple[float, float | None]] = {
    "scalar": (35, None),
    "housing1": (25, 5),
    "housing32": (20, 4),
    "housing506": (5, 2),
    "fashion": (1.7, 1.4),
    "wide": (1.05, 1.1),
    "rnn": (4, 2),
    "pointwise": (1.5, 3.5),
    "conv": (1.7, 1.7),
    "transformer": (1.2, 1.8),
}
MODES = ["eager", "compiled", "jit"]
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


def ours(by_threads: dict[int, Row]) -> list[float]:
    """Pullback runs as it does by default, on every core."""
    return [by_threads[max(by_threads)][mode]["microseconds"] for mode in MODES]


def peers(by_threads: dict[int, Row]) -> dict[str, float]:
    return {peer: time for peer in PEERS if (time := at_best(by_threads, peer)) is not None}


def beside_target(ratio: float, target: float) -> str:
    return f"{number(ratio)} ({target}{'' if ratio >= target else ', missed'})"


def tables(results: Results) -> str:
    speed, detail, whole_runs = [], [], []
    for workload, by_threads in results.items():
        own, others, widest = ours(by_threads), peers(by_threads), by_threads[max(by_threads)]
        ratios = [next(iter(others.values())) / own[0], min(others.values()) / min(own)]
        times = [*own, *map(others.get, PEERS), at_best(by_threads, "floor")]
        # The fastest peers of the scalar chain are the scalar tapes, which have a table of their own.
        leads = ["" if target is None else beside_target(ratio, target) for ratio, target in zip(ratios, TARGETS[workload])]
        speed.append([workload, *map(number, times), *leads])
        alone = [by_threads[1][mode]["microseconds"] for mode in MODES]
        memory = [f"{max(0.0, widest[who]['peak_MB']):.0f}" if who in widest else "" for who in [*MODES, "libtorch"]]
        planning = number(widest["compiled"]["planning_ms"] or None)
        detail.append([workload, *map(number, alone), f"{min(alone) / min(own):.2f}", planning, *memory])
        if "fit/jit" in widest:
            scan = at_best(by_threads, "JAX", "scan_microseconds")
            whole_runs.append([workload, *(number(at_best(by_threads, f"fit/{loss}")) for loss in ("plain", "jit")), number(scan)])
    headers = [
        ["µs a step", *MODES, *PEERS, "floor", "eager vs libtorch", "best vs fastest peer"],
        [
            "",
            *(f"{mode}, 1 thread" for mode in MODES),
            "speed-up",
            "planning ms",
            *(f"{who} MB" for who in [*MODES, "libtorch"]),
        ],
        ["µs a step", "fit", "fit of a jitted loss", "JAX, 1,000 steps in one scan"],
    ]
    return "\n\n".join(markdown(header, rows) for header, rows in zip(headers, [speed, detail, whole_runs]) if rows)


def chart(results: Results) -> str:
    """A bar for each peer: its time over Pullback's, on a logarithmic axis that starts from equal."""
    colours = dict(zip(PEERS, ["#ea580c", "#ca8a04", "#2563eb"]))

    def x_of(ratio: float) -> float:
        return 165 + 60 * math.log2(ratio)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'

    bars, y = [], 70
    for workload, by_threads in results.items():
        bars.append(text(10, y + 5 + 7 * len(peers(by_threads)), workload))
        for peer, time in peers(by_threads).items():
            ratio = time / min(ours(by_threads))
            left, right = sorted([x_of(1), x_of(ratio)])
            bars.append(f'<rect x="{left:.0f}" y="{y}" width="{right - left:.0f}" height="12" fill="{colours[peer]}"/>')
            bars.append(text(right + 5, y + 10, f"{ratio:.1f}×", 'font-size="11"'))
            y += 14
        y += 10
    grid = [
        f'<path d="M{x_of(ratio):.0f} 62V{y}" stroke="{"#334155" if ratio == 1 else "#e2e8f0"}"/>'
        + text(x_of(ratio), y + 16, f"{ratio}×", 'text-anchor="middle"')
        for ratio in (0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
    ]
    legend = [text(10 + 95 * i, 48, f"■ {peer}", f'fill="{colours[peer]}"') for i, peer in enumerate(PEERS)]
    title = text(10, 24, "How many times faster Pullback takes a training step", 'font-size="16" font-weight="bold"')
    size = f'width="760" height="{y + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#334155">'
    return "\n".join(
        [head, '<rect width="100%" height="100%" fill="white"/>', title, *legend, *grid, *bars, "</svg>\n"]
    )
