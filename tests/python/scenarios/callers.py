"""Runs a scenario's calls and changes, and notes all that its user could see."""

import concurrent.futures
import contextlib
import ctypes
import os
import tempfile
import warnings

import numpy as np
import xlalite
from exported_model import BAD_INPUT, ExportedModel, ModelError

import tensorflow as tf

from .draws import Call
from .graphs import BAD_INDEX, Effects, Variables, build, signature_of, sparse_matrix

# The rows of the inputs, and the iterations of outermost loops.
SIZES = {
    "usual": (4, 4),
    "other": (7, 5),
    "one": (1, 1),
    "zero": (0, 0),
    "many_rows": (4000, 2),
    "many_steps": (2, 4000),
}
THREADS = 4


class Buffers:
    """Arrays that are refilled for each use. TensorFlow does not copy one that is aligned to 64 bytes."""

    def __init__(self):
        self.arrays = {}

    def fill(self, name, values):
        if (name, values.shape) not in self.arrays:
            raw = np.zeros(values.size + 16, np.float32)
            self.arrays[name, values.shape] = raw[-raw.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
        self.arrays[name, values.shape][...] = values
        return self.arrays[name, values.shape]


def change_weight(weight, kind, matrix):
    ways = {
        "assign": lambda: weight.assign(matrix * 1, read_value=False),
        "assign_add": lambda: weight.assign_add(matrix - weight, read_value=False),
        "assign_refilled": lambda: weight.assign(matrix, read_value=False),
        "scatter": lambda: weight.scatter_update(tf.IndexedSlices(matrix[:2], [0, 2])),
        "scatter_nd": lambda: weight.scatter_nd_update([[1], [3]], matrix[:2]),
        "slice": lambda: weight[1:3].assign(matrix[:2]),
        "optimizer": lambda: tf.raw_ops.ResourceApplyGradientDescent(
            var=weight.handle, alpha=1.0, delta=weight - matrix
        ),
    }
    return ways[kind]()


def wrapped(graph, signature, is_direct):
    if is_direct:
        return xlalite.function(tf.autograph.experimental.do_not_convert(graph), signature)
    return tf.function(graph, input_signature=signature, autograph=False)


def fork_and_wait(in_the_child):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of a fork beside other threads.
        child = os.fork()
    if child == 0:
        try:
            in_the_child()
        finally:
            os._exit(0)
    if status := os.waitpid(child, 0)[1]:
        raise tf.errors.InternalError(None, None, f"a forked child ends with the status {status}")


def effects_of(scenario, stack):
    """An export has none, and those of several threads have no order."""
    if scenario.effect is None or scenario.caller in ("exported", "threads"):
        return None
    return Effects(scenario.effect, stack.enter_context(tempfile.TemporaryDirectory()))


class FunctionCaller:
    def __init__(self, scenario, stack):
        self.variables, self.effects = Variables(scenario.width), effects_of(scenario, stack)
        self.settings, self.shared = {"offset": 0.0}, None

        def graph(x, y, matrix, steps, settings=self.settings):
            x = x + settings["offset"] if settings["offset"] else x
            return build(scenario, self.variables, self.effects, x, y, matrix, steps)

        self.graph, self.signature = graph, None
        if scenario.has_signature or scenario.caller not in ("function", "direct"):
            self.graph, self.signature = lambda *inputs: graph(*inputs), signature_of(scenario)
        self.function = wrapped(self.graph, self.signature, is_direct=False)

    def use_xlalite(self, scenario):
        """Most callers need only enable()."""

    def lend(self, array):
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__()) if array.size else tf.constant(array)

    def copy(self, array):
        return tf.constant(array)

    def call(self, inputs, fetches):
        return list(self.function(*inputs))

    def change(self, kind, matrix):
        if kind == "default":  # Only a function without a signature sees that, and is traced again.
            self.settings["offset"] += self.signature is None
        elif kind in ("share", "write_shared"):
            if kind == "share" or self.shared is None:
                self.shared = np.from_dlpack(self.variables.weight.value())
            if kind == "write_shared":  # NumPy takes the array to be read-only, and other libraries do not.
                ctypes.memmove(self.shared.ctypes.data, np.asarray(matrix).tobytes(), self.shared.nbytes)
        else:
            change_weight(self.variables.weight, kind, matrix)

    def in_a_forked_child(self):
        """TensorFlow can do nothing there."""

    def latest_effect(self):
        return self.effects.latest()

    def adopt(self, tensor):
        tf.Variable(tensor).assign_add(tf.ones_like(tensor))

    def read_variables(self):
        return [variable.numpy() for variable in self.variables.all]


class DirectCaller(FunctionCaller):
    """It gets refilled arrays as they are."""

    def use_xlalite(self, scenario):
        self.function = wrapped(self.graph, self.signature, is_direct=True)

    def lend(self, array):
        return array


class NoExport(Exception):
    """The export has named an op that needs TensorFlow."""


class ExportedCaller(DirectCaller):
    """Its variables are its own: they show only in later results, and nothing else changes them."""

    def use_xlalite(self, scenario):
        with tempfile.TemporaryDirectory() as folder:
            try:
                xlalite.export(self.function, folder)
            except ValueError as error:
                raise NoExport from error
            self.function = ExportedModel(folder)

    def call(self, inputs, fetches):
        """Its errors have one kind."""
        try:
            return list(self.function(*inputs))
        except (ModelError, tf.errors.OpError) as error:
            kind = (
                tf.errors.InvalidArgumentError
                if getattr(error, "status", BAD_INPUT) == BAD_INPUT
                else tf.errors.InternalError
            )
            raise kind(None, None, str(error)) from error

    def change(self, kind, matrix):
        pass

    def in_a_forked_child(self):
        if isinstance(self.function, ExportedModel):
            self.function.function("unload")(self.function.handle)

    def read_variables(self):
        return []


class DatasetCaller(FunctionCaller):
    """One iterator serves all calls until one fails, as it serves all elements of an epoch."""

    def __init__(self, scenario, stack):
        super().__init__(scenario, stack)
        self.inputs = None
        specs = signature_of(scenario)

        def element(_):
            inputs = tf.py_function(lambda: self.inputs, [], [spec.dtype for spec in specs])
            return self.function(*(tf.ensure_shape(x, spec.shape) for x, spec in zip(inputs, specs, strict=True)))

        options = tf.data.Options()
        options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        mapped = tf.data.Dataset.range(1000).map(tf.autograph.experimental.do_not_convert(element))
        self.elements = iter(mapped.with_options(options))

    def call(self, inputs, fetches):
        self.inputs = inputs
        return list(next(self.elements))


class ThreadsCaller(FunctionCaller):
    def __init__(self, scenario, stack):
        super().__init__(scenario, stack)
        self.function = self.function.get_concrete_function()
        self.threads = stack.enter_context(concurrent.futures.ThreadPoolExecutor(THREADS))

    def call(self, inputs, fetches):
        x, y, matrix, steps = inputs
        variants = [inputs, (y, x, matrix, steps), (x, y, -matrix, steps), (x[1:], y[1:], matrix, steps + 1)]
        running = [self.threads.submit(self.function, *variant) for variant in variants]
        concurrent.futures.wait(running)
        return [result for call in running for result in call.result()]


class SessionCaller:
    def __init__(self, scenario, stack):
        with tf.Graph().as_default() as self.graph:
            self.variables, self.effects = Variables(scenario.width), effects_of(scenario, stack)
            self.places = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in signature_of(scenario)]
            self.results = build(scenario, self.variables, self.effects, *self.places)
            self.inserted = self.effects.latest() if scenario.effect == "insert" else None
            self.new_weight = tf.compat.v1.placeholder(tf.float32, [scenario.width] * 2)
            kinds = {action.kind for action in scenario.actions if not isinstance(action, Call)}
            kinds -= {"refill", "adopt_a_slice", "share", "write_shared", "default", "fork"}
            self.changes = {
                kind: tf.group(change_weight(self.variables.weight, kind, self.new_weight)) for kind in kinds
            }
            config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
            options = tf.config.optimizer.get_experimental_options()
            config.graph_options.rewrite_options.disable_meta_optimizer = options.get("disable_meta_optimizer", False)
            self.session = tf.compat.v1.Session(config=config)
            stack.callback(self.session.close)
            self.session.run(tf.compat.v1.global_variables_initializer())

    def use_xlalite(self, scenario):
        pass

    def lend(self, array):
        return array

    def copy(self, array):
        return array

    def call(self, inputs, fetches):
        feeds = dict(zip(self.places, inputs, strict=True))
        if fetches == {1}:  # The run fails if it needs this one.
            del feeds[self.places[1]]
        return self.session.run([self.results[place] for place in sorted(fetches)], feeds)

    def change(self, kind, matrix):
        if kind in self.changes:
            self.session.run(self.changes[kind], {self.new_weight: matrix})

    def in_a_forked_child(self):
        """TensorFlow can do nothing there."""

    def latest_effect(self):
        return self.effects.latest() if self.inserted is None else self.session.run(self.inserted)

    def adopt(self, tensor):
        """A fetched array is the user's own."""

    def read_variables(self):
        return [np.array(value) for value in self.session.run(self.variables.all)]


CALLERS = {"function": FunctionCaller, "session": SessionCaller, "dataset": DatasetCaller, "threads": ThreadsCaller}
CALLERS |= {"direct": DirectCaller, "exported": ExportedCaller}


class Run:
    """`history` has a name and what was seen for each event.

    That is a list of arrays, the name of an error, or None where there is no one right answer.
    """

    def __init__(self, scenario, is_plain, progress, sizes=SIZES):
        self.scenario, self.progress, self.sizes = scenario, progress, sizes
        self.rng, self.buffers = np.random.default_rng(2), Buffers()
        self.history, self.kept = [], []
        self.calls = self.compiled_calls = 0
        with contextlib.ExitStack() as stack:
            self.caller = CALLERS[scenario.caller](scenario, stack)
            if not is_plain:
                self.caller.use_xlalite(scenario)
            for number, action in enumerate(scenario.actions):
                if not self.act(f"action {number}", action):
                    break
            self.history.append(("the results that were kept", [np.array(result) for result in self.kept]))

    def act(self, name, action):
        if isinstance(action, Call):
            times = min(action.times, 4) if action.size.startswith("many") else action.times
            return all(self.call(f"call {again} of {name}", action) for again in range(times))
        matrix = sparse_matrix(self.rng, self.scenario.width)
        if action.kind == "adopt_a_slice":
            if self.kept:
                self.caller.adopt(self.kept.pop()[:2])
        elif action.kind == "refill":  # A variable that has adopted the array changes with it.
            self.buffers.fill("weight", matrix)
        elif action.kind == "fork":
            fork_and_wait(self.caller.in_a_forked_child)
        elif action.kind == "assign_refilled":
            self.caller.change(action.kind, self.caller.lend(self.buffers.fill("weight", matrix)))
        else:
            self.caller.change(action.kind, self.caller.copy(matrix))
        return True

    def inputs_for(self, action):
        rows, steps = self.rng.integers(0, [70, 10]) if action.size == "any" else self.sizes[action.size]
        width = self.scenario.width
        x, y = self.rng.integers(-4, 5, (2, rows, width)).astype(np.float32)
        arrays = {"x": x, "y": y, "matrix": sparse_matrix(self.rng, width)}
        if action.source == "refilled":
            x, y, matrix = (self.caller.lend(self.buffers.fill(name, array)) for name, array in arrays.items())
        else:
            x, y, matrix = map(self.caller.copy, arrays.values())
        if action.source == "earlier_result" and self.kept and len(self.kept[-1]) >= rows:
            x = self.kept[-1][:rows]
        return x, x if action.source == "twice" else y, matrix, self.caller.copy(np.int32(steps))

    def call(self, name, action):
        """Returns whether later calls still have one right answer."""
        self.progress()
        has_had_its_effect = True
        inputs, before = self.inputs_for(action), xlalite.stats().compiled_runs
        try:
            results = self.caller.call(inputs, action.fetches)
        except tf.errors.OpError as error:
            results, has_had_its_effect = type(error).__name__, str(BAD_INDEX) in error.message
        self.calls += 1
        self.compiled_calls += xlalite.stats().compiled_runs > before or self.scenario.caller == "exported"
        xlalite.wait_for_compiles()
        has_failed = isinstance(results, str)
        self.history.append((name, results if has_failed else [np.array(result) for result in results]))
        if self.caller.effects:  # Another op that fails may do so before the effect or after it.
            effect = [np.array(self.caller.latest_effect())] if has_had_its_effect else None
            self.history.append((f"the effect of {name}", effect))
        if has_failed and self.scenario.holds("write", "random"):  # Which other ops ran first is a matter of timing.
            return False
        self.kept += [] if has_failed else results
        self.history.append((f"the variables after {name}", self.caller.read_variables()))
        return True
