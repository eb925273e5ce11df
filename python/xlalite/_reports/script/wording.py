"""The sentences and rows that the terminal and the page share."""

from xlalite._reports.script.findings import Advice, Blocker, FunctionTimes, Part, ScriptFindings
from xlalite._reports.wording import counted, duration

NO_ADVICE = "The measurements show no change that would gain much."


def summary(report: ScriptFindings) -> str:
    return f"The script ran for {duration(report.seconds)}."


def parts(report: ScriptFindings) -> list[tuple[Part, float, float]]:
    """Each with its time and its share."""
    return [(part, report.parts[part.key], report.parts[part.key] / report.seconds) for part in Part]


def time(seconds: float) -> str:
    return duration(seconds or None)


def part_named(key: str) -> str:
    return Part[key.upper()].value


def about(function: FunctionTimes) -> str:
    direct = f" ({function.direct_calls} direct)" if function.direct_calls else ""
    times = {
        "tracing": function.tracing_seconds,
        "first calls": function.first_call_seconds,
        "waiting for input": function.input_seconds,
        "compiled code": function.compiled_seconds,
        "TensorFlow's kernels": function.tensorflow_seconds,
    }
    spent = ", ".join(f"{duration(seconds)} in {where}" for where, seconds in times.items() if seconds)
    return f"{counted(function.calls, 'call')}{direct} and {counted(function.traces, 'trace')}. It spent {spent}."


def why(blocker: Blocker) -> str:
    return f"a host call: {blocker.reason}" if blocker.is_host_call else blocker.reason


def gain(advice: Advice) -> str:
    return f"{'up to' if advice.is_upper_bound else 'about'} {advice.gain_seconds:.1f} s"
