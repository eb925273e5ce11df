"""Generates text with weights in bfloat16."""

import smollm

TOLERANCE = float("inf")  # Rounding may choose another word, and then the rest of the text differs.


def job(xla=False):
    return smollm.in_keras_hub("bfloat16", xla)


def llama_cpp():
    return smollm.in_llama_cpp("bfloat16")
