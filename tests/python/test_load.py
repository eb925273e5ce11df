"""xlalite.load, which calls an export from Python."""

import concurrent.futures
import gc
import pickle
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import xlalite
from support import assert_same, normal, run_python

import tensorflow as tf

TABLE = normal(10, 4)


def lookup(ids, scale):
    rows = tf.gather(TABLE, ids) * scale
    return {"rows": rows, "total": tf.reduce_sum(rows)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lookup")
    xlalite.export(lookup, folder, [tf.TensorSpec([None], tf.int32), tf.TensorSpec([])])
    return folder


def test_it_takes_inputs_by_position_and_by_name(folder):
    model, ids = xlalite.load(folder), np.int32([3, 0, 9, 3])
    assert {name: (spec.dtype, spec.shape) for name, spec in model.inputs.items()} == {
        "ids": (np.int32, (None,)),
        "scale": (np.float32, ()),
    }
    for actual in (model(ids, 2), model(ids, scale=2.0), model(scale=np.float64(2), ids=ids.tolist())):
        assert list(actual) == ["rows", "total"]
        assert_same(actual, lookup(ids, 2.0), 1e-5)
    assert_same(model({"scale": 2, "ids": ids}), lookup(ids, 2.0), 1e-5)
    for view in (ids[::-2], ids.astype(">i4"), np.broadcast_to(ids[0], 5), []):
        assert_same(model(view, 1), lookup(np.int32(view), 1.0), 1e-5)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda model: model([1]), TypeError, r"takes the inputs \['ids', 'scale'\]"),
        (lambda model: model([1], ids=[1]), TypeError, "1 by position and .*ids"),
        (lambda model: model([1], 2, 3), TypeError, "3 by position"),
        (lambda model: model([[1]], 2), ValueError, "ids has rank 2"),
        (lambda model: model([10], 2), ValueError, "index is out of range"),
        (lambda model: model([1.5], 2), ValueError, "int32, which cannot hold 1.5"),
        (lambda model: model([2**32 + 1], 2), ValueError, "cannot hold 4294967297"),
        (lambda model: model([1], 2j), ValueError, "cannot take values of type complex"),
        (lambda model: model(["1"], 2), ValueError, "cannot take values"),
        (pickle.dumps, TypeError, "call xlalite.load again"),
    ],
)
def test_a_bad_call_names_its_cause_and_the_next_one_works(folder, call, error, cause):
    model = xlalite.load(folder)
    with pytest.raises(error, match=cause):
        call(model)
    assert_same(model([1], 1)["rows"], TABLE[1:2])


@pytest.mark.parametrize("dtype", [tf.bool, tf.uint8, tf.uint64, tf.float16, tf.bfloat16, tf.float64, tf.complex64])
def test_one_output_is_an_array_of_its_type(dtype, tmp_path):
    xlalite.export(lambda x: x[::-1], tmp_path, [tf.TensorSpec([None], dtype)])
    assert_same(xlalite.load(tmp_path)([1, 1, 0]), np.array([0, 1, 1], dtype.as_numpy_dtype))


def test_it_needs_no_tensorflow(folder):
    script = (
        "import sys; sys.modules['tensorflow'] = None; import xlalite;"
        f"print(xlalite.load({str(folder)!r}, threads=1, map_weights=True)([1, 2], 1)['rows'].shape)"
    )
    result = run_python("-c", script)
    assert (result.stdout, result.stderr) == ("(2, 4)\n", "")


def test_threads_share_a_model(folder):
    model, calls = xlalite.load(folder), [np.arange(count) % 10 for count in range(400)]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert_same(list(threads.map(lambda ids: model(ids, 1)["rows"], calls)), [TABLE[ids] for ids in calls])


def test_a_list_keeps_its_large_integers(tmp_path):
    xlalite.export(lambda x: x[::-1], tmp_path, [tf.TensorSpec([None], tf.uint64)])
    assert xlalite.load(tmp_path)([2**64 - 1, 2**63 + 1, 1]).tolist() == [1, 2**63 + 1, 2**64 - 1]


def test_a_new_export_loads_beside_the_one_it_overwrote_and_both_leave_the_process(tmp_path):
    models = []
    for factor in (2, 3):
        xlalite.export(lambda x, factor=factor: x * factor, tmp_path / "new", [tf.TensorSpec([])], name="replaced")
        shutil.copytree(tmp_path / "new", tmp_path / "served", dirs_exist_ok=True)
        models.append(xlalite.load(tmp_path / "served"))
    results = [model(1) for model in models]
    assert "libreplaced.so" in Path("/proc/self/maps").read_text()
    models.clear()
    gc.collect()
    assert "libreplaced.so" not in Path("/proc/self/maps").read_text()
    assert results == [2, 3]


def test_a_folder_with_none_or_several_says_so(tmp_path):
    with pytest.raises(ValueError, match="holds no export"):
        xlalite.load(tmp_path)
    for name, fn in (("minus", tf.negative), ("square", tf.square)):
        xlalite.export(fn, tmp_path, [tf.TensorSpec([])], name=name)
    with pytest.raises(ValueError, match=r"\['minus', 'square'\]"):
        xlalite.load(tmp_path)
    assert xlalite.load(tmp_path, "square")(3) == 9


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
@pytest.mark.parametrize("file", ["libmodel.so", "model.weights"])
def test_a_file_that_is_cut_short_is_refused(folder, file, share, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    whole = (folder / file).read_bytes()
    (tmp_path / file).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match=file):
        xlalite.load(tmp_path)


@pytest.mark.parametrize("signature", [None, [tf.TensorSpec([2, 4])]])
def test_the_outputs_of_a_keras_model_have_their_names_and_keep_their_order(signature, tmp_path):
    rows = keras.Input([4])
    model = keras.Model(rows, [keras.layers.Dense(3, name="score")(rows), keras.layers.Dense(1, name="box")(rows)])
    xlalite.export(model, tmp_path, signature)
    results = xlalite.load(tmp_path)(normal(2, 4))
    assert list(results) == ["score", "box"]
    assert_same(list(results.values()), model(normal(2, 4)), 1e-5)


def test_outputs_of_one_layer_are_numbered(tmp_path):
    rows = keras.Input([3, 4])
    xlalite.export(keras.Model(rows, keras.layers.GRU(2, return_state=True)(rows)), tmp_path)
    assert list(xlalite.load(tmp_path).outputs) == ["output/0", "output/1"]
