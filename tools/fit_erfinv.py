"""Fits the two polynomials of erfinv in src/cpu/math.cc. Sollya, which fits the others, has no inverse of erf."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def fit(name: str, variable: Floats, values: Floats, terms: int) -> None:
    polynomial = np.polynomial.Polynomial.fit(variable, values, terms - 1, w=1 / values).convert()
    coefficients = polynomial.coef.astype(np.float32).astype(np.float64)
    error = np.abs(np.polynomial.polynomial.polyval(variable, coefficients) / values - 1).max()
    print(f"{name}: {', '.join(str(np.float32(c)) for c in coefficients)}  bits: {-math.log2(error):.1f}")


def sample(low: float, high: float) -> tuple[Floats, Floats]:
    """Returns w = -log(1 - y^2) and erfinv(y) / y, closer together near the ends."""
    x = low + (high - low) * (1 - np.cos(np.linspace(0, math.pi, 2000))) / 2
    y, rest = np.vectorize(math.erf)(x), np.vectorize(math.erfc)(x)
    return -np.log(rest * (1 + y)), x / y


w, ratio = sample(1e-3, 2.08)
fit("centre", w - 2.5, ratio, 10)
w, ratio = sample(2.07, 9.3)
fit("tail", 1 / np.sqrt(w) - 0.25, ratio / np.sqrt(w), 12)
