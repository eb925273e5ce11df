"""The hooks in Keras's fit, evaluate and predict change nothing but speed."""

import collections
import copy
import functools
import gc
import importlib
import pickle
import runpy
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import random_fits
import wrapt
import xlalite
from random_fits import assert_alike, describe
from support import COMPILE_EVERYTHING, ROOT, counting, normal, run_script
from tensorflow.python.data.ops import iterator_ops
from xlalite._hooks import keras as keras_hooks
from xlalite._hooks.keras import disposal, known_code, steps

import tensorflow as tf

X, Y = normal(22, 3), normal(22, 1)
QUIETLY = {"verbose": 0, "batch_size": 8}
Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture(params=random_fits.LIBRARIES)
def library(request):
    return importlib.import_module(request.param)


@pytest.fixture
def datasets(monkeypatch):
    """The element specs of the datasets that get an iterator."""
    made, create = [], iterator_ops.OwnedIterator._create_iterator

    def create_and_note(iterator, dataset):
        made.append(dataset.element_spec)
        create(iterator, dataset)

    monkeypatch.setattr(iterator_ops.OwnedIterator, "_create_iterator", create_and_note)
    return made


def small_model(library=keras, *more, optimizer="sgd", **options):
    library.backend.clear_session()
    library.utils.set_random_seed(1)
    model = library.Sequential([library.Input((3,)), *(make() for make in more), library.layers.Dense(1)])
    model.compile(optimizer, "mse", **options)
    return model


def compare(program, between=lambda: None):
    """Runs it without the hooks and with them, and returns the latter's result."""
    xlalite.disable()
    expected = describe(program())
    between()
    keras_hooks.switch(True)
    actual = program()
    assert_alike(describe(actual), expected, 1e-6)
    return actual


@pytest.mark.parametrize("seed", [0, 4, 6])
def test_random_programs(library, seed):
    random_fits.check(seed, library.__name__, compiles=seed == 0)


def test_the_installed_versions_are_known(library):
    entries = runpy.run_path(ROOT / "tools/fingerprint_keras.py")["entries"]
    paths = (ROOT / "python/xlalite/_hooks/keras").glob("*trainer*.py")
    rows = [(name, node.value) for path in paths for name, node in entries(path.read_text())]
    rows = [(name, known) for name, known in rows if name.startswith(f"{library.__name__}.")]
    assert rows
    assert [name for name, known in rows if known_code.fingerprint_of(name) not in known.split()] == []


def test_arrays_need_no_dataset(library, datasets):
    def program():
        model = small_model(library, metrics=["mae"])
        history = model.fit(X, Y, epochs=2, validation_split=0.3, shuffle=False, **QUIETLY).history
        on_batch = model.train_on_batch(X, Y), model.test_on_batch(X, Y), model.predict_on_batch(X)
        return history, on_batch, model.evaluate(X, Y, **QUIETLY), model.predict(X, **QUIETLY)

    compare(program, datasets.clear)
    assert datasets == []


def test_shuffling_keeps_its_order_and_later_seeds(library, datasets):
    def program():
        model = small_model(library)
        return [(model.fit(X, Y, epochs=3, **QUIETLY).history, tf.random.uniform([])) for _ in range(2)]

    compare(program, datasets.clear)
    assert set(datasets) <= {tf.TensorSpec([len(X)], tf.int64)}  # At most the order comes from a dataset.


@pytest.mark.parametrize("count", [1, 2])
def test_steps_are_compiled_and_hold_no_iterator(library, count, monkeypatch):
    if library is not keras and count > 1:
        pytest.skip("tf-keras keeps its loop of steps")
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
    expected = small_model(library, steps_per_execution=count).fit(data, verbose=0, shuffle=False).history
    arguments, call = [], tf.__internal__.function.Function.__call__
    with counting(**COMPILE_EVERYTHING) as grown:
        model = small_model(library, steps_per_execution=count)
        monkeypatch.setattr(
            tf.__internal__.function.Function, "__call__", lambda f, *a, **k: arguments.append(a) or call(f, *a, **k)
        )
        actual = model.fit(data, verbose=0, shuffle=False).history
        monkeypatch.undo()
    assert_alike(describe(actual), describe(expected), 1e-5)
    assert len(arguments) >= 3 and all(map(tf.is_tensor, tf.nest.flatten(arguments)))
    assert grown.compiled_runs + grown.direct_calls >= 3


def test_odd_arrays_reach_the_step_as_from_a_dataset(library, datasets):
    class Echo(library.Model):
        def call(self, x):
            return x

        def predict_step(self, data):
            seen.append(repr(tf.nest.map_structure(lambda t: (t.shape, t.dtype), data)))
            return data

    def program():
        seen.clear()
        words = np.array([f"w{number}" for number in range(22)], object)
        odd = {"z": words, "a": Pair(X.astype("float64"), X > 0), "m": [X.astype("complex64"), np.zeros((22, 0))]}
        short = [X[:2].astype("float16"), tf.range(2)], {"b": X[::11].T.T, "a": np.arange(2)}, X[:2].astype(">f4")
        return [Echo().predict(x, **QUIETLY) for x in (odd, *short)], list(seen)

    seen = []
    compare(program, datasets.clear)
    assert datasets == []


def test_a_dataset_of_any_structure_reaches_the_step(library):
    class Summing(library.Model):
        def test_step(self, data):
            seen.append(repr(tf.nest.map_structure(lambda t: (t.shape, t.dtype), data)))
            return {"sum": sum(tf.reduce_sum(part) * (1 + n) for n, part in enumerate(tf.nest.flatten(data)))}

    def program():
        seen.clear()
        data = tf.data.Dataset.from_tensor_slices(({"z": X, "a": Pair(Y, 2 * Y)}, X + 1)).batch(8)
        shapeless = data.map(lambda x, y: (x, tf.numpy_function(np.abs, [y], tf.float32)))
        ragged = data.map(lambda x, y: (x, tf.RaggedTensor.from_tensor(y)))
        model = Summing()
        model.compile()
        results = [model.evaluate(each, verbose=0) for each in (data, shapeless, shapeless.filter(lambda *_: True))]
        return results, model.evaluate(ragged, verbose=0), list(seen)

    seen = []
    compare(program)


def test_other_data_keeps_its_dataset(library, datasets):
    def program():
        model = small_model(library)
        return model.predict(tf.sparse.from_dense(X), **QUIETLY), model.fit(X, Y, shuffle="batch", **QUIETLY).history

    compare(program, datasets.clear)
    assert len(datasets) >= 2


@pytest.mark.parametrize("starts_on_arrays", [False, True])
def test_a_graph_finds_the_end_of_the_data_for_tf_keras(starts_on_arrays):
    """The ops that need no batch run then too. How many do is a race, so only the graph itself can be looked for."""
    model = small_model(pytest.importorskip("tf_keras"))
    keras_hooks.switch(True)
    if starts_on_arrays:
        model.fit(X, Y, **QUIETLY)
    step = model.make_train_function()
    iterator = iter(tf.data.Dataset.from_tensor_slices((X, Y)).batch(16).filter(lambda *_: True))
    assert [list(step(iterator)) for _ in range(2)] == [["loss"]] * 2
    traces = step.experimental_get_tracing_count()
    with pytest.raises(tf.errors.OutOfRangeError, match="node IteratorGetNext"):
        step(iterator)
    assert (step.reads_in_python, step.experimental_get_tracing_count()) == (starts_on_arrays, traces)


def test_writing_to_the_arrays_during_a_run_has_no_effect(library):
    def program():
        x = X.copy()
        spoil = library.callbacks.LambdaCallback(on_epoch_begin=lambda *_: x.fill(0))
        return small_model(library).fit(x, Y, epochs=2, callbacks=[spoil], **QUIETLY).history

    compare(program)


def test_a_function_of_the_user_gets_an_iterator_that_works_in_a_graph(library):
    """It takes over in the middle of an epoch, after xlalite has been switched off."""

    def program():
        model = small_model(library)

        class TakeOver(library.callbacks.Callback):
            def on_train_batch_end(self, batch, logs=None):
                sums.append(logs["loss"])
                if len(sums) == 1:
                    xlalite.disable()
                    model.train_function = tf.function(lambda iterator: {"loss": tf.reduce_sum(next(iterator)[0])})

        sums = []
        model.fit(X, Y, epochs=2, callbacks=[TakeOver()], **QUIETLY)
        return sums

    assert len(compare(program)) == 6


def test_a_mask_on_a_tensor_does_not_reach_an_eager_step(library):
    def program():
        model = library.Sequential([library.Input((2, 1)), library.layers.GlobalAveragePooling1D()])
        model.compile(loss="mse", run_eagerly=True)
        x = library.layers.Masking()(tf.constant([[[1.0], [0.0]]]))
        return model.predict(x, verbose=0), model.predict_on_batch(x), model.test_on_batch(x, Y[:1])

    assert compare(program)[0] == 0.5


def test_datasets_still_warn_when_functions_run_eagerly(library):
    def program():
        tf.config.run_functions_eagerly(True)
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                return small_model(library).predict(X, verbose=0), [str(warning.message) for warning in caught]
        finally:
            tf.config.run_functions_eagerly(False)

    assert compare(program)[1]


def test_a_strategy_keeps_the_hooks_out(library, datasets):
    keras_hooks.switch(True)
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        model = library.Sequential([library.Input((3,)), library.layers.Dense(1)])
        model.compile("sgd", "mse")
    model.evaluate(X, Y, **QUIETLY)
    assert datasets and not isinstance(model.test_function, steps.Steps)


def test_models_are_copied_saved_and_freed(library, tmp_path):
    def program():
        model = small_model(library)
        model.fit(X, Y, **QUIETLY)
        copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
        path = tf.train.Checkpoint(model=model).write(str(tmp_path / "checkpoint"))
        tf.train.Checkpoint(model=model).read(path).assert_consumed()
        models.append(weakref.ref(model))
        return [other.get_weights() for other in copies], tf.train.list_variables(path)

    models = []
    compare(program)
    library.backend.clear_session()
    gc.collect()
    assert [model() for model in models] == [None, None]


def test_tensorboard_finds_the_graph_of_tf_keras():
    model = small_model(pytest.importorskip("tf_keras"))
    keras_hooks.switch(True)
    model.fit(X, Y, **QUIETLY)
    assert isinstance(model.train_function, steps.Steps)
    assert model.train_tf_function._concrete_variable_creation_fn.graph.get_operations()
    assert (
        model.train_function.experimental_get_tracing_count()
        == model.train_tf_function.experimental_get_tracing_count()
    )


def test_one_silent_batch_needs_only_the_function(monkeypatch):
    model = small_model()
    expected = [model.predict(X[i : i + 1], verbose=0) for i in range(len(X))]
    keras_hooks.switch(True)
    monkeypatch.setattr(keras.callbacks.CallbackList, "set_params", None)
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda i: model.predict(X[i : i + 1], verbose=0), range(len(X))))
    assert_alike(describe(actual), describe(expected))


@pytest.mark.parametrize("x", [X[:1, :2], X[:0], [X[:1], X[:2]], np.float32(1), "text"], ids=range(5))
def test_predict_raises_the_same_errors(library, x):
    def program():
        with pytest.raises(Exception) as raised:
            small_model(library).predict(x, verbose=0)
        return raised.type

    compare(program)


def test_the_logs_of_a_batch_are_read_only_if_a_callback_listens(monkeypatch):
    utilities, converted = keras.src.utils.python_utils, []
    convert = utilities.pythonify_logs
    keras_hooks.switch(True)
    model = small_model()
    model.fit(X, Y, **QUIETLY)
    monkeypatch.setattr(utilities, "pythonify_logs", lambda logs: converted.append(bool(logs)) or convert(logs))

    def conversions(**options):
        converted.clear()
        model.fit(X, Y, batch_size=8, callbacks=[keras.callbacks.EarlyStopping("loss")], **options)
        return sum(converted)

    assert conversions(verbose=1) - conversions(verbose=0) == 3


def test_metrics_are_reset_without_keras_assignments(monkeypatch):
    model = small_model(metrics=["mae"])
    model.evaluate(X, Y, **QUIETLY)
    keras_hooks.switch(True)
    monkeypatch.setattr(type(model.weights[0]), "_convert_to_tensor", None)
    model.reset_metrics()
    assert [variable.value.numpy() for variable in model.metrics_variables] == [0] * 4


@pytest.mark.parametrize(
    ("options", "is_spared"),
    [
        ({"optimizer": "adam", "metrics": ["accuracy", "auc"]}, True),
        ({"optimizer": "nadam"}, False),
        ({"optimizer": "adam", "metrics": ["true_positives"]}, False),
        ({"optimizer": "adam", "metrics": [lambda y, guess: guess]}, False),
    ],
)
def test_only_a_stock_step_is_traced_once(options, is_spared, monkeypatch):
    traces, enter = [], tf.GradientTape.__enter__
    monkeypatch.setattr(tf.GradientTape, "__enter__", lambda tape: traces.append(1) or enter(tape))

    def program():
        model = small_model(keras, lambda: keras.layers.Dropout(0.3), **options)
        history = model.fit(X[:16], Y[:16] > 0, epochs=2, **QUIETLY).history
        return history, [(v.path, v.value.name, v.numpy()) for v in model.optimizer.variables + model.metrics_variables]

    compare(program, traces.clear)
    assert (len(traces) == 1) == is_spared


def test_a_step_warns_as_often_as_without_the_hooks():
    def program():
        model = small_model(metrics=["mae"])
        model.trainable = False
        with pytest.warns(UserWarning, match="trainable weights") as caught:
            model.fit(X[:8], Y[:8], **QUIETLY)
        return [(str(warning.message), warning.filename, warning.lineno) for warning in caught]

    compare(program)


def test_only_a_quiet_iterator_ends_on_another_thread(library, monkeypatch):
    threads, destroy = [], disposal._destroy
    monkeypatch.setattr(disposal, "_destroy", lambda *args: threads.append(threading.get_ident()) or destroy(*args))
    gc.collect()
    keras_hooks.switch(True)
    model, data = small_model(library), tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
    counter = tf.Variable(0.0)
    for loud in (data.cache(), data.map(lambda x, y: (x + counter.assign_add(1), y))):
        disposal.wait()
        threads.clear()
        model.evaluate(loud, verbose=0)
        disposal.wait()
        assert threads == []
    model.evaluate(data.map(lambda x, y: (2 * x, y), tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE), verbose=0)
    disposal.wait()
    assert threads and threading.get_ident() not in threads


def test_a_dataset_that_runs_python_is_never_quiet():
    def absolute(x):
        return tf.numpy_function(np.abs, [x], tf.int64, stateful=False)

    numbers = tf.data.Dataset.range(3)
    functions = absolute, tf.function(absolute), tf.function(tf.abs)
    assert [disposal.is_quiet(numbers.map(function)) for function in functions] == [False, False, True]


def test_an_interrupt_as_an_iterator_ends_leaves_nothing_to_wait_for(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    iterator = disposal.without_a_wait(iter(tf.data.Dataset.range(3)))
    before = set(disposal._pending)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(disposal._thread, "start_new_thread", interrupt)
        iterator.__del__()
    left = disposal._pending - before
    disposal._pending -= left
    assert not left


def with_functools(method):
    return functools.wraps(method)(lambda *args, **kwargs: method(*args, **kwargs))


def with_wrapt(method):
    return wrapt.FunctionWrapper(method, lambda wrapped, _, args, kwargs: wrapped(*args, **kwargs))


@pytest.mark.parametrize("wrap", [with_functools, with_wrapt])
def test_a_wrapped_method_is_unknown_code(wrap, datasets, monkeypatch):
    adapter = keras.src.trainers.data_adapters.ArrayDataAdapter
    model = small_model()
    keras_hooks.switch(True)
    model.predict(X, verbose=0)
    with monkeypatch.context() as patch:
        patch.setattr(adapter, "get_tf_dataset", wrap(adapter.get_tf_dataset))
        assert datasets == []
        model.predict(X, verbose=0)
        assert datasets and any(name.endswith("get_tf_dataset") for name in known_code.unknown.values())
    model.predict(X, verbose=0)
    model.predict(X, **QUIETLY)
    assert not known_code.unknown


def test_hooks_wait_for_the_import_and_the_process_ends_cleanly():
    printed = run_script("""
        import xlalite
        xlalite.enable()
        import keras, numpy as np, tensorflow as tf
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
        model.compile("sgd", "mse")
        data = tf.data.Dataset.from_tensor_slices(np.ones((64, 3), "float32")).batch(8)
        model.evaluate(data.map(lambda x: (x, x), tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE), verbose=0)
        print(type(model.test_function).__name__)
    """)
    assert printed == "Steps\n"
