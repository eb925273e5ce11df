"""The preprocessing of tabular models exports, with the sparse tensors and the counts behind its lookups."""

import keras
import numpy as np
import pytest
import xlalite
from keras import layers
from support import assert_same

import tensorflow as tf

pytestmark = pytest.mark.filterwarnings("error:xlalite.export")

ROWS = {
    "animal": np.array([[b"cat"], [b""], [b"emu"], [b"dog"]], object),
    "code": np.int64([[1], [5], [-1], [3]]),
    "size": np.float32([[0.5], [7], [-2], [3]]),
}


def assert_export_agrees(preprocess, folder):
    signature = [{name: tf.TensorSpec([None, 1], column.dtype, name) for name, column in ROWS.items()}]
    xlalite.export(preprocess, folder, signature)
    model, original = xlalite.load(folder), tf.function(preprocess, input_signature=signature)
    for count in (4, 1):
        rows = {name: column[:count] for name, column in ROWS.items()}
        assert_same(model(rows), original(rows), 1e-6)


def test_layers_that_count_and_cross(tmp_path):
    words = {"vocabulary": ["cat", "dog"]}
    lookups = {mode: layers.StringLookup(**words, output_mode=mode) for mode in ("multi_hot", "count")}
    lookups["tf_idf"] = layers.StringLookup(**words, output_mode="tf_idf", idf_weights=[0.5, 2.0])
    crossings = {mode: layers.HashedCrossing(11, output_mode=mode) for mode in ("int", "one_hot")}
    strict = layers.IntegerLookup(vocabulary=[5, 3, 1], mask_token=-1, num_oov_indices=0)

    def preprocess(rows):
        results = {mode: layer(tf.tile(rows["animal"], [1, 2])) for mode, layer in lookups.items()}
        results |= {mode: layer((rows["animal"], rows["code"])) for mode, layer in crossings.items()}
        return results | {"strict": strict(rows["code"])}

    assert_export_agrees(preprocess, tmp_path)


def test_a_feature_space(tmp_path):
    kinds = keras.utils.FeatureSpace
    features = {
        "animal": kinds.string_categorical(),
        "code": kinds.integer_hashed(4),
        "size": kinds.float_discretized(3),
    }
    space = kinds(features, crosses=[("animal", "code")], crossing_dim=8)
    space.adapt(tf.data.Dataset.from_tensor_slices(ROWS).batch(4))
    assert_export_agrees(lambda rows: space(rows), tmp_path)


def test_feature_columns(tmp_path):
    tf_keras, column = pytest.importorskip("tf_keras"), tf.feature_column
    buckets = column.bucketized_column(column.numeric_column("size"), [0, 2])
    categories = [
        column.categorical_column_with_vocabulary_list("animal", ["cat", "dog"], num_oov_buckets=2),
        column.categorical_column_with_identity("code", 4, 0),
        column.crossed_column(["animal", buckets], 9),
    ]
    embedding = column.embedding_column(column.categorical_column_with_hash_bucket("animal", 10), 3)
    layer = tf_keras.layers.DenseFeatures([buckets, embedding, *map(column.indicator_column, categories)])
    layer({name: tf.constant(values) for name, values in ROWS.items()})
    assert_export_agrees(lambda rows: layer(rows), tmp_path)
