"""Prints the coefficients of the library's polynomials, lowest power first: python3 tools/polynomials.py

Each interpolates its function at Chebyshev's points of the first kind. It needs mpmath.
"""

from collections.abc import Callable
from dataclasses import dataclass

from mpmath import mp, mpf

Function = Callable[[mpf], mpf]


@dataclass
class Polynomial:
    name: str
    function: Function
    low: mpf
    high: mpf
    terms: int

    def coefficients(self) -> list[mpf]:
        middle = (self.low + self.high) / 2
        radius = (self.high - self.low) / 2
        points = [middle + radius * mp.cos(mp.pi * (2 * k + 1) / (2 * self.terms)) for k in range(self.terms)]
        powers = mp.matrix([[x**power for power in range(self.terms)] for x in points])
        return list(mp.lu_solve(powers, mp.matrix([self.function(x) for x in points])))


def past_linear(r: mpf) -> mpf:
    """(exp(r) - 1 - r) / r^2"""
    return mp.fsum(r**k / mp.factorial(k + 2) for k in range(40))


def scaled_erfc(middle: mpf) -> Function:
    """exp(x^2) erfc(x) / t by s = 2 t - 1, where t = middle / (middle + x)."""

    def by_s(s: mpf) -> mpf:
        t = (s + 1) / 2
        x = middle / t - middle
        return mp.exp(x * x) * mp.erfc(x) / t

    return by_s


def s_at(x: mpf, middle: mpf) -> mpf:
    return 2 * middle / (middle + x) - 1


def erf_over_x(square: mpf) -> mpf:
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square)


def erfinv_over_x(s: mpf) -> mpf:
    """By s = w - 3, where w = -log(1 - x^2)."""
    x = mp.sqrt(1 - mp.exp(-(s + 3)))
    return mp.erfinv(x) / x


def main() -> None:
    mp.dps = 60
    reach = mpf("1.01") * mp.log(2) / 2  # Rounding may leave the reduced argument a little past ln 2 / 2.
    polynomials = [
        Polynomial("exp, f32", past_linear, -reach, reach, 5),
        Polynomial("exp, f64", past_linear, -reach, reach, 11),
        Polynomial("scaled_erfc, f32", scaled_erfc(mpf("2.5")), s_at(mpf("10.5"), mpf("2.5")), mpf(1), 9),
        Polynomial("scaled_erfc, f64", scaled_erfc(mpf(4)), s_at(mpf("27.5"), mpf(4)), mpf(1), 21),
        Polynomial("erf, f32", erf_over_x, mpf(0), mpf(1), 7),
        Polynomial("erf, f64", erf_over_x, mpf(0), mpf(1), 12),
        Polynomial("erfinv, f32", erfinv_over_x, mpf(-3), mpf(3), 11),
        Polynomial("erfinv, f64", erfinv_over_x, mpf(-3), mpf(3), 24),
    ]
    for polynomial in polynomials:
        digits = 9 if polynomial.name.endswith("f32") else 17
        print(f"{polynomial.name}: {', '.join(mp.nstr(c, digits) for c in polynomial.coefficients())}")


if __name__ == "__main__":
    main()
