"""Eager calls of stock Keras objects become calls of traces, and a program sees no difference."""

import concurrent.futures
import copy
import functools
import gc
import pickle
import warnings
import weakref
from unittest import mock

import keras
import numpy as np
import pytest
import random_keras
import xlalite
from keras import layers
from random_keras import assert_alike, outcome, own_activation, plain, start_afresh, tracing
from support import COMPILE_EVERYTHING, run_python, run_script
from xlalite._hooks.keras import eager, eager_stock, known_code
from xlalite._hooks.keras.eager_gradients import TapedFunction

import tensorflow as tf


def compare(program, after=0, **flags):
    """Runs `program` without xlalite and with it, asserts the same results and warnings, and counts the traces."""
    start_afresh(0)
    expected = outcome(program)
    assert not isinstance(expected[0], str), expected[0]
    start_afresh(0)
    with tracing(after, **flags) as tally:
        actual = outcome(program)
    assert not isinstance(actual[0], str), actual[0]
    assert_alike(plain(actual), plain(expected), 1e-5)
    return tally


def rows(count=3, *shape):
    return tf.constant(np.random.default_rng(count).normal(size=(count, *(shape or [4]))), tf.float32)


def small_model(*stack, shape=(4,)):
    return keras.Sequential([keras.Input(shape), *(stack or [layers.Dense(5, "tanh"), layers.Dense(3, "softmax")])])


def built(layer, shape=(None, 4)):
    layer.build(shape)
    return layer


def test_a_training_loop_runs_compiled_code():
    def program():
        model = small_model(
            layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(3, "softmax")
        )
        loss_of, accuracy = keras.losses.SparseCategoricalCrossentropy(), keras.metrics.SparseCategoricalAccuracy()
        optimizer, labels = keras.optimizers.SGD(momentum=0.9), np.array([0, 2, 1])
        optimizer.build(model.trainable_weights)
        for _ in range(3):
            with tf.GradientTape() as tape:
                predicted = model(rows(), training=True)
                loss = loss_of(labels, predicted)
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            accuracy.update_state(labels, predicted)
        return loss, accuracy.result(), model.variables, optimizer.variables

    before = xlalite.stats().compiled_runs
    assert compare(program, **COMPILE_EVERYTHING) == eager.Tally(traces=5, runs=13)
    assert xlalite.stats().compiled_runs - before >= 13


def test_a_trace_must_be_earned_and_only_the_outermost_object_gets_one():
    with tracing(eager.calls_before_trace) as tally:
        model, x = small_model(), rows()
        for _ in range(40):
            model(x)
        assert tally.traces == 0
        for _ in range(260):
            model(x)
        assert tally.traces == 1 and tally.runs > 200


def test_changing_sizes_share_a_trace_and_keep_their_checks():
    def program():
        model = small_model(layers.Conv1D(2, 3), layers.GlobalMaxPooling1D(), shape=(None, 4))
        results = [model(rows(2 + i % 5, 3 + i % 7, 4)) for i in range(70)]
        return results, [outcome(lambda: model(rows(2, 2, 4))) for _ in range(2)]

    tally = compare(program, after=2)
    assert tally.traces == 1 and tally.runs >= 30


def test_an_attribute_that_keeps_changing_gets_few_traces():
    with tracing(after=1) as tally:
        layer = layers.Rescaling(1.0)
        for i in range(100):
            layer.scale = float(i)
            assert layer(tf.ones(1)).numpy() == i
    assert tally.traces == 4


def test_switching_trainable_back_and_forth_keeps_both_traces():
    def program():
        model = small_model(layers.BatchNormalization())
        for i in range(6):
            model.trainable = i % 2 == 0
            yield model(rows(), training=True), plain(model.variables)

    assert compare(lambda: list(program())) == eager.Tally(traces=2, runs=6)


def replace_bias(model):
    object.__setattr__(model.layers[0], "bias", keras.Variable(model.layers[0].bias.numpy()))
    model(rows())
    model.layers[0].bias.assign(tf.ones(3))


CHANGES = {
    "weights": lambda model: model.set_weights([weight + 1 for weight in model.get_weights()]),
    "activation": lambda model: setattr(model.layers[0], "activation", keras.activations.relu),
    "policy": lambda model: setattr(model.layers[0], "dtype_policy", "float64"),
    "variable with the same value": replace_bias,
    "array in place": lambda model: model.layers[1].scale.fill(5),
    "list in place": lambda model: model.layers[1].offset.__setitem__(0, 7.0),
    "epsilon": lambda _: keras.config.set_epsilon(3.0),
    "new layer": lambda model: model.add(layers.ReLU()),
    "lora": lambda model: (model.layers[0].enable_lora(1), model.layers[0].lora_kernel_b.assign(tf.ones((1, 3)))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change):
    def program():
        scaling = layers.Rescaling(np.ones(3, "f"), [0.0, 1.0, 2.0])
        model = small_model(layers.Dense(3), scaling, layers.Normalization(mean=0.0, variance=1.0))
        try:
            first = model(rows())
            CHANGES[change](model)
            second = model(rows())
        finally:
            keras.config.set_epsilon(1e-7)
        assert not np.array_equal(first, second)
        return first, second

    assert compare(program).runs >= 2


@pytest.mark.parametrize(
    "where", ["instance", "class", "base class", "__call__", "tensorflow", "activation", "regularizer", "subclass"]
)
def test_code_of_the_user_runs_eagerly_in_each_call(where):
    def program():
        model, seen = small_model(layers.Dense(4, "tanh"), layers.ReLU()), []
        dense, first = model.layers[0], model(rows())

        def spy(function):
            @functools.wraps(function)
            def call(*args, **kwargs):
                seen.append(tf.executing_eagerly())
                return function(*args, **kwargs)

            return call

        holder, name, value = {
            "instance": (dense, "call", spy(dense.call)),
            "class": (layers.Dense, "call", spy(layers.Dense.call)),
            "base class": (layers.Layer, "compute_mask", spy(layers.Layer.compute_mask)),
            "__call__": (layers.Layer, "__call__", spy(layers.Layer.__call__)),
            "tensorflow": (tf, "matmul", spy(tf.matmul)),
            "activation": (dense, "activation", spy(dense.activation)),
            "regularizer": (dense, "activity_regularizer", spy(tf.reduce_sum)),
            "subclass": (dense, "__class__", type("Own", (layers.Dense,), {"call": spy(layers.Dense.call)})),
        }[where]
        original = getattr(holder, name)
        setattr(holder, name, value)
        try:
            results = [model(rows()) for _ in range(2)]
        finally:
            setattr(holder, name, original)
        assert seen and all(seen)
        return first, results, seen, model.losses

    assert compare(program).runs >= 1


@pytest.mark.parametrize("is_traced_first", [False, True])
@pytest.mark.parametrize("where", ["backend", "imported name", "tensorflow"])
def test_a_function_that_is_replaced_in_any_module_runs_in_each_call(where, is_traced_first):
    backend = keras.src.backend
    holder, name = {
        "backend": (getattr(backend, "ops", backend).numpy, "matmul"),
        "imported name": (keras.src.ops.numpy, "any_symbolic_tensors"),
        "tensorflow": (tf.image, "resize"),
    }[where]

    def program():
        model = small_model(layers.Dense(2), layers.UpSampling2D(interpolation="bilinear"), shape=(2, 2, 4))
        x, seen, original = rows(2, 2, 2, 4), [], getattr(holder, name)
        if is_traced_first:
            model(x)

        def spy(*args, **kwargs):
            if tf.executing_eagerly():
                seen.append(1)
            return original(*args, **kwargs)

        with mock.patch.object(holder, name, spy):
            results = [model(x) for _ in range(2)]
        assert seen
        return results, len(seen), model(x)

    assert compare(program).runs >= 1


def test_training_keeps_a_models_trace_and_frees_its_old_optimizer():
    with tracing() as tally:
        model = small_model()
        model.compile("sgd", "mse")
        model.fit(rows(), rows(3, 3), verbose=0)
        model(rows())
        optimizer = weakref.ref(model.optimizer)
        model.compile("sgd", "mae")
        model.fit(rows(), rows(3, 3), verbose=0)
        traces, runs = tally.traces, tally.runs
        model(rows())
        gc.collect()
        assert tally == eager.Tally(traces, runs + 1) and optimizer() is None


def test_a_backward_function_gives_no_warning_of_its_own():
    def program():
        layer = built(layers.Embedding(9, 4))
        layer.enable_lora(2)
        with tf.GradientTape() as tape:
            y = layer(tf.constant([1, 2]))
        return tape.gradient(y, layer.trainable_weights)

    warn = warnings.warn
    with mock.patch("tensorflow.python.framework.indexed_slices._LARGE_SPARSE_NUM_ELEMENTS", 10):
        assert compare(program).runs == 1
    assert warnings.warn is warn


def test_later_ops_get_the_same_names():
    def program():
        layer = built(layers.Conv1D(2, 2, padding="causal"), (2, 3, 4))
        return [layer(rows(2, 3, 4)) for _ in range(3)], keras.backend.get_uid("pad")

    assert compare(program).runs == 3


@pytest.mark.parametrize(("shape", "dtype"), [((2, 2), "float32"), ((3, 3), "float64"), ((), "float32")])
@pytest.mark.parametrize("is_recurrent", [False, True])
def test_an_odd_gradient_gives_what_it_gives_in_eager_code(shape, dtype, is_recurrent):
    def program():
        first = layers.SimpleRNN(2) if is_recurrent else layers.Flatten()
        model = small_model(first, layers.Dense(3, "softmax"), shape=(2, 4))
        with tf.GradientTape() as tape:
            y = model(rows(3, 2, 4))
        return outcome(lambda: tape.gradient(y, model.weights, tf.ones(shape, dtype)))

    assert compare(program).runs == 1


def test_a_kernel_that_fails_in_a_backward_function_raises_the_eager_error():
    def checked(x):
        return [tf.debugging.check_numerics(x, "here")]

    def error(call):
        x = rows()
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = call([x])[0] * np.nan
        with pytest.raises(tf.errors.InvalidArgumentError) as raised:
            tape.gradient(y, x)
        return str(raised.value)

    concrete = tf.function(checked).get_concrete_function(tf.TensorSpec([3, 4]))
    assert error(TapedFunction(concrete).call) == error(lambda inputs: checked(*inputs))


def test_what_the_user_wrote_for_a_loss_or_an_optimizer_is_not_traced():
    def program():
        weights = [keras.Variable(rows()), keras.Variable(rows())]
        weights[0].constraint = type("Own", (keras.constraints.NonNeg,), {"__call__": staticmethod(own_activation)})()
        for weight, rate in zip(weights, (0.1, lambda: float(tf.executing_eagerly())), strict=True):
            optimizer = keras.optimizers.SGD(rate)
            for _ in range(2):
                optimizer.apply([rows()], [weight])
        metric = keras.metrics.MeanMetricWrapper(lambda _, y: own_activation(y))
        metric.update_state(rows(), rows())
        return weights, metric.variables, layers.Lambda(own_activation, output_shape=(4,))(rows())

    assert compare(program).runs == 0


def test_stock_layers_in_a_users_class_get_its_context():
    class Outer(keras.Layer):
        def __init__(self):
            super().__init__(dtype="mixed_float16")
            self.first, self.second, self.dense = layers.Dropout(0.5), layers.Dropout(0.5), built(layers.Dense(2))

        def build(self, _):
            pass

        def call(self, x, force=False):
            assert tf.executing_eagerly()
            self.add_loss(tf.reduce_sum(x))
            return self.first(x, **({"training": True} if force else {})), self.second(x), self.dense(x)

    def program():
        outer = Outer()
        options = [{}, {"training": True}, {"training": False}, {"force": True}] * 2
        return [(outer(rows(), **option), outer.losses) for option in options]

    assert compare(program).runs == 24


def test_masks_and_logits_travel_with_tensors():
    def program():
        embedding, attention = built(layers.Embedding(5, 4, mask_zero=True)), layers.MultiHeadAttention(2, 2)
        attention.build((None, 3, 4), (None, 3, 4))
        dense, tokens = (
            built(layers.Dense(5, "softmax", kernel_initializer=keras.initializers.Identity(1e5))),
            [[1, 2, 0]],
        )
        for _ in range(2):
            x = embedding(np.array(tokens))
            predicted = dense(attention(x, x))
            yield x, predicted, keras.losses.SparseCategoricalCrossentropy()(np.array(tokens), predicted)

    assert compare(lambda: list(program())).runs == 8


def test_a_layer_that_does_nothing_returns_its_argument():
    with tracing() as tally:
        x = rows()
        assert layers.Dropout(0.5)(x) is x
    assert tally.runs == 1


def test_losses_that_were_added_are_cleared():
    def program():
        layer = built(layers.Dense(2))
        layer(rows())
        layer.add_loss(tf.ones(()))
        return layer(rows()), layer(rows()), layer.losses

    assert compare(program).runs == 2


def test_each_call_warns():
    def program():
        x = rows(2, 3, 4)
        x._keras_mask = tf.ones((2, 3), tf.bool)
        layer = built(layers.Conv1D(2, 1), x.shape)
        results = [outcome(lambda: layer(x)) for _ in range(2)]
        assert all(warned for _, warned in results)
        return results

    assert compare(program).runs == 0


@pytest.mark.parametrize("dtype", ["float64", "float16", "int64", "uint8", "bool", "int16", "U3"])
def test_arrays_are_converted_as_keras_converts_them(dtype):
    def program():
        x = (np.arange(8).reshape(2, 4) / 3).astype(dtype)
        actions = (
            small_model(),
            built(layers.Dense(2)),
            keras.metrics.Mean(),
            lambda x: keras.losses.Huber()(x, x[::-1]),
        )
        return [outcome(functools.partial(action, x)) for action in actions]

    assert (compare(program).runs >= 4) == (dtype not in ("int16", "U3"))


def test_sparse_ragged_and_empty_tensors_stay_eager():
    def program():
        sparse = built(layers.Dense(2))(tf.sparse.from_dense(rows()))
        ragged = outcome(lambda: layers.Identity()(tf.ragged.constant([[1.0], []])).to_list())
        return sparse, ragged, outcome(lambda: layers.GlobalMaxPooling1D()(tf.zeros((2, 0, 3))))

    assert compare(program).runs == 0


def test_a_failed_call_leaves_the_state_that_eager_code_leaves():
    def program():
        noise, tokens = keras.Input((4,)), keras.Input((), dtype="int32")
        before = layers.BatchNormalization()(layers.Dropout(0.5)(noise))
        embedded = layers.Embedding(3, 4)(keras.ops.cast(keras.ops.sum(before, 1) * 0, "int32") + tokens)
        model = keras.Model([noise, tokens], [layers.Dropout(0.5)(embedded), layers.GaussianNoise(1.0)(noise)])
        for last in (1, 9, 2):
            result, _ = outcome(lambda: model([rows(), tf.constant([0, 1, last])], training=True))  # noqa: B023
            assert isinstance(result, str) == (last == 9)
            yield result, plain(model.variables)

    assert compare(lambda: list(program())) == eager.Tally(traces=1, runs=2)


def test_sparse_gradients_stay_sparse_and_a_bad_index_fails_as_in_eager_code():
    def program():
        layer, optimizer = built(layers.Embedding(5, 4)), keras.optimizers.SGD()
        optimizer.build(layer.weights)
        with tf.GradientTape() as tape:
            y = layer(tf.constant([1, 1, 3]))
        (gradient,) = tape.gradient(y, layer.weights)
        bad = tf.IndexedSlices(gradient.values, gradient.indices + 3, gradient.dense_shape)
        results = [outcome(functools.partial(optimizer.apply, [g])) for g in (gradient, bad, gradient)]
        return gradient, gradient.indices, results, layer.weights, optimizer.variables

    assert compare(program).runs == 3


@pytest.mark.parametrize("persistent", [False, True])
def test_an_unused_output_gives_no_gradient(persistent):
    def program():
        inputs = keras.Input((4,))
        shared = layers.Dense(3)(inputs)
        unused = layers.Dense(2, "exponential", bias_initializer=keras.initializers.Constant(1e3))(shared)
        model, x = keras.Model(inputs, [layers.Dense(2)(shared), unused]), rows()
        with tf.GradientTape(persistent) as tape:
            used, _ = model(x)
        gradients = tape.gradient(used, [x, *model.trainable_weights])
        assert sum(gradient is None for gradient in gradients) == 3
        return gradients

    assert compare(program).runs == 1


@pytest.mark.parametrize("is_frozen", [False, True])
def test_one_output_has_a_gradient_with_respect_to_another(is_frozen):
    def program():
        inputs = keras.Input((4,))
        trunk = layers.Dense(3, "tanh")(inputs)
        features = layers.Dense(3, "tanh")(trunk)
        model = keras.Model(inputs, [features, layers.Dense(2, "softmax")(features * trunk)])
        for persistent in (False, True):
            with tf.GradientTape(persistent, watch_accessed_variables=not is_frozen) as tape:
                tape.watch(model.weights[-1].value)
                maps, predicted = model(rows())
                score = predicted[:, 0]
            gradients = tape.gradient(score, [maps, predicted._keras_logits, *model.weights])
            assert (gradients[0] is None) == is_frozen
            yield gradients

    assert compare(lambda: list(program())).runs == 2


def test_the_sequence_of_a_recurrent_layer_has_a_gradient_with_respect_to_its_state():
    def program():
        layer, x = built(layers.LSTM(2, return_sequences=True, return_state=True), (2, 3, 4)), rows(2, 3, 4)
        with tf.GradientTape() as tape:
            sequence, *states = layer(x)
        return layer(x), tape.gradient(sequence, states)

    assert compare(program).runs == 1


def test_a_gradient_from_some_results_may_need_a_tensor_that_was_not_saved():
    def halves(x, y):
        first, second = tf.split(x, 2, axis=1)
        return [tf.tanh(first), tf.tanh(second + y)]

    def gradients(call):
        inputs = [rows(), rows(3, 2)]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            first, _ = call(inputs)
        return plain(tape.gradient(first, inputs))

    concrete = tf.function(halves).get_concrete_function(tf.TensorSpec([None, 4]), tf.TensorSpec([None, 2]))
    assert_alike(gradients(TapedFunction(concrete).call), gradients(lambda inputs: halves(*inputs)), 1e-6)


def test_tapes_watch_what_they_would_watch():
    def program():
        model, x = small_model(), rows()
        model.layers[1].trainable = False
        with tf.GradientTape() as all_of_it, tf.GradientTape(watch_accessed_variables=False) as chosen:
            chosen.watch([x, model.weights[1].value])
            y = model(x)[:, 0]
        return [(tape.watched_variables(), tape.gradient(y, [x, *model.weights])) for tape in (all_of_it, chosen)]

    assert compare(program).runs == 1


def third_order(model, x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = model(x)[:, 0]
        for _ in range(2):
            y = tape.gradient(y, x) ** 2
    return tape.gradient(y, [x, *model.weights])


def jacobian(model, x, **options):
    with tf.GradientTape(persistent=bool(options)) as tape:
        tape.watch(x)
        y = model(x)
    return tape.jacobian(y, [x, *model.weights], **options)


def hessian_times_vector(model, x):
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model(x)[:, 0]
        slope = tape.gradient(y, x)
    return model(x), accumulator.jvp(y), accumulator.jvp(slope)


def recomputed(model, x):
    with tf.GradientTape() as tape:
        y = tf.recompute_grad(model)(x)[:, 0]
    return tape.gradient(y, model.weights)


def written_in_between(model, x):
    with tf.GradientTape() as tape:
        y = model(x)[:, 0]
    model.set_weights([2 * weight for weight in model.get_weights()])
    return tape.gradient(y, model.weights)


@pytest.mark.parametrize(
    "differentiate",
    [
        *(third_order, jacobian, functools.partial(jacobian, experimental_use_pfor=False)),
        *(hessian_times_vector, recomputed, written_in_between),
    ],
)
def test_other_ways_to_a_gradient(differentiate):
    assert compare(lambda: differentiate(small_model(), rows())).runs >= 1


@pytest.mark.parametrize("differentiate", [jacobian, written_in_between])
def test_gradients_of_a_recurrent_model(differentiate):
    def program():
        model = small_model(layers.GRU(2), layers.Dense(2, "softmax"), shape=(3, 4))
        return differentiate(model, rows(2, 3, 4))

    assert compare(program).runs >= 1


def test_a_stateful_recurrent_layer_keeps_its_state():
    def program():
        layer = built(layers.LSTM(2, stateful=True), (2, 3, 4))
        results = [layer(rows(2, 3, 4)) for _ in range(2)]
        layer.reset_state()
        return results, layer(rows(2, 3, 4)), layer.states[:]

    assert compare(program).runs == 3


def under(scope, action):
    with scope:
        return action()


def with_checks_of_numbers(action):
    tf.debugging.enable_check_numerics()
    try:
        return action()
    finally:
        tf.debugging.disable_check_numerics()


@pytest.mark.parametrize(
    "run",
    [
        lambda action: under(keras.StatelessScope(), action),
        lambda action: under(tf.distribute.OneDeviceStrategy("CPU:0").scope(), action),
        lambda action: tf.function(action)(),
        with_checks_of_numbers,
    ],
)
def test_scopes_that_a_trace_cannot_follow(run):
    def program():
        model = small_model(layers.Dropout(0.5))
        first = under(tf.device("CPU:0"), lambda: model(rows(), training=True))
        return first, run(lambda: model(rows(), training=True)), model.variables

    assert compare(program).runs == 1


def test_quantized_layers_and_unknown_code_stay_eager():
    def program():
        layer = built(layers.Dense(2))
        layer.quantize("int8")
        table = eager_stock._tables()[layers.Softmax]
        with mock.patch.dict(table, dict.fromkeys(table, "0")):
            return layer(rows()), layers.Softmax()(rows())

    with mock.patch.dict(known_code.unknown):
        assert compare(program).runs == 0
        assert "eager calls of Softmax" in known_code.unknown


def test_traced_objects_are_copied_saved_and_freed(tmp_path):
    with tracing() as tally:
        model, loss, metric = small_model(), keras.losses.Huber(), keras.metrics.Mean()
        attributes = set(vars(model))
        with tf.GradientTape():
            y = model(rows())
            metric.update_state(loss(y, y + 1))
        assert tally.runs == 3 and set(vars(model)) == attributes
        model.save(tmp_path / "model.keras")
        for other in (keras.saving.load_model(tmp_path / "model.keras"), copy.deepcopy(model)):
            np.testing.assert_allclose(other(rows()), y, rtol=1e-5)
        assert b"xlalite._hooks.keras" not in pickle.dumps(vars(loss))
        references = [weakref.ref(item) for item in (model, model.weights[0].value, loss, metric)]
        del model, loss, metric, y
        gc.collect()
        assert [reference() for reference in references] == [None] * 4


def test_threads_share_a_model():
    model = small_model()
    expected = [model(rows(count)) for count in range(2, 6)] * 20
    with tracing(after=1) as tally, concurrent.futures.ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda count: under(tf.device("CPU:0"), lambda: model(rows(count))), [2, 3, 4, 5] * 20))
        for _ in range(200):
            if not tally.runs:
                model(rows())
    assert_alike(plain(actual), plain(expected), 1e-5)
    assert tally.runs


def test_a_layer_may_be_called_before_any_op_has_run():
    script = """
        import keras, numpy, xlalite
        xlalite.enable()
        print(keras.layers.Flatten()(numpy.ones((1, 2, 2))).shape)
    """
    assert run_script(script).strip() == "(1, 4)"


def test_autograph_does_not_warn_about_the_hooks():
    script = """
import keras, tensorflow as tf, xlalite
xlalite.enable()
model, x = keras.Sequential([keras.Input([2]), keras.layers.Dense(2)]), tf.ones([1, 2])
optimizer = keras.optimizers.SGD()
optimizer.build(model.weights)
tf.function(model)(x)
tf.function(keras.layers.Rescaling(2.0))(x)
tf.function(keras.losses.MeanSquaredError())(x, x)
tf.function(keras.metrics.Mean().update_state)(x)
tf.function(optimizer.apply)([tf.ones_like(weight) for weight in model.weights])
"""
    result = run_python("-c", script)
    assert result.returncode == 0 and "AutoGraph" not in result.stderr, result.stderr


def test_disable_takes_the_hooks_out():
    originals = layers.Layer.__call__, keras.Loss.__call__, keras.metrics.Mean.update_state, keras.Optimizer.apply
    with tracing() as tally:
        model = small_model()
        model(rows())
        xlalite.disable()
        model(rows())
    assert tally.runs == 1
    assert originals == (
        layers.Layer.__call__,
        keras.Loss.__call__,
        keras.metrics.Mean.update_state,
        keras.Optimizer.apply,
    )


def stock(base):
    return sorted((kind for kind in eager_stock.classes() if issubclass(kind, base)), key=lambda kind: kind.__name__)


def example_of(kind):
    """A layer of this class, and its arguments."""
    name = kind.__name__
    rank = int(next((character for character in name if character.isdigit()), 1))
    x = rows(2, *[4] * rank, 4)
    options = {
        "DepthwiseConv": (2,),
        "Conv": (2, 2),
        "Global": (),
        "Pooling": (2,),
        "Dropout": (0.5,),
        "Noise": (0.5,),
        "EinsumDense": ("abc,cd->abd", (4, 2)),
        "Embedding": (9, 2),
        "Group": (2,),
        "Activation": ("mish",),
        "Reshape": ((-1, 2),),
        "Permute": ((2, 1),),
        "Dot": (1,),
        "MultiHead": (2, 2),
        "Bidirectional": (layers.GRU(2),),
        **dict.fromkeys(("Dense", "LSTM", "GRU", "RNN", "Repeat", "Rescaling"), (4,)),
    }
    layer = kind(*next((value for part, value in options.items() if part in name), ()))
    if kind in eager._QUICK_LAYERS:
        layer = keras.Sequential([layer])
    if "Cell" in name:
        return layer, (x[:, 0], [x[:, 1], x[:, 2]][: 1 + ("LSTM" in name)])
    if hasattr(layer, "_merge_function") or "Attention" in name:
        return layer, (x, x + 1) if "MultiHead" in name else ([x, tf.sin(x)],)
    return layer, ({"Embedding": tf.constant([[1, 2]]), "RepeatVector": x[:, 0]}.get(name, x),)


def test_every_stock_layer():
    def program(kind):
        layer, arguments = example_of(kind)
        layer(*arguments)
        with tf.GradientTape() as tape:
            floats = [x for x in tf.nest.flatten(arguments) if x.dtype.is_floating]
            tape.watch(floats)
            y = layer(*arguments, training=True)
            target = tf.sin(tf.nest.flatten(y)[0])
        return y, tape.gradient(target, [floats, layer.trainable_weights]), layer.variables

    kinds = [kind for kind in stock(keras.Layer) if not issubclass(kind, keras.Model | layers.InputLayer)]
    untraced = [kind for kind in kinds if not compare(functools.partial(program, kind)).runs]
    assert untraced == []


def test_every_stock_loss_and_metric():
    def program(kind):
        judge = kind(keras.losses.huber) if kind is keras.metrics.MeanMetricWrapper else kind()
        predicted, labels = tf.nn.softmax(rows(3, 6)), tf.constant([0, 5, 2])
        arguments = labels if "Sparse" in kind.__name__ else tf.one_hot(labels, 6), predicted
        is_plain = kind in (keras.metrics.Sum, keras.metrics.Mean)
        return [judge(*arguments[is_plain:], sample_weight=tf.constant([1.0, 0.0, 2.0])) for _ in range(2)]

    kinds = stock(keras.Loss) + stock(keras.Metric)
    assert [kind for kind in kinds if compare(functools.partial(program, kind)).runs < 2] == []


def test_every_stock_optimizer_schedule_and_constraint():
    schedules, constraints = keras.optimizers.schedules, stock(keras.constraints.Constraint)
    rates = [
        schedules.PiecewiseConstantDecay([1], [0.1, 0.01]),
        schedules.CosineDecay(0.1, 2, warmup_target=0.2, warmup_steps=1),
        *(kind(0.1, 2) for kind in (schedules.PolynomialDecay, schedules.CosineDecayRestarts)),
        *(kind(0.1, 2, 0.5) for kind in (schedules.ExponentialDecay, schedules.InverseTimeDecay)),
    ]

    def program(number, kind):
        weight, optimizer = keras.Variable(rows()), kind(rates[number] if number < len(rates) else 0.1)
        weight.constraint = constraints[number]() if number < len(constraints) else None
        optimizer.build([weight])
        for step in range(3):
            optimizer.apply_gradients([(tf.sin(rows() + step), weight)])
        return weight, optimizer.variables

    kinds = list(enumerate(stock(keras.Optimizer)))
    assert [kind for number, kind in kinds if compare(functools.partial(program, number, kind)).runs != 3] == []


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_random_objects_and_changes(seed):
    assert random_keras.check(seed).runs > 0
