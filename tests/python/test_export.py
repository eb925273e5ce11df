"""Exported models give TensorFlow's results for every size, and an error for every bad call."""

import concurrent.futures
import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import workloads.models
import xlalite
from exported_model import (
    BAD_INPUT,
    BAD_WEIGHTS,
    MAP_WEIGHTS,
    NO_MEMORY,
    WRONG_CPU,
    ExportedModel,
    ModelError,
    Tensor,
)
from keras import layers
from support import assert_same, normal

import tensorflow as tf

Spec = tf.TensorSpec
pytestmark = pytest.mark.filterwarnings("error:xlalite.export")


def exported(fn, folder, *specs, **options):
    xlalite.export(fn, folder, specs or None, **options)
    return ExportedModel(folder, options.get("name", "model"))


def made_up(spec, shape, random):
    values = random.integers(0, 5, shape) if spec.dtype.is_integer else random.standard_normal(shape)
    return np.asarray(values, spec.dtype.as_numpy_dtype)


def convnet():
    first = [keras.Input([None, None, 3]), layers.Conv2D(32, 3, activation="relu"), layers.MaxPool2D()]
    last = [layers.Conv2D(32, 3, padding="same", dilation_rate=2), layers.GlobalAveragePooling2D(), layers.Dense(2)]
    return keras.Sequential(first + last)


def recurrent():
    cells = [layers.Bidirectional(layers.LSTM(8, return_sequences=True)), layers.GRU(8)]
    return keras.Sequential([keras.Input([None], dtype="int32"), layers.Embedding(9, 8, mask_zero=True), *cells])


def sines(x, count):
    return tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, tf.sin(x)), (0, x))[1]


def pooled(table, ids):
    return tf.sparse.segment_mean(table, ids, tf.range(tf.size(ids)) % 1, num_segments=2)


VECTOR, MATRIX, IDS = Spec([None]), Spec([None, None]), Spec([None], tf.int32)
PROGRAMS = {
    "broadcast": (lambda: lambda x, y: tf.tanh(x * y) + 1, MATRIX, MATRIX),
    "product": (lambda: lambda x, y: x @ y, MATRIX, MATRIX),
    "outer product": (lambda: lambda x, y: tf.einsum("af,e->ae", x, y), MATRIX, VECTOR),
    "concatenation": (lambda: lambda x, y, z: tf.concat([x, y], 0) + z, VECTOR, VECTOR, VECTOR),
    "gather": (lambda: lambda x, ids: tf.gather(x, ids), Spec([None, 3]), IDS),
    "reshape": (lambda: lambda x: tf.reduce_max(tf.reshape(x, [-1, 11]), 1), VECTOR),
    "fixed reshape": (lambda: lambda x: tf.reshape(x, [33]) * 2, MATRIX),
    "stencil": (lambda: lambda x: x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:] * x[1:-1, :-2], MATRIX),
    "moments": (lambda: lambda x: tf.nn.moments(x, [0, 1]), MATRIX),
    "branch on a size": (lambda: lambda x: tf.cond(tf.size(x) > 3, lambda: x[3], lambda: tf.reduce_sum(x)), VECTOR),
    "counted loop": (lambda: sines, VECTOR, Spec([], tf.int32)),
    "top k": (lambda: lambda x, k: tuple(tf.math.top_k(x, k)), MATRIX, Spec([], tf.int32)),
    "map": (lambda: lambda x: tf.map_fn(tf.cumsum, x), MATRIX),
    "scan": (lambda: lambda x: tf.scan(lambda total, row: total / 2 + row, x, tf.zeros([4])), Spec([None, 4])),
    "bags": (lambda: pooled, Spec([5, None]), IDS),
    "large_factors": (
        lambda: lambda x: tf.linalg.cholesky(x @ tf.linalg.adjoint(x) + 9 * tf.eye(20)),
        Spec([None, 20, 3]),
    ),
    "spectra": (lambda: lambda x: tf.abs(tf.signal.rfft2d(x)), Spec([None, 17, 12])),
    "factors": (lambda: lambda x: tf.linalg.cholesky(x @ tf.linalg.adjoint(x) + tf.eye(3)), Spec([None, 3, 3])),
    "complex": (lambda: lambda x: (tf.complex(x, 2 * x), x, tf.shape(x)), VECTOR),
    "convnet": (convnet, Spec([None, None, None, 3])),
    "recurrent": (recurrent, Spec([None, None], tf.int32)),
    "encoder": (lambda: workloads.models.encoder(1, 32, 2), Spec([None, None], tf.int32)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_size_gives_tensorflows_result_or_an_error_that_names_the_op(name, tmp_path):
    build, *specs = PROGRAMS[name]
    fn, random = build(), np.random.default_rng(0)
    model, plain = exported(fn, tmp_path, *specs), tf.function(fn, input_signature=specs)
    results = 0
    for sizes in itertools.product((0, 1, 2, 33), repeat=sum(list(spec.shape).count(None) for spec in specs)):
        given = iter(sizes)
        inputs = [made_up(spec, [size or next(given) for size in spec.shape], random) for spec in specs]
        try:
            expected = tf.nest.flatten(plain(*inputs))
        except tf.errors.OpError:
            with pytest.raises(ModelError, match=r"^\S+ \(\w+\): ") as error:
                model(*inputs)
            assert error.value.status == BAD_INPUT, sizes
            continue
        assert_same(model(*inputs), expected, 1e-4, str(sizes))
        results += 1
    assert results > 1


def test_a_sum_far_longer_than_its_example_stays_exact(tmp_path):
    model = exported(lambda x: tf.reduce_sum(x, 0), tmp_path, MATRIX, examples=[(normal(5, 3),)])
    assert_same(model(np.full((3_000_000, 3), 0.1, np.float32)), [np.full(3, 300_000, np.float32)], 1e-6)


def test_a_huge_pixel_does_not_pass_taps_that_are_zero(tmp_path):
    weights, x = np.zeros((3, 3, 64, 64), np.float32), np.abs(normal(1, 16, 16, 64)) + 1
    weights[1, 1] = np.eye(64)
    model = exported(lambda x: tf.nn.conv2d(x, weights, 1, "SAME"), tmp_path, Spec(x.shape))
    x[0, 7, 7] = 1e8
    assert_same(model(x), [x], 1e-5)


def test_a_convolution_takes_infinities(tmp_path):
    weights, x = np.abs(normal(3, 3, 64, 64)), normal(1, 16, 16, 64)
    model = exported(lambda x: tf.nn.conv2d(x, weights, 1, "SAME"), tmp_path, Spec(x.shape))
    x[0, 7, 7, 0] = np.inf
    assert_same(model(x), [tf.nn.conv2d(x, weights, 1, "SAME")], 1e-3)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    parts = [layers.Embedding(100, 64, name="table"), layers.GlobalAveragePooling1D(), layers.Dense(64)]
    model = keras.Sequential([keras.Input([None], dtype="int32", name="ids"), *parts])
    xlalite.export(model, folder)
    return folder, model


def test_the_folder_stands_alone_and_is_small(small, tmp_path):
    folder, model = small
    assert sorted(file.name for file in folder.iterdir()) == ["libmodel.so", "model.h", "model.weights"]
    assert (folder / "libmodel.so").stat().st_size < 2_000_000
    needed = subprocess.check_output(["ldd", folder / "libmodel.so"], text=True)
    c_library = {"libc", "libm", "libdl", "libpthread"}  # In the wheel's glibc, the last two are files of their own.
    assert set(re.findall(r"\t(lib\S+?)\.so", needed)) <= {"libstdc++", "libgcc_s", *c_library}
    copy = shutil.copytree(folder, tmp_path / "copy")
    subprocess.run(["strip", copy / "libmodel.so"], check=True)
    loaded, ids = ExportedModel(copy), np.int32([[1, 2, 3]])
    assert_same(loaded(ids), [model(ids)], 1e-5)


def test_a_c_program_links_two_models(tmp_path):
    name = "x */ #error ??/\n\u00e9"
    xlalite.export(lambda x: {name: x * 2}, tmp_path, [VECTOR], name="twice")
    xlalite.export(lambda x: x + 10, tmp_path, [VECTOR], name="Plus_10")
    (tmp_path / "host.c").write_text("""
        #include <stdio.h>
        #include "twice.h"
        #include "Plus_10.h"
        int main(void) {
          xlalite_model *first, *second;
          const xlalite_tensor *middle, *last;
          const int64_t size = 2;
          const float x[] = {1, 2};
          const xlalite_tensor input = {XLALITE_FLOAT32, 1, &size, x};
          if (twice_version() != XLALITE_INTERFACE_VERSION || twice_load("twice.weights", 1, 0, &first) ||
              Plus_10_load("Plus_10.weights", 3, 0, &second) || twice_run(first, &input, 1, &middle) ||
              Plus_10_run(second, middle, 1, &last)) return 1;
          twice_free_outputs(middle);
          Plus_10_unload(second);
          printf("%g %s", ((const float*)last->data)[1], twice_signature()->outputs[0].name);
        }""")
    options = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-L.", "-ltwice", "-lPlus_10", "-Wl,-rpath,."]
    subprocess.run(["cc", "host.c", *options], cwd=tmp_path, check=True)
    scrambling_what_is_freed = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}
    assert subprocess.check_output(["./a.out"], cwd=tmp_path, text=True, env=scrambling_what_is_freed) == f"14 {name}"


def test_each_bad_call_gets_its_cause(small):
    model, ids = ExportedModel(small[0]), np.int32([[1, 2]])

    def changed(**fields):
        tensor = Tensor.of(ids)
        for field, value in fields.items():
            setattr(tensor, field, value)
        return [tensor]

    def sized(*sizes):
        (tensor,) = changed()
        tensor.sizes[0], tensor.sizes[1] = sizes
        return [tensor]

    beyond = np.int32([[1, 100]])
    for tensors, status, cause in [
        ([Tensor.of(beyond)], BAD_INPUT, r"table.*Gather.*index is out of range"),
        ([], BAD_INPUT, "takes 1 inputs, and not 0"),
        (changed(type=1), BAD_INPUT, "ids has type 1, but must have type 3"),
        (changed(rank=-5), BAD_INPUT, "ids has rank -5"),
        (changed(data=None), BAD_INPUT, "data of the input ids is null"),
        (changed(sizes=None), BAD_INPUT, "sizes of the input ids are null"),
        (sized(1, -2), BAD_INPUT, r"ids has the shape \[1, -2\]"),
        (sized(2**40, 2**40), BAD_INPUT, "too large"),
        (sized(2**30, 0), NO_MEMORY, "no memory"),
    ]:
        with pytest.raises(ModelError, match=cause) as error:
            model.run(tensors)
        assert error.value.status == status
    unaligned = np.zeros(9, np.uint8)[1:].view(np.int32).reshape(1, 2)
    unaligned[...] = ids
    assert_same(model(unaligned), [small[1](ids)], 1e-5)


def test_a_check_in_a_loop_names_its_op(tmp_path):
    def walk(links, divisor):
        place = tf.constant(0)
        for _ in tf.range(3):
            tf.debugging.assert_less(place, 2, name="near")
            place = tf.gather(links, place, name="follow") // divisor
        return place

    model = exported(walk, tmp_path, IDS, Spec([], tf.int32))
    assert model(np.int32([1, 0]), np.int32(1)) == [1]
    for links, divisor, cause in [
        ([1], 1, "follow.*out of range"),
        ([1], 0, "divisor is zero"),
        ([2, 0, 0], 1, "near.*false"),
    ]:
        with pytest.raises(ModelError, match=cause):
            model(np.int32(links), np.int32(divisor))


def test_weights_that_are_damaged_or_foreign_are_refused(small, tmp_path):
    good = (small[0] / "model.weights").read_bytes()
    xlalite.export(lambda x: x + normal(2000), tmp_path / "other", [Spec([2000])])
    files = {
        "checksum": good[:9000] + bytes([good[9000] ^ 1]) + good[9001:],
        "damaged: they have": good[:-64],
        "no file of weights": b"",
        "is no file": b"x" * 500,
        "format 2": good[:8] + b"\2" + good[9:],
        "another export": (tmp_path / "other" / "model.weights").read_bytes(),
    }
    for cause, content in [*files.items(), ("No such file", None)]:
        path = tmp_path / cause.replace(" ", "_")
        if content is not None:
            path.write_bytes(content)
        for flags in (0, MAP_WEIGHTS):
            with pytest.raises(ModelError, match=cause) as error:
                ExportedModel(small[0], flags=flags, weights=path)
            assert error.value.status == BAD_WEIGHTS
    assert ExportedModel(small[0], flags=1, weights=tmp_path / "checksum")(np.int32([[0]]))


@pytest.mark.parametrize(
    ("target", "flag"), [("sse4", "sse4_2"), ("Haswell", "avx2"), ("x86-64-v4", "avx512vl"), ("alderlake", "avx_vnni")]
)
def test_a_target_runs_where_its_instructions_are(target, flag, small, tmp_path):
    xlalite.export(small[1], tmp_path, target=target)
    ids = np.int32(np.arange(60).reshape(20, 3))
    if flag in Path("/proc/cpuinfo").read_text().split():
        assert_same(ExportedModel(tmp_path)(ids), [small[1](ids)], 1e-5)
        return
    with pytest.raises(ModelError, match=r"needs a CPU with (AVX|VNNI).*which this one lacks") as error:
        ExportedModel(tmp_path)
    assert error.value.status == WRONG_CPU


def test_a_variable_that_calls_write_is_the_loaded_models_own(tmp_path):
    total = tf.Variable(5.0)
    model = exported(lambda ids: total.assign_add(tf.reduce_sum(tf.gather([1.0, 2.0], ids))), tmp_path, IDS)
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: model(np.int32([0])), range(200)))
    with pytest.raises(ModelError):
        model(np.int32([1, 2]))
    assert (model(np.int32([1])), ExportedModel(tmp_path)(np.int32([1])), total.numpy()) == ([207], [7], 5)


def test_a_call_that_only_reads_a_variable_sees_what_other_calls_have_written(tmp_path):
    weights = tf.Variable(normal(256, 256) / 16)

    def step(x, labels):
        y = tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, tf.tanh(x @ weights)), (0, x))[1]
        if tf.size(labels) > 0:
            weights.assign_add(tf.fill([256, 256], tf.reduce_sum(labels)))
        return y

    model, x = exported(step, tmp_path, Spec([32, 256]), VECTOR), normal(32, 256)
    for updates in (0, 1, 2, 2, 3):  # Two updates can bring a variable back to its address.
        for labels in [np.float32([0.01])] * updates + [np.float32([])] * 20:
            assert_same(model(x, labels), [step(x, labels)], 1e-4)


def test_a_size_that_overflows_its_type_is_bad_input(tmp_path):
    model = exported(lambda x, y: tf.size(x[:, None] * y[None, :]), tmp_path, VECTOR, VECTOR)
    with pytest.raises(ModelError, match=r"^Size \(Size\): .* x \[70000\], y \[70000\]$") as error:
        model(normal(70000), normal(70000))
    assert error.value.status == BAD_INPUT


def test_a_keras_model_takes_any_batch_whatever_built_it(tmp_path):
    network, rows = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(1)]), normal(40, 8)
    network(rows[:32])
    network.save(tmp_path / "model.keras")
    forms = [(network, ()), (tmp_path / "model.keras", ()), (tmp_path / "model.keras", (Spec([None, 8]),))]
    for number, (form, specs) in enumerate(forms):
        model = exported(form, tmp_path / str(number), *specs)
        for batch in (1, 32, 40):
            assert_same(model(rows[:batch]), [network(rows[:batch])], 1e-5)


def test_sizes_that_no_example_has_still_work(tmp_path):
    class Pooled(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(4)

        def call(self, x):
            return tf.reduce_sum(self.dense(x), 1)

    network = Pooled()
    network(normal(2, 5, 8))
    model = exported(network, tmp_path, examples=[(normal(2, 5, 8),)])
    for x in (normal(2, 5, 8), normal(1, 5, 8), normal(7, 3, 8)):
        assert_same(model(x), [network(x)], 1e-5)


@pytest.mark.parametrize(
    ("fn", "shape"),
    [
        (lambda x: x / x.shape[1], "None, 3"),
        (lambda x: x / x.shape[0], "1, 3"),
        (lambda x: x + 1 if x.shape[0] == 1 else x, "1, 3"),
        (lambda x: x + 1 if x.shape[0] == 4 else x, "1, 3"),
        (lambda x: x * 1.001 if x.shape[-1] == 3 else x, "None, 3"),
        (lambda x: x * len([size for size in x.shape.as_list() if size]), "1, 3"),
        (lambda x: x + 1 if x.shape == (1, 3) else x, "1, 3"),
    ],
)
def test_a_size_that_python_code_needs_stays_fixed_with_a_warning(fn, shape, tmp_path):
    x = normal(1, 3)
    with pytest.warns(UserWarning, match=rf"takes only the inputs x \[{shape}\]"):
        model = exported(fn, tmp_path, examples=[(x,)])
    assert_same(model(x), [fn(tf.constant(x))], 1e-6)


def in_a_loop(x):
    for _ in tf.range(3):
        x = tf.math.special.bessel_j0(x)  # In a loop.
    return x


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x: tf.math.igamma(x, x), r"Igamma.*test_export.py:\d+: .*tf.math.igamma"),
        (in_a_loop, r"BesselJ0.*test_export.py:\d+: .*# In a loop"),
        (lambda x: x + tf.random.gamma([], 2.0), "RandomGamma"),
        (lambda x: tf.abs(tf.signal.fft(tf.complex(x, x))), r"FFT.*fix that size in the signature.*tf.signal.fft"),
        (lambda x: tf.squeeze(x[x > 0]), r"Squeeze.*comes from data.*tf.squeeze"),
        (lambda x: tf.strings.as_string(x), "AsString"),
    ],
)
def test_an_op_that_needs_tensorflow_is_named_and_nothing_is_written(fn, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        xlalite.export(fn, tmp_path / "new" / "folder", [VECTOR])
    assert list(tmp_path.iterdir()) == []


def test_all_ops_that_need_tensorflow_are_named_with_their_lines(tmp_path):
    def model(x):
        for _ in range(3):
            x = tf.math.special.bessel_j0(x)  # Three times.
        return tf.math.igamma(x, x)  # Once.

    with pytest.raises(ValueError, match="for 4 ops") as error:
        xlalite.export(model, tmp_path, [VECTOR])
    _, bessel, gamma = str(error.value).splitlines()
    assert re.search(r"and 2 more \(BesselJ0\).*test_export.py:\d+: .*# Three times", bessel)
    assert re.search(r"\(Igamma\).*test_export.py:\d+: .*# Once", gamma)


def test_an_op_in_one_of_several_branches_has_its_own_line(tmp_path):
    branches = [
        lambda x: tf.math.special.bessel_j0(x),  # First.
        lambda x: tf.math.special.bessel_j1(x),  # Second.
    ]

    def model(x, choice):
        return tf.switch_case(choice, [lambda branch=branch: branch(x) for branch in branches])

    with pytest.raises(ValueError, match=r"BesselJ0.*# First.\n.*BesselJ1.*# Second"):
        xlalite.export(model, tmp_path, [VECTOR, Spec([], tf.int32)])


def test_only_an_earlier_export_is_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for factor in (2, 3):
        xlalite.export(lambda x, factor=factor: x * factor, tmp_path, [VECTOR])
    with pytest.raises(ValueError, match="Igamma"):
        xlalite.export(lambda x: tf.math.igamma(x, x), tmp_path, [VECTOR])
    assert ExportedModel(tmp_path)(np.float32([1])) == [3]
    (tmp_path / "own.h").write_text("mine")
    for options, cause in [
        ({"name": "own"}, "own.h is in the way"),
        ({"name": "../up"}, "letters, digits"),
        ({"target": "skylak"}, "did you mean 'skylake'"),
        ({"examples": [(normal(2, 2),)]}, r"\[2, 2\] does not fit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            xlalite.export(tf.negative, tmp_path, [VECTOR], **options)
    assert [(tmp_path / name).read_text() for name in ("notes.txt", "own.h")] == ["mine"] * 2
    assert len(list(tmp_path.iterdir())) == 5


def test_the_inputs_come_from_a_signature_a_trace_or_examples(tmp_path):
    def mixed(pair, scale):
        return {"b": pair["y"] * scale, "a": pair["x"] + scale}

    specs = [{"y": VECTOR, "x": VECTOR}, Spec([])]
    examples = [({"y": normal(n), "x": normal(n)}, np.float32(1)) for n in (2, 3)]
    forms = [(tf.function(mixed, input_signature=specs), {}), (xlalite.function(mixed, specs), {})]
    forms += [(tf.function(mixed).get_concrete_function(*specs), {}), (mixed, {"examples": examples})]
    for number, (form, options) in enumerate(forms):
        model = exported(form, tmp_path / str(number), **options)
        assert_same(model(np.float32([1]), np.float32([5]), np.float32(2)), [np.float32([3]), np.float32([10])])
    names = re.findall(r'\*   (".*"):', (tmp_path / "0" / "model.h").read_text())
    assert list(map(json.loads, names)) == ["pair/x", "pair/y", "scale", "a", "b"]
    with pytest.raises(ValueError, match="pass an input_signature or examples"):
        xlalite.export(mixed, tmp_path)


def test_all_ops_that_must_know_a_size_are_named(tmp_path):
    def model(x, y):
        order = tf.linalg.det(x)  # First.
        return tf.nn.conv1d(y[None, :, None], x[0, :, None, None], 1, "SAME") * order  # Second.

    with pytest.raises(ValueError, match=r"for 2 ops:\n.*# (First|Second).\n.*# (First|Second)"):
        xlalite.export(model, tmp_path, [MATRIX, VECTOR])


def test_poles_and_negative_arguments_get_tensorflows_answers(tmp_path):
    def model(q):
        return tf.math.zeta([[0.5], [1], [2], [3], [2.5]], q), tf.math.polygamma(2.0, q)

    q = np.float32([-2, -1.3, 0, 2, np.inf, np.nan])
    assert_same(exported(model, tmp_path, VECTOR)(q), list(model(q)), 1e-5)


def test_a_rare_value_gets_an_answer(tmp_path):
    def model(x):
        return tf.nn.max_pool3d(x, 2, 2, "VALID")[:, 1:], tf.image.rgb_to_hsv(x)[:, 1:]

    x = np.abs(normal(1, 4, 2, 2, 3))
    x[0, 0, 0, 0, 0] = np.nan
    assert_same(exported(model, tmp_path, Spec(x.shape))(x), list(model(x)), 1e-5)
