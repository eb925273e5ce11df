"""Runs a float32 residual network on 8 images."""

from narrow_models import convnet


def job():
    return convnet("float32")
