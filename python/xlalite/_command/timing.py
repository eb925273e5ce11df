"""Times a function with and without xlalite, as a user's script would meet it."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

from xlalite._control import disable, enable, wait_for_compiles
from xlalite._core.flags import FlagValue
from xlalite._reports.trial import Subject
from xlalite._reports.verify import Reference, values_of

_ROUND_SECONDS = 0.15


@dataclasses.dataclass
class Timing:
    first_call: float
    ready: float
    rounds: list[float] = dataclasses.field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)


@dataclasses.dataclass
class Comparison:
    plain: Timing
    compiled: Timing
    reference: Reference
    differences: list[str]


def compare(
    original: Subject, subject: Subject, flags: Mapping[str, FlagValue], rounds: int, step: Callable[[str], None]
) -> Comparison:
    """Plain TensorFlow runs the `original`, and xlalite the `subject`, which may be a rewrite of that."""
    step("Running plain TensorFlow")
    disable()
    plain_call, plain, expected = _start(original)
    reference = Reference(expected, _start(original)[2])
    step("Compiling")
    enable(**flags)
    compiled_call, compiled, actual = _start(subject)
    # The two take turns, so that a drift in the machine's speed falls on both.
    for done in range(rounds):
        step(f"Timing round {done + 1} of {rounds}")
        for call, timing in ((plain_call, plain), (compiled_call, compiled)):
            times = [_seconds(call)]
            while sum(times) < _ROUND_SECONDS:
                times.append(_seconds(call))
            timing.rounds.append(statistics.median(times))
    return Comparison(plain, compiled, reference, reference.differences(actual))


def _start(subject: Subject) -> tuple[Callable[[], Any], Timing, dict[str, Any]]:
    _, call = subject.fresh()
    first_call = _seconds(call)
    timing = Timing(first_call, first_call + _seconds(wait_for_compiles))
    subject.restore_variables()
    return call, timing, values_of(call())


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
