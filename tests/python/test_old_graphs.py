"""Graphs with the control flow, arrays and variables of TensorFlow 1. A Session gives the right answers."""

import re

import old_graphs
import pytest
import xlalite
from old_graphs import FEEDS, Cell, old_session, placeholders
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, counting, normal, run_python
from tensorflow.python.framework import convert_to_constants
from xlalite._models import model_files
from xlalite._models.old_graphs import upgraded as upgrade

import tensorflow as tf

v1 = tf.compat.v1


def built(build):
    """A concrete function of the graph, and a Session's results for each of the FEEDS."""
    with old_session() as session:
        inputs = placeholders()
        results = tf.nest.flatten(build(**inputs))
        expected = [session.run(results, {inputs[name]: value for name, value in feed.items()}) for feed in FEEDS]
    imported = v1.wrap_function(lambda: tf.graph_util.import_graph_def(session.graph_def, name=""), [])
    return imported.prune([tensor.name for tensor in inputs.values()], [tensor.name for tensor in results]), expected


def traced(function):
    return model_files.as_function(model_files.of_concrete(function), "traced").get_concrete_function()


def ops_in(concrete):
    """Of the functions that it runs."""
    graph = concrete.graph.as_graph_def()
    library, nodes = {function.signature.name: function for function in graph.library.function}, list(graph.node)
    for node in nodes:
        called = [f.name for value in node.attr.values() for f in (value.func, *value.list.func) if f.name]
        nodes += [inner for name in called for inner in library[name].node_def]
    return {node.op for node in nodes}


def results_of(model, *inputs):
    results = model(*inputs)
    return list(results.values()) if isinstance(results, dict) else tf.nest.flatten(results)


def assert_gives(model, expected):
    for feed, results in zip(FEEDS, expected, strict=True):
        assert_same(results_of(model, *map(tf.constant, feed.values())), results, 1e-4)


@pytest.mark.parametrize("build", old_graphs.EXPORTED)
def test_an_old_graph_exports(build, tmp_path):
    function, expected = built(build)
    xlalite.export(function, tmp_path)
    assert_gives(xlalite.load(tmp_path), expected)


@pytest.mark.parametrize("build", [*old_graphs.EXPORTED, *old_graphs.GROWING])
def test_the_new_graph_gives_the_same_results_in_tensorflow(build):
    function, expected = built(build)
    upgraded, note = upgrade(traced(function))
    assert not note
    assert not [op for op in ops_in(upgraded) if op.startswith(("Switch", "Merge", "Enter", "TensorArray"))]
    assert_gives(upgraded, expected)


@pytest.mark.parametrize(("build", "cause"), old_graphs.UNSAFE.items())
def test_an_unsafe_graph_stays_as_it_is(build, cause, tmp_path):
    function, expected = built(build)
    assert upgrade(function)[0] is function
    assert_gives(function, expected)
    with pytest.raises(
        ValueError, match=rf"(?s)needs TensorFlow.*\((Switch|StackV2|TensorArrayV3)\).*stay as they are.*{cause}"
    ):
        xlalite.export(function, tmp_path)


def saved_rnn(folder, use_resource):
    """Its branch for training writes a variable."""
    with old_session() as session:
        inputs = placeholders()
        weights = v1.get_variable("weights", initializer=normal(8, 8), use_resource=use_resource)
        shift = v1.get_variable("shift", initializer=0.5, use_resource=use_resource)
        y = v1.nn.dynamic_rnn(Cell(weights), inputs["x"], inputs["lengths"], dtype=tf.float32)[0]
        y = tf.cond(inputs["on"], lambda: y * shift, lambda: y)
        y = tf.cond(v1.placeholder_with_default(False, []), lambda: y + v1.assign_add(shift, 1.0), lambda: y - shift)
        session.run(v1.global_variables_initializer())
        session.run(v1.assign(shift, 2.0))
        v1.saved_model.simple_save(session, str(folder), inputs, {"y": y})
        return [session.run(y, {inputs[name]: value for name, value in feed.items()}) for feed in FEEDS]


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_saved_model_exports_with_its_variables(use_resource, tmp_path):
    expected = saved_rnn(tmp_path / "saved", use_resource)
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    xlalite.export(loaded.signatures["serving_default"] if use_resource else tmp_path / "saved", tmp_path)
    model = xlalite.load(tmp_path)
    assert_same([model(**feed) for feed in FEEDS], expected, 1e-4)


def test_a_reference_variable_that_is_written_stays_one(tmp_path):
    with old_session() as session:
        x, total = v1.placeholder(tf.float32, []), v1.Variable(1.0, use_resource=False)
        y = v1.assign_add(total, tf.cond(x > 0, lambda: x, lambda: -x)) * 2
        session.run(total.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y})
    function = model_files.as_function(model_files.load(tmp_path / "saved", None, []), "model")
    upgraded, _ = upgrade(function.get_concrete_function())
    assert "Switch" not in ops_in(upgraded)
    assert [float(upgraded(tf.constant(x))["y"]) for x in (2.0, -3.0)] == [6, 12]


def test_a_function_that_tensorflow_2_has_frozen_exports(tmp_path):
    weights = tf.Variable(normal(4, 4))

    @tf.function(autograph=False)
    def model(x, lengths, on):
        def step(state, row):
            return tf.cond(on, lambda: tf.tanh(state @ weights + row), lambda: state + tf.map_fn(tf.sin, row))

        tf.debugging.assert_non_negative(lengths)
        y = tf.scan(step, tf.transpose(x, [1, 0, 2]))
        return tf.switch_case(lengths[0], [lambda: y, lambda: y * 2, lambda: -y])

    specs = [tf.TensorSpec([None, 5, 4]), tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.bool)]
    frozen = convert_to_constants.convert_variables_to_constants_v2(model.get_concrete_function(*specs))
    assert {"Enter", "Switch", "_SwitchN"} <= ops_in(frozen)
    xlalite.export(frozen, tmp_path)
    assert_gives(xlalite.load(tmp_path), [[model(*map(tf.constant, feed.values()))] for feed in FEEDS])


@pytest.mark.parametrize(("length", "name"), [(-1, "outer"), (7, "inner")])
def test_a_failed_assertion_has_the_name_of_its_op(length, name, tmp_path):
    xlalite.export(built(old_graphs.guarded)[0], tmp_path)
    with pytest.raises(ValueError, match=f"{name}/AssertGuard/Assert"):
        xlalite.load(tmp_path)(normal(1, 5, 4), [length], True)


def test_a_dead_result_stays_an_error():
    with old_session() as session:
        x = v1.placeholder(tf.float32, [], "x")
        tf.cond(x > 0, lambda: tf.exp(x, "inside"), lambda: x)
    imported = v1.wrap_function(lambda: tf.graph_util.import_graph_def(session.graph_def, name=""), [])
    function = imported.prune("x:0", "cond/inside:0")
    assert upgrade(function) == (
        function,
        "the ops of TensorFlow 1 stay as they are, since cond/inside (Exp) is a result, but has a value only in a "
        "branch or a loop",
    )


@pytest.fixture
def frozen_file(tmp_path):
    """It has not been pruned, so its loop's counters, its pivots and its guards are unused."""
    with old_session() as session:
        x, lengths, on = placeholders().values()
        y = old_graphs.rnn(x, lengths, on)[0]
        y = tf.cond(on, lambda: tf.nn.dropout(y, 0.5), lambda: y)
        tf.nn.softmax(y, name="scores")
        expected = session.run("scores:0", {x: FEEDS[1]["x"], lengths: FEEDS[1]["lengths"], on: False})
    (tmp_path / "graph.pb").write_bytes(session.graph_def.SerializeToString())
    return tmp_path / "graph.pb", expected


def test_the_results_of_a_graph_are_not_the_leftovers_of_its_control_flow(frozen_file):
    path, expected = frozen_file
    least_length, *states, scores = model_files.load(path, None, []).call(list(map(tf.constant, FEEDS[1].values())))
    assert int(least_length) == 1  # The graph computes it, and nothing uses it.
    assert [state.shape for state in states] == [(2, 4)] * 2
    assert_same(scores, expected, 1e-5)


def test_an_export_can_fix_the_switch_for_training(frozen_file, tmp_path):
    path, expected = frozen_file
    result = run_python("-m", "xlalite", "export", path, "--node=scores", "--input=on=false", "--output", tmp_path)
    assert result.returncode == 0, result.stderr
    assert_same(xlalite.load(tmp_path)(FEEDS[1]["x"], FEEDS[1]["lengths"]), expected, 1e-4)


def test_a_function_can_fix_the_switch_for_training(frozen_file, tmp_path):
    path, expected = frozen_file
    model = model_files.load(path, None, ["scores"])
    inputs = FEEDS[1]["x"], FEEDS[1]["lengths"]
    specs = [tf.TensorSpec(array.shape, array.dtype) for array in inputs]
    xlalite.export(lambda x, lengths: model.call([x, lengths, tf.constant(False)]), tmp_path, specs)
    assert_same(xlalite.load(tmp_path)(*inputs), expected, 1e-4)


def test_bench_compares_with_the_graph_as_it_was(tmp_path):
    saved_rnn(tmp_path / "saved", False)
    result = run_python("-m", "xlalite", "bench", tmp_path / "saved", "--shape=x=3,5,4", "--shape=3", "--rounds=1")
    assert result.returncode == 0, result.stderr
    assert "The results agree" in result.stdout
    assert re.search(r"\b(\d+) of \1 ops in 1 cluster; .* [1-9]\d* runs of compiled code", result.stdout), result.stdout


def test_an_old_graph_is_compiled_whole():
    function, expected = built(old_graphs.bidirectional_rnn)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_gives(upgrade(traced(function))[0], expected)
    assert_all_compiled(grown)
