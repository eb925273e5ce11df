"""Embeds sentences with a pretrained MiniLM from Hugging Face, with and without xlalite.

Needs `pip install huggingface_hub safetensors 'tokenizers>=1'`. The argument, if any, names another BERT model.
"""

import json
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import xlalite
from huggingface_hub import hf_hub_download
from keras import layers
from layer_norm import milliseconds
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tensorflow as tf

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sleeps on the warm windowsill.",
    "The kitten is napping in the sun by the window.",
    "Interest rates rose for the third time this year.",
    "The central bank has made borrowing dearer again.",
]


def bert(config: dict[str, Any], weights: dict[str, np.ndarray]) -> keras.Model:
    """From tokens and their mask to the mean of the last layer, as a unit vector."""
    width, heads = config["hidden_size"], config["num_attention_heads"]

    def loaded(layer: layers.Layer, names: list[str], *inputs: Any, **options: Any) -> Any:
        """The file has matrices as (outputs, inputs), and one axis for all heads."""
        result = layer(*inputs, **options)
        found = [weights[f"{name}.{part}"].T for name in names for part in ("weight", "bias")]
        layer.set_weights([value.reshape(own.shape) for value, own in zip(found, layer.weights, strict=True)])
        return result

    def normalized(x: Any, name: str) -> Any:
        return loaded(layers.LayerNormalization(epsilon=config["layer_norm_eps"]), [f"{name}.LayerNorm"], x)

    def embedded(ids: Any, name: str) -> Any:
        table = weights[f"embeddings.{name}_embeddings.weight"]
        return layers.Embedding(*table.shape, weights=[table])(ids)

    tokens, mask = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="bool")
    positions = keras.ops.cumsum(keras.ops.ones_like(tokens), axis=1) - 1
    x = embedded(tokens, "word") + embedded(positions, "position") + embedded(tokens * 0, "token_type")
    x = normalized(x, "embeddings")
    for name in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        parts = [f"{name}.attention.{part}" for part in ("self.query", "self.key", "self.value", "output.dense")]
        attended = loaded(layers.MultiHeadAttention(heads, width // heads), parts, x, x, attention_mask=mask[:, None])
        x = normalized(x + attended, f"{name}.attention.output")
        hidden = loaded(layers.Dense(config["intermediate_size"], "gelu"), [f"{name}.intermediate.dense"], x)
        x = normalized(x + loaded(layers.Dense(width), [f"{name}.output.dense"], hidden), f"{name}.output")
    return keras.Model([tokens, mask], layers.UnitNormalization()(layers.GlobalAveragePooling1D()(x, mask=mask)))


def load(name: str = MINILM) -> tuple[keras.Model, list[tf.Tensor]]:
    """The model, and its inputs for SENTENCES."""
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
    model = bert(config, load_file(hf_hub_download(name, "model.safetensors")))
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
    encoded = [list(one.ids) for one in tokenizer.encode_batch(SENTENCES, padding=None)]
    tokens = tf.constant(keras.utils.pad_sequences(encoded, padding="post"))
    return model, [tokens, tokens != 0]


def main(name: str = MINILM) -> None:
    model, inputs = load(name)
    plain = tf.function(model)
    expected = plain(inputs)

    xlalite.enable()
    fused = tf.function(model)
    fused(inputs)
    xlalite.wait_for_compiles()

    before, after = milliseconds(lambda: plain(inputs)), milliseconds(lambda: fused(inputs))
    vectors = fused(inputs).numpy()
    for sentence, similarities in zip(SENTENCES, vectors @ vectors.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in similarities), "", sentence)
    print(f"TensorFlow   {before:6.2f} ms")
    print(f"with xlalite {after:6.2f} ms ({before / after:.1f}x)")
    print(f"largest difference {np.abs(vectors - expected).max():.1e}")
    print(xlalite.stats())


if __name__ == "__main__":
    main(*sys.argv[1:])
