"""Compares a function's results with plain TensorFlow's, and finds the op that makes them differ."""

import bisect
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from xlalite._core import plugin
from xlalite._core.flags import FlagValue
from xlalite._reports.findings import Op
from xlalite._reports.trial import COMPILED, PLAIN, Subject

# Room for sums in another order, and for the rounding of a few hundred ops in a row.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_NO_FUEL = "tf_xla_clustering_fuel is spent"
_ERROR = "the error"
# Runs on inputs that are off by this many epsilons show which elements magnify rounding. That is well above what a sum
# in another order changes, so that a few runs find them all.
_NUDGES, _NUDGE_EPSILONS = 4, 32

_EXACT = {**COMPILED, "product_precision": "float32"}

Values = dict[str, Any]


@dataclasses.dataclass(frozen=True, repr=False)
class Verdict:
    """True if xlalite gives what plain TensorFlow gives."""

    differences: tuple[str, ...]
    op: Op | None  # The first op whose compiling brings a difference.
    compiled_runs: int
    unstable: tuple[str, ...]  # What differs between two runs of plain TensorFlow, and so was not compared.
    # Under product_precision=bfloat16: how far that moves each result or variable, over its root mean square.
    rounding: Mapping[str, float] = dataclasses.field(default_factory=dict, hash=False)

    def __bool__(self) -> bool:
        return not self.differences

    def __repr__(self) -> str:
        runs = f"runs of compiled code: {self.compiled_runs}" if self.compiled_runs else "no compiled code ran"
        lines = [f"xlalite {'agrees with' if self else 'differs from'} TensorFlow ({runs})", *self.differences]
        if self.op is not None:
            lines.append(f"The difference comes with compiling {self.op.name} ({self.op.type})")
            lines += [f"at {self.op.source}: {self.op.source.text}"] if self.op.source else []
        if self.unstable:
            lines.append(not_compared(self.unstable))
        if self.rounding:
            name = max(self.rounding, key=self.rounding.__getitem__)
            moves = (
                f"{name} moves most, by {self.rounding[name]:.1e} of its size"
                if self.rounding[name]
                else "nothing moves"
            )
            lines.append(f"With products in bfloat16, {moves}")
        return "\n  ".join(lines)


class Reference:
    """The values of plain TensorFlow. Those that differ between two of its runs can show no fault of ours."""

    def __init__(self, first_run: Values, second_run: Values, tolerance: float | None = None) -> None:
        self.values = first_run
        self.unstable = tuple(differences(second_run, first_run, tolerance))
        self._tolerance = tolerance
        self._slack: Values = {}

    def allow_for(self, nudged_run: Values) -> None:
        """Each float may then also differ by 8 times what it moved in that run, or what its tensor's median did.

        Floats that may thus differ by their own size are little but rounding. A few runs say little about one of those,
        so all such floats of a tensor get the largest of their allowances.
        """
        import numpy as np

        for name, value in self.values.items():
            other = nudged_run.get(name)
            if np.asarray(value).dtype.kind == "f" and other is not None and np.shape(other) == np.shape(value):
                with np.errstate(invalid="ignore", over="ignore"):
                    moved = np.nan_to_num(8 * np.abs(other - value), nan=0, posinf=0)
                slack = np.maximum(self._slack.get(name, 0), moved)
                is_rounding = slack > np.abs(value)
                slack = np.where(is_rounding, np.max(slack, where=is_rounding, initial=0), slack)
                self._slack[name] = np.maximum(slack, np.median(slack)) if np.size(slack) else 0

    def differences(self, actual: Values) -> list[str]:
        found = differences(actual, self.values, self._tolerance, self._slack)
        return [f"{name}: {how}" for name, how in found.items() if name not in self.unstable]


def not_compared(unstable: tuple[str, ...]) -> str:
    return f"Not compared, since TensorFlow's own runs differ: {', '.join(unstable)}"


def verify(fn: Callable[..., Any], /, *args: Any, tolerance: float | None = None, **kwargs: Any) -> Verdict:
    """Compares the results, variables and error of ``fn(*args, **kwargs)`` with plain TensorFlow's.

    Floats may differ by ``tolerance`` times the sum of their size and their tensor's root mean square; the default
    suits their type, and leaves more room where the function magnifies rounding. It calls the function several times,
    and leaves its variables as it found them. Under ``product_precision="bfloat16"`` it compares without that flag, and
    then measures how far the flag moves the results.
    """
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"the tolerance must be 0 or more, not {tolerance}")
    subject = Subject(fn, args, kwargs)
    reference = Reference(_outcome(subject, PLAIN)[0], _outcome(subject, PLAIN)[0], tolerance)

    def attempt(**flags: FlagValue) -> tuple[list[str], Any]:
        values, record = _outcome(subject, {**_EXACT, **flags})
        return reference.differences(values), record

    found, record = attempt()
    if found and tolerance is None:
        for seed in range(_NUDGES):
            for sign in (1, -1):
                with subject.nudged(seed, sign * _NUDGE_EPSILONS):
                    reference.allow_for(_outcome(subject, PLAIN)[0])
        found, record = attempt()
    runs = sum(program["runs"] for _, cluster in record["clusters"] for program in cluster["programs"])
    # With no least size, an op is compiled as soon as it gets fuel.
    op = _culprit(subject, attempt, min_cluster_size=1) or _culprit(subject, attempt) if found else None
    return Verdict(tuple(found), op, runs, reference.unstable, _rounding(subject, reference))


def _rounding(subject: Subject, reference: Reference) -> dict[str, float]:
    import numpy as np

    if plugin.library().xlalite_flag_value(b"xlalite_product_precision") == b"float32":
        return {}
    exact, rounded = _outcome(subject, _EXACT)[0], _outcome(subject, COMPILED)[0]
    moved = {}
    for name in exact.keys() & rounded.keys() - set(reference.unstable):
        before, after = np.asarray(exact[name]), np.asarray(rounded[name])
        if before.dtype.name in _TOLERANCES and before.shape == after.shape:
            before, after = (np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0) for x in (before, after))
            moved[name] = float(np.linalg.norm(after - before) / (np.linalg.norm(before) or 1))
    return moved


def _culprit(subject: Subject, attempt: Callable[..., tuple[list[str], Any]], **flags: FlagValue) -> Op | None:
    def without_fuel(fuel: int) -> dict[str, str]:
        nodes = attempt(clustering_fuel=fuel, **flags)[1]["nodes"]
        return {node["name"]: node["type"] for node in nodes if node["reason"] == _NO_FUEL}

    amounts = range(len(without_fuel(0)) + 1)
    fuel = bisect.bisect_left(amounts, True, key=lambda fuel: bool(attempt(clustering_fuel=fuel, **flags)[0]))
    if fuel not in amounts[1:]:
        return None
    for node, op_type in without_fuel(fuel - 1).items() - without_fuel(fuel).items():
        name = subject.short_name(node)
        return Op(name, op_type, (), None, "", None, subject.sources.of(name))
    return None


def _outcome(subject: Subject, flags: Mapping[str, FlagValue]) -> tuple[Values, Any]:
    import tensorflow as tf

    def inspect(results: Any) -> Values:
        return values_of(results) | {f"variable {i} ({v.name})": v.numpy() for i, v in enumerate(subject.variables)}

    with subject.trial(flags) as trial:
        try:
            values = trial.run(inspect)
        except tf.errors.OpError as error:
            values = {_ERROR: type(error).__name__}
        return values, trial.record()


def values_of(results: Any) -> Values:
    import tensorflow as tf

    leaves = enumerate(tf.nest.flatten(results, expand_composites=True))
    return {f"result {i}": t.numpy() for i, t in leaves if tf.is_tensor(t) and t.dtype.is_numpy_compatible}


def differences(
    actual: Values, expected: Values, tolerance: float | None, slack: Values | None = None
) -> dict[str, str]:
    if actual.get(_ERROR) != expected.get(_ERROR):
        return {_ERROR: f"{actual.get(_ERROR, 'none')}, but TensorFlow raises {expected.get(_ERROR, 'none')}"}
    found = {
        name: _difference(actual[name], value, tolerance, (slack or {}).get(name, 0))
        for name, value in expected.items()
    }
    return {name: how for name, how in found.items() if how}


def _difference(actual: Any, expected: Any, tolerance: float | None, slack: Any) -> str:
    import numpy as np

    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return f"its shape is {actual.shape}, but TensorFlow's is {expected.shape}"
    usual = _TOLERANCES.get(expected.real.dtype.name)
    if usual is None:
        agrees = actual == expected
    else:
        wide = np.complex128 if np.iscomplexobj(expected) else np.float64
        actual, expected = actual.astype(wide), expected.astype(wide)
        sizes = np.abs(expected[np.isfinite(expected)])
        largest = sizes.max(initial=0)
        typical = largest * np.sqrt(np.mean(np.square(sizes / largest))) if largest else 0
        allowed = usual if tolerance is None else tolerance
        agrees = np.isclose(actual, expected, rtol=allowed, atol=allowed * typical + slack, equal_nan=True)
    wrong = np.argwhere(~np.asarray(agrees))
    if len(wrong) == 0:
        return ""
    first = tuple(wrong[0].tolist())
    return (
        f"{len(wrong)} of {expected.size} elements differ; "
        f"{list(first)} is {actual[first]}, but TensorFlow's is {expected[first]}"
    )
