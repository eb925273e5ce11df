"""Generates text with weights in float32."""

import smollm

TOLERANCE = 0  # The text must be TensorFlow's.


def job(xla=False):
    return smollm.in_keras_hub("float32", xla)


def llama_cpp():
    return smollm.in_llama_cpp("float32")
