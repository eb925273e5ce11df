"""TensorFlow's own kernels inside clusters, and sizes that come from data."""

import threading

import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, compare, counting, fresh, normal, run_script
from tensorflow.core.protobuf import saved_model_pb2

import tensorflow as tf

X = normal(5, 8)


def repeat(count, body, *state):
    def step(i, *values):
        return i + 1, *body(i, *values)

    return tf.while_loop(lambda i, *_: i < count, step, (0, *state), parallel_iterations=1)[1:]


def assert_one_cluster(grown):
    assert_all_compiled(grown)
    assert grown.clusters == 1


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))
    return lambda: [file.read_text() for file in tmp_path.glob("*_lower.txt")]


def digits(x):
    return tf.cast(tf.strings.length(tf.strings.as_string(tf.cast(x * 100, tf.int32)) + "!"), tf.float32)


@pytest.mark.parametrize(
    "host", [tf.math.special.bessel_j0, digits, lambda x: tf.linalg.svd(x, compute_uv=False)[:, None] * x[:, :1]]
)
@pytest.mark.parametrize("open_sizes", [False, True])
def test_a_loop_with_a_host_call_is_one_program(programs, host, open_sizes):
    def fn(x):
        return repeat(9, lambda i, y: [tf.sin(y) + 0.1 * host(y * 0.5)], x)[0]

    inputs = [normal(rows, 8) for rows in ([5, 7, 3] if open_sizes else [5])]
    expected = [fn(tf.constant(x)) for x in inputs]
    with counting(**COMPILE_EVERYTHING, clustering_debug=True) as grown:
        function = fresh(fn, X, open_sizes=open_sizes)
        assert_same([function(x) for x in inputs], expected, 1e-5)
    assert_one_cluster(grown)
    assert all("while " in program and "host " in program for program in programs())


@pytest.mark.parametrize("size", [8, 100_000])
def test_a_host_call_between_compiled_ops_ends_no_cluster(size):
    assert_one_cluster(compare(lambda x: tf.math.special.bessel_j0(y := tf.tanh(x) * 2) * y + 1, normal(size)))


def test_a_host_call_at_the_edge_stays_outside_and_a_flag_keeps_all_out():
    assert compare(lambda x: tf.math.special.bessel_j0(tf.exp(x) * 2), X, direct_calls=False).ops_left == 1
    assert compare(lambda x: tf.math.special.bessel_j0(tf.exp(x)) * 2, X, host_calls=False).clusters == 2


def test_a_host_call_raises_tensorflows_error_with_its_name():
    def fn(x):
        return repeat(
            4,
            lambda i, y: [tf.strings.to_number(tf.strings.as_string(y) + tf.where(i < 2, "", "x"), name="parse") * 2],
            x,
        )

    with (
        counting(**COMPILE_EVERYTHING) as grown,
        pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)could not.*while/parse"),
    ):
        fresh(fn, X)(X)
    assert grown.clusters == 1


def noisy(x, bad):
    """Where `bad` says so, a check fails after a draw. TensorFlow's kernel gives NaN then, and the loop goes on."""

    def step(i, y):
        y = y * 0.5 + tf.random.normal(tf.shape(y), seed=3) + tf.random.uniform([], seed=4)
        factor = tf.math.top_k(tf.sqrt(tf.where(i == bad, -1.0, 1.0) * (y[:1, :1] ** 2 + 1)))[0]
        return [tf.where(tf.math.is_nan(factor), y, -y) + tf.random.gamma([], 2.0, seed=5)]

    first = tf.random.normal(tf.shape(x * x), seed=6) + x
    return repeat(6, step, first)[0]


@pytest.mark.parametrize("flags", [COMPILE_EVERYTHING, {}, {"always_defer_compilation": True}])
def test_seeded_streams_are_tensorflows_whatever_runs_the_call(flags):
    calls = [(normal(rows, 8), np.int32(bad)) for rows, bad in [(5, -1), (5, 3), (2, 0), (5, -1), (9, 5), (5, 2)] * 2]

    def run():
        function = fresh(noisy, *calls[0], open_sizes=True)
        return [(function(*call), xlalite.wait_for_compiles())[0] for call in calls]

    expected = run()
    with counting(**flags) as grown:
        assert_same(run(), expected)
    assert (grown.fallback_runs > 0) == (
        flags != COMPILE_EVERYTHING
    )  # Otherwise the program for rare values repeats the call.
    assert (grown.compiled_runs > 0) == ("always_defer_compilation" not in flags)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
@pytest.mark.parametrize("draw", [tf.random.uniform, tf.random.normal])
def test_long_seeded_draws_have_tensorflows_bits(draw, dtype):
    def fn(x):
        return repeat(3, lambda i, y: [tf.maximum(y, draw(tf.shape(x), dtype=dtype, seed=-(2**40)))], x)[0]

    assert_one_cluster(compare(fn, np.full([3, 100_001], -9, dtype.as_numpy_dtype), tolerance=0))


def test_unseeded_numbers_are_compiled_and_differ(programs):
    def fn(x):
        def step(i, total, last):
            drawn = tf.random.normal(tf.shape(x))
            return total + drawn, tf.random.uniform(tf.shape(x))

        return repeat(16, step, x, x)

    zeros = np.zeros(20_000, np.float32)
    with counting(**COMPILE_EVERYTHING, clustering_debug=True) as grown:
        function = fresh(fn, zeros)
        (total, last), (other, _) = function(zeros), function(zeros)
    assert_one_cluster(grown)
    assert any("sqrt" in program and "host " in program for program in programs())
    np.testing.assert_allclose([np.mean(total), np.std(total), np.std(total - other)], [0, 4, 32**0.5], atol=0.2)
    np.testing.assert_allclose([np.min(last), np.mean(last), np.max(last)], [0, 0.5, 1], atol=0.02)


def test_prints_come_once_and_in_order_up_to_an_error(tmp_path):
    def fn(x, places):
        def step(i, y):
            tf.print("before", i, output_stream=f"file://{tmp_path}/log")
            y = y + tf.gather(x, places[i])
            tf.print("after", i, tf.cast(y[0] > 1e9, tf.int32), output_stream=f"file://{tmp_path}/log")
            return [y]

        return repeat(5, step, x[0])[0]

    with counting(**COMPILE_EVERYTHING) as grown, pytest.raises(tf.errors.InvalidArgumentError, match="indices"):
        fresh(fn, X, np.int32([0] * 5))(X, np.int32([0, 1, 2, 9, 0]))
    assert grown.clusters == 1
    whole = [line for i in range(3) for line in (f"before {i}", f"after {i} 0")]
    assert (tmp_path / "log").read_text().splitlines() in (whole, [*whole, "before 3"])


def test_a_table_is_read_and_written_in_a_loop(programs):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 1.0)

    def fn(x, words):
        table.remove(words)

        def step(i, y):
            table.insert(words[i % 2], table.lookup(words[0]) + y[0, 0])
            return [tf.tanh(y) * tf.ensure_shape(table.lookup(words[1]), [])]

        return repeat(7, step, x)[0], table.lookup(words)

    grown = compare(fn, X, np.array(["a", "b"], object), clustering_debug=True)
    assert (grown.clusters, grown.compiled_runs, grown.fallback_runs) == (1, 1, 0)
    assert any("commit while" in program and "host " in program for program in programs())


def test_an_assert_is_a_check_in_native_code(programs):
    def fn(x, limit):
        def step(i, y):
            tf.debugging.assert_less(i, limit, message="too many steps")
            return [tf.sin(y)]

        return repeat(6, step, x)[0]

    with counting(**COMPILE_EVERYTHING, clustering_debug=True) as grown:
        function = fresh(fn, X, np.int32(0))
        assert_same(function(X, 6), fn(X, 6), 1e-6)
        assert ["host " in program for program in programs()] == [False]
        with pytest.raises(tf.errors.InvalidArgumentError, match="too many steps"):
            function(X, 4)
    assert grown.compiled_runs == 1


def test_python_may_use_the_variables_that_its_loop_writes():
    counter = tf.Variable(0.0)

    def from_another_thread(y):
        thread = threading.Thread(target=counter.assign_add, args=[10.0])
        thread.start()
        thread.join(30)
        return y + counter

    def fn(x):
        counter.assign(0.0)

        def step(i, y):
            with tf.control_dependencies([counter.assign_add(1.0)]):
                y = tf.ensure_shape(tf.py_function(from_another_thread, [tf.sin(y)], tf.float32), y.shape)
            with tf.control_dependencies([y]):
                return [y * 0.01 + counter.assign_add(100.0)]

        return repeat(3, step, x)[0], counter + 0

    grown = compare(fn, X)
    assert (grown.clusters, grown.compiled_runs) == (1, 1)


def test_a_generator_keeps_its_stream_in_a_loop():
    generator = tf.random.Generator.from_seed(1)

    def fn(x):
        generator.reset_from_seed(7)
        return repeat(5, lambda i, y: [y * 0.5 + generator.uniform([8])], x)[0], generator.state + 0

    grown = compare(fn, X, tolerance=0)
    assert (grown.clusters, grown.fallback_runs) == (1, 0)


def test_a_loop_that_waits_for_a_queue_stays_with_tensorflow():
    queue = tf.queue.FIFOQueue(8, [tf.float32], shapes=[[]])

    def fn(x):
        return repeat(3, lambda i, y: [(queue.enqueue(y[0, 0]), tf.sin(y) * queue.dequeue())[1]], x)[0]

    assert compare(fn, X).compiled_runs >= 3


def test_a_loop_carries_strings_and_lists_of_them():
    def fn(x):
        def step(i, y, text, lines):
            word = tf.strings.as_string(tf.argmax(y[0]))
            return tf.roll(y * 0.5, 1, 1), text + word, lines.write(i, word)

        y, text, lines = repeat(5, step, x, tf.constant(""), tf.TensorArray(tf.string, 5))
        return y, text, lines.stack()

    grown = compare(fn, X)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


def partitioned(x):
    parts = tf.cast(x[:, 0] > 0, tf.int32)
    places = tf.dynamic_partition(tf.range(tf.shape(x)[0]), parts, 2)
    first, second = tf.dynamic_partition(x * 2, parts, 2)
    return tf.dynamic_stitch(places, [tf.sin(first), tf.exp(second)]) + 1


def lengths_of(x):
    return tf.reduce_sum(tf.cast(x > 0, tf.int32), 1)


SIZES_FROM_DATA = {
    "mask": lambda x: tf.exp(tf.boolean_mask(x * 2, x[:, 0] > 0)) - 1,
    "where": lambda x: tf.gather_nd(x, tf.where(x * x * x > 1)) * 2,
    "unique": lambda x: tf.unique(lengths_of(x)).y * 2,
    "partition": partitioned,
    "bincount": lambda x: tf.math.bincount(lengths_of(x)) * 2,
    "repeat": lambda x: tf.repeat(x * 2, lengths_of(x), 0) + 1,
    "ragged": lambda x: tf.sqrt(tf.cast(tf.ragged.range(lengths_of(x)).to_tensor(), tf.float32)),
}


@pytest.mark.parametrize("fn", SIZES_FROM_DATA.values(), ids=SIZES_FROM_DATA)
def test_sizes_from_data_stay_in_one_cluster_and_may_be_zero(fn):
    inputs = [normal(30, 8, seed=seed) for seed in range(5)] + [-np.abs(normal(30, 8)), np.abs(normal(30, 8))]
    expected = [fn(tf.constant(x)) for x in inputs]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(fn, inputs[0])
        assert_same([function(x) for x in inputs], expected, 1e-6)
    assert (grown.clusters, grown.compiled_runs, grown.fallback_runs) == (1, len(inputs), 0)
    assert grown.compiles <= 4


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_an_embedding_is_looked_up_and_trained(combiner):
    table = tf.Variable(normal(50, 8))

    def fn(items, lengths, start):
        table.assign(start)
        with tf.GradientTape() as tape:
            bags = tf.RaggedTensor.from_row_lengths(items, lengths).to_sparse()
            loss = tf.reduce_sum(tf.nn.safe_embedding_lookup_sparse(table, bags, combiner=combiner) ** 2)
        table.scatter_sub(tape.gradient(loss, table))
        return loss, table + 0

    grown = compare(fn, np.int64([3, 9, 3, -1, 49, 0, 3]), np.int64([2, 0, 4, 1]), normal(50, 8))
    assert (grown.compiled_runs > 0, grown.fallback_runs) == (True, 0)


def test_functions_that_ask_for_xla_are_taken_only_with_the_flag(tmp_path):
    printed = run_script(f"""
        import keras, numpy as np, tensorflow as tf, xlalite
        from support import COMPILE_EVERYTHING, assert_same, counting, normal

        def fn(x):
            return tf.tanh(x * x + x) * tf.random.uniform([4], seed=1)

        def runs(call, **flags):
            with counting(**COMPILE_EVERYTHING, **flags) as grown:
                results.append(call())
            return grown.compiled_runs

        x, results = tf.constant(normal(4)), []
        saved = tf.Module()
        saved.fn = tf.function(lambda x: tf.tanh(x * x), jit_compile=True, input_signature=[tf.TensorSpec([4])])
        tf.saved_model.save(saved, "{tmp_path}")
        print([runs(lambda: tf.function(fn, jit_compile=True)(x), replace_xla=is_on) for is_on in (True, False)])
        assert_same(results[0], tf.function(fn)(x), 1e-6)
        print(runs(lambda: tf.saved_model.load("{tmp_path}").fn(x), replace_xla=True))
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(3, "tanh")])
        model.compile("adam", "mse", jit_compile=True)
        print(runs(lambda: model.fit(normal(8, 4), normal(8, 3), verbose=0), replace_xla=True) > 0)
        xlalite.enable()
        print("XLA took 1 function" in repr(xlalite.explain(tf.function(fn, jit_compile=True), x)))
    """)
    assert printed.split("\n") == ["[1, 0]", "1", "True", "True", ""]


def test_clusters_that_differ_only_in_a_kernels_attribute_are_not_confused():
    def bucketed(boundaries):
        def fn(x):
            return tf.cast(tf.raw_ops.Bucketize(input=x * 2, boundaries=boundaries), tf.float32) + x

        return fn

    for boundaries in ([0.0], [-1.0, 1.0]):
        assert_one_cluster(compare(bucketed(boundaries), X))


def test_a_constant_that_waits_for_an_assertion_cuts_no_cluster():
    images = np.abs(normal(2, 16, 16, 1)) % 1
    assert_one_cluster(compare(lambda x: (tf.image.ssim(x * x, x, 1.0), tf.image.psnr(x * x, x, 1.0)), images))


def test_an_op_of_xlas_own_is_a_host_call():
    from tensorflow.compiler.tf2xla.python import xla

    def fn(x):
        return repeat(3, lambda i, y: [xla.dynamic_update_slice(y, tf.sin(y[:1]), tf.stack([i + 1, 0]))], x)[0]

    assert_one_cluster(compare(fn, X))


def test_a_session_runs_an_assertion_that_its_fetch_waits_for():
    with tf.Graph().as_default(), counting(**COMPILE_EVERYTHING), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None, 2])
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_sum(x) % 8 < 7, ["x is", x])]):
            y = tf.identity(x)
        y = tf.maximum(tf.minimum(y, 8.0), -8.0)
        assert session.run(y, {x: [[1, 3]]}).tolist() == [[1, 3]]
        with pytest.raises(tf.errors.InvalidArgumentError, match="x is"):
            session.run(y, {x: [[3.5, 4]]})


@pytest.mark.parametrize("selects", [True, False])
def test_a_loop_calls_the_implementation_that_grappler_would_choose(selects):
    def fn(x):
        group = {"api_implements": f"group_{tf.compat.v1.get_default_graph().name}_{id(x)}"}
        anywhere = tf.function(lambda y: tf.sin(y) + 1, experimental_attributes=group)
        on_cpu = tf.function(lambda y: tf.sin(y) + 2, experimental_attributes=group | {"api_preferred_device": "CPU"})

        def step(i, y):
            on_cpu.get_concrete_function(y).add_to_graph()
            return [anywhere(y) * 0.5]

        return repeat(4, step, x)[0]

    tf.config.optimizer.set_experimental_options({"implementation_selector": selects})
    try:
        grown = compare(fn, X)
    finally:
        tf.config.optimizer.set_experimental_options({"implementation_selector": True})
    assert (grown.clusters == grown.compiled_runs == 1) == selects


def test_small_products_of_integers_and_of_complex_numbers_keep_no_loop_out():
    def fn(x):
        counts, z = tf.cast(x[:, :5] > 0, tf.int32), tf.complex(x[:, :5], x[:, 3:]) * 0.2
        return repeat(4, lambda i, a, b: [a @ counts % 7, b @ z], counts, z)

    assert_one_cluster(compare(fn, X, auto_jit=1))


def test_a_model_that_is_saved_while_xla_is_replaced_still_asks_for_it(tmp_path):
    def asks_for_xla(folder):
        saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        functions = saved.meta_graphs[0].graph_def.library.function
        return sum(function.attr["_XlaMustCompile"].b for function in functions)

    def save(model, name):
        tf.saved_model.save(model, tmp_path / name, signatures=model.fn.get_concrete_function())

    def used_model():
        model = tf.Module()
        model.fn = tf.function(lambda x: tf.tanh(x * x), jit_compile=True, input_signature=[tf.TensorSpec([4])])
        model.fn(normal(4))
        return model

    save(used_model(), "plain")
    with counting(**COMPILE_EVERYTHING, replace_xla=True) as grown:
        model, later = used_model(), used_model()
        save(model, "meanwhile")
        model.fn(normal(4))
    save(later, "later")
    assert grown.compiled_runs == 3
    assert (
        asks_for_xla(tmp_path / "meanwhile") == asks_for_xla(tmp_path / "later") == asks_for_xla(tmp_path / "plain") > 0
    )
