"""The model files that the command opens, and the inputs that it makes up for them."""

import sys

import keras
import numpy as np
import pytest
from support import assert_same, normal, run_python, run_script
from xlalite._command import model_inputs
from xlalite._models import model_files

import tensorflow as tf

v1 = tf.compat.v1


def results_of(path, *inputs, signature=None):
    return tf.nest.flatten(model_files.as_function(model_files.load(path, signature, []), "model")(*inputs))


@pytest.mark.parametrize("name", ["model.h5", "model.HDF5", "model.KERAS"])
def test_a_file_of_keras_3_gives_the_models_values(name, tmp_path):
    model = keras.Sequential([keras.Input([8]), keras.layers.Dense(4), keras.layers.Dropout(0.5)])
    model.compile("adam", "mse")
    model.save(tmp_path / name.lower())
    path = (tmp_path / name.lower()).rename(tmp_path / name)
    assert_same(results_of(path, normal(2, 8)), [model(normal(2, 8))], 1e-6)


def test_made_up_floats_are_valid_indices_of_an_embedding(tmp_path):
    keras.Sequential([keras.Input([50]), keras.layers.Embedding(2, 4)]).save(tmp_path / "model.h5")
    model = model_files.load(tmp_path / "model.h5", None, [])
    assert model.call(model_inputs.inputs_for(model, [("", [3, 50])], print)).shape == (3, 50, 4)


def test_a_file_with_no_whole_model_says_why(tmp_path):
    class Mine(keras.layers.Layer):
        def call(self, x):
            return x * 2

    model = keras.Sequential([keras.Input([8]), keras.layers.Dense(4), Mine()])
    model.save(tmp_path / "custom.h5")
    model.save_weights(tmp_path / "only.weights.h5")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "custom.h5").read_bytes()[:-40])
    (tmp_path / "empty.h5").touch()
    for name, cause in {
        "custom.h5": "Unknown layer: 'Mine'; export it as a SavedModel",
        "only.weights.h5": "at most its weights",
        "cut.h5": "truncated file",
        "empty.h5": "no HDF5 file",
    }.items():
        with pytest.raises(ValueError, match=cause):
            model_files.load(tmp_path / name, None, [])


@pytest.fixture(scope="module")
def keras_2(tmp_path_factory):
    """Importing Keras 2 changes how TensorFlow loads models, so that happens in a process of its own."""
    folder = tmp_path_factory.mktemp("keras_2")
    script = """
        import os, pathlib
        import tf_keras as keras
        from support import *
        from tf_keras import layers
        from xlalite._models import model_files

        os.chdir(os.environ["FOLDER"])
        model = keras.Sequential([
            layers.DepthwiseConv2D(2, input_shape=[4, 4, 2]), layers.SeparableConv2D(2, 2), layers.BatchNormalization(),
            layers.Conv2DTranspose(2, 2), layers.Reshape([9, 2]), layers.SimpleRNN(3),
        ])
        model.compile("adam", "mse")
        model.save("layers.h5")
        np.save("layers.npy", model(normal(2, 4, 4, 2)))

        rows = keras.Input([8], name="rows")
        keras.Model(rows, layers.Lambda(lambda x: x * 2)(rows)).save("lambda.h5")
        model = keras.Model(rows, tf.nn.softmax(tf.tanh(layers.Dense(8)(rows)) * rows + rows))
        model.compile(keras.optimizers.legacy.Adam(), "mse")
        model.train_on_batch(normal(2, 8), normal(2, 8))
        model.save("saved")
        np.save("saved.npy", model(normal(2, 8)))
        for name in ("ops.h5", "ops.keras"):
            model.save(name)
            assert_same(model_files.load(pathlib.Path(name), None, []).call([normal(2, 8)]), model(normal(2, 8)))
    """
    run_script(script, FOLDER=str(folder))
    return folder


def test_files_of_keras_2_open_without_it(keras_2, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf_keras", None)
    assert_same(results_of(keras_2 / "layers.h5", normal(2, 4, 4, 2)), [np.load(keras_2 / "layers.npy")], 1e-5)
    assert_same(results_of(keras_2 / "saved", normal(2, 8)), [np.load(keras_2 / "saved.npy")], 1e-5)
    with pytest.raises(ValueError, match=r"'TFOpLambda'.*pip install --no-deps tf-keras"):
        model_files.load(keras_2 / "ops.h5", None, [])
    with pytest.raises(ValueError, match="Lambda layer 'lambda' is Python code"):
        model_files.load(keras_2 / "lambda.h5", None, [])


def test_a_saved_model_of_tensorflow_1_gives_its_graph_for_serving(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None])
        gain = v1.get_variable("gain", initializer=3.0, use_resource=False)
        session.run(gain.initializer)
        describe = v1.saved_model.predict_signature_def
        signatures = {"times": describe({"x": x}, {"y": x * gain}), "plus": describe({"x": x}, {"y": x + gain})}
        builder = v1.saved_model.Builder(str(tmp_path))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(["serve"], signatures)
        builder.save()
    assert_same(results_of(tmp_path, [2.0], signature="plus"), [np.float32([5])])
    with pytest.raises(ValueError, match="--signature may name one of"):
        model_files.load(tmp_path, None, [])


def test_a_saved_model_opens_though_another_signature_assigns(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, offset = v1.placeholder(tf.float32, [None]), v1.Variable(1.0, use_resource=False)
        session.run(offset.initializer)
        describe = v1.saved_model.predict_signature_def
        both = {"plus": describe({"x": x}, {"y": x + offset}), "reset": describe({"x": x}, {"y": offset.assign(0.0)})}
        builder = v1.saved_model.Builder(str(tmp_path))
        builder.add_meta_graph_and_variables(session, ["serve"], both)
        builder.save()
    assert_same(results_of(tmp_path, [2.0], signature="plus"), [np.float32([3])])


@pytest.mark.parametrize(("name", "kind"), [("model.tflite", "TensorFlow Lite"), ("MODEL.ONNX", "an ONNX")])
def test_a_file_of_another_engine_is_named_as_such(name, kind, tmp_path):
    (tmp_path / name).write_bytes(b"any")
    with pytest.raises(ValueError, match=kind):
        model_files.load(tmp_path / name, None, [])


@pytest.fixture
def dropout():
    with tf.Graph().as_default() as graph:
        keep = v1.placeholder(tf.float32, name="keep")
        x = v1.placeholder(tf.float32, [None, 8], "x")
        steps = v1.placeholder(tf.int32, [], "steps")
        hidden = tf.nn.softmax(tf.tanh(x * x + x / tf.cast(steps, tf.float32)))
        tf.nn.dropout(hidden, 1 - keep)
        tf.exp(hidden)
    return graph.as_graph_def()


@pytest.mark.parametrize("end", ["\r", "\r\n", "\n\n"])
def test_a_graph_as_text_may_have_any_line_end(dropout, end, tmp_path):
    (tmp_path / "graph.pbtxt").write_bytes(f"# A comment\n{dropout}".replace("\n", end).encode("utf-8-sig"))
    assert list(model_files.load(tmp_path / "graph.pbtxt", None, []).inputs) == ["keep", "x", "steps"]


def test_bench_makes_up_scalars_and_compares_only_what_is_not_random(dropout, tmp_path):
    (tmp_path / "graph.pb").write_bytes(dropout.SerializeToString())
    result = run_python("-m", "xlalite", "bench", tmp_path / "graph.pb", "--shape=64,8", "--rounds=1")
    assert result.returncode == 0, result.stderr
    assert "'keep' declares no shape, so it is a scalar" in result.stderr
    assert "own runs differ: result 0. The other results agree." in result.stdout
