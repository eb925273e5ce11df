"""Decoding token by token: the key-value cache, narrow weights, and sampling loops."""

import time

import keras
import numpy as np
import pytest
import xlalite
from keras import layers, ops
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, compare, counting, fresh, normal

import tensorflow as tf

WIDTH, HEADS, KEY_HEADS, DEPTH, WORDS = 192, 6, 2, 2, 300


def by_slice(cache, at, row):
    return ops.slice_update(cache, [0, at, 0, 0], row)


def by_scatter(cache, at, row):
    batch = tf.range(tf.shape(cache)[0])
    return tf.tensor_scatter_nd_update(cache, tf.stack([batch, tf.fill(tf.shape(batch), at)], 1), row[:, 0])


class Decoder:
    """It slices its cache for each layer and stacks it again, as KerasHub's models do."""

    def __init__(self, dtype="float32", quantize=None, update=by_slice):
        keras.utils.set_random_seed(1)
        self.dtype, self.update = dtype, update
        self.table = tf.Variable(tf.cast(normal(WORDS, WIDTH) / 8, dtype))
        self.bias = tf.Variable(normal(WORDS) / 8)
        sizes = (WIDTH + 2 * WIDTH * KEY_HEADS // HEADS, WIDTH)
        self.blocks = [[layers.Dense(size, dtype=dtype) for size in sizes] for _ in range(DEPTH)]
        for layer in tf.nest.flatten(self.blocks):
            layer.build((None, WIDTH))
            if quantize:
                layer.quantize(quantize)

    def cache(self, batch, length):
        return tf.cast(normal(batch, DEPTH, 2, length, KEY_HEADS, WIDTH // HEADS), self.dtype)

    def __call__(self, token, cache, at):
        x, stacked = tf.gather(self.table, token), []
        for depth, (project, mix) in enumerate(self.blocks):
            heads = tf.reshape(project(x), [-1, 1, HEADS + 2 * KEY_HEADS, WIDTH // HEADS])
            q, k, v = tf.split(heads, [HEADS, KEY_HEADS, KEY_HEADS], 2)
            keys, values = self.update(cache[:, depth][:, 0], at, k), self.update(cache[:, depth][:, 1], at, v)
            stacked.append(tf.stack([keys, values], 1))
            keys, values = (tf.repeat(t, HEADS // KEY_HEADS, 2) for t in (keys, values))
            scores = tf.where(tf.range(tf.shape(keys)[1]) <= at, tf.einsum("bkhd,bqhd->bhqk", keys, q), -1e4)
            x += mix(tf.reshape(tf.einsum("bhqk,bkhd->bqhd", tf.nn.softmax(scores), values), [-1, WIDTH]))
        return tf.cast(tf.matmul(x, self.table, transpose_b=True), tf.float32) + self.bias, tf.stack(stacked, 1)

    def follow(self, tokens, cache):
        def step(i, cache, total):
            logits, cache = self(tokens[:, i], cache, i)
            return i + 1, tf.ensure_shape(cache, shape), tf.ensure_shape(total + logits, total.shape)

        shape, total = cache.shape, tf.zeros([tf.shape(tokens)[0], WORDS])
        return tf.while_loop(lambda i, *_: i < tf.shape(tokens)[1], step, (0, cache, total))[1:]

    def generate(self, tokens, cache, start, choose):
        def step(i, tokens, cache):
            logits, cache = self(tokens[:, i - 1], cache, i - 1)
            return i + 1, ops.slice_update(tokens, [0, i], choose(logits)[:, None]), cache

        def goes_on(i, tokens, cache):
            return ~tf.reduce_all(tf.reduce_any(tokens % 4 == 1, 1))

        return tf.while_loop(goes_on, step, (start, tokens, cache), maximum_iterations=tokens.shape[1] - start)


def tokens_of(batch, length):
    return np.random.default_rng(0).integers(0, WORDS, (batch, length), np.int32)


@pytest.mark.parametrize("batch", [1, 3, 12])
@pytest.mark.parametrize(
    ("dtype", "quantize", "tolerance"),
    [
        ("float32", None, 1e-4),
        ("bfloat16", None, 0.25),
        ("float16", None, 0.03),
        ("float32", "int8", 0.05),
        ("float32", "int4", 1e-4),
    ],
)
def test_weights_of_each_type_give_tensorflows_logits_and_cache(dtype, quantize, tolerance, batch):
    model = Decoder(dtype, quantize)
    assert_all_compiled(compare(model.follow, tokens_of(batch, 4), model.cache(batch, 9), tolerance=tolerance))


@pytest.mark.parametrize("update", [by_slice, by_scatter])
def test_a_cache_of_open_sizes_gives_tensorflows_values(update):
    model = Decoder(update=update)
    signature = [
        tf.TensorSpec([None, None], tf.int32),
        tf.TensorSpec([None, DEPTH, 2, None, KEY_HEADS, WIDTH // HEADS]),
    ]
    calls = [(tokens_of(batch, 3), model.cache(batch, length)) for batch, length in [(1, 8), (2, 11), (3, 5), (1, 40)]]
    expected = [model.follow(*map(tf.constant, call)) for call in calls]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = tf.function(lambda *call: model.follow(*call), input_signature=signature, autograph=False)
        assert_same([function(*call) for call in calls], expected, 1e-4)
    assert_all_compiled(grown)


@pytest.mark.parametrize("update", [by_slice, by_scatter])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 0, 2), (2, 1, 0), (0, 2), (1, 2)])
def test_slices_that_are_stacked_in_any_order_keep_that_order(update, order):
    def fn(cache, row, at):
        pieces = [cache[:, k] if k == 1 else update(cache[:, k], at + k, row * (k + 1)) for k in order]
        return tf.stack(pieces, 1), tf.concat(pieces, 0), pieces[0] + 1, cache

    assert_all_compiled(compare(fn, normal(2, 3, 9, 2, 4), normal(2, 1, 2, 4), np.int32(4), tolerance=0))


@pytest.mark.parametrize("has_host_call", [False, True])
def test_a_step_writes_one_row_of_the_cache(has_host_call):
    def fn(cache, steps):
        def step(i, cache):
            rows = [ops.slice_update(cache[k], [i, 0], cache[k, i - 1][None] + k) for k in range(4)]
            last = tf.reduce_sum([row[i, 0] for row in rows])
            if has_host_call:
                last = tf.math.special.bessel_j0(last)
            return i + 1 + tf.cast(last < -1, tf.int32), tf.stack(rows)

        return tf.while_loop(lambda i, _: i <= steps, step, (1, cache))[1]

    assert_all_compiled(compare(fn, np.zeros((4, 8, 16), np.float32), np.int32(5), tolerance=0))
    cache = tf.zeros([4, 1 << 14, 256])
    with counting(**COMPILE_EVERYTHING) as grown:
        start = time.process_time()
        result = fresh(fn, np.asarray(cache), np.int32(0))(cache, 16_000)
    assert_all_compiled(grown)
    assert result[3, 16_000, 7] == 3 * 16_000
    assert time.process_time() - start < 30  # A copy in each step would move a terabyte.


def top_k(seeds):
    def choose(logits):
        best, places = ops.top_k(logits, 5, sorted=False)
        return ops.take_along_axis(places, keras.random.categorical(best, 1, "int32", seeds), -1)[:, 0]

    return choose


def top_p(seeds):
    def choose(logits):
        best, places = ops.top_k(tf.nn.softmax(logits), WORDS)
        kept = tf.where(tf.cumsum(best, -1, exclusive=True) <= 0.5, best, 0.0)
        return ops.take_along_axis(places, keras.random.categorical(tf.math.log(kept), 1, "int32", seeds), -1)[:, 0]

    return choose


@pytest.mark.parametrize("sampler", [lambda _: lambda logits: tf.argmax(-logits, -1, tf.int32), top_k, top_p])
def test_a_sampling_loop_with_an_early_stop_is_one_cluster_for_prompts_of_any_length(sampler):
    model = Decoder()
    tokens, cache = tokens_of(2, 40) // 4 * 4, model.cache(2, 40)

    def texts():
        choose = sampler(keras.random.SeedGenerator(3))
        function = fresh(lambda *call: model.generate(*call, choose), tokens, cache, np.int32(0))
        first = function(tokens, cache, 1)
        compiles = xlalite.stats().compiles
        results = [first, function(tokens, cache, 7), function(tokens, cache, 39)]
        assert xlalite.stats().compiles == compiles
        return results

    expected = texts()
    assert any(end < 40 for end, _, _ in expected)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(texts(), expected, 1e-4)
    assert_all_compiled(grown)
    assert (grown.clusters, grown.compiled_runs) == (1, 3)


def test_a_bounded_loop_still_sees_a_flag_beside_its_model():
    weights, stop = tf.Variable(normal(8, 8)), tf.Variable(False)

    def fn(x):
        def goes_on(x):
            return (tf.argmax(x[0]) < 9) & ~stop

        return tf.while_loop(goes_on, lambda x: [tf.tanh(x @ weights)], [x], maximum_iterations=3)

    assert compare(fn, normal(1, 8)).ops_left > 0


def test_a_large_model_in_a_loop_gets_no_second_copy_of_its_weights():
    weights = [tf.Variable(normal(1500, 1500, seed=k) / 40) for k in range(4)]

    def model(x):
        for w in weights:
            x = tf.tanh(x @ w)
        return x

    def fn(prompt):
        return tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, model(x)), (0, model(prompt)[-1:]))[1]

    prompt = normal(40, 1500)
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(fn, prompt)
        results = [function(prompt) for _ in range(5)]
    assert_same(results[-1], fn(prompt), 1e-4)
    assert_all_compiled(grown)
    assert grown.kept_bytes <= 0


def test_a_changed_weight_is_streamed_with_its_new_values():
    model = Decoder(quantize="int4")
    tokens, cache = tokens_of(1, 3), model.cache(1, 5)
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(model.follow, tokens, cache)
        for _ in range(4):
            function(tokens, cache)
        for variable in model.blocks[0][0].variables:
            variable.assign(np.roll(variable.numpy(), 1, -1))
        actual = function(tokens, cache)
    assert_same(actual, fresh(model.follow, tokens, cache)(tokens, cache), 1e-4)
    assert_all_compiled(grown)


@pytest.mark.parametrize("rows", [1, 4, 20])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_an_infinite_weight_reaches_only_its_column(rows, is_transposed):
    w = normal(203, 331)
    w[-1, 5], w[0, -1], w[100, 64] = np.inf, np.nan, -np.inf
    stored = w.T.copy() if is_transposed else w
    assert_all_compiled(
        compare(lambda x, w: tf.matmul(x, w, transpose_b=is_transposed), normal(rows, 203), stored, tolerance=1e-4)
    )


@pytest.mark.parametrize("rows", [1, 5, 33])
@pytest.mark.parametrize("value", [-128, 127])
def test_products_of_extreme_bytes_do_not_saturate(rows, value):
    x, w = np.full((rows, 515), -128, np.int8), np.full((515, 130), value, np.int8)
    assert_all_compiled(compare(lambda x, w: tf.matmul(x, w, output_type=tf.int32), x, w, tolerance=0))
