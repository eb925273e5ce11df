"""Prints the microseconds of a fusion workload under JAX or torch.compile:  gpu_peers.py jax|torch NAME LENGTH"""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

PEER, NAME, LENGTH = sys.argv[1], sys.argv[2], int(sys.argv[3])
peer: Any = importlib.import_module(PEER)
IS_JAX = PEER == "jax"
xp: Any = peer.numpy if IS_JAX else peer
nn: Any = peer.nn if IS_JAX else peer.nn.functional
erf: Any = peer.lax.erf if IS_JAX else peer.erf
Workload = tuple[Callable[..., Any], list[Any]]


def uniform(low: float, high: float, *shape: int) -> Any:
    return xp.asarray(np.random.default_rng(0).random(shape, np.float32) * (high - low) + low)


def integers(low: int, high: int, count: int) -> Any:
    return xp.asarray(np.random.default_rng(0).integers(low, high, count, np.int32))


def gelu_layernorm() -> Workload:
    def fn(x: Any, residual: Any, bias: Any, gain: Any, offset: Any) -> Any:
        y = nn.gelu(x + bias, approximate=True if IS_JAX else "tanh") + residual
        y = y - y.mean(-1)[:, None]
        return y * ((y * y).mean(-1)[:, None] + 1e-5) ** -0.5 * gain + offset

    return fn, [uniform(-2, 2, *shape) for shape in [(LENGTH, 768)] * 2 + [(768,)] * 3]


def masked_softmax() -> Workload:
    def fn(scores: Any, lengths: Any) -> Any:
        return nn.softmax(xp.where(xp.arange(256) < lengths[:, None, None, None], scores * 0.125, -1e9), -1)

    return fn, [uniform(-2, 2, LENGTH, 12, 256, 256), integers(56, 256, LENGTH)]


def cross_entropy_grad() -> Workload:
    def fn(logits: Any, labels: Any) -> Any:
        target = (xp.arange(8000) == labels[:, None]) * 0.9 + 0.1 / 8000
        logs = nn.log_softmax(logits, -1)
        return -(target * logs).sum(-1).mean(), (xp.exp(logs) * target.sum(-1)[:, None] - target) / LENGTH

    return fn, [uniform(-2, 2, LENGTH, 8000), integers(0, 8000, LENGTH)]


def adam_update() -> Workload:
    def fn(state: list[Any], gradients: list[Any]) -> Any:
        scale = 1 / xp.sqrt(sum((g * g).sum() for g in gradients)).clip(1.0)
        updated = []
        for (w, m, v), g in zip(state, gradients, strict=True):
            m_new, v_new = m + (g * scale - m) * 0.1, v + ((g * scale) ** 2 - v) * 0.001
            new = (w - m_new * 3e-4 / (xp.sqrt(v_new) + 1e-7), m_new, v_new)
            updated.append(new if IS_JAX else tuple(old.copy_(now) for old, now in zip((w, m, v), new, strict=True)))
        return updated

    return fn, [
        [tuple(uniform(0, 1, LENGTH, 512) for _ in range(3)) for _ in range(12)],
        [uniform(-2, 2, LENGTH, 512) for _ in range(12)],
    ]


def black_scholes() -> Workload:
    def fn(spot: Any, strike: Any, years: Any, volatility: Any) -> Any:
        spread = volatility * xp.sqrt(years)
        d1 = (xp.log(spot / strike) + (0.02 + 0.5 * volatility**2) * years) / spread
        discounted = strike * xp.exp(-0.02 * years)
        call = spot * 0.5 * (1 + erf(d1 * 0.70710678)) - discounted * 0.5 * (1 + erf((d1 - spread) * 0.70710678))
        return call, call - spot + discounted

    return fn, [uniform(low, high, LENGTH) for low, high in ((5, 30), (1, 100), (0.25, 10), (0.1, 0.6))]


def reaction_diffusion() -> Workload:
    def laplacian(field: Any) -> Any:
        p = xp.pad(field, 1) if IS_JAX else nn.pad(field, (1, 1, 1, 1))
        return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4.0 * field

    def fn(u: Any, v: Any) -> Any:
        reaction = u * v * v
        return u + 0.16 * laplacian(u) - reaction + 0.035 * (1.0 - u), v + 0.08 * laplacian(v) + reaction - 0.1 * v

    return fn, [uniform(0, 1, LENGTH, 1024) for _ in range(2)]


def main() -> None:
    if not IS_JAX:
        peer.set_default_device("cuda")
    fn, arguments = globals()[NAME]()
    has_state = NAME == "adam_update"
    compiled = peer.jit(fn, donate_argnums=(0,) * has_state) if IS_JAX else peer.compile(fn)

    def microseconds() -> float:
        start = time.perf_counter()
        for _ in range(5):
            results = compiled(*arguments)
            arguments[0] = results if has_state else arguments[0]
        peer.block_until_ready(results) if IS_JAX else peer.cuda.synchronize()
        return (time.perf_counter() - start) / 5 * 1e6

    print(statistics.median([microseconds() for _ in range(12)][2:]))


if __name__ == "__main__":
    main()
