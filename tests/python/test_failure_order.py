"""An op that fails ends the call, even if a loop beside it would never end."""

import pytest
import xlalite
from support import COMPILE_EVERYTHING, counting, outcome_of, run_script

import tensorflow as tf

GUARDS = {
    "Assert": lambda dt: tf.debugging.Assert(dt > 0, ["the step must be positive"]),
    "assert_positive": tf.debugging.assert_positive,
    "check_numerics": lambda dt: tf.debugging.check_numerics(1 / dt, "rate"),
    "gather": lambda dt: tf.gather([1.0, 2.0], tf.cast(dt <= 0, tf.int32) * 5),
    "division": lambda dt: 10 // tf.cast(dt * 10, tf.int32),
    "inverse": lambda dt: tf.linalg.inv(tf.eye(2) * dt),
    "behind a loop": lambda dt: tf.debugging.Assert(
        tf.reduce_min(tf.map_fn(tf.sin, tf.fill([3], dt))) > 0, ["no step"]
    ),
    "in a loop": lambda dt: tf.map_fn(lambda x: tf.debugging.check_numerics(1 / x, "rate"), tf.fill([3], dt)),
    "host call": lambda dt: tf.linalg.inv(tf.eye(20) * dt),
}


@pytest.mark.parametrize("wrap", [tf.function, xlalite.function])
@pytest.mark.parametrize("flags", [COMPILE_EVERYTHING, {}], ids=["compiled", "first call"])
@pytest.mark.parametrize("is_inner", [False, True])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_failure_beside_an_endless_loop_ends_the_call(guard, is_inner, flags, wrap):
    def integrate(dt):
        checked = GUARDS[guard](dt)
        end = tf.while_loop(lambda t: t < 1.0, lambda t: [t + dt], [0.0])[0]
        return end + (tf.cast(tf.reduce_sum(checked), tf.float32) if tf.is_tensor(checked) else 0)

    def twice(dt):
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y + integrate(dt)), (0, 0.0))[1]

    fn = twice if is_inner else integrate
    valid = outcome_of(tf.function(lambda dt: fn(dt)), tf.constant(0.25))
    with counting(**flags) as grown:
        function, actual = wrap(lambda dt: fn(dt)), []
        for dt in 0.0, 0.25, 0.0:
            actual.append(outcome_of(function, tf.constant(dt)))
            xlalite.wait_for_compiles()
    # TensorFlow raises the error too, unless the loop happens to keep the failing op from its thread.
    assert actual == [tf.errors.InvalidArgumentError, valid, tf.errors.InvalidArgumentError]
    assert grown.compiled_runs >= 1


def test_a_loop_waits_for_an_assertion_outside_its_cluster():
    def integrate(dt):
        end = tf.while_loop(lambda t: t < 1.0, lambda t: [t + 0.25 * dt], [0.0])[0]
        tf.debugging.Assert(tf.strings.length(tf.as_string(dt)) > 8, ["the step must be large"])
        return end

    with counting(**COMPILE_EVERYTHING, host_calls=False) as grown:
        ends = tf.data.Dataset.from_tensor_slices([10.0] * 50 + [0.0]).map(integrate).as_numpy_iterator()
        assert [next(ends) for _ in range(50)] == [2.5] * 50
        with pytest.raises(tf.errors.InvalidArgumentError, match="the step must be large"):
            next(ends)
    assert grown.compiled_runs >= 50


def test_an_endless_loop_holds_back_nothing_that_leads_to_its_assertion():
    code = """
        from support import COMPILE_EVERYTHING, counting, outcome_of
        import tensorflow as tf

        tf.config.threading.set_inter_op_parallelism_threads(4)

        def integrate(x):
            dt = tf.abs(x) * 0.25
            end = tf.while_loop(lambda t: t < 1.0, lambda t: [t + dt], [0.0])[0]
            with tf.xla.experimental.jit_scope(compile_ops=False):
                tripled = tf.while_loop(lambda i, _: i < 3, lambda i, total: (i + 1, total + dt), (0, 0.0))[1]
            with tf.control_dependencies([tf.debugging.Assert(tripled > 0, ["the step is 0"])]):
                return end * 2

        with counting(**COMPILE_EVERYTHING) as grown:
            function = tf.function(integrate, autograph=False)
            assert function(tf.constant(1.0)) == 2
            assert outcome_of(function, tf.constant(0.0)) is tf.errors.InvalidArgumentError
        assert grown.compiled_runs > 0
    """
    run_script(code, timeout=60)


@pytest.mark.parametrize("wrap", [tf.function, xlalite.function])
def test_a_short_loop_has_its_effects_before_a_late_failure(wrap):
    count = tf.Variable(0)

    def fn(x, place):
        for _ in tf.range(2):
            count.assign_add(1)
        for _ in range(5):
            x = tf.tanh(x @ x)
        return tf.gather(x, place)

    with counting(**COMPILE_EVERYTHING) as grown:
        function = wrap(lambda *arguments: fn(*arguments))
        outcomes = [outcome_of(function, tf.zeros([512, 512]), tf.constant(place)) for place in (0, 512)]
    assert (outcomes[1], count.numpy()) == (tf.errors.InvalidArgumentError, 4)
    assert grown.compiled_runs >= 1


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_loop_behind_an_op_that_may_block_waits_for_an_assertion(in_a_branch):
    def guarded(stride):
        end = tf.while_loop(lambda i: i < 4, lambda i: [i + stride], [0])[0]
        tf.debugging.Assert(tf.strings.length(tf.as_string(stride)) > 1, ["the stride is short"])
        return end

    def fn(stride):
        stride = tf.ensure_shape(tf.py_function(lambda given: given, [stride], tf.int32), [])
        return tf.cond(stride >= 0, lambda: guarded(stride), lambda: stride) if in_a_branch else guarded(stride)

    with counting(**COMPILE_EVERYTHING, host_calls=False) as grown:
        ends = tf.data.Dataset.from_tensor_slices([10] * 50 + [0]).map(fn).as_numpy_iterator()
        assert [next(ends) for _ in range(50)] == [10] * 50
        with pytest.raises(tf.errors.InvalidArgumentError, match="the stride is short"):
            next(ends)
    assert grown.compiled_runs >= 50


def test_a_session_keeps_an_assertion_that_an_unused_input_of_a_loop_follows_too():
    with tf.Graph().as_default(), counting(**COMPILE_EVERYTHING), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [])
        asserted = tf.debugging.Assert(x > 0, ["x must be positive"])
        with tf.control_dependencies([asserted]):
            unused = tf.sqrt(x)
        end = tf.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, a * x, b + 1), (0, x, unused))[1]
        with tf.control_dependencies([asserted]):
            result = tf.tanh(end) + 1
        assert session.run(result, {x: 1}) > 1
        with pytest.raises(tf.errors.InvalidArgumentError, match="x must be positive"):
            session.run(result, {x: -1})
