"""Runs a float32 transformer encoder on 8 sequences of 128 tokens."""

from narrow_models import encoder


def job():
    return encoder("float32")
