"""Memory that a cluster shares with its caller: refilled arrays, weights that are kept, slices of results, lists."""

import ctypes
import functools
import types

import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting, fresh, normal, run_script
from tensorflow.python import pywrap_tfe
from xlalite._core import dlpack, plugin

import tensorflow as tf

v1 = tf.compat.v1
SIZE = 128
X = normal(32, SIZE)


def aligned_array(*shape):
    """TensorFlow does not copy it."""
    raw = np.zeros(np.prod(shape) + 16, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)


def lent(array):
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def matrix(seed):
    return normal(SIZE, SIZE, seed=seed) / 16


def layer(y, weight):
    return tf.tanh(tf.matmul(y, weight)) * 0.5 + 0.1


def recurrence(weight, y=X):
    return tf.while_loop(lambda i, _: i < 5, lambda i, y: (i + 1, layer(y, weight)), (0, y))[1]


def test_a_loop_reads_an_array_that_is_refilled_between_calls():
    array = aligned_array(SIZE, SIZE)
    expected = [recurrence(matrix(seed)) for seed in range(4)]
    with counting(**COMPILE_EVERYTHING) as grown, tf.Graph().as_default(), v1.Session() as session:
        place = v1.placeholder(tf.float32, array.shape)
        result = recurrence(place)
        for seed in range(4):
            array[:] = matrix(seed)
            assert_same(session.run(result, {place: array}), expected[seed], 1e-5)
    assert (grown.compiled_runs, grown.kept_bytes) == (4, 0)


def test_a_loop_reads_a_reference_variable_that_changes_in_place():
    expected = [recurrence(matrix(0) * (1 + seed)) for seed in range(4)]
    with counting(**COMPILE_EVERYTHING) as grown, tf.Graph().as_default(), v1.Session() as session:
        weight = v1.Variable(matrix(0), use_resource=False)
        result, update = recurrence(weight), v1.assign_add(weight, matrix(0)).op
        session.run(weight.initializer)
        for wanted in expected:
            assert_same(session.run(result), wanted, 1e-5)
            session.run(update)
    assert grown.compiled_runs == 4


def test_a_loop_packs_its_input_for_one_call_and_its_variable_for_all():
    weight = tf.Variable(tf.constant(matrix(1)) * 1)

    def both(given):
        return tf.while_loop(lambda i, _: i < 9, lambda i, y: (i + 1, layer(layer(y, given), weight)), (0, X))[1]

    expected = [both(matrix(seed)) for seed in range(3)]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(both, matrix(0))
        assert_same([function(matrix(seed)) for seed in range(3)], expected, 1e-5)
    assert (grown.compiled_runs, grown.kept_bytes) == (3, 4 * SIZE * SIZE)


@pytest.mark.parametrize("rows", [slice(None), slice(SIZE)], ids=["whole", "slice"])
@pytest.mark.parametrize("assigns_again", [True, False])
def test_a_variable_that_has_adopted_an_array_changes_with_it(assigns_again, rows):
    array = aligned_array(SIZE if rows.stop is None else 2 * SIZE, SIZE)
    weight = tf.Variable(lent(array)[rows])
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(lambda y: layer(y, weight), X)
        for seed in range(2):
            array[rows] = matrix(seed)
            if assigns_again:
                weight.assign(lent(array)[rows])
            for _ in range(4):
                assert_same(function(X), layer(X, matrix(seed)), 1e-5)
    assert grown.compiled_runs == 8


def test_weights_that_were_made_from_arrays_are_all_kept():
    """Some of NumPy's copies are aligned by chance, and TensorFlow borrows those."""
    spacers, weights = [], []
    for seed in range(24):
        spacers.append(np.empty(1100 + 16 * seed, np.uint8))
        weights.append(tf.Variable(matrix(seed)))
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(lambda y: functools.reduce(layer, weights, y), X)
        for _ in range(3):
            function(X)
    assert grown.kept_bytes == 24 * 4 * SIZE * SIZE


def test_a_variable_changes_with_an_array_that_owns_its_memory_and_was_fed():
    arrays = [np.zeros((SIZE, SIZE), np.float32) for _ in range(64)]
    array = next(array for array in arrays if array.ctypes.data % 64 == 0)
    expected = [layer(X, matrix(seed)) for seed in range(2)]
    with counting(**COMPILE_EVERYTHING) as grown, tf.Graph().as_default(), v1.Session() as session:
        place, x = v1.placeholder(tf.float32, array.shape), v1.placeholder(tf.float32, X.shape)
        weight = tf.Variable(place)
        result = layer(x, weight)
        for seed in range(2):
            array[:] = matrix(seed)
            session.run(weight.initializer, {place: array})
            for _ in range(4):
                assert_same(session.run(result, {x: X}), expected[seed], 1e-5)
    assert grown.compiled_runs >= 8


def test_a_result_does_not_change_with_the_array_that_it_equals():
    array = aligned_array(4, 16)
    array[:] = 1
    with counting(**COMPILE_EVERYTHING) as grown:
        result = fresh(lambda x: tf.concat([x[:2], x[2:]], 0)[::-1][::-1], array)(lent(array))
    array[:] = 2
    assert_same(result, np.ones((4, 16), np.float32))
    assert grown.compiled_runs == 1


def test_what_tensorflow_passes_on_with_no_copy_changes_with_the_array():
    def seen_after_a_refill():
        array, variable = aligned_array(4, 16), tf.Variable(tf.zeros([4, 16]))
        _, flat = fresh(lambda x: (variable.assign(x), tf.reshape(x, [-1])), array)(lent(array))
        array[:] = 2
        return variable.numpy(), flat.numpy()

    expected = seen_after_a_refill()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(seen_after_a_refill(), expected)
    assert (grown.compiled_runs > 0, grown.fallback_runs) == (True, 0)


def test_a_slice_of_a_result_is_not_written_while_a_variable_shares_it():
    variable = tf.Variable(tf.zeros([4, 16]))
    earlier = variable.read_value()  # So the variable gets new memory.

    def assign(x):
        variable.assign(y := x * 2 + 1)
        return y

    with counting(**COMPILE_EVERYTHING) as grown:
        tf.Variable(fresh(assign)(tf.ones([4, 16]))[:2]).assign_add(tf.ones([2, 16]))
    assert_same([variable.numpy(), earlier], [np.full((4, 16), value, np.float32) for value in (3, 0)])
    assert grown.compiled_runs == 1


def test_a_slice_of_a_result_is_not_written_while_another_result_shares_it():
    def views(x):
        y = x * 2 + 1
        return y, tf.reshape(y, [-1]), tf.TensorArray(tf.float32, 4).unstack(y).read(2)

    with counting(**COMPILE_EVERYTHING) as grown:
        results = list(fresh(views)(tf.ones([4, 16])))
    while results:
        tf.Variable(results.pop()[:2]).assign_add(tf.ones([2] if results else [2, 16]))
        assert all((result.numpy() == 3).all() for result in results)
    assert grown.compiled_runs == 1


@pytest.mark.parametrize("count", [0, 2])
def test_a_scatter_into_the_value_of_a_variable_leaves_the_variable_alone(count):
    variable = tf.Variable(tf.ones([8, 16]))

    def update_then_scatter(count):
        tf.while_loop(lambda i: i < count, lambda i: (variable.assign(variable * 2), [i + 1])[1], [0])
        return tf.tensor_scatter_nd_update(variable, [[1]], tf.zeros([1, 16]))

    with counting(**COMPILE_EVERYTHING) as grown:
        result = fresh(update_then_scatter, np.int32(0))(count)
    assert (result.numpy().sum(), variable.numpy().sum()) == (7 * 16 * 2**count, 8 * 16 * 2**count)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


def test_a_constant_that_a_loop_gives_back_is_not_written():
    def start_or_more(count):
        return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, tf.sin(y) * y), (0, tf.ones([64])))[1]

    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(start_or_more, np.int32(0))
        tf.Variable(function(0)[:32]).assign_add(tf.ones([32]))
        assert_same(function(0), np.ones(64, np.float32))
    assert grown.compiled_runs == 2


def test_an_item_that_crosses_the_border_again_and_again_stays_one_tensor():
    def write(items, x):
        return tf.raw_ops.TensorListSetItem(input_handle=items, index=1, item=x * 2)

    items = tf.raw_ops.TensorListFromTensor(tensor=normal(2, 16), element_shape=[16])
    with counting(**COMPILE_EVERYTHING) as grown:
        again = tf.function(write).get_concrete_function(items, X[0, :16])
        for _ in range(100):
            items = again(items, tf.constant(X[0, :16]))
    first = tf.raw_ops.TensorListGetItem(input_handle=items, index=0, element_shape=[16], element_dtype=tf.float32)
    del items
    # Only a tensor that TensorFlow knows to be unshared is updated in place.
    variable, address = tf.Variable(first), first._numpy().ctypes.data
    del first
    variable.assign_add(tf.ones([16]))
    assert (variable.value()._numpy().ctypes.data, grown.compiled_runs) == (address, 100)


def test_packing_a_weight_leaves_the_sizes_of_top_k_alone():
    x, weight = normal(8, 300), tf.Variable(tf.constant(normal(16, 16384)) * 1)

    def routed(x):
        return tf.math.top_k(x, 16).values @ (weight / tf.reduce_max(weight))

    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(routed, x)
        for _ in range(5):
            assert_same(function(x), routed(x), 1e-4)
        assert xlalite.stats().kept_bytes > 0
    assert grown.compiled_runs == 5


def written_through_dlpack(tensor):
    """An array on the tensor's memory, as another library would have it. It keeps the export alive."""
    if not hasattr(tensor, "__dlpack__"):  # In TensorFlow 2.19.
        capsule = tf.experimental.dlpack.to_dlpack(tensor)
        tensor = types.SimpleNamespace(__dlpack__=lambda **_: capsule)
    shared = np.from_dlpack(tensor)
    address = ctypes.cast(shared.ctypes.data, ctypes.POINTER(ctypes.c_float))
    return shared, np.ctypeslib.as_array(address, shared.shape)


@pytest.mark.parametrize("export", ["before the packing", "after the packing", "for each write"])
@pytest.mark.parametrize("rows", [slice(None), slice(SIZE // 2, None)], ids=["whole", "slice"])
def test_a_write_through_dlpack_is_seen(export, rows):
    weight, other = tf.Variable(tf.identity(matrix(0)) + 0), tf.Variable(matrix(1))
    lend = lambda: written_through_dlpack(weight.value()[rows])  # noqa: E731
    loan = lend() if export == "before the packing" else None
    with counting(**COMPILE_EVERYTHING) as grown:
        function = tf.function(lambda x: layer(layer(x, weight), other))
        for _ in range(3):
            for _ in range(4):
                assert_same(function(X), layer(layer(X, weight.numpy()), matrix(1)), 1e-5)
            loan = loan or lend()
            before = weight.numpy()
            loan[1][-1] += 1
            assert np.count_nonzero(weight.numpy() - before) == SIZE
            loan = None if export == "for each write" else loan
        loan = None
        for _ in range(4):
            function(X)
    assert (grown.compiled_runs, grown.kept_bytes) == (16, 2 * 4 * SIZE * SIZE)


def test_an_export_that_is_reported_twice_ends_once(monkeypatch):
    plugin.library()
    monkeypatch.setattr(pywrap_tfe, "TFE_ToDlpackCapsule", pywrap_tfe.TFE_ToDlpackCapsule)
    dlpack.report_exports_to(plugin.library())
    dlpack.report_exports_to(plugin.library())
    assert written_through_dlpack(tf.range(4.0))[0].tolist() == [0, 1, 2, 3]


def test_a_write_through_an_export_from_before_enable_is_seen():
    printed = run_script("""
        from test_memory_sharing import *

        weights = [tf.Variable(tf.identity(matrix(seed)) + 0) for seed in range(2)]
        loan = written_through_dlpack(weights[0].value())
        with counting(**COMPILE_EVERYTHING) as grown:
            function = tf.function(lambda x: layer(layer(x, weights[0]), weights[1]))
            for _ in range(6):
                loan[1][0] += 1
                assert_same(function(X), layer(layer(X, weights[0].numpy()), matrix(1)), 1e-5)
        print(grown.compiled_runs, grown.kept_bytes)
    """)
    assert printed.split() == ["6", str(4 * SIZE * SIZE)]


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_sparse_op_parts_a_variable_from_the_array_that_it_was_assigned(in_a_loop):
    def sums():
        array, table = aligned_array(SIZE, SIZE), tf.Variable(tf.zeros([SIZE, SIZE]))
        look_up = lambda y: [y + tf.reduce_sum(tf.gather(table, [1, 2]) * 2)]  # noqa: E731
        function = tf.function(
            lambda y: tf.while_loop(lambda _: True, look_up, [y], maximum_iterations=2) if in_a_loop else look_up(y)
        )
        seen = []
        for value in 1, 2:
            array[:] = value
            table.assign(lent(array))
            seen.append(function(tf.constant(0.0)))
            array[:] = 9
            seen.append(function(tf.constant(0.0)))
        return seen

    expected = sums()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(sums(), expected)
    assert (grown.compiled_runs, grown.fallback_runs) == (4, 0)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_sparse_op_that_does_not_run_leaves_the_variable_with_its_array(in_a_loop):
    def sums():
        array, table = aligned_array(SIZE, SIZE), tf.Variable(tf.zeros([SIZE, SIZE]))

        def look_up(y):
            return [y + tf.reduce_sum(tf.gather(table, [1, 2]) * 2)]

        @tf.function
        def function(count):
            y = tf.reduce_sum(table * 2)
            if in_a_loop:
                return tf.while_loop(lambda _: True, look_up, [y], maximum_iterations=count)
            return tf.cond(count > 0, lambda: look_up(y), lambda: [y + 1])

        table.assign(lent(array))
        seen = []
        for value, count in enumerate([0, 0, 2, 0]):
            array[:] = value
            seen.append(function(tf.constant(count)))
        return seen

    expected = sums()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(sums(), expected)
    assert (grown.compiled_runs, grown.fallback_runs) == (4, 0)
