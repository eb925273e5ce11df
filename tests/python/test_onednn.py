"""What changes when TensorFlow uses oneDNN: Grappler's fused ops, and gradients that read a hidden workspace."""

import os

import numpy as np
import pytest
import xlalite
from exported_model import ExportedModel, ModelError
from op_cases import batch_norm, fused_products, grappler
from support import COMPILE_EVERYTHING, assert_all_compiled, compare, counting, fresh, normal, outcome_of, run_python
from test_op_limits import RARE_VALUES, compared

import tensorflow as tf

IS_ON = os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1"
CHANNELS = normal(3)
PARAMETERS = dict.fromkeys(("scale", "offset", "mean", "variance"), np.abs(CHANNELS))


def biased(product, *shape):
    return lambda x: fused_products.biased(product, x, normal(*shape), tf.nn.relu)


PATTERNS = {
    "_FusedBatchNormEx": (lambda x: batch_norm.activated(x=x, **PARAMETERS), normal(2, 4, 5, 3)),
    "_FusedConv2D": (biased(fused_products.conv, 2, 2, 3, 18), normal(2, 4, 5, 3)),
    "_FusedConv3D": (biased(fused_products.conv, 1, 2, 2, 3, 18), normal(1, 2, 4, 5, 3)),
    "_FusedDepthwiseConv2dNative": (biased(fused_products.depthwise, 3, 3, 18, 1), normal(2, 4, 5, 18)),
    "_FusedMatMul": (biased(tf.matmul, 3, 18), normal(4, 3)),
    "_MklFusedBatchMatMulV2": (lambda x: fused_products.scores(x, x, normal(2, 1, 4, 4)), normal(2, 3, 4, 5)),
    "_MklFusedInstanceNorm": (lambda x: grappler.instance_norm(x, [1, 2], tf.nn.relu), normal(2, 4, 5, 3)),
    "_MklFusedMish": (grappler.mish, normal(4, 3)),
    "_MklLayerNorm": (lambda x: grappler.normalized(x, [1], CHANNELS, -CHANNELS), normal(4, 3)),
    "_MklSwish": (grappler.swish, normal(4, 3)),
}

PAIRS = {
    ("MaxPool", "MaxPoolGrad"): lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"),
    ("MaxPool3D", "MaxPool3DGrad"): lambda x: tf.nn.max_pool3d(x[None], 2, 1, "SAME"),
    ("LRN", "LRNGrad"): lambda x: tf.nn.lrn(x, 2, alpha=0.1, beta=0.75),
    ("FusedBatchNormV3", "FusedBatchNormGradV3"): lambda x: tf.raw_ops.FusedBatchNormV3(x=x, **PARAMETERS)[0],
    ("_FusedBatchNormEx", "FusedBatchNormGradV3"): lambda x: batch_norm.activated(x=x, **PARAMETERS)[0],
}


@pytest.mark.skipif(IS_ON, reason="oneDNN is already on")
def test_this_file_passes_with_onednn():
    result = run_python("-m", "pytest", "-q", __file__, TF_ENABLE_ONEDNN_OPTS="1")
    assert result.returncode == 0, result.stdout


@pytest.mark.skipif(not IS_ON, reason="Grappler fuses these only for oneDNN")
@pytest.mark.parametrize("op", PATTERNS)
def test_fused_op_appears_and_compiles(op):
    pattern, x = PATTERNS[op]

    def program(x):
        return [tf.nest.flatten(pattern(x + 1))[0] - 1]

    assert_all_compiled(compare(program, x))
    assert compare(program, x, cluster_exclude_ops=op).ops_left == 1


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_gradient_is_the_same_wherever_its_forward_op_runs(pair):
    def program(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = PAIRS[pair](x)
        return y, tape.gradient(y, x, output_gradients=tf.sin(y) + 2)

    x = np.round(normal(2, 6, 7, 3))  # Many ties.
    for flags in ({}, {"cluster_exclude_ops": pair[0]}, {"cluster_exclude_ops": pair[1]}):
        assert compare(program, x, **flags).compiled_runs > 0
    assert compare(program, x, always_defer_compilation=True, enable_lazy_compilation=True).fallback_runs > 0


def with_gradient(window):
    def program(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = window(x)
        return tape.gradient(y, x, output_gradients=y + 1)

    return program


WINDOWS = {
    "max pool": lambda x: tf.nn.max_pool2d(x, 5, 2, "VALID"),
    "3-D max pool": lambda x: tf.nn.max_pool3d(x[:, :, :, None], [5, 5, 1], 2, "VALID"),
    "average pool": lambda x: tf.nn.avg_pool2d(x, 5, 2, "VALID"),
    "convolution": lambda x: tf.nn.conv2d(x, tf.ones([5, 5, 2, 3]), 2, "VALID"),
    "depthwise convolution": lambda x: tf.nn.depthwise_conv2d(x, tf.ones([5, 5, 2, 2]), [1, 2, 2, 1], "VALID"),
}
WINDOWS |= {f"gradient of a {name}": with_gradient(WINDOWS[name]) for name in ("max pool", "convolution")}


@pytest.mark.parametrize("name", WINDOWS)
def test_an_input_with_no_room_for_a_window_has_tensorflows_outcome(name):
    """That is an error, or a type and a shape. TensorFlow leaves the elements of some such results unset."""
    sizes = [(2, 7), (2, 4), (2, 2), (2, 1)]
    if name != "gradient of a max pool":  # oneDNN's kernel ends the process on an empty batch.
        sizes.append((0, 7))
    images = [np.ones((batch, rows, 6, 2), np.float32) for batch, rows in sizes]

    def outcomes():
        function = fresh(lambda x: WINDOWS[name](x + x), images[0], open_sizes=True)
        seen = [outcome_of(function, image) for image in images]
        return [outcome[:2] if isinstance(outcome, tuple) else outcome for outcome in seen]

    expected = outcomes()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert outcomes() == expected
    assert grown.compiled_runs > 0


def test_an_exported_max_pool_refuses_a_short_input_if_tensorflow_does(tmp_path):
    xlalite.export(WINDOWS["max pool"], tmp_path, [tf.TensorSpec([1, None, 6, 2])])
    model, short = ExportedModel(tmp_path), np.ones((1, 4, 6, 2), np.float32)
    assert model(normal(1, 7, 6, 2))[0].shape == (1, 2, 1, 2)
    if IS_ON:
        with pytest.raises(ModelError, match="MaxPool"):
            model(short)
    else:
        assert model(short)[0].shape == WINDOWS["max pool"](short).shape


def test_a_softmax_of_six_axes_has_tensorflows_outcome():
    x = np.zeros((1, 1, 1, 1, 2, 4), np.float32)
    expected = outcome_of(fresh(tf.nn.softmax, x), x)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert outcome_of(fresh(tf.nn.softmax, x), x) == expected
    assert grown.clusters == 1


@pytest.mark.skipif(not IS_ON, reason="test_op_limits.py has these without oneDNN")
@pytest.mark.parametrize("name", RARE_VALUES)
def test_a_rare_value_goes_to_the_kernel_that_tensorflow_would_run(name):
    grown = compared(*RARE_VALUES[name])
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


@pytest.mark.parametrize("shape", [(), (4,), (1, 1, 1, 1, 1, 4)], ids=str)
@pytest.mark.parametrize("narrow_range", [False, True])
@pytest.mark.parametrize("dtype", [tf.qint8, tf.quint8, tf.qint32], ids=lambda dtype: dtype.name)
def test_a_scaled_dequantisation_has_tensorflows_outcome(dtype, narrow_range, shape):
    def dequantised(x):
        return -tf.quantization.dequantize(x, 0.5, 6, "SCALED", narrow_range=narrow_range)

    x = tf.bitcast(np.full(shape, 100, f"int{8 * dtype.size}"), dtype)
    expected = outcome_of(tf.function(dequantised), x)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert outcome_of(tf.function(dequantised), x) == expected
    if shape == (4,) and dtype == tf.qint8:
        assert grown.compiled_runs == 1
