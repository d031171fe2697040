"""Writes special.json beside this file, with mpmath: special functions and their derivatives, to 17 digits."""

import json
from pathlib import Path

import mpmath as mp

mp.mp.dps = 40

GAMMA_POINTS = [(2, 3), (1, 1), (1, 2), (3, 1e-12), (5, 40), (0.5, 600), (0.01, 0.3), (1e-8, 3), (7.3, 8.2), (7.3, 8.4),
                (100, 20), (100, 101), (1e4, 8000), (1e4, 9970), (2000, 2400), (1e6, 980000)]  # fmt: skip
BETA_POINTS = [(2, 3, 0.4), (1, 1, 0.25), (1, 4, 0.9), (3, 2, 1e-12), (0.5, 0.5, 1 - 2**-40), (0.01, 0.02, 0.3),
               (30, 7.5, 0.01), (7.5, 30, 0.99), (400, 600, 0.41), (400, 600, 0.2), (0.5, 5000, 0.001),
               (1500, 2500, 0.36)]  # fmt: skip
BESSEL_POINTS = [(0, 2.5), (1, 1e-9), (2, -3.7), (-3, 1.5), (0.5, 0.1), (0.3, 120), (-1.5, 2), (7.25, 0.5), (50, 60)]
NEAR_OVERFLOW = [(0, 705), (284, 732), (1000, 800), (-1300.5, 800)]


def lower_gamma(a, x):
    """Kummer's form, since mpmath's own gives up for large shapes."""
    return x**a * mp.exp(-x) / mp.gamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def orders_up_to(total, count):
    if count == 0:
        return [()]
    return [(first, *rest) for first in range(total + 1) for rest in orders_up_to(total - first, count - 1)]


def row(name, point, value, small_tail, orders):
    """Derivatives come from the smaller tail, which keeps its digits."""
    at = [mp.mpf(x) for x in point]
    partials = [[list(each), float(mp.diff(small_tail, at, each))] for each in orders if sum(each) > 0]
    return {"name": name, "at": list(point), "value": float(value(*at)), "partials": partials}


def rows():
    for a, x in GAMMA_POINTS:
        tail = lower_gamma if x < a else lambda a, x: -upper_gamma(a, x)
        yield row("gammainc", (a, x), lambda a, x: tail(a, x) + (x >= a), tail, orders_up_to(3 if a < 1e4 else 2, 2))
        yield row("gammaincc", (a, x), lambda a, x: (x < a) - tail(a, x), lambda a, x: -tail(a, x), orders_up_to(1, 2))
    for a, b, x in BETA_POINTS:
        is_upper = x > a / (a + b)
        tail = (lambda a, b, x: -lower_beta(b, a, 1 - x)) if is_upper else lower_beta
        yield row("betainc", (a, b, x), lambda *at: tail(*at) + is_upper, tail, orders_up_to(3, 3))
    for name, function, more in [("bessel_j", mp.besselj, []), ("bessel_i", mp.besseli, NEAR_OVERFLOW)]:
        for point in BESSEL_POINTS + more:
            with mp.workdps(100):
                yield row(name, point, function, function, [(0, order) for order in range(5)])


Path(__file__).with_name("special.json").write_text("[\n" + ",\n".join(json.dumps(each) for each in rows()) + "\n]\n")
