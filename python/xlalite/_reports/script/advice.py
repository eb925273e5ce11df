"""The changes that the measurements support, each with the time that it should gain."""

import collections
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator

from xlalite._reports.script import loops
from xlalite._reports.script.findings import Advice
from xlalite._reports.script.functions import Totals
from xlalite._reports.script.pipelines import COST_OF_A_READ, Pipeline
from xlalite._reports.script.sampler import Samples, Spent
from xlalite._reports.script.stacks import Activity, Place, Role, Stack
from xlalite._reports.script.traces import READS
from xlalite._reports.wording import counted, duration

_MOST_ADVICE = 3
# A smaller gain is lost in the difference between two runs.
_LEAST_SHARE = 0.03
_LEAST_SECONDS = 0.1

_SECONDS_OF_A_NEW_FUNCTION = 0.3  # For the trace, the first call and the calls before the code is ready.
_SHARE_LEFT_IN_CALLS = 0.1  # Of the time of small eager ops, once they are one function.
_SHARE_OF_ONE_BODY = 0.8  # An inner loop with this much of the eager time is the one to wrap.
_MANY_TRACES = 4
_LOADERS = 8
# TensorFlow's own pool has only a thread for each core.
_PARALLEL = (
    f"num_parallel_calls={_LOADERS}, and set threading.private_threadpool_size={_LOADERS} in the dataset's options"
)
_BUSY = 0.5  # Of a core. Code that uses less is mostly waiting, so threads can overlap it.
# A cache belongs before the first kind of stage, and gains nothing after the second.
_REARRANGING = ("batch", "padded_batch", "prefetch", "repeat", "shuffle", "skip", "take", "with_options", "zip")
_IN_MEMORY = ("cache", "from_tensor_slices", "from_tensors", "range")
_BATCH_FACTOR = 4
_STEPS_PER_EXECUTION = 32
_SHARE_LEFT_BY_A_WARM_START = 0.1
_SHARE_OF_XLA_IN_FIRST_CALLS = 0.8


@dataclasses.dataclass(frozen=True)
class Evidence:
    seconds: float
    samples: Samples
    called_by_graphs: Samples
    loaders: dict[Stack, tuple[loops.Loop, Place]]
    functions: list[Totals]
    pipelines: list[Pipeline]
    has_disk_cache: bool


def best_advice(evidence: Evidence) -> tuple[Advice, ...]:
    rules = _eager_loops, _retracing, _slow_pipelines, _slow_loaders, _small_steps, _blockers, _xla, _disk_cache
    least = max(_LEAST_SHARE * evidence.seconds, _LEAST_SECONDS)
    worthwhile = (advice for rule in rules for advice in rule(evidence) if advice.gain_seconds >= least)
    return tuple(sorted(worthwhile, key=lambda advice: -advice.gain_seconds)[:_MOST_ADVICE])


def _total(samples: Samples, is_counted: Callable[[Stack], bool] = lambda _: True) -> Spent:
    total = Spent()
    for stack, spent in samples.items():
        if is_counted(stack):
            total.add(spent)
    return total


def _is_eager(stack: Stack) -> bool:
    return stack.activity is Activity.EAGER


def _gain_of_a_function(samples: Samples) -> float:
    overhead = _total(samples, _is_eager).seconds - _total(samples).eager_arithmetic
    return (1 - _SHARE_LEFT_IN_CALLS) * overhead - _SECONDS_OF_A_NEW_FUNCTION


def _about_eager_ops(samples: Samples) -> str:
    count = float(f"{_total(samples).eager_ops:.2g}")
    seconds = duration(_total(samples, _is_eager).seconds)
    if any(Role.KERAS_CALL in stack.roles for stack in samples):  # Our hooks run most of their ops in graphs.
        return f"It spent {seconds} on eager ops and eager calls of Keras."
    return f"It spent {seconds} on about {count:,.0f} eager ops."


def _eager_loops(evidence: Evidence) -> Iterator[Advice]:
    # Keras's loops are not the user's to wrap, and an iterator's eager ops make its input.
    own = {
        stack: spent
        for stack, spent in evidence.samples.items()
        if stack.keras_loop is None and not any(place.is_iterator for place in stack.places)
    }
    by_loop = loops.by_loop(own)
    eager = {loop: _total(samples, _is_eager).seconds for loop, samples in by_loop.items()}
    inner: dict[loops.Loop | None, set[loops.Loop]] = collections.defaultdict(set)
    for nest in map(loops.loops_of, own):
        for outer, loop in zip([None, *nest], nest, strict=False):
            inner[outer].add(loop)
    bodies = set()
    for loop in inner[None]:
        passed, whole = {loop}, eager[loop]
        while within := [one for one in inner[loop] - passed if eager[one] >= _SHARE_OF_ONE_BODY * whole]:
            passed.add(loop := max(within, key=eager.__getitem__))
        bodies.add(loop)
    for loop in bodies:
        change = "Move the body of this loop into a tf.function, and pass it tensors."
        gain = _gain_of_a_function(by_loop[loop])
        yield Advice("tf_function", change, _about_eager_ops(by_loop[loop]), gain, loop.place.source())


def _is_retraced(totals: Totals) -> bool:
    return totals.function.trace_count >= _MANY_TRACES and totals.calls > 0 and not totals.function.is_keras_own


def _retracing(evidence: Evidence) -> Iterator[Advice]:
    for totals in filter(_is_retraced, evidence.functions):
        function, signatures = totals.function, totals.function.signatures
        values = {name: list(dict.fromkeys(one.get(name, "") for one in signatures)) for name in signatures[0]}
        name = max(values, key=lambda name: len(values[name]), default="")
        # One flag, such as `training`, does not explain many traces. Several flags together may.
        have_changed = len({tuple(one.items()) for one in signatures}) > 2
        seen = values.get(name, []) if have_changed else []
        if len(seen) > 1 and seen[0].startswith("shape"):
            change = f"Give {function.name} an input_signature with None for the sizes of `{name}` that change."
        elif len(seen) > 2:
            change = f"Pass `{name}` to {function.name} as a tensor, and not as a Python value."
        elif len(seen) > 1:
            flags = " and ".join(f"`{name}`" for name in values if len(values[name]) > 1)
            change = f"Pass {flags} to {function.name} as tensors, and not as Python values."
        else:
            change = f"Make {function.name} once, and call it with the same Python objects each time."
        if function.is_users or len(seen) > 1:  # A library may need a function for each model.
            seconds = function.tracing_seconds + totals.first_calls
            examples = f", such as for {seen[0]} and for {seen[1]}" if len(seen) > 1 else ""
            why = f"It was traced {function.trace_count} times{examples}. That took {duration(seconds)}."
            gain = seconds * (1 - 1 / function.trace_count)
            yield Advice("retracing", change, why, gain, function.place.source() if function.place else None)


def _gain_of_overlap(wait: float, other: float, loading: float, cpu_seconds: float) -> float:
    """Several loaders share the `loading`, and run while the `other` work does, as far as the cores allow."""
    return wait + other - max(other, loading / _LOADERS, cpu_seconds / len(os.sched_getaffinity(0)))


def _slow_pipelines(evidence: Evidence) -> Iterator[Advice]:
    """tf.data prefetches by itself, so a pipeline that is waited for works all the time."""
    reading = _total(evidence.samples, lambda stack: stack.activity is Activity.INPUT)
    if reading.seconds < sum(totals.input for totals in evidence.functions):
        reading = _total(evidence.samples, lambda stack: stack.activity is Activity.CALL)
    cores = reading.cpu_seconds / (reading.seconds or 1)
    in_generators = _total(evidence.called_by_graphs, lambda stack: Role.GENERATOR in stack.roles).seconds
    in_maps = _total(evidence.called_by_graphs).seconds - in_generators
    for pipeline in evidence.pipelines:
        wait, other, stages = pipeline.wait_seconds, pipeline.other_seconds, pipeline.stages
        why = f"The script waited {duration(wait)} for this dataset"
        choices = []
        generator = next((stage for stage in stages if stage.method == "from_generator"), None)
        maps = sorted((stage for stage in stages if stage.is_serial_map), key=lambda stage: not stage.runs_python)
        slow = generator if generator and (in_generators >= in_maps or not maps) else next(iter(maps), None)
        if slow is not None and slow.place is not None:
            runs_python = slow is generator or slow.runs_python
            if runs_python and cores >= _BUSY:
                change = "Run this dataset's Python code in several processes, or rewrite it with TensorFlow's ops."
            elif slow is not generator:
                change = f"Give this map {_PARALLEL}."
            elif slow.is_users:
                change = f"Move the generator's slow work into a map with {_PARALLEL}."
            else:
                change = f"Give Keras a keras.utils.PyDataset with workers={_LOADERS}."
            gain = _gain_of_overlap(wait, other, wait + other, cores * wait + other)
            reason = f"{why}, which makes one element at a time and kept {cores:.1f} cores busy."
            choices.append(Advice("parallel_input", change, reason, gain, slow.place.source()))
        own = [stage for stage in stages if stage.is_users and stage.place]
        costly = next((stage for stage in own if stage.method not in _REARRANGING), None)
        if costly and costly.place and costly.method not in _IN_MEMORY and pipeline.first_reads:
            passes = pipeline.reads / pipeline.first_reads
            change = (
                f"Add .cache() after this {costly.method}, if each pass gives the same elements and they fit in memory."
            )
            reason = f"{why}, and went through it {counted(round(passes), 'time')}."
            choices.append(Advice("cache_input", change, reason, wait * (1 - 1 / passes), costly.place.source()))
        if choices:  # They would gain the same time, so they do not add up.
            yield max(choices, key=lambda advice: advice.gain_seconds)


def _slow_loaders(evidence: Evidence) -> Iterator[Advice]:
    by_loop = loops.by_loop(evidence.samples)
    # The line that reads a dataset also waits for its iterator to end, which shows no frame of TensorFlow's.
    readers = {place for stack in evidence.samples if stack.activity is Activity.INPUT for place in stack.places}
    for loop, place in set(evidence.loaders.values()):
        own = {stack: evidence.samples[stack] for stack, found in evidence.loaders.items() if found == (loop, place)}
        loading = _total(own, lambda stack: not stack.is_waiting)  # What waits for other threads has them already.
        if place in readers or not loading.seconds:
            continue
        whole = _total(by_loop[loop], lambda stack: stack.activity not in (Activity.IMPORT, Activity.TRACING))
        cores = loading.cpu_seconds / loading.seconds
        pool = f"ThreadPoolExecutor({_LOADERS})" if cores < _BUSY else "ProcessPoolExecutor()"
        change = f"Load several batches at once and ahead of their use, as the map of a {pool} does."
        why = f"The loop waited {duration(loading.seconds)} for this line, which kept {cores:.1f} cores busy."
        gain = _gain_of_overlap(loading.seconds, whole.seconds - loading.seconds, loading.seconds, whole.cpu_seconds)
        yield Advice("parallel_input", change, why, gain, place.source())


def _small_steps(evidence: Evidence) -> Iterator[Advice]:
    """What Keras's loops take around their steps is the same for a batch of any size."""
    in_calls = sum(one.first_calls + one.input + one.compiled + one.tensorflow for one in evidence.functions)
    sampled_calls = _total(evidence.samples, lambda stack: stack.activity is Activity.CALL).seconds
    share_around_calls = max(1 - in_calls / sampled_calls, 0) if sampled_calls else 0
    for keras_loop in {stack.keras_loop for stack in evidence.samples if stack.keras_loop}:
        method, place = keras_loop
        samples = {stack: spent for stack, spent in evidence.samples.items() if stack.keras_loop == keras_loop}
        steps = {stack: spent for stack, spent in samples.items() if Role.KERAS_STEP in stack.roles}
        if _total(steps, _is_eager).seconds > _total(steps, lambda stack: stack.activity is Activity.TRACING).seconds:
            change = "Leave run_eagerly and run_functions_eagerly off, so that Keras makes a tf.function of its step."
            yield Advice("tf_function", change, _about_eager_ops(steps), _gain_of_a_function(steps), place.source())
            continue
        in_steps = {stack: spent for stack, spent in samples.items() if Role.KERAS_BATCH in stack.roles}
        callbacks = _total(samples, lambda stack: Role.KERAS_CALLBACK in stack.roles).seconds
        around = _total(in_steps, lambda stack: stack.activity in (Activity.PYTHON, Activity.EAGER)).seconds
        around += share_around_calls * _total(in_steps, lambda stack: stack.activity is Activity.CALL).seconds
        own = [totals for totals in evidence.functions if totals.function.place == place and totals.calls]
        reading = _total(in_steps, lambda stack: stack.activity is Activity.INPUT).seconds
        around += callbacks + min(reading, COST_OF_A_READ * sum(totals.calls for totals in own))
        # If the last batch is no longer full, it needs a trace of its own. We do not know, and count half of that.
        new_trace = sum(one.function.tracing_seconds + one.cache_gain for one in own if one.function.trace_count == 1)
        fewer_steps = around * (1 - 1 / _BATCH_FACTOR) - new_trace / 2
        fewer_callbacks = callbacks * (1 - 1 / _STEPS_PER_EXECUTION)
        if fewer_callbacks >= fewer_steps:
            change = f"Pass steps_per_execution={_STEPS_PER_EXECUTION} to compile."
            why = f"Callbacks and the progress bar took {duration(callbacks)} between the steps of {method}."
            yield Advice("steps_per_execution", change, why, fewer_callbacks, place.source())
        else:
            caveat = ", if the model trains as well with them" if method == "fit" else ""
            change = f"Use batches {_BATCH_FACTOR} times as large{caveat}."
            why = f"{method} took {duration(around)} around its steps, which is the same for a batch of any size."
            yield Advice("larger_batch", change, why, fewer_steps, place.source())


def _blockers(evidence: Evidence) -> Iterator[Advice]:
    for totals in evidence.functions:
        for op in totals.times().blockers:
            if op.source is None or READS.search(op.type) or "XLA" in op.reason or "faster" in op.reason:
                continue
            what = "this Python function" if "PyFunc" in op.type else f"this {op.type}"
            change = f"Replace {what} with ops that xlalite compiles, or run it less often."
            why = f"It took {duration(op.seconds)} in {totals.function.name}, and is not compiled: {op.reason}."
            yield Advice("replace_op", change, why, op.seconds, op.source, is_upper_bound=True)


def _xla(evidence: Evidence) -> Iterator[Advice]:
    taken = [totals for totals in evidence.functions if totals.function.asks_for_xla and not _is_retraced(totals)]
    if taken and not sys.modules["tensorflow"].config.get_visible_devices("GPU"):
        seconds = sum(totals.first_calls for totals in taken)
        place = max(taken, key=lambda totals: totals.first_calls).function.place
        change = "Pass --xlalite_replace_xla to xlalite run, or remove jit_compile=True."
        why = f"The first calls of {counted(len(taken), 'function')} took {duration(seconds)}, as XLA compiled."
        gain = _SHARE_OF_XLA_IN_FIRST_CALLS * seconds
        yield Advice("replace_xla", change, why, gain, place.source() if place else None)


def _disk_cache(evidence: Evidence) -> Iterator[Advice]:
    functions = [totals for totals in evidence.functions if totals.cache_gain and not _is_retraced(totals)]
    if functions and not evidence.has_disk_cache:
        seconds = sum(totals.cache_gain for totals in functions)
        place = max(functions, key=lambda totals: totals.cache_gain).function.place
        change = "Pass --tf_xla_persistent_cache_directory=FOLDER to xlalite run. That gains from the second run on."
        why = f"First calls, and calls whose code was not ready, took {duration(seconds)} longer than later ones."
        gain = (1 - _SHARE_LEFT_BY_A_WARM_START) * seconds
        yield Advice("disk_cache", change, why, gain, place.source() if place else None)
