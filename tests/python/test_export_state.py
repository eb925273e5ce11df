"""An export keeps the variables that it writes and the counters of its random ops, and its host can reach them."""

import concurrent.futures
import re
import subprocess
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting, normal

import tensorflow as tf

Spec = tf.TensorSpec
pytestmark = pytest.mark.filterwarnings("error:xlalite.export")


def loaded(fn, folder, *specs):
    xlalite.export(fn, folder, specs)
    return xlalite.load(folder)


def assert_calls_agree(fn, folder, specs, calls, tolerance=1e-5):
    """TensorFlow's calls come after the export, and so start from the same variables."""
    model, original = loaded(fn, folder, *specs), tf.function(fn, input_signature=specs)
    for number, call in enumerate(calls):
        assert_same(model(*call), original(*call), tolerance, f"call {number}")
    return model


def test_each_call_draws_what_tensorflows_call_draws(tmp_path):
    def draw(x):
        shape, random = tf.shape(x), tf.random
        floats = (tf.float32, tf.float64, tf.float16)
        results = {f"uniform {t.name}": random.uniform(shape, dtype=t, seed=1) for t in floats}
        results |= {f"normal {t.name}": random.normal(shape, dtype=t, seed=2) for t in floats}
        results |= {f"truncated {t.name}": random.truncated_normal(shape, dtype=t, seed=3) for t in floats}
        results |= {f"whole {t.name}": random.uniform(shape, -3, 1000, t, seed=4) for t in (tf.int32, tf.int64)}
        return results | {
            "category": random.categorical(x, 5, seed=5),
            "dropout": tf.nn.dropout(x, 0.5, seed=6),
            "shuffled": random.shuffle(x, seed=7),
        }

    calls = [[normal(rows, 7)] for rows in (3, 3, 1, 0, 6, 2)]
    calls[1][0][:, 2:5] = [-np.inf, np.nan, np.inf]
    calls[4][0][1] = -np.inf
    assert_calls_agree(draw, tmp_path, [Spec([None, 7])], calls)


def test_a_draw_from_no_class_is_an_error(tmp_path):
    model = assert_calls_agree(
        lambda x: tf.random.categorical(x, 2, seed=1, name="pick"), tmp_path, [Spec([1, None])], [[normal(1, 5000)]]
    )
    with pytest.raises(ValueError, match="pick/Multinomial"):
        model(normal(1, 0))


def test_stateless_ops_that_loop_over_their_numbers(tmp_path):
    def draw(x, seed):
        return {
            "category": tf.random.stateless_categorical(x, 9, seed, tf.int32),
            "first form": tf.raw_ops.StatelessTruncatedNormal(shape=[11], seed=seed),
            "shuffled": tf.random.experimental.stateless_shuffle(x, seed),
            "truncated": tf.random.stateless_truncated_normal([300, 300], seed),
        }

    assert_calls_agree(draw, tmp_path, [Spec([5, 4]), Spec([2], tf.int32)], [[normal(5, 4), [s, 7]] for s in (1, 2)])


def test_a_stream_moves_on_only_where_its_op_runs(tmp_path):
    def walk(count):
        total = tf.random.uniform([3], seed=1)
        for step in tf.range(count):
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            if step % 3 == 0:
                total += tf.random.truncated_normal([3], seed=2)
            else:
                total = total / 2 + tf.random.normal([3], seed=3)
            total += tf.cast(tf.random.categorical(total[None], 1, seed=4)[0], tf.float32)
        return total

    model = assert_calls_agree(walk, tmp_path, [Spec([], tf.int32)], [[4], [0], [1], [7]])
    assert list(model.state.values()) == [xlalite._exports.load.Spec(np.dtype(np.int64), (3,))] * 4


def test_generators_go_on_from_where_they_were(tmp_path):
    # The low half of its counter wraps in the second call.
    generator = tf.random.Generator.from_state([-20000, 5, 6], "philox")
    seeds, dropout = keras.random.SeedGenerator(3), keras.layers.Dropout(0.5, seed=4)

    def draw(x, count):
        for _ in tf.range(count):
            x += generator.normal([2, 4]) + keras.random.uniform([4], seed=seeds)
        return {
            "category": keras.random.categorical(x, 2, seed=seeds),
            "dropout": dropout(x, training=True),
            "truncated": generator.truncated_normal([5]),
            "whole": generator.uniform([3], 0, 100, tf.int32),
        }

    calls = [[normal(2, 4), count] for count in (3, 9, 0)]
    model = assert_calls_agree(draw, tmp_path, [Spec([2, 4]), Spec([], tf.int32)], calls)
    assert_same(model.get_state()["StateVar"], generator.state.numpy())


def test_an_op_with_no_seed_differs_in_each_model_until_their_states_are_equal(tmp_path):
    first = loaded(lambda x: x + tf.random.uniform([4], name="noise"), tmp_path, Spec([]))
    second = xlalite.load(tmp_path)
    assert list(first.state) == ["noise/RandomUniform"]
    draws = [first(0), first(0), second(0)]
    first.reset_state()
    assert len({tuple(numbers) for numbers in (*draws, first(0))}) == 4
    second.set_state(first.get_state())
    assert_same(second(0), first(0))


def test_a_training_step_trains_as_in_tensorflow(tmp_path):
    layers = [keras.layers.Dense(8, "relu", name="hidden"), keras.layers.Dropout(0.2, seed=1), keras.layers.Dense(1)]
    network, optimizer = keras.Sequential([keras.Input([4]), *layers], name="net"), keras.optimizers.Adam(0.01)
    optimizer.build(network.trainable_variables)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(network(x, training=True) - y))
        optimizer.apply(tape.gradient(loss, network.trainable_variables), network.trainable_variables)
        return loss

    calls = [[normal(6, 4), normal(6, 1)] for _ in range(4)]
    model = assert_calls_agree(step, tmp_path, [Spec([6, 4]), Spec([6, 1])], calls, 1e-4)
    assert_same(model.get_state()["net/hidden/kernel"], layers[0].kernel.numpy(), 1e-4)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """Adds to a row of `totals`, and keeps its input."""
    folder, totals = tmp_path_factory.mktemp("counter"), tf.Variable([1.0, 2.0, 3.0], name="totals")
    last, calls, scale = tf.Variable(0.0, name="note"), tf.Variable(0, name="note"), tf.Variable(1.0, name="scale")

    def add(row, amount):
        calls.assign_add(1)
        last.assign(amount)
        return tf.identity(totals.scatter_nd_add([[row]], [amount * scale]))

    xlalite.export(add, folder, [Spec([], tf.int32), Spec([])])
    return folder


@pytest.mark.parametrize("map_weights", [False, True])
def test_the_state_can_be_read_set_and_reset(counter, map_weights):
    model, amount = xlalite.load(counter, map_weights=map_weights), np.array(5, np.float32)
    start = {"note": np.int32(0), "note_1": np.float32(0), "totals": np.float32([1, 2, 3])}
    assert list(model.state) == list(start)
    model(1, amount)
    amount[...] = 9
    assert_same(model.get_state(), {"note": np.int32(1), "note_1": np.float32(5), "totals": np.float32([1, 7, 3])})
    model.set_state({"totals": [0, 0, 1]})
    assert_same(model(2, 1), np.float32([0, 0, 2]))
    assert model.get_state()["note"] == 2
    model.reset_state()
    assert_same(model.get_state(), start)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda model: model(3, 1), "index is out of range"),
        (lambda model: model.set_state({"note": 4, "totals": [1]}), r"variable totals has the shape \[1\]"),
        (lambda model: model.set_state({"note": 0.5}), "variable 'note' is of type int32"),
        (lambda model: model.set_state({"note": 4, "scale": 2}), "no variable 'scale'"),
    ],
)
def test_an_error_leaves_the_state_as_it_was(counter, act, cause):
    model = xlalite.load(counter)
    model(0, 1)
    before = model.get_state()
    with pytest.raises(ValueError, match=cause):
        act(model)
    assert_same(model.get_state(), before)


def test_the_state_that_a_thread_reads_is_that_between_two_calls(counter):
    model = xlalite.load(counter)

    def call_and_read(number):
        model(number % 3, 1)
        state = model.get_state()
        return state["totals"].sum() - state["note"]

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert set(threads.map(call_and_read, range(600))) == {6}
    assert_same(model.get_state()["totals"], np.float32([201, 202, 203]))


def test_a_sparse_update_takes_less_time_than_a_copy_of_its_table(tmp_path):
    table, words = tf.Variable(tf.zeros([1 << 17, 64]), name="table"), keras.layers.Hashing(1 << 17)

    def step(keys):
        rows = words(keys)
        before = tf.gather(table, rows)
        table.scatter_add(tf.IndexedSlices(tf.random.uniform([2, 64], 1, 2, seed=1), rows))
        return {"before": before, "after": tf.gather(table, rows)}

    def least_seconds(work):
        def seconds():
            start = time.perf_counter()
            work()
            return time.perf_counter() - start

        return min(seconds() for _ in range(10))

    model = assert_calls_agree(step, tmp_path, [Spec([2], tf.string)], [[["a", "b"]], [["b", "c"]]])
    source, target = np.ones(table.shape, np.float32), np.ones(table.shape, np.float32)
    assert least_seconds(lambda: model(["a", "d"])) < least_seconds(lambda: np.copyto(target, source)) / 4


def test_a_step_of_generation_writes_to_its_cache_and_samples(tmp_path):
    cache, length, words = tf.Variable(tf.zeros([512, 64])), tf.Variable(0), normal(300, 64)

    def step(token):
        cache.scatter_nd_update([[length.assign_add(1)]], tf.gather(words, [token]))
        return tf.random.categorical(tf.reduce_max(cache, 0)[None] @ words.T / 20, 1, seed=1)

    assert_calls_agree(step, tmp_path, [Spec([], tf.int32)], [[token] for token in range(8)])


def test_a_c_program_reaches_the_state_and_passes_strings(counter, tmp_path):
    table = keras.layers.StringLookup(vocabulary=["cat", "dog"], invert=True)
    specs = [Spec([None], tf.string), Spec([None], tf.int64)]
    xlalite.export(lambda word, label: tf.where(label < 0, word, table(label)), tmp_path, specs, name="names")
    # The part that all headers share is as it was in the first release.
    shared = re.search(r"#ifndef XLALITE_INTERFACE_VERSION.*?#endif", (counter / "model.h").read_text(), re.DOTALL)[0]
    assert "XLALITE_STRING" not in shared
    (tmp_path / "earlier.h").write_text(f"#include <stdint.h>\n{shared}\n")
    source, options = Path(__file__).with_name("state_host.c"), ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    libraries = ["-I.", f"-I{counter}", counter / "libmodel.so", "libnames.so", f"-Wl,-rpath,.:{counter}"]
    subprocess.run(["cc", "-include", "earlier.h", source, *options, *libraries], cwd=tmp_path, check=True)
    scrambling_what_is_freed = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}
    printed = subprocess.check_output(
        ["./a.out", counter / "model.weights"], cwd=tmp_path, env=scrambling_what_is_freed
    )
    assert printed.split(b"\n") == [
        b"note note_1 totals ",
        b"saved 12, later 22, restored 22, partly set 3, reset 12",
        b"the state has 3 variables, and not 2",
        b"the model is null",
        b"string 0 of the input word has a negative size, or its data is null",
        b"a\0b dog ",
    ]


def test_a_library_with_no_functions_for_the_state_still_loads(counter, tmp_path):
    (tmp_path / "model.weights").write_bytes((counter / "model.weights").read_bytes())
    library = re.sub(
        rb"(model_[a-z]+)_state\0", lambda found: found[1] + b"_other\0", (counter / "libmodel.so").read_bytes()
    )
    (tmp_path / "libmodel.so").write_bytes(library)
    model = xlalite.load(tmp_path)
    assert_same(model(0, 1), np.float32([2, 2, 3]))
    with pytest.raises(ValueError, match="export the model again"):
        model.get_state()


@pytest.mark.parametrize("iterations", [None, 3])
def test_a_pooled_lookup_in_an_inner_function_sees_an_earlier_write(iterations, tmp_path):
    start, keys = np.float32([[1], [10], [100]]), np.int64([0, 0, 1])
    table = tf.Variable(start)

    @tf.function
    def doubled(keys):
        table.assign(table * 2)
        bags = tf.SparseTensor(tf.stack([keys * 0, keys], 1), keys, [1, 3])
        return tf.reduce_sum(tf.nn.embedding_lookup_sparse(table, bags, None, combiner="sum"))

    def fn(keys):
        if iterations is None:
            return doubled(keys)
        return tf.while_loop(lambda i, _: i < iterations, lambda i, _: (i + 1, doubled(keys)), (0, 0.0))[1]

    signature, expected = [tf.TensorSpec([None], tf.int64)], 12 * 2 ** (iterations or 1)
    xlalite.export(fn, tmp_path, signature)
    assert xlalite.load(tmp_path)(keys) == expected
    with counting(**COMPILE_EVERYTHING) as grown:
        assert tf.function(fn, input_signature=signature)(keys) == expected
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)
