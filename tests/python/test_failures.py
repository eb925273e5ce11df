"""When an op fails, the call has the effects and the message that it has in TensorFlow."""

import concurrent.futures
import contextlib
import re

import keras
import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting, normal

import tensorflow as tf

TABLE = normal(10, 512)
GOOD, BAD = tf.fill([2, 512], 2.0), tf.fill([2, 512], 50.0)


def ids_of(x):
    return tf.cast(tf.reduce_sum(tf.tanh(x) * x, 1) / 512, tf.int32)


def printing(folder):
    folder.mkdir()
    (log := folder / "log").touch()
    return lambda ids: tf.print(ids, output_stream=f"file://{log}"), log.read_text


def writing(folder):
    return lambda ids: tf.io.write_file(f"{folder}/file", tf.as_string(ids[0])), (folder / "file").read_text


def inserting(_):
    table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, -1)
    return lambda ids: table.insert(ids, ids), lambda: sorted(table.export()[0].numpy())


def calling(_):
    seen = []
    return lambda ids: tf.py_function(lambda ids: seen.append(int(ids[0])), [ids], []), lambda: seen


def summarising(folder):
    writer = tf.summary.create_file_writer(str(folder))

    def write(ids):
        with writer.as_default():
            tf.summary.write("id", ids[0], step=0)

    return write, lambda: (writer.flush(), len(list(tf.data.TFRecordDataset(list(map(str, folder.iterdir()))))))[1]


def adding(_):
    total = tf.Variable([0, 0])
    return total.assign_add, lambda: total.numpy().tolist()


def assigning_text(_):
    text = tf.Variable("")
    return lambda ids: text.assign(text + tf.as_string(ids[0])), text.numpy


def look_up(x, ids):
    return tf.nn.softmax(tf.gather(TABLE, ids) * x)


def look_up_in_a_loop(x, ids):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, look_up(y, ids)), (0, x))[1]


def look_up_behind_a_host_call(x, ids):
    return tf.math.special.bessel_j0(look_up(x, ids)) * 2


def effects_of(make_effect, failing, wrap, folder):
    """The effect comes once before the op that fails, and once with its result."""
    effect, witness = make_effect(folder)

    @wrap
    def fn(x):
        ids = ids_of(x)
        effect(ids)
        y = failing(x, ids)
        effect(ids + tf.cast(y[0, 0], tf.int32) + 100)
        return y * 2

    for x in BAD, GOOD, GOOD, BAD, GOOD, BAD:
        if x is GOOD:
            fn(x)
        else:
            with pytest.raises(tf.errors.InvalidArgumentError, match="indices"):
                fn(x)
        xlalite.wait_for_compiles()
    return witness()


def assert_same_effects(make_effect, failing, wrap, folder):
    expected = effects_of(make_effect, failing, tf.function, folder / "plain")
    with counting() as grown:
        assert effects_of(make_effect, failing, wrap, folder / "ours") == expected
    assert grown.compiled_runs > 0


@pytest.mark.parametrize("effect", [writing, inserting, calling, summarising, assigning_text])
def test_an_effect_before_a_bad_index_happens(effect, tmp_path):
    assert_same_effects(effect, look_up, tf.function, tmp_path)


@pytest.mark.parametrize("wrap", [tf.function, xlalite.function])
@pytest.mark.parametrize("failing", [look_up, look_up_in_a_loop, look_up_behind_a_host_call])
@pytest.mark.parametrize("effect", [printing, adding])
def test_a_print_or_a_write_happens_however_the_cluster_runs(effect, failing, wrap, tmp_path):
    assert_same_effects(effect, failing, wrap, tmp_path)


@pytest.mark.parametrize("wrap", [tf.function, xlalite.function])
def test_a_print_before_a_bad_shape_happens(wrap, tmp_path):
    effect, witness = printing(tmp_path / "log")

    def fn(x):
        y = tf.tanh(x) * x
        effect(tf.shape(y)[1] + tf.cast(y[0, 0], tf.int32))
        return tf.nn.softmax(y @ TABLE)

    with counting(**COMPILE_EVERYTHING) as grown:
        function = wrap(fn, input_signature=[tf.TensorSpec([None, None])])
        function(tf.zeros([2, 10]))
        with pytest.raises(tf.errors.InvalidArgumentError):
            function(tf.zeros([2, 7]))
    assert witness().split() == ["10", "7"]
    assert grown.compiled_runs > 0


@pytest.mark.parametrize("host_calls", [True, False])
def test_a_counter_counts_a_call_with_a_bad_shape(host_calls):
    count = tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([None, None])])
    def fn(x):
        return tf.math.special.bessel_j0(tf.tanh(x @ TABLE)) * count.assign_add(1.0)

    with counting(**COMPILE_EVERYTHING, host_calls=host_calls) as grown:
        fn(tf.zeros([2, 10]))
        with pytest.raises(tf.errors.InvalidArgumentError):
            fn(tf.zeros([2, 7]))
    assert (float(count), grown.compiled_runs > 0) == (2, True)


def test_a_print_parts_no_ops_that_cannot_fail(tmp_path):
    effect, witness = printing(tmp_path / "log")
    with counting(**COMPILE_EVERYTHING) as grown:
        tf.function(lambda x: (effect(ids := ids_of(x)), tf.nn.softmax(x * tf.cast(ids[:, None], tf.float32)))[1])(GOOD)
    assert (witness(), grown.clusters, grown.compiled_runs) == ("[1 1]\n", 1, 1)


def test_a_step_that_finds_no_more_data_changes_what_it_changes_in_tensorflow():
    def run():
        keras.utils.set_random_seed(1)
        layers = [keras.layers.Dense(16, "tanh"), keras.layers.Dropout(0.5), keras.layers.Dense(3)]
        model = keras.Sequential([keras.Input([8]), *layers])
        model.compile(keras.optimizers.AdamW(weight_decay=1.0), "mse", jit_compile=False)
        batches = tf.data.Dataset.from_tensors((normal(4, 8), normal(4, 3))).repeat(3)
        model.optimizer.build(model.trainable_variables)
        step = tf.function(lambda iterator: model.train_step(next(iterator)))
        iterator = iter(batches)
        for _ in range(3):
            step(iterator)
        with pytest.raises(tf.errors.OutOfRangeError):
            step(iterator)
        return [variable.numpy() for variable in model.variables + model.optimizer.variables]

    expected = run()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(run(), expected, 1e-4)
    assert grown.compiled_runs >= 3


def message_of(function, *args):
    with pytest.raises(tf.errors.OpError) as caught:
        function(*args)
    return re.sub(r"_fn_\d+", "", caught.value.message)


def bad_label(x):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(ids_of(x) * 20, tf.tanh(x) * 2)


def bad_text(x):
    return tf.strings.to_number(tf.as_string(ids_of(x) ** 2) + "0000000", tf.int32) * 2


def in_a_loop(failing):
    return lambda x: tf.while_loop(
        lambda i, _: i < 2, lambda i, y: (i + 1, y + tf.cast(failing(x + y * 1e-20)[0], tf.float32)), (0, 0.0)
    )[1]


def in_a_branch(failing):
    return lambda x: tf.cond(x[0, 0] > 0, lambda: failing(x), lambda: x[:, 0])


@pytest.mark.parametrize(
    "failing",
    [
        bad_label,
        bad_text,
        tf.function(bad_label),
        in_a_loop(bad_label),
        in_a_loop(bad_text),
        in_a_branch(bad_label),
        in_a_loop(in_a_branch(bad_label)),
    ],
)
def test_an_error_has_tensorflows_words_and_source_lines(failing):
    def fn(x):
        return failing(x) + 1

    messages = []
    for mode in contextlib.nullcontext(), counting(**COMPILE_EVERYTHING):
        with mode as grown:
            function = tf.function(fn)
            function(GOOD)
            messages.append(message_of(function, BAD))
    assert messages[1] == messages[0]
    assert grown.compiled_runs == 1


def test_calls_that_fail_at_the_same_time_name_their_own_ops():
    with tf.Graph().as_default(), counting(**COMPILE_EVERYTHING) as grown, tf.compat.v1.Session() as session:
        places = tf.compat.v1.placeholder(tf.int32, [2])
        total = tf.gather(TABLE, places[0], name="first") * tf.gather(TABLE, places[1], name="second")
        session.run(total, {places: [0, 0]})

        def last_lines(bad):
            return {message_of_run(bad).split("\n\t ", 1)[1] for _ in range(200)}

        def message_of_run(bad):
            with pytest.raises(tf.errors.InvalidArgumentError) as caught:
                session.run(total, {places: np.int32(bad)})
            return str(caught.value.__context__)

        with concurrent.futures.ThreadPoolExecutor(2) as threads:
            lines = list(threads.map(last_lines, [[99, 0], [0, 99]]))
    assert lines == [{"[[{{node first}}]]"}, {"[[{{node second}}]]"}]
    assert (grown.clusters, grown.compiled_runs) == (1, 1)
