"""Exports Keras's layers and applications with all sizes open that Keras allows, and compares them with Keras.

    python tests/python/exported_keras.py [LAYER or APPLICATION ...]

With no names it takes one application of each family. The tests take the layers.
"""

import inspect
import sys
import tempfile

import keras
import numpy as np
import xlalite
from keras import layers
from support import assert_same

import tensorflow as tf

SIZES = (0, 1, 5, 9, 23)
SEQUENCE, IMAGE, VOLUME = [None, None, 3], [None, None, None, 3], [None, None, None, None, 3]
# Bases of other layers, wrappers of other frameworks, and the layer that splits text.
LEFT_OUT = {"Layer", "Wrapper", "InputLayer", "FlaxLayer", "JaxLayer", "TorchModuleWrapper", "TFSMLayer"}
LEFT_OUT |= {"TextVectorization"}
LAYERS = sorted(
    {one.__name__ for one in vars(layers).values() if inspect.isclass(one) and issubclass(one, layers.Layer)} - LEFT_OUT
)
APPLICATIONS = ["ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2", "InceptionV3"]
APPLICATIONS += ["MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50", "ResNet50V2", "VGG16"]
APPLICATIONS += ["Xception"]

REQUIRED = {
    "activation": "gelu",
    "output_size": 2,
    "rate": 0.2,
    "stddev": 0.1,
    "pool_size": 2,
    "height": 4,
    "width": 6,
    "filters": 4,
    "kernel_size": 3,
    "units": 4,
    "axes": -1,
    "equation": "abc,cd->abd",
    "output_shape": (None, 4),
    "input_dim": 5,
    "output_dim": 4,
    "head_dim": 2,
    "num_query_heads": 4,
    "num_key_value_heads": 2,
    "num_heads": 2,
    "key_dim": 4,
    "num_bins": 7,
    "function": keras.ops.tanh,
    "max_number": 3,
    "dims": (2, 1),
    "factor": 0.3,
    "height_factor": 0.2,
    "width_factor": 0.2,
    "n": 3,
    "scale": 0.5,
    "target_shape": (-1,),
}
MADE = {
    "Bidirectional": lambda: layers.Bidirectional(layers.LSTM(4)),
    "CategoryEncoding": lambda: layers.CategoryEncoding(5),
    "ContrastLimitedAdaptiveHistogramEqualization": lambda: layers.ContrastLimitedAdaptiveHistogramEqualization(
        tile_grid_size=(2, 2)
    ),
    "Discretization": lambda: layers.Discretization([-1.0, 0.0, 0.5]),
    "Equalization": lambda: layers.Pipeline([layers.Equalization(), layers.Identity()]),  # Alone it makes a cycle.
    "GroupNormalization": lambda: layers.GroupNormalization(3),
    "IntegerLookup": lambda: layers.IntegerLookup(vocabulary=[3, 1]),
    "MelSpectrogram": lambda: layers.MelSpectrogram(8, 2, num_mel_bins=3),
    "Normalization": lambda: layers.Normalization(mean=[1, 2, 3], variance=[4, 1, 2]),
    "Pipeline": lambda: layers.Pipeline([layers.Rescaling(2.0), layers.ReLU()]),
    "PReLU": lambda: layers.PReLU("random_normal", shared_axes=[1]),
    "RandomPosterization": lambda: layers.RandomPosterization(3),
    "RNN": lambda: layers.RNN(layers.GRUCell(4), return_sequences=True, go_backwards=True),
    "STFTSpectrogram": lambda: layers.STFTSpectrogram(frame_length=4, frame_step=2, fft_length=4, window=None),
    "SpectralNormalization": lambda: layers.SpectralNormalization(layers.Dense(4)),
    "StackedRNNCells": lambda: layers.RNN(layers.StackedRNNCells([layers.GRUCell(4), layers.LSTMCell(2)])),
    "StringLookup": lambda: layers.StringLookup(vocabulary=["3", "1"]),
    "TimeDistributed": lambda: layers.TimeDistributed(layers.Dense(4)),
}
OF_INTEGERS = ("CategoryEncoding", "Embedding", "ReversibleEmbedding", "Hashing", "HashedCrossing", "IntegerLookup")
OF_TWO = ("Add", "AdditiveAttention", "Attention", "Average", "Concatenate", "Dot", "HashedCrossing", "Maximum")
OF_TWO += ("Minimum", "Multiply", "Subtract", "GroupedQueryAttention", "MultiHeadAttention")
SHAPES = {"MelSpectrogram": [None, None], "RepeatVector": [None, 3], "HashedCrossing": [None], "Dot": [None, 3]}


def made(name):
    if name in MADE:
        return MADE[name]()
    kind = getattr(layers, name)
    wanted = [key for key, one in inspect.signature(kind).parameters.items() if one.default is one.empty]
    layer = kind(**{key: REQUIRED[key] for key in wanted if key in REQUIRED})
    return layers.RNN(layer) if name.endswith("Cell") else layer


def open_shape_of(name, layer):
    if name in SHAPES or name in OF_INTEGERS:
        return SHAPES.get(name, [None, None])
    if "image_preprocessing" in type(layer).__module__ or name == "Equalization":
        return IMAGE
    rank = next((int(digit) for digit in name if digit in "123"), 1)
    return [None] * (rank + 1 + name.startswith("ConvLSTM")) + [3]


def model_of(name):
    """The axes behind the batch stay open from the first on, for as long as Keras takes that."""
    dtype = "string" if name == "StringLookup" else "int64" if name in OF_INTEGERS else "float32"
    shape = open_shape_of(name, made(name))
    for fixed in range(len(shape)):
        sizes = [size or (9 if axis >= len(shape) - fixed - 1 and fixed else None) for axis, size in enumerate(shape)]
        inputs = [keras.Input(batch_shape=[None, *sizes[1:]], dtype=dtype) for _ in range(1 + (name in OF_TWO))]
        try:
            layer = made(name)
            is_spread = len(inputs) == 1 or name in ("GroupedQueryAttention", "MultiHeadAttention")
            model = keras.Model(inputs, layer(*inputs) if is_spread else layer(inputs))
            traced(model)
        except (TypeError, ValueError, NotImplementedError):
            continue
        return model
    raise AssertionError(f"Keras cannot build {name}")


def traced(model):
    specs = [tf.TensorSpec(one.shape, one.dtype) for one in model.inputs]
    return tf.function(
        lambda *x: model(tf.nest.pack_sequence_as(model.input, x), training=False)
    ).get_concrete_function(*specs)


def drawn(spec, batch, size, random):
    shape = [batch, *(own or size for own in spec.shape[1:])]
    values = random.random(shape, np.float32) * 4 - 1 if spec.dtype == "float32" else random.integers(0, 5, shape)
    return values.astype(str).astype(object) if spec.dtype == "string" else values


def compare(model, calls, tolerance=1e-4):
    """Returns the number of calls that Keras takes."""
    plain, random, results = traced(model), np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as folder:
        xlalite.export(model, folder)
        exported = xlalite.load(folder)
    for batch, size in calls:
        inputs = [drawn(spec, batch, size, random) for spec in model.inputs]
        try:
            expected = plain(*(tf.constant(x, spec.dtype) for x, spec in zip(inputs, model.inputs, strict=True)))
        except tf.errors.OpError:
            continue
        assert_same(exported(*inputs), expected, tolerance, f"a batch of {batch} with sizes of {size}")
        results += 1
    return results


def check_layer(name):
    calls = [*((batch, 9) for batch in SIZES), *((3, size) for size in SIZES)]
    assert compare(model_of(name), calls) >= len(SIZES)


def check_application(name):
    side = 97 if name.startswith("NASNet") else None  # It picks its layers by the sizes that it is built with.
    model = getattr(keras.applications, name)(
        weights=None, include_top=False, input_shape=(side, side, 3), pooling="avg"
    )
    for weight in model.weights:  # With their initial values, deep results vanish.
        if weight.name == "beta":
            weight.assign(np.random.default_rng(0).normal(0, 0.2, weight.shape))
    assert compare(model, [(0, 81), (1, 0), (1, 1), (1, 77), (3, 101), (5, 87)], 1e-3) >= 3


if __name__ == "__main__":
    for chosen in sys.argv[1:] or APPLICATIONS:
        (check_layer if chosen in LAYERS else check_application)(chosen)
        print(f"{chosen} agrees", flush=True)
