"""The values that the command takes for a model's inputs."""

import numpy as np
import pytest
import xlalite
from support import assert_same, normal, run_python
from xlalite._command import model_inputs
from xlalite._models import model_files

import tensorflow as tf

v1 = tf.compat.v1


def value_of(text, dtype, shape, shapes=()):
    model = model_files.Model(list, {"x": tf.TensorSpec(shape, dtype)})
    (value,) = model_inputs.inputs_for(model, shapes, print, [("x", text)])
    assert value.dtype == dtype
    return np.asarray(value).tolist()


@pytest.mark.parametrize(
    ("text", "dtype", "shape", "expected"),
    [
        ("2.5e-1", tf.float32, [], 0.25),
        (" FALSE ", tf.bool, None, False),
        ("7", tf.int64, [2], [7, 7]),
        ("[[5, -7]]", tf.int32, [None, None], [[5, -7]]),
        ("1,2", tf.bfloat16, [None], [1, 2]),
        ("[-inf, 1e-0, INF]", tf.float32, [None], [-np.inf, 1, np.inf]),
        ("A fine film", tf.string, [None, 1], [[b"A fine film"]]),
        ("['a', 'b']", tf.string, [None], [b"a", b"b"]),
        ("a=b, [c]", tf.string, [1], [b"a=b, [c]"]),
        ("[CLS] é", tf.string, [], "[CLS] é".encode()),
        ('["a", "é"]', tf.string, [None], [b"a", "é".encode()]),
    ],
)
def test_a_value_as_text(text, dtype, shape, expected):
    assert value_of(text, dtype, shape) == expected


def test_a_value_in_a_file(tmp_path):
    np.save(tmp_path / "numbers", np.asfortranarray([[1.0, 2], [3, 4]]))
    np.save(tmp_path / "words", ["a", "bc"])
    (tmp_path / "numbers.npy").rename(tmp_path / "numbers.NPY")
    (tmp_path / "bytes").write_bytes(b"\xff\r\n\0")
    assert value_of(f"{tmp_path}/numbers.NPY", tf.float32, [None, 2]) == [[1, 2], [3, 4]]
    assert value_of(f"{tmp_path}/words.npy", tf.string, [None]) == [b"a", b"bc"]
    assert value_of(f"@{tmp_path}/bytes", tf.string, [None], [("", [2])]) == [b"\xff\r\n\0"] * 2


@pytest.mark.parametrize(
    ("text", "dtype", "cause"),
    [
        ("seven", tf.int32, "'seven' is no number"),
        ("[1, 2.5]", tf.int32, "cannot hold 2.5"),
        ("[[1], [2]]", tf.int32, r"which \(2, 1\) does not fit"),
        ("[1, 2, 3]", tf.int32, "but --shape says"),
        ("{}/absent.npy", tf.int32, "No such file"),
        ("{}/cut.npy", tf.int32, "--input x: .*read"),
        ("{}/objects.npy", tf.string, "allow_pickle"),
        ('["a", 1]', tf.string, "it takes strings"),
    ],
)
def test_a_bad_value_names_its_cause(text, dtype, cause, tmp_path):
    np.save(tmp_path / "objects", np.array([None, "a"]))
    np.save(tmp_path / "cut", [1, 2])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-3])
    with pytest.raises(ValueError, match=cause):
        value_of(text.format(tmp_path), dtype, [None], [("x", [2])])


@pytest.fixture
def classifier(tmp_path):
    with tf.Graph().as_default() as graph:
        pixels = tf.cast(tf.io.decode_png(v1.placeholder(tf.string, [], "png"), 3), tf.float32, "pixels")
        tf.nn.softmax(tf.tanh(pixels * v1.placeholder(tf.float32, [], "gain")) + 1)
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (tmp_path / "image.png").write_bytes(tf.io.encode_png(tf.ones([4, 5, 3], tf.uint8)).numpy())
    return tmp_path / "graph.pb"


@pytest.mark.parametrize(
    "option", ["--input=png=@{}/image.png", "--input=pixels:0=[[[1,2,3]]]", "--shape=pixels=4,5,3"]
)
def test_bench_takes_a_string_or_the_tensor_behind_it(classifier, option):
    options = [option.format(classifier.parent), "--input=gain=0.1", "--rounds=1"]
    result = run_python("-m", "xlalite", "bench", classifier, *options)
    assert result.returncode == 0, result.stderr
    assert "The results agree" in result.stdout
    assert " 0 runs of compiled code" not in result.stdout


def test_an_export_can_start_at_an_inner_tensor(classifier, tmp_path):
    result = run_python("-m", "xlalite", "export", classifier, "--shape=pixels=4,5,3", "--output", tmp_path)
    assert result.returncode == 0, result.stderr
    pixels = normal(2, 7, 3)
    assert_same(xlalite.load(tmp_path)(pixels=pixels, gain=2), tf.nn.softmax(tf.tanh(pixels * 2) + 1), 1e-5)


def test_strings_are_made_up():
    model, notes = model_files.Model(list, {"words": tf.TensorSpec([None], tf.string)}), []
    (words,) = model_inputs.inputs_for(model, [("", [40])], notes.append)
    assert set(words.numpy()) == {b"0", b"1"}
    assert "--input words=" in notes[0]


def test_an_error_shows_a_nested_list(classifier):
    result = run_python("-m", "xlalite", "bench", classifier, "--input=pixels=[[1 2]]")
    assert "'[[1 2]]' is no number" in result.stderr


@pytest.mark.parametrize("feeds", [{"split:1": [7.0], "x": [1.0, 2.0]}, {"double": [3.0, 4.0], "x": [1.0, 2.0]}])
def test_an_inner_tensor_is_fed_as_in_a_session(feeds, tmp_path):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [2], "x")
        left, right = tf.split(tf.multiply(x, 2, "double"), 2)
        with tf.control_dependencies([tf.group(tf.debugging.check_numerics(x, "x"))]):
            result = tf.add(left, right * right, "result")
        expected = session.run(result, {model_files._tensor_name(name): value for name, value in feeds.items()})
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model = model_files.load(tmp_path / "graph.pb", None, ["result"], feeds=list(feeds)[:1])
    assert_same(model.call([tf.constant(feeds[name]) for name in model.inputs]), [expected])


@pytest.mark.parametrize(("shaped", "filled"), [("pixels", "pixels:0"), ("pixels:0", "pixels")])
def test_both_names_of_a_tensor_are_one_input(classifier, shaped, filled):
    model = model_files.load(classifier, None, [], feeds=[shaped, filled])
    gain, pixels = model_inputs.inputs_for(model, [(shaped, [2, 1, 3])], print, [(filled, "7"), ("gain:0", "2")])
    assert_same([gain, pixels], [np.float32(2), np.full([2, 1, 3], 7, np.float32)])


@pytest.mark.parametrize(
    ("other", "shapes", "expected"),
    [([], [[2]], []), ([None], [[3]], [3]), ([None], [[2]], [2]), ([None], [[2], [3]], [3]), ([None], [[3], [2]], [3])],
)
def test_a_shape_with_no_name_may_repeat_that_of_an_array(other, shapes, expected):
    model = model_files.Model(list, {"x": tf.TensorSpec([None]), "y": tf.TensorSpec(other)})
    x, y = model_inputs.inputs_for(model, [("", shape) for shape in shapes], print, [("x", "[1, 2]")])
    assert (x.numpy().tolist(), y.shape) == ([1, 2], expected)


def test_a_shape_with_no_name_must_fit_the_only_array():
    assert value_of("[1, 2]", tf.int32, [None], [("", [2])]) == [1, 2]
    with pytest.raises(ValueError, match=r"has the shape \[2\], but --shape says \[3\]"):
        value_of("[1, 2]", tf.int32, [None], [("", [3])])
