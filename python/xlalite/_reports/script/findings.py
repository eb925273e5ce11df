"""What a run of a script has shown. Times are in seconds, and are totals over the run."""

import dataclasses
import enum

from xlalite._reports.sources import Source


class Part(enum.Enum):
    """The names are the keys in JSON, in lower case."""

    IMPORTS = "Imports"
    TRACING = "Tracing"
    FIRST_CALLS = "TensorFlow's first calls"
    INPUT = "Waiting for input"
    COMPILED = "Compiled code"
    KERNELS = "TensorFlow's kernels"
    EAGER = "Eager ops"
    PYTHON = "Other Python"

    @property
    def key(self) -> str:
        return self.name.lower()


@dataclasses.dataclass(frozen=True)
class Blocker:
    """An op that TensorFlow's own kernel runs."""

    name: str
    type: str
    reason: str
    is_host_call: bool
    seconds: float
    source: Source | None


@dataclasses.dataclass(frozen=True)
class FunctionTimes:
    name: str
    source: Source | None
    calls: int
    direct_calls: int
    traces: int
    tracing_seconds: float  # With that of the functions that it calls.
    # These four add up to the time of its calls.
    first_call_seconds: float  # What TensorFlow took to build its graphs, and XLA to compile them.
    input_seconds: float
    compiled_seconds: float
    tensorflow_seconds: float
    blockers: tuple[Blocker, ...]  # The costliest first.

    @property
    def seconds(self) -> float:
        running = self.input_seconds + self.compiled_seconds + self.tensorflow_seconds
        return self.tracing_seconds + self.first_call_seconds + running


@dataclasses.dataclass(frozen=True)
class Line:
    """The time that a line of the user's has spent in one part, with the libraries that it calls."""

    source: Source
    part: str
    seconds: float


@dataclasses.dataclass(frozen=True)
class Advice:
    kind: str
    change: str
    why: str
    gain_seconds: float
    source: Source | None
    is_upper_bound: bool = False


@dataclasses.dataclass(frozen=True)
class ScriptFindings:
    script: str
    seconds: float
    parts: dict[str, float]
    functions: tuple[FunctionTimes, ...]  # Each of these three has the costliest first.
    lines: tuple[Line, ...]
    advice: tuple[Advice, ...]
    notes: tuple[str, ...]
