"""The xlalite command."""

import json
import re

import pytest
from exported_model import ExportedModel, ModelError
from support import ROOT, assert_same, normal, run_python
from xlalite._models import model_files

import tensorflow as tf


def xlalite(*arguments, **environment):
    return run_python("-m", "xlalite", *arguments, COLUMNS="160", **environment)


def block(x):
    return tf.nn.softmax(tf.tanh(x * x + x))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    import keras

    folder = tmp_path_factory.mktemp("models")
    module = tf.Module()
    module.call = tf.function(block, input_signature=[tf.TensorSpec([None, 8], name="rows")])
    tf.saved_model.save(module, str(folder / "saved"))
    layers = [keras.Input([8], name="rows"), keras.layers.Dense(8), keras.layers.LayerNormalization()]
    keras.Sequential(layers).save(folder / "model.keras")
    graph = module.call.get_concrete_function().graph.as_graph_def()
    (folder / "graph.pb").write_bytes(graph.SerializeToString())
    (folder / "graph.PBTXT").write_bytes(str(graph).replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    for name in ("model.keras", "graph.pb"):
        (folder / f"cut-{name}").write_bytes((folder / name).read_bytes()[:-40])
    return folder


@pytest.mark.parametrize("model", ["saved", "model.keras", "graph.PBTXT"])
def test_export_takes_each_kind_of_model(models, model, tmp_path):
    result = xlalite("export", models / model, "--output", tmp_path, *(["--shape", "5,8"] if model == "saved" else []))
    assert (result.returncode, result.stderr) == (0, "")
    for rows in (0, 5, 9):
        expected = model_files.load(models / model, None, []).call([tf.constant(normal(rows, 8))])
        assert_same(ExportedModel(tmp_path)(normal(rows, 8)), expected, 1e-5)


def test_export_can_fix_the_sizes(models, tmp_path):
    assert (
        xlalite("export", models / "saved", "--output", tmp_path, "--shape=5,8", "--fixed", "--name=five").returncode
        == 0
    )
    with pytest.raises(ModelError, match=r"rows has the shape \[9, 8\], but must have \[5, 8\]"):
        ExportedModel(tmp_path, "five")(normal(9, 8))


@pytest.mark.parametrize("model", ["saved", "model.keras", "graph.pb", "graph.PBTXT"])
def test_explain_reports_on_each_kind_of_model(models, model, tmp_path):
    result = xlalite("explain", models / model, "--shape", "rows=5,8", "--save", tmp_path / "report.json")
    assert result.returncode == 0, result.stderr
    assert re.search(r"\d+ of \d+ ops in 1 cluster\.", result.stdout)
    (cluster,) = json.loads((tmp_path / "report.json").read_text())["clusters"]
    assert "f32[5, 8]" in cluster["kernels"][-1]["description"]


@pytest.mark.parametrize("form", ["tensor", "list of one", "list", "dict"])
def test_a_functional_keras_model_gets_its_inputs_in_their_own_form(form, tmp_path):
    import keras

    rows, bias = keras.Input([8], name="rows"), keras.Input([4], name="bias")
    inputs = {"tensor": rows, "list of one": [rows], "list": [rows, bias], "dict": {"rows": rows, "bias": bias}}[form]
    hidden, shapes = keras.layers.Dense(4)(rows), ["--shape=rows=5,8"]
    if form in ("list", "dict"):
        hidden, shapes = hidden + bias, [*shapes, "--shape=bias=5,4"]
    keras.Model(inputs, keras.layers.LayerNormalization()(hidden)).save(tmp_path / "model.keras")
    result = xlalite("bench", tmp_path / "model.keras", *shapes, "--rounds=1")
    assert result.returncode == 0, result.stderr
    assert re.search(r"(?s)1 program compiled.*results agree", result.stdout)


def test_bench_times_both_and_compares(models):
    result = xlalite(
        "bench",
        "--tf_xla_cluster_exclude_ops=PWRED",
        "--min_cluster_size=2",
        models / "saved",
        "--shape=64x8",
        "--rounds=1",
    )
    assert re.search(r"(?s)Speed-up: \d.*3 of 4 ops in 1 cluster; 1 program compiled.*results agree", result.stdout)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explain", "{}/absent"], "absent: no such file or folder"),
        (["explain", "{}"], "cannot load it as a SavedModel"),
        (["bench", "{}/cut-model.keras"], "no whole zip archive"),
        (["bench", "{}/cut-graph.pb"], "cannot load it as a GraphDef"),
        (["bench", "{}/saved"], "give its sizes with --shape rows="),
        (["bench", "{}/saved", "--shape=2,9"], "which (2, 9) does not fit"),
        (["bench", "{}/saved", "--shape=2,-1"], "is no shape"),
        (["explain", "{}/saved", "--tf_xla_autojit=2"], "did you mean 'tf_xla_auto_jit'"),
        (["explain", "{}/saved", "--save=report.pdf"], ".json or .html"),
        (["run", "{}/absent.py"], "absent.py: no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_line(models, arguments, cause):
    result = xlalite(*(word.format(models) for word in arguments), TF_ENABLE_ONEDNN_OPTS="1")
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert cause in line


def test_run_leaves_the_program_its_arguments_environment_and_status(tmp_path):
    (tmp_path / "beside.py").write_text("SIZE = 9\n")
    (tmp_path / "program.py").write_text(
        "import sys, beside\n"
        "print(__name__, sys.argv[1:], 'tensorflow' in sys.modules)\n"
        "import tensorflow as tf\n"
        "tf.function(lambda x: tf.exp(x) * x)(tf.ones(beside.SIZE))\n"
        "sys.exit(3)\n"
    )
    flags = ["--tf_xla_min_cluster_size=2", "--tf_xla_enable_lazy_compilation=false"]
    result = xlalite("run", *flags, tmp_path / "program.py", "--size", "1")
    assert (result.returncode, result.stdout) == (3, "__main__ ['--size', '1'] False\n")
    assert re.search(r"xlalite: 2 of 2 ops in 1 cluster; 1 program .* 1 run of compiled code, 0 handed", result.stderr)

    result = xlalite("run", "--tf_xla_auto_jit=3", tmp_path / "beside.py")
    assert result.returncode == 1
    assert "tf_xla_auto_jit cannot be '3'" in result.stderr


@pytest.mark.parametrize(("listing", "entry"), [("flags", "--tf_xla_min_cluster_size=unset"), ("ops", "TopKV2")])
def test_the_manual_has_the_tables(listing, entry):
    assert entry in xlalite(listing).stdout
    assert xlalite(listing, "--markdown").stdout in (ROOT / "docs" / f"{listing}.md").read_text()


@pytest.mark.parametrize(
    ("call", "note"),
    [
        ("tf.exp(1.0)", "Eager calls gain only"),
        ("tf.function(tf.exp, jit_compile=True)(1.0)", "XLA took 1 function"),
    ],
)
def test_run_says_why_nothing_was_compiled(tmp_path, call, note):
    (tmp_path / "program.py").write_text(f"import tensorflow as tf\n{call}\n")
    assert note in xlalite("run", tmp_path / "program.py").stderr
