"""explain and verify."""

import html
import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import xlalite
from support import copy_with_a_broken_tanh, counting, fresh, normal, run_script

import tensorflow as tf

X, W = normal(256, 384), normal(384, 384)
HOSTILE = '</title></script><img src=x onerror="document.title=1">[bold]\x1b[31m$tables'


def layer(x, w):
    h = tf.nn.gelu(x @ w)
    mean, variance = tf.nn.moments(h, [1], keepdims=True)
    h = (h - mean) * tf.math.rsqrt(variance + 1e-5)
    kinds, _ = tf.unique(tf.argmax(h[:4], 1))  # </code><script>document.title = 1</script>
    if tf.size(kinds) > 0:
        h = tf.math.special.bessel_j0(h)
    return h, kinds


@pytest.fixture(autouse=True)
def _default_flags():
    xlalite.enable()
    xlalite.disable()


@pytest.fixture(scope="module")
def report():
    xlalite.enable(host_calls=False)
    xlalite.disable()
    return xlalite.explain(layer, X, w=W)


def test_a_report_has_clusters_with_their_kernels_and_times(report):
    (cluster,) = report.clusters
    assert len(cluster.ops) > 10
    assert any("erfc" in kernel.description and "rsqrt" in kernel.description for kernel in cluster.kernels)
    assert 0 < sum(kernel.seconds for kernel in cluster.kernels) < 10 * cluster.seconds
    assert cluster.plain_seconds > 0
    assert cluster.hand_backs == ()


def test_each_op_left_has_its_reason_and_line_the_costliest_first(report):
    left = {op.type: op for op in report.left}
    assert (left["Unique"].reason, Path(left["Unique"].source.file).name) == (
        "the size of its result comes from data",
        "test_reports.py",
    )
    assert left["BesselJ0"].source.text == "h = tf.math.special.bessel_j0(h)"
    assert "would save too little time" in left["Greater"].reason
    times = [op.seconds or 0 for op in report.left]
    assert times == sorted(times, reverse=True)
    assert left["BesselJ0"].seconds > 0


def iterate(x):
    for _ in tf.range(20):
        x = tf.tanh(x) * 0.5 + tf.function(slow_part)(x)
    return x


def slow_part(x):
    return tf.math.igamma(2.0, tf.abs(x))


def test_a_report_leads_with_the_blocker_inside_a_loop_and_its_times_add_up(tmp_path):
    found = xlalite.explain(iterate, normal(64, 64))
    first, (cluster,) = found.blockers[0], found.clusters
    assert (first.type, first.cluster, first.source.text) == ("Igamma", 0, "return tf.math.igamma(2.0, tf.abs(x))")
    assert found.seconds / 2 < first.seconds + sum(kernel.seconds for kernel in cluster.kernels) <= cluster.seconds
    assert cluster.seconds + found.other_seconds == pytest.approx(found.seconds)
    assert re.search(r"(?s)Eager calls gain only.*Blockers.*Igamma.*Clusters", repr(found))
    inside = """
        const [loop, ...body] = [...document.querySelector("rect.inner").parentNode.querySelectorAll("rect")]
            .map((box) => box.getBoundingClientRect());
        return body.filter((box) => box.top > loop.top && box.bottom <= loop.bottom).length;
    """
    assert in_browser(found, tmp_path, inside) == len(set(next(op.body for op in found.ops if op.body))) > 5


def test_a_kernel_is_named_by_its_layer_and_its_shape():
    import keras

    model = keras.Sequential([keras.layers.Dense(588, "relu", name="wide"), keras.layers.Dense(7, name="head")])
    (cluster,) = xlalite.explain(model, normal(128, 40)).clusters
    assert any(re.match(r".*head.*: .* -> f32\[128, 7\]$", kernel.description) for kernel in cluster.kernels)
    assert any("wide" in kernel.description for kernel in cluster.kernels)


def test_a_report_prints_and_saves(report, tmp_path):
    assert re.search(r"(?s)Clusters.*erfc.*Left to TensorFlow.*Unique.*test_reports.py:\d+", repr(report))
    assert html.escape("<h1>layer</h1>") in report._repr_html_()
    report.save(tmp_path / "report.JSON")
    saved = json.loads((tmp_path / "report.JSON").read_text())
    assert [op["name"] for op in saved["ops"] if op["cluster"] == 0] == list(report.clusters[0].ops)
    with pytest.raises(ValueError, match=r"\.json or \.html"):
        report.save(tmp_path / "report.pdf")


def test_explain_uses_the_latest_flags_and_switches_nothing_on():
    xlalite.enable(ops_to_cluster="RED", min_cluster_size=1)
    xlalite.disable()
    found = xlalite.explain(lambda x: tf.reduce_sum(tf.exp(x)), X)
    assert [(op.type, op.cluster) for op in found.ops] == [("Exp", None), ("Sum", 0)]
    before = xlalite.stats()
    fresh(tf.reduce_sum)(X)
    assert xlalite.stats() == before


def test_a_report_says_why_a_cluster_was_cut_or_handed_back():
    xlalite.enable(min_cluster_size=1, host_calls=False)
    cuts = xlalite.explain(lambda x: tf.math.special.bessel_j0(y := tf.exp(x)) + y, normal(9)).cuts
    assert {cut.reason for cut in cuts} == {"another path between the ops leaves the cluster"}
    (cluster,) = xlalite.explain(tf.exp, tf.ones([1] * 49)).clusters
    assert "more than 48 axes" in cluster.hand_backs[0]


def in_browser(report, folder, script):
    """Opens the saved page, and returns the value of `script` there."""
    path = folder / "report.html"
    report.save(path)
    probe = f"<script>document.body.dataset.found = JSON.stringify((() => {{ {script} }})())</script>"
    path.write_text(path.read_text() + probe)
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1400,900"]
    command = ["chromium", *options, f"--user-data-dir={folder / 'profile'}", "--dump-dom", path.as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search('data-found="([^"]*)"', page)[1]))


SURVEY = """
    const rects = [...document.querySelectorAll("rect:not(.inner)")];
    const boxes = rects.map((box) => box.getBoundingClientRect());
    const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const isDrawn = (row) => document.getElementsByClassName(row.dataset.shows.split(" ")[0]).length;
    [...document.querySelectorAll("tbody tr")].filter(isDrawn).at(-1).click();
    const chosen = document.querySelector(".chosen").getBoundingClientRect();
    return {
        title: document.title,
        boxes: boxes.length,
        overlaps: boxes.filter((a) => boxes.some((b) => meet(a, b))).length,
        colours: new Set(rects.map((box) => getComputedStyle(box).fill)).size,
        isChosenInView: chosen.top >= 0 && chosen.bottom <= innerHeight,
        overflow: document.getElementById("graph").scrollWidth - document.getElementById("graph").clientWidth,
        fetched: performance.getEntriesByType("resource").length + document.images.length,
    };
"""


def test_the_page_works_in_a_browser_and_text_stays_text(report, tmp_path):
    renamed = xlalite.Report(**vars(report) | {"function": HOSTILE})
    assert "[bold]?[31m" in repr(renamed)
    assert in_browser(renamed, tmp_path, SURVEY) == {
        "title": f"{HOSTILE} - xlalite".replace("\x1b", " "),
        "boxes": len(report.ops),
        "overlaps": 0,
        "colours": 2,
        "isChosenInView": True,
        "overflow": 0,
        "fetched": 0,
    }


def test_the_page_of_resnet50_works_in_a_browser(tmp_path):
    import keras

    model = keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3))
    with counting(auto_jit="fusible"):  # That gives many clusters.
        report = xlalite.explain(model, normal(1, 32, 32, 3))
    xlalite.enable()
    assert re.search(r"(?s)Time by class of layer.*Conv2D \(53 layers\).*Time by layer", repr(report))
    found = in_browser(report, tmp_path, SURVEY)
    assert (found["overlaps"], found["overflow"], found["isChosenInView"]) == (0, 0, True)
    assert found["boxes"] > 200
    assert found["colours"] > 10


@pytest.mark.parametrize("look_at", [xlalite.explain, xlalite.verify])
def test_variables_are_left_as_they_were_found(look_at):
    captured, passed = tf.Variable(X), tf.Variable(3)

    def step(x, counter):
        counter.assign_add(1)
        return captured.assign(tf.tanh(captured * x + x) - x)

    with counting() as grown:
        assert look_at(step, X, passed)
    assert grown.compiled_runs > 0
    np.testing.assert_array_equal(captured, X)
    assert passed.numpy() == 3


def test_verify_agrees_on_values_and_on_errors():
    verdict = xlalite.verify(tf.function(layer), X, W)
    assert (bool(verdict), verdict.compiled_runs > 0, verdict.op) == (True, True, None)
    assert xlalite.verify(lambda a, b: -tf.abs((a + 1) // b), np.int32([1, 2]), np.int32([1, 0]))
    assert not xlalite.verify(layer, X, W, tolerance=0)


def test_verify_does_not_blame_us_for_random_numbers():
    verdict = xlalite.verify(lambda x: (tf.random.normal([9]), tf.tanh(x * x + x) - x), X)
    assert (bool(verdict), verdict.unstable, verdict.compiled_runs) == (True, ("result 0",), 1)


ADAM = """
import keras, numpy as np, tensorflow as tf, xlalite

keras.utils.set_random_seed(4)
layers = [keras.layers.Dense(64), keras.layers.BatchNormalization(), keras.layers.Activation("tanh")]
model, optimizer = keras.Sequential([keras.Input([32]), *layers, keras.layers.Dense(1)]), keras.optimizers.Adam()
optimizer.build(model.trainable_variables)

def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(x, training=True) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

x = np.random.standard_normal((256, 32)).astype(np.float32)
verdict = xlalite.verify(step, x)
strictly = xlalite.verify(step, x, tolerance=1e-4)
print(bool(strictly), bool(verdict), verdict.compiled_runs > 0, verdict.op and verdict.op.type)
"""


def test_verify_tells_rounding_that_adam_magnifies_from_a_wrong_op(tmp_path):
    """The gradient of a bias before a normalisation is nothing but rounding."""
    assert run_script(ADAM) == "False True True None\n"
    copy_with_a_broken_tanh(tmp_path)
    assert run_script(ADAM, PYTHONPATH=str(tmp_path)) == "False False True Tanh\n"


def test_verify_finds_a_lowering_that_is_broken(tmp_path):
    copy_with_a_broken_tanh(tmp_path)
    (tmp_path / "model.py").write_text(
        "import tensorflow as tf\n"
        "state = tf.Variable([1.0, 2.0], name='state')\n"
        "def step(x):\n"
        "    y = tf.exp(x) * x + 1\n"
        "    y = tf.tanh(y, name='squash') - x\n"
        "    state.assign_add(y * y)\n"
        "    return tf.reduce_sum(x * x + x)\n"
    )
    printed = run_script(
        "import xlalite, model, numpy; print(xlalite.verify(model.step, numpy.float32([0.5, 1])), model.state.numpy())",
        PYTHONPATH=str(tmp_path),
    )
    assert "xlalite differs from TensorFlow" in printed
    assert "variable 0 (state:0): 2 of 2 elements differ" in printed
    assert "compiling squash (Tanh)\n  at model.py:5: y = tf.tanh(y, name='squash') - x [1. 2.]" in printed


def test_an_asynchronous_op_gets_all_its_time():
    def pause(total):
        time.sleep(0.02)
        return total

    blocks = tf.data.Dataset.range(3)
    report = xlalite.explain(lambda x: blocks.reduce(x, lambda total, _: tf.numpy_function(pause, [total], x.dtype)), X)
    assert report.blockers[0].type == "ReduceDataset"
    assert 3 * 0.02 <= report.seconds < 2 * report.blockers[0].seconds
