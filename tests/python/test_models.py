"""Whole Keras models as one cluster, and weights that are packed once but never stale."""

import gc

import keras
import numpy as np
import pytest
import xlalite
from keras import layers
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, compare, counting, fresh, normal

import tensorflow as tf


class SelfAttention(layers.MultiHeadAttention):
    def build(self, x_shape):
        super().build(x_shape, x_shape)

    def call(self, x):
        return super().call(x, x)

    def compute_output_spec(self, x):
        return x


def bottleneck():
    expand = [layers.Conv2D(96, 1), layers.BatchNormalization(), layers.ReLU(6.0)]
    return [*expand, layers.DepthwiseConv2D(3, 2, "same"), layers.ReLU(6.0), layers.Conv2D(24, 1)]


MODELS = {
    "dense": ((40,), lambda: [layers.Dense(70, "gelu"), layers.BatchNormalization(), layers.Dense(3)]),
    "attention": ((33, 32), lambda: [SelfAttention(2, 16), layers.LayerNormalization()]),
    "causal_1d": ((50, 12), lambda: [layers.Conv1D(20, 3, padding="causal", dilation_rate=4), layers.Conv1D(5, 2, 2)]),
    "winograd": ((15, 18, 64), lambda: [layers.Conv2D(64, 3, padding="same"), layers.ReLU(), layers.MaxPool2D()]),
    "bottleneck": ((56, 56, 16), bottleneck),
    "grouped": ((9, 9, 24), lambda: [layers.Conv2D(48, 3, groups=3), layers.Conv2D(48, 3, groups=24)]),
    "dilated": (
        (20, 21, 8),
        lambda: [layers.Conv2D(9, 3, dilation_rate=3), layers.SeparableConv2D(7, 3, dilation_rate=2)],
    ),
    "transposed": ((5, 6, 16), lambda: [layers.Conv2DTranspose(12, 4, 2, "same"), layers.Conv2DTranspose(3, 3, 3)]),
    "video": ((5, 9, 8, 3), lambda: [layers.Conv3D(17, 3, padding="same"), layers.Conv3DTranspose(4, 2, 2)]),
}


def model_named(name):
    keras.utils.set_random_seed(0)
    shape, stack = MODELS[name]
    return keras.Sequential([keras.Input(shape), *stack()]), shape


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_one_cluster_at_any_batch_size(name):
    model, shape = model_named(name)
    batches = [normal(size, *shape) for size in (1, 7, 2)]
    expected = [model(x) for x in batches]
    with counting(enable_lazy_compilation=False) as grown:
        function = tf.function(model, input_signature=[tf.TensorSpec([None, *shape])])
        for _ in range(4):  # The last calls use kept weights.
            assert_same([function(x) for x in batches], expected, 2e-5)
    assert_all_compiled(grown)
    assert grown.clusters == 1


def test_predict_leaves_only_the_ops_of_its_input_pipeline():
    model, shape = model_named("attention")
    x = normal(5, *shape)
    with counting(enable_lazy_compilation=False) as pipeline:
        keras.Sequential([keras.Input(shape), layers.Identity()]).predict(x, verbose=0)
    with counting(enable_lazy_compilation=False) as grown:
        actual = model.predict(x, verbose=0)
    assert_same(actual, model(x), 1e-5)
    assert (grown.clusters, grown.compiled_runs, grown.fallback_runs) == (1, 1, 0)
    assert grown.ops_left == pipeline.ops_left


def test_fusible_leaves_heavy_ops_to_tensorflow():
    def layer(x):
        return tf.tanh(tf.nn.conv2d(x, normal(2, 2, 3, 4), 1, "SAME") @ normal(4, 4) * 2.0)

    assert compare(layer, normal(1, 5, 5, 3), auto_jit="fusible").ops_left == 2
    assert compare(layer, normal(1, 5, 5, 3)).ops_left == 0


def test_level_one_compiles_a_large_product_of_integers_by_itself():
    x = np.arange(300 * 300, dtype=np.int32).reshape(300, 300)
    with counting(enable_lazy_compilation=False) as grown:
        result = fresh(lambda x: x @ x, x)(x)
    assert_same(result, x @ x)
    assert_all_compiled(grown)


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_a_wide_convolution_of_small_whole_numbers_is_exact_in_half_types(dtype):
    x, w = (tf.cast(np.sign(normal(*shape).round()), dtype).numpy() for shape in ((1, 16, 16, 64), (3, 3, 64, 64)))
    assert_all_compiled(compare(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), x, w, tolerance=0))


def test_an_infinity_reaches_only_the_windows_that_hold_it():
    x = normal(1, 16, 16, 64)
    x[0, 5, 5, 0] = np.inf
    assert_all_compiled(compare(lambda x: tf.nn.conv2d(x, np.abs(normal(3, 3, 64, 64)) / 8, 1, "SAME"), x))


def kernel_of(model):
    return model.layers[0].kernel.value


def through_a_file(save, restore):
    def change(model, folder):
        other, _ = model_named("dense")
        other.set_weights([1.5 * w + 0.1 for w in model.get_weights()])
        restore(model, save(other, str(folder / "other.weights.h5")))

    return change


CHANGES = {
    "assign": lambda model, _: kernel_of(model).assign(kernel_of(model) + normal(40, 70)),
    "assign_add": lambda model, _: kernel_of(model).assign_add(normal(40, 70)),
    "in_a_function": lambda model, _: tf.function(lambda: kernel_of(model).assign_sub(normal(40, 70)))(),
    "slice": lambda model, _: kernel_of(model)[3:5].assign(kernel_of(model)[3:5] + 1),
    "sparse": lambda model, _: kernel_of(model).scatter_add(tf.IndexedSlices(normal(2, 70), [1, 7])),
    "scatter_nd": lambda model, _: kernel_of(model).scatter_nd_update([[2, 3]], kernel_of(model)[2, 3:4] + 9),
    "optimizer": lambda model, _: tf.raw_ops.ResourceApplyGradientDescent(
        var=kernel_of(model).handle, alpha=0.5, delta=normal(40, 70)
    ),
    "batch_norm": lambda model, _: model.layers[1].moving_variance.assign_add(np.ones(70)),
    "load_weights": through_a_file(lambda m, path: m.save_weights(path) or path, keras.Model.load_weights),
    "checkpoint": through_a_file(
        lambda m, path: tf.train.Checkpoint(m).write(path), lambda m, path: tf.train.Checkpoint(m).read(path)
    ),
}


@pytest.mark.parametrize("way", CHANGES)
def test_the_call_after_a_change_of_packed_weights_uses_the_new_values(way, tmp_path):
    model, shape = model_named("dense")
    x = normal(9, *shape)
    gc.collect()
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(model, x)
        for _ in range(2):
            for _ in range(24):
                before = function(x)
            assert xlalite.stats().kept_bytes > 0
            CHANGES[way](model, tmp_path)
            assert_same(function(x), model(x), 1e-4)
            assert np.abs(function(x) - before).max() > 1e-2
    assert grown.compiled_runs > 0
    assert grown.fallback_runs == 0


def test_kept_weights_are_freed_with_their_function():
    model, shape = model_named("dense")
    x = normal(9, *shape)
    gc.collect()
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(model, x)
        before = xlalite.stats().kept_bytes
        for _ in range(5):
            function(x)
        assert xlalite.stats().kept_bytes >= before + 40 * 70 * 4
        del function
        gc.collect()
    assert grown.kept_bytes <= 0


@pytest.mark.parametrize(
    "flags", [COMPILE_EVERYTHING, {"always_defer_compilation": True}], ids=["compiled", "handed_back"]
)
def test_many_arguments_keep_their_places(flags):
    def mixed(*xs):
        return [tf.tanh(x) * (place + 1) - xs[-2] for place, x in enumerate(xs) if place != 4], tf.linalg.inv(xs[2])

    grown = compare(
        mixed, *(normal(3, 3, seed=seed) for seed in range(14)), **{"enable_lazy_compilation": True} | flags
    )
    assert grown.compiled_runs + grown.fallback_runs == grown.clusters > 0
