"""Prints the polynomials of src/cpu for lgamma, and for asin in float64."""

from collections.abc import Callable

import mpmath

mpmath.mp.dps = 60


def show(name: str, function: Callable[[mpmath.mpf], mpmath.mpf], ends: list[float], terms: int) -> None:
    print(name, ", ".join(float(term).hex() for term in reversed(mpmath.chebyfit(function, ends, terms))))


show("kLogGammaCore", lambda t: mpmath.loggamma(t + 1.875) / ((t + 0.875) * (t - 0.125)), [-1.125, 1.125], 33)
show("kAsinF64", lambda square: (mpmath.asin(square**0.5) - square**0.5) / square**1.5, [0, 0.25], 13)
