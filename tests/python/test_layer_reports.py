"""explain on Keras models: times by layer, the names of kernels, and source lines."""

import gc
import json
import re

import keras
import pytest
import xlalite
from support import counting, normal, run_script
from test_reports import HOSTILE, in_browser
from xlalite._core import plugin
from xlalite._hooks.keras import layer_stacks

import tensorflow as tf

X = normal(64, 48)
PARTS = {
    "forward": "the forward pass",
    "gradient": "the gradients",
    "optimizer": "the optimizer",
    "runtime": "xlalite's work between kernels",
    "executor": "Python and TensorFlow's executor",
}


@pytest.fixture(autouse=True)
def _switched_on():
    xlalite.enable()
    yield
    xlalite.enable()
    xlalite.disable()


class Block(keras.layers.Layer):
    def __init__(self, name):
        super().__init__(name=name)
        self.inner = keras.layers.Dense(48, "tanh", name="dense")

    def call(self, x):
        return tf.math.special.bessel_j0(self.inner(x))


def nested_model():
    x = inputs = keras.Input([48])
    x = Block("first")(x)
    x = keras.Sequential([Block("second")], name="body")(x)
    return keras.Model(inputs, keras.layers.Dense(7, name="head")(x))


def layers_of(report):
    return {(time.layer.name, time.part): time for time in report.layers if time.layer}


def assert_adds_up(report):
    clusters = sum(cluster.seconds or 0 for cluster in report.clusters)
    assert clusters + sum(op.seconds or 0 for op in report.left) + report.other_seconds == pytest.approx(report.seconds)
    assert sum(time.seconds for time in report.layers) == pytest.approx(report.seconds)
    assert sum(time.plain_seconds for time in report.layers) == pytest.approx(report.plain_seconds)
    assert [time.seconds for time in report.layers if time.part == "executor"] == [pytest.approx(report.other_seconds)]
    assert all(0 <= time.shared_seconds <= time.seconds * (1 + 1e-9) for time in report.layers)
    assert any(cluster.kernels for cluster in report.clusters)


@pytest.mark.parametrize("host_calls", [True, False])
def test_nested_layers_have_their_times_kernels_and_lines(host_calls, tmp_path):
    with counting(host_calls=host_calls, min_cluster_size=1):
        report = xlalite.explain(nested_model(), X)
    assert_adds_up(report)
    found = {name: time for (name, _), time in layers_of(report).items()}
    assert {name: (time.layer.type, time.layer.source.text[:16]) for name, time in found.items()} == {
        "first": ("Block", 'x = Block("first'),
        "first/dense": ("Dense", "self.inner = ker"),
        "body/second": ("Block", "x = keras.Sequen"),
        "body/second/dense": ("Dense", "self.inner = ker"),
        "head": ("Dense", "return keras.Mod"),
    }
    kernels = [kernel for cluster in report.clusters for kernel in cluster.kernels]
    assert {kernel.description.split(":")[0] for kernel in kernels} == {"first/dense", "body/second/dense", "head"}
    # One time has one figure.
    blockers = {one.layer.name: one for one in report.blockers if one.type == "BesselJ0"}
    assert {name: one.seconds for name, one in blockers.items()} == pytest.approx(
        {name: found[name].seconds for name in ("first", "body/second")}
    )
    assert blockers["first"].source.text == "return tf.math.special.bessel_j0(self.inner(x))"
    head = [kernel.seconds for kernel in kernels if kernel.description.startswith("head")]
    assert (found["head"].seconds, found["head"].shared_seconds) == (pytest.approx(sum(head)), 0)
    table = repr(report).partition("Time by layer")[2]  # Its rows are in the order of their times.
    assert "█" in table
    assert re.search(r"body/second/dense \(Dense\) +test_layer_reports.py:\d+", table)
    report.save(tmp_path / "report.json")
    assert len(json.loads((tmp_path / "report.json").read_text())["layers"]) == len(report.layers)


def test_a_kernel_of_two_layers_is_shared_out_and_marked():
    model = keras.Sequential([keras.layers.Dense(64, name="dense"), keras.layers.Softmax(name="odds")])
    report = xlalite.explain(model, normal(2048, 48))
    (kernel,) = [one for one in report.clusters[0].kernels if re.match("(dense, odds|odds, dense):", one.description)]
    shares = [layers_of(report)[name, "forward"].shared_seconds for name in ("dense", "odds")]
    assert min(shares) > 0
    assert sum(shares) == pytest.approx(kernel.seconds)
    assert re.search(r"~\S+ .s .*odds \(Softmax\)", repr(report))


def test_a_training_step_that_was_traced_before_has_its_three_parts_as_bars(tmp_path):
    cell = keras.layers.LSTM(32, name="memory")
    model = keras.Sequential([keras.Input([8, 48]), cell, *(keras.layers.Dense(32, "tanh") for _ in range(6))])
    model.compile(keras.optimizers.Adam(name="adam"), "mse")
    step, batch = tf.function(model.train_step), (normal(16, 8, 48), normal(16, 32))
    step(tuple(map(tf.constant, batch)))
    report = xlalite.explain(step, batch)
    assert_adds_up(report)
    found = layers_of(report)
    for key in [("memory/lstm_cell", "forward"), ("memory/lstm_cell", "gradient"), ("adam", "optimizer")]:
        assert min(found[key].seconds, found[key].plain_seconds) > 0
    products = [kernel for kernel in report.clusters[0].kernels if "matrix product" in kernel.description]
    assert [kernel.description for kernel in products if not kernel.ops] == []

    script = """
        const parts = document.querySelector("tbody"), graph = document.getElementById("graph");
        const width = (row, bars) => [...row.querySelectorAll(bars)].reduce((sum, bar) => sum + bar.offsetWidth, 0);
        [...document.querySelectorAll("tr")].find((row) => row.textContent.includes("adam (Adam)")).click();
        const rows = [...parts.rows], ours = (row) => width(row, "i:not(.plain)");
        return {
            bars: Object.fromEntries(rows.map((row) => [row.cells[3].textContent, ours(row)])),
            longest: Math.max(...rows.flatMap((row) => [ours(row), width(row, ".plain")])),
            chosen: document.querySelectorAll(".chosen").length,
            overflow: [graph, document.querySelector("main")].map((pane) => pane.scrollWidth - pane.clientWidth),
            scale: graph.querySelector("svg").getScreenCTM().a,
        };
    """
    seen = in_browser(report, tmp_path, script)
    totals = [
        [sum(getattr(time, field) for time in report.layers if time.part == part) for part in PARTS]
        for field in ("seconds", "plain_seconds")
    ]
    pixels = seen["longest"] / max(map(max, totals))
    assert [seen["bars"][label] for label in PARTS.values()] == pytest.approx([pixels * t for t in totals[0]], abs=3)
    assert seen["chosen"] == sum(op.part == "optimizer" and op.type != "ReadVariableOp" for op in report.ops) > 50
    assert seen["overflow"] == [0, 0]
    assert seen["scale"] > 0.6


def test_a_second_call_is_told_from_a_layer_with_its_numbered_name():
    shared, other = keras.layers.Dense(48, name="twice"), keras.layers.Softmax(name="twice_1")
    inputs = keras.Input([48])
    namesake = keras.Sequential([keras.layers.Dense(48, name="twice")], name="model")
    namesake(X)
    report = xlalite.explain(keras.Model(inputs, other(shared(shared(inputs))), name="model"), X)
    assert [(op.layer.name, op.layer.type) for op in report.ops if re.search("MatMul|Softmax", op.type)] == [
        ("twice", "Dense"),
        ("twice", "Dense"),
        ("twice_1", "Softmax"),
    ]


def test_a_model_from_a_file_has_the_line_that_loaded_it_and_an_earlier_one_its_layers(tmp_path):
    xlalite.disable()
    early = keras.Sequential([keras.Input([48]), keras.layers.Dense(9, "tanh", name="early")])
    early.save(tmp_path / "model.keras")
    with counting(ops_to_cluster="RED"):
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        reports = [xlalite.explain(model, X) for model in (early, loaded)]
    sources = [next(op.source for op in report.left if op.type == "Tanh") for report in reports]
    assert (sources[0], sources[1].text) == (None, 'loaded = keras.saving.load_model(tmp_path / "model.keras")')
    assert re.search(r"(?s)Left to TensorFlow.*Tanh[^\n]*early \(Dense\)", repr(reports[0]))


def test_the_stack_of_a_layer_goes_with_the_layer():
    layer = keras.layers.Dense(3)
    key = id(layer)
    assert __file__ in dict(layer_stacks.stack_of(layer))
    del layer
    gc.collect()
    assert key not in layer_stacks._stacks


def test_a_function_without_keras_has_no_layers_and_no_guessed_sizes():
    namesake = keras.layers.Dense(3, name="scope")

    def masked(x):
        with tf.name_scope(namesake.name):
            return tf.nn.softmax(tf.boolean_mask(x, x[:, 0] > 0), name="odds")

    report = xlalite.explain(masked, X)
    assert (report.layers, "Time by" in repr(report)) == ((), False)
    (kernel,) = [kernel for kernel in report.clusters[0].kernels if "scope/odds" in kernel.description]
    assert kernel.description.endswith("f32[?, 48]")
    assert kernel.source.text.startswith("return tf.nn.softmax")


def test_layers_have_times_while_the_profiler_is_in_use_and_beside_a_disk_cache(tmp_path):
    model = keras.Sequential([keras.Input([48]), keras.layers.Dense(64, "tanh", name="only")])
    with counting(persistent_cache_directory=str(tmp_path)):
        tf.function(model)(X)
        xlalite.wait_for_compiles()
        assert plugin.library().xlalite_begin_timing()
        try:
            report = xlalite.explain(model, X)
        finally:
            plugin.library().xlalite_end_timing()
    time = layers_of(report)["only", "forward"]
    assert (time.seconds > 0, time.plain_seconds) == (True, None)
    assert re.search(r"s +- +█* +only", repr(report))


def test_the_class_of_a_layer_stays_text(tmp_path):
    strange = type(HOSTILE, (keras.layers.Dense,), {})(64, "tanh", name="strange")
    report = xlalite.explain(strange, X)
    script = "return [document.images.length, document.querySelector('main').textContent]"
    images, text = in_browser(report, tmp_path, script)
    assert (images, f"strange ({HOSTILE})" in text) == (0, True)


def test_tf_keras_has_its_layers_also_in_the_gradient_of_an_inner_function():
    script = """
        import numpy as np, xlalite
        xlalite.enable()
        import tf_keras as keras

        model = keras.Sequential([keras.layers.LSTM(32, name="memory", input_shape=(8, 16)), keras.layers.Dense(2)])
        model.compile("sgd", "mse")
        batch = np.ones((4, 8, 16), np.float32), np.ones((4, 2), np.float32)
        model.train_on_batch(*batch)
        report = xlalite.explain(model.train_step, batch)
        print({one.description.split(":")[0] for one in report.clusters[0].kernels if "sigmoid" in one.description})
        for time in sorted(report.layers, key=lambda time: time.part):
            if time.layer and time.layer.name in ("memory", "SGD") and min(time.seconds, time.plain_seconds) > 0:
                print(time.layer.type, time.part, time.layer.source is not None)
    """
    assert run_script(script) == "{'memory'}\nLSTM forward True\nLSTM gradient True\nSGD optimizer False\n"
