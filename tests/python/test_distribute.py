"""Strategies and collectives. Each scenario has processes of its own, since TensorFlow sets its devices up once."""

import concurrent.futures
import contextlib
import functools
import os
import threading
import time

import keras
import numpy as np
import xlalite
from support import COMPILE_EVERYTHING, ROOT, assert_same, counting, normal, run_python
from tensorflow.python.eager import cancellation
from workers import distributed_step, on_workers
from workloads.models import encoder

import tensorflow as tf

CPUS = ["CPU:0", "CPU:1"]


def jit_scope(is_on=True):
    """Without xlalite, the scope would bring in XLA."""
    return tf.xla.experimental.jit_scope() if is_on else contextlib.nullcontext()


def split_the_cpu():
    del os.environ["TF_CONFIG"]
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )


def trained(strategy, epochs, **flags):
    """The weights of each local replica after epochs of so many sequences, and what xlalite did. No flags is off."""
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model = encoder(1, 32, 2, vocabulary=50)
        # Adam would magnify the rounding of gradients that are zero in exact arithmetic.
        step = distributed_step(strategy, model, keras.optimizers.SGD(0.01, momentum=0.9), 8)
    tokens = np.random.default_rng(0).integers(50, size=(max(epochs), 12), dtype=np.int32)
    sequences = tf.data.Dataset.from_tensor_slices((tokens, tokens[:, 0] % 10))
    batches = functools.reduce(tf.data.Dataset.concatenate, [sequences.take(count).batch(8) for count in epochs])
    batches = strategy.experimental_distribute_dataset(batches)
    step = step.get_concrete_function(*batches.element_spec)
    with counting(**flags or {"auto_jit": -1}) as grown:
        for number, batch in enumerate(batches):
            step(*batch)
            if number == 10:
                xlalite.wait_for_compiles()
    copies = [strategy.experimental_local_results(w.value) for w in model.weights]
    return [np.concatenate([w.numpy().ravel() for w in replica]) for replica in zip(*copies, strict=True)], grown


def train_four_ways(index):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    ways = [{}, {"enable_lazy_compilation": False}, {"auto_jit": 1}, {"auto_jit": 1} if index == 0 else {}]
    return [trained(strategy, [49 * 8 + 1], **flags) for flags in ways]  # One worker's last batch is empty.


def test_workers_agree_after_fifty_steps():
    plain, waiting, lazy, one_sided = zip(*on_workers(2, train_four_ways), strict=True)
    for first, second in (waiting, lazy, one_sided):
        np.testing.assert_array_equal(first[0], second[0])
    for weights, _ in (*waiting, *lazy, *one_sided):
        np.testing.assert_allclose(weights, plain[0][0], atol=2e-5)
    assert all(grown.compiled_runs > 50 for _, grown in (*waiting, *lazy, one_sided[0]))
    assert one_sided[1][1].compiled_runs == 0


def update_rules():
    """Between them they have powers, cosines, norms, reciprocal roots, branches and TensorFlow's fused updates."""
    import tf_keras

    ours, theirs = keras.optimizers, tf_keras.optimizers
    return [
        lambda: ours.AdamW(ours.schedules.CosineDecay(0.01, 9), global_clipnorm=0.1),
        lambda: ours.RMSprop(0.01, momentum=0.5, clipnorm=0.1),
        lambda: ours.Lamb(0.01),
        lambda: ours.Nadam(0.01),
        lambda: theirs.Adam(0.01, global_clipnorm=0.1, amsgrad=True, jit_compile=False),
        lambda: theirs.legacy.Adam(0.01),
        lambda: theirs.legacy.Ftrl(0.01, learning_rate_power=-0.3),
    ]


def copies_after_updates(strategy, make_optimizer, is_on):
    """The bytes of each local replica's weights, and how often compiled code ran."""
    with strategy.scope():
        optimizer = make_optimizer()
        variable = keras.Variable if isinstance(optimizer, keras.Optimizer) else tf.Variable
        weights = [variable(normal(37, 37, seed=seed) / 6) for seed in range(2)]
        if hasattr(optimizer, "build"):
            optimizer.build(weights)

    def step(x):
        x += tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.tanh(x @ weights[0]) @ weights[1] - x))
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    with counting(**COMPILE_EVERYTHING if is_on else {"auto_jit": -1}) as grown:
        all_steps = tf.function(lambda x: strategy.run(step, [x]), autograph=False)
        for seed in range(12):
            all_steps(normal(8, 37, seed=seed))
    mirrored = [w.value if isinstance(w, keras.Variable) else w for w in weights]
    replicas = zip(*map(strategy.experimental_local_results, mirrored), strict=True)
    return [b"".join(w.numpy().tobytes() for w in replica) for replica in replicas], grown.compiled_runs


def update_on_one_side(index):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    return [copies_after_updates(strategy, rule, is_on=index == 0) for rule in update_rules()]


def test_each_optimizer_keeps_a_compiled_worker_equal_to_a_plain_one():
    for number, ((ours, compiled_runs), (theirs, _)) in enumerate(zip(*on_workers(2, update_on_one_side), strict=True)):
        assert ours == theirs, f"optimizer {number}"
        assert compiled_runs >= 12


def test_replicas_in_one_process_update_with_tensorflows_bits():
    [(plain, ours, compiled_runs)] = on_workers(1, update_from_given_gradients)
    assert ours == plain
    assert compiled_runs > 0


def update_from_given_gradients(_):
    """Any replica may run TensorFlow's kernels at any step, so compiled code must give their bits."""
    split_the_cpu()
    strategy = tf.distribute.MirroredStrategy(CPUS)

    def copies():
        with strategy.scope():
            weight = keras.Variable(normal(37, 37))
            optimizer = keras.optimizers.Lamb(0.01)
            optimizer.build([weight])

        def update(x):
            optimizer.apply([x * 3], [weight])

        step = tf.function(lambda x: strategy.run(update, [x]), autograph=False)
        for seed in range(12):
            step(normal(37, 37, seed=seed))
        return [copy.numpy().tobytes() for copy in strategy.experimental_local_results(weight.value)]

    plain = copies()
    with counting(**COMPILE_EVERYTHING) as grown:
        ours = copies()
    return plain, ours, grown.compiled_runs


def train_mirrored(_):
    split_the_cpu()
    strategy = tf.distribute.MirroredStrategy(CPUS)
    with strategy.scope():
        own = tf.Variable(
            0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
        )

    def count(x):
        own.assign_add(tf.reduce_sum(x * x + 1.0))

    with counting(**COMPILE_EVERYTHING) as grown:
        step = tf.function(lambda x: strategy.run(count, [x]))
        for batch in strategy.experimental_distribute_dataset(
            tf.data.Dataset.range(7, output_type=tf.float32).batch(4)
        ):
            step(batch)
    totals = [float(total) for total in strategy.experimental_local_results(own)]
    return totals, grown, trained(strategy, [21, 17]), trained(strategy, [21, 17], **COMPILE_EVERYTHING)


def test_mirrored_replicas_with_uneven_and_empty_last_batches():
    [(totals, counted, (plain, _), ((first, second), grown))] = on_workers(1, train_mirrored)
    assert totals == [1 + 2 + 17 + 26, 5 + 10 + 37]
    assert counted.compiled_runs >= 4
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, plain[0], atol=1e-5)
    assert grown.compiled_runs >= 24


def collective(op, x, instance, size=2, key=7, tokens=()):
    merging = {"merge_op": "Add", "final_op": "Id"} if op == "Reduce" else {}
    return getattr(tf.raw_ops, f"Collective{op}V2")(
        input=x, group_size=size, group_key=key, instance_key=instance, ordering_token=tokens, **merging
    )


def meet_an_uncompiled_peer(index):
    tf.distribute.MultiWorkerMirroredStrategy()
    steps = tf.Variable(0.0)

    def step(x, rows):
        with jit_scope(index == 0):
            own = tf.gather(x, rows) * 2.0 + steps.assign_add(1.0)
            total = collective("Reduce", own, 1)
            return total + 1.0, collective("Gather", tf.cast(total, tf.int64) + index, 2)

    def in_a_loop(x):
        def body(i, x):
            with jit_scope(index == 0):
                return i + 1, collective("Reduce", x * 2.0, 3)

        return tf.while_loop(lambda i, _: i < 3, body, [0, x], parallel_iterations=1)[1]

    x, rows, outcomes = tf.range(3.0) * (index + 1), tf.constant([2, 0]), []
    for flags in ({"enable_lazy_compilation": False}, {"always_defer_compilation": True}):
        with counting(auto_jit=-1, **flags) as grown:
            if index == 1:
                xlalite.disable()
            function = tf.function(lambda x: step(x, rows))
            results = [function(x), function(x), tf.function(lambda x: in_a_loop(x))(x)]
        outcomes.append((tf.nest.map_structure(lambda t: t.numpy().tolist(), results), grown))
    return outcomes


def test_a_compiled_collective_meets_an_uncompiled_peer_once_a_step():
    ours, theirs = on_workers(2, meet_an_uncompiled_peer)
    for (results, _), (peer_results, peer), steps in zip(ours, theirs, [(1, 2), (3, 4)], strict=True):
        sums = [(12 + 2 * step, 2 * step) for step in steps]
        assert results == peer_results == [*(([a + 1, b + 1], [a, b, a + 1, b + 1]) for a, b in sums), [0, 96, 192]]
        assert peer.clusters == 0
    (_, compiled), (_, handed_back) = ours
    assert compiled.compiled_runs == handed_back.fallback_runs >= 9
    assert compiled.fallback_runs == handed_back.compiled_runs == 0


def error_of(function, *arguments):
    try:
        function(*arguments)
    except tf.errors.OpError as error:
        return type(error), error.message


def scoped(op, instance, is_on=True, **group):
    def step(x):
        with jit_scope(is_on):
            return collective(op, x + x, instance, **group)

    return tf.function(step, autograph=False)


def share_one_thread_and_one_variable(_):
    tf.config.threading.set_inter_op_parallelism_threads(1)
    split_the_cpu()
    calls, tokens = tf.Variable(0), {}
    for device in CPUS:
        with tf.device(device):
            tokens[device] = tf.Variable(0.0)  # Or TensorFlow would run the collectives one after the other.

    def both(x):
        results = []
        for device in CPUS:
            with tf.device(device), jit_scope():
                for instance, op in enumerate(["Reduce", "Gather"], 10 * x.dtype.as_datatype_enum):
                    own = x * tf.cast(calls.assign_add(1) > 0, x.dtype)
                    results.append(collective(op, own, instance, tokens=[tokens[device].handle]))
        return results

    outcomes = []
    for dtype in (tf.float16, tf.float32, tf.float64, tf.int32, tf.int64):
        x = tf.cast(normal(5, 3) * 9, dtype)
        with counting(auto_jit=-1, enable_lazy_compilation=False) as grown:
            results = tf.function(both)(x)
        assert_same(results, [x + x, tf.concat([x, x], 0)] * 2)
        outcomes.append((grown.compiled_runs >= 4, grown.fallback_runs, grown.ops_left))
    return outcomes, int(calls)


def test_collectives_of_each_type_hold_no_thread_and_no_lock():
    assert on_workers(1, share_one_thread_and_one_variable) == [([(True, 0, 0)] * 5, 20)]


def fail_in_each_way(_):
    split_the_cpu()
    x, errors = tf.ones([4]), {}

    def cancelled(function):
        manager = cancellation.CancellationManager()
        threading.Timer(1, manager.start_cancel).start()
        return error_of(manager.get_cancelable_function(function.get_concrete_function(x)), x)

    def bad_index(rows):
        with jit_scope(is_on):
            return collective("Reduce", tf.gather(x, rows), 1, size=1, key=1)

    for is_on in (False, True):
        with counting(**COMPILE_EVERYTHING) as grown:
            if not is_on:
                xlalite.disable()
            function = tf.function(lambda rows: bad_index(rows))
            errors[is_on] = [
                error_of(function, tf.constant([9])),
                error_of(function, tf.constant([1])),
                error_of(scoped("Reduce", 2, is_on, size=0), x),
                cancelled(scoped("Reduce", 3, is_on, key=20 + is_on)),
            ]
    xlalite.enable(collective_timeout=0.5)
    start = time.perf_counter()
    late = error_of(scoped("Gather", 4, size=3, key=4321), x)
    return errors[False], errors[True], grown, late, time.perf_counter() - start


def test_errors_are_those_of_tensorflow_and_a_group_that_never_forms_times_out():
    [(plain, ours, grown, late, seconds)] = on_workers(1, fail_in_each_way)
    kinds = [tf.errors.InvalidArgumentError, None, tf.errors.InvalidArgumentError, tf.errors.CancelledError]
    assert [error and error[0] for error in plain] == [error and error[0] for error in ours] == kinds
    assert "indices[0] = 9 is not in [0, 4)" in ours[0][1]
    assert "group_size must be positive" in ours[2][1]
    assert (grown.compiled_runs, grown.fallback_runs) == (3, 1)
    assert late[0] is tf.errors.DeadlineExceededError
    assert "group with key 4321 and size 3 did not form within 0.5 seconds" in late[1]
    assert seconds < 60


def lose_a_peer(index, is_on):
    tf.distribute.MultiWorkerMirroredStrategy()
    if is_on:
        xlalite.enable(**COMPILE_EVERYTHING)
    step = scoped("Reduce", 1, is_on)
    step(tf.ones([4]))
    if index == 1:
        time.sleep(1)
        os._exit(1)
    return error_of(step, tf.ones([4]))[0], xlalite.stats().compiled_runs


def test_a_worker_that_dies_gives_the_error_of_tensorflow():
    with concurrent.futures.ThreadPoolExecutor() as threads:
        (plain, _), (ours, _) = threads.map(lambda is_on: on_workers(2, lose_a_peer, is_on), (False, True))
    assert (plain, ours) == ((tf.errors.UnavailableError, 0), (tf.errors.UnavailableError, 2))


def test_the_example():
    result = run_python(ROOT / "examples/two_workers.py")
    first, second = (line.rpartition(",")[0] for line in result.stdout.splitlines())
    assert (result.returncode, first) == (0, second), result.stderr
    assert " 0 compiled runs" not in result.stdout
