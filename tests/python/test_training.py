"""Steps that write variables: their state, their errors, and Keras's training loop."""

import concurrent.futures

import keras
import numpy as np
import pytest
import xlalite
from keras import layers, losses, metrics, optimizers
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, compare, counting, fresh, normal, run_script

import tensorflow as tf


def assert_trains_alike(run, tolerance, **flags):
    """`run` builds a model, trains it, and returns its results and its state."""
    keras.utils.set_random_seed(0)
    expected = run()
    keras.utils.set_random_seed(0)
    with counting(enable_lazy_compilation=False, **flags) as grown:
        actual = run()
    assert_same(actual, expected, tolerance)
    assert grown.compiled_runs > 0
    assert grown.fallback_runs == 0
    return grown


def steps_of(stack, optimizer, x):
    def run():
        model, own = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *stack()]), optimizer()
        own.build(model.trainable_variables)

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(tf.cast(model(x, training=True), tf.float32) - 1))
                scaled = own.scale_loss(loss)
            own.apply(tape.gradient(scaled, model.trainable_variables), model.trainable_variables)
            return loss

        return [step(x) for _ in range(4)], [v.numpy() for v in model.variables + own.variables]

    return run


def dense():
    return [layers.Dense(20, "tanh"), layers.Dense(3)]


OPTIMIZERS = {
    **{
        name: getattr(optimizers, name)
        for name in ["Adadelta", "Adafactor", "Adagrad", "Adamax", "AdamW", "Ftrl", "Lamb", "Nadam"]
    },
    "Adam": lambda: optimizers.Adam(optimizers.schedules.CosineDecay(0.01, 3), amsgrad=True, global_clipnorm=0.5),
    "RMSprop": lambda: optimizers.RMSprop(momentum=0.5, centered=True, clipnorm=0.1),
    "SGD": lambda: optimizers.SGD(momentum=0.9, nesterov=True, use_ema=True, ema_overwrite_frequency=2),
    "accumulating": lambda: optimizers.Lion(gradient_accumulation_steps=2),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_with_any_optimizer_is_one_cluster(name):
    grown = assert_trains_alike(steps_of(dense, OPTIMIZERS[name], normal(16, 9)), 1e-4)
    assert (grown.compiled_runs, grown.ops_left) == (4, 0)


STACKS = {
    "convolutions": (
        normal(4, 12, 11, 3),
        lambda: [
            layers.Conv2D(16, 3, padding="same", use_bias=False),
            layers.BatchNormalization(),
            layers.MaxPool2D(),
            layers.DepthwiseConv2D(3, 2, "same", activation="relu"),
            layers.Conv2DTranspose(5, 2, 2),
            layers.AveragePooling2D(2),
            layers.Cropping2D(1),
        ],
    ),
    "dropout": (normal(8, 5, 30), lambda: [layers.Dropout(0.3), layers.Dense(9), layers.SpatialDropout1D(0.5)]),
    "recurrent": (normal(4, 7, 5), lambda: [layers.LSTM(12, dropout=0.2, return_sequences=True), layers.GRU(6)]),
    "embedding": (np.int32([[1, 4, 4], [0, 9, 1]]), lambda: [layers.Embedding(12, 20), layers.LayerNormalization()]),
}


@pytest.mark.parametrize("name", STACKS)
def test_the_gradients_of_layers_are_compiled(name):
    x, stack = STACKS[name]
    assert_all_compiled(assert_trains_alike(steps_of(stack, lambda: optimizers.SGD(0.05), x), 1e-4))


def test_dropout_drops_the_same_elements():
    def run():
        layer = layers.Dropout(0.4, seed=5)
        function = tf.function(lambda x: layer(x, training=True))
        return [function(normal(33, 50)) for _ in range(3)]

    assert_all_compiled(assert_trains_alike(run, 0))


@pytest.mark.parametrize("scale", [2.0**8, 2.0**18], ids=["finite", "overflowing"])
def test_mixed_precision_with_loss_scaling(scale):
    def stack():
        return [layers.Dense(20, "tanh", dtype="mixed_float16"), layers.Dense(3, dtype="mixed_float16")]

    def optimizer():
        return optimizers.LossScaleOptimizer(optimizers.SGD(), initial_scale=scale, dynamic_growth_steps=2)

    assert_all_compiled(assert_trains_alike(steps_of(stack, optimizer, normal(16, 9)), 1e-2, auto_jit=2))


PROBABILITIES = np.float32(tf.nn.softmax(normal(21, 6)))
LABELS = np.arange(21) % 6
ONE_HOT = np.eye(6, dtype=np.float32)[LABELS]


@pytest.mark.parametrize(
    "name",
    [
        "BinaryCrossentropy",
        "BinaryFocalCrossentropy",
        "CategoricalCrossentropy",
        "CategoricalHinge",
        "CosineSimilarity",
        "Dice",
        "Huber",
        "KLDivergence",
        "LogCosh",
        "MeanAbsoluteError",
        "MeanSquaredLogarithmicError",
        "Poisson",
        "SparseCategoricalCrossentropy",
    ],
)
def test_a_loss_and_its_gradient_are_compiled(name):
    def loss_and_gradient(truth, guess):
        with tf.GradientTape() as tape:
            tape.watch(guess)
            loss = getattr(losses, name)()(truth, guess)
        return loss, tape.gradient(loss, guess)

    assert_all_compiled(compare(loss_and_gradient, LABELS if "Sparse" in name else ONE_HOT, PROBABILITIES))


@pytest.mark.parametrize(
    "name",
    [
        "AUC",
        "BinaryAccuracy",
        "CategoricalAccuracy",
        "F1Score",
        "Precision",
        "R2Score",
        "RootMeanSquaredError",
        "SparseCategoricalAccuracy",
        "SparseTopKCategoricalAccuracy",
        "TopKCategoricalAccuracy",
    ],
)
def test_the_update_of_a_metric_is_compiled(name):
    def run():
        metric, truth = getattr(metrics, name)(), LABELS if "Sparse" in name else ONE_HOT
        metric.update_state(truth, PROBABILITIES)
        function = tf.function(lambda truth, guess: metric(truth, guess))
        return [function(truth, np.roll(PROBABILITIES, shift, 0)) for shift in range(3)]

    assert_all_compiled(assert_trains_alike(run, 1e-5, min_cluster_size=1, auto_jit=2))


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_fit_evaluate_and_predict(steps_per_execution):
    x, y = normal(70, 9), np.arange(70) % 3

    def run():
        data = tf.data.Dataset.from_tensor_slices((x, y)).batch(16)  # The last batch is short.
        model = keras.Sequential([keras.Input((9,)), layers.Dropout(0.1), *dense(), layers.Softmax()])
        model.compile(
            "adam", "sparse_categorical_crossentropy", None, ["accuracy"], steps_per_execution=steps_per_execution
        )
        halving = keras.callbacks.LearningRateScheduler(lambda epoch: 0.02 / 2**epoch)
        history = model.fit(data, epochs=3, validation_data=data, callbacks=[halving], shuffle=False, verbose=0).history
        return history, model.evaluate(data, verbose=0), model.predict(x, 16, verbose=0), model.get_weights()

    assert assert_trains_alike(run, 1e-4).compiled_runs >= 3 * 5 + 3 * 5 + 5 + len(range(0, 5, steps_per_execution))


def test_a_user_whose_keras_model_went_to_xla_is_told_once():
    printed = run_script("""
        import os
        os.dup2(1, 2)
        import keras
        from support import *

        xlalite.enable()
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse", jit_compile=True)
        model.fit(normal(4, 2), normal(4, 1), verbose=0)
        model.predict(normal(4, 2), verbose=0)
    """)
    assert printed.count("jit_compile=False") == 1


def test_a_step_that_fails_leaves_the_writes_before_the_error_and_no_others():
    early, late = tf.Variable(np.zeros(40, np.float32)), tf.Variable(np.zeros(40, np.float32))

    def step(index):
        with tf.control_dependencies([early.assign_add(tf.ones(40))]):
            late.assign_add(tf.fill([40], tf.gather(early + 1, index)))

    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(step, np.int32(0))
        function(np.int32(3))
        with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"):
            function(np.int32(40))
    assert (early.numpy().tolist(), late.numpy().tolist()) == ([2] * 40, [2] * 40)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 1)


def test_two_handles_may_be_one_variable_or_two():
    def step(a, b):
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=a, value=[1.0, 2.0])]):
            tf.raw_ops.AssignVariableOp(resource=b, value=tf.raw_ops.ReadVariableOp(resource=b, dtype=tf.float32) * 3)

    u, v = tf.Variable([1.0, 1.0]), tf.Variable([1.0, 1.0])
    with counting(**COMPILE_EVERYTHING) as grown:
        function = tf.function(step).get_concrete_function(*[tf.TensorSpec([], tf.resource)] * 2)
        for a, b in ((u, v), (u, u), (v, u)):
            function(a.handle, b.handle)
    assert (u.numpy().tolist(), v.numpy().tolist()) == ([27, 45], [4, 5])
    assert_all_compiled(grown)


def test_an_update_leaves_an_earlier_read_alone():
    v = tf.Variable(tf.zeros([300, 300]))
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(lambda: (v.read_value(), v.assign_add(tf.ones([300, 300])) * 1))
        results = [(v.read_value(), *function()) for _ in range(3)]
    assert [[np.unique(t).item() for t in three] for three in results] == [[0, 0, 1], [1, 1, 2], [2, 2, 3]]
    assert_all_compiled(grown)


def test_concurrent_callers_lose_no_update():
    counts = [tf.Variable(np.zeros(size, np.int64)) for size in (1, 50, 20_000)]

    def add(order, x):
        for count in order:
            count.assign_add(tf.fill(count.shape, x * x))
        counts[1].scatter_add(tf.IndexedSlices([x], [7]))

    one = tf.constant(1, tf.int64)
    with counting(min_cluster_size=1) as grown, concurrent.futures.ThreadPoolExecutor(8) as threads:
        functions = [fresh(lambda x, order=order: add(order, x)) for order in (counts, counts[::-1])]
        for _ in range(2):  # First while they compile.
            list(threads.map(lambda call: functions[call % 2](one), range(400)))
            xlalite.wait_for_compiles()
    assert [np.unique(count).tolist() for count in counts] == [[800], [800, 1600], [800]]
    assert grown.compiled_runs > 0
