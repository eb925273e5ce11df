"""Generates text with pretrained SmolLM2 through KerasHub, and prints tokens a second with and without xlalite.

Needs `pip install --no-deps keras-hub` and `pip install 'keras==3.15.*' huggingface_hub kagglehub regex safetensors
sentencepiece 'tokenizers>=1'`. With its dependencies, KerasHub would install a second TensorFlow.
"""

import argparse
import time
from typing import Any

import keras_hub
import numpy as np
import xlalite
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(weights: str) -> Any:
    is_quantised = weights.startswith("int")
    backbone = keras_hub.models.Backbone.from_preset(f"hf://{MODEL}", dtype="float32" if is_quantised else weights)
    model = keras_hub.models.Llama3CausalLM(backbone, preprocessor=None)
    if is_quantised:
        model.quantize(weights)
    return model


def generate(model: Any, prompt: list[int], count: int) -> tuple[list[int], float]:
    """Returns the tokens, and how many it made in a second. That includes the time for the prompt."""
    tokens = np.array([prompt + [0] * count], np.int32)
    inputs = {"token_ids": tokens, "padding_mask": np.arange(tokens.size)[None] < len(prompt)}
    model.compile(sampler="greedy", jit_compile=False)  # The next call traces anew, and so sees whether xlalite is on.
    model.generate(inputs, stop_token_ids=None)
    xlalite.wait_for_compiles()
    start = time.perf_counter()
    result = model.generate(inputs, stop_token_ids=None)
    return result["token_ids"][0].tolist(), count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The three most important things about computers are")
    parser.add_argument("--weights", choices=["float32", "bfloat16", "int8", "int4"], default="float32")
    parser.add_argument("--tokens", type=int, default=40)
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    prompt = list(tokenizer.encode_batch([options.prompt], padding=None)[0].ids)
    if not prompt or options.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")
    model = load(options.weights)
    for name, switch in (("TensorFlow", xlalite.disable), ("xlalite", xlalite.enable)):
        switch()
        tokens, rate = generate(model, prompt, options.tokens)
        print(f"{name}, {rate:.1f} tokens a second: {tokenizer.decode(tokens)}\n")


if __name__ == "__main__":
    main()
