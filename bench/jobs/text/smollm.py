"""Generates 32 tokens with pretrained SmolLM2-135M at batch 1, in KerasHub or in llama.cpp.

KerasHub needs what examples/generate_text.py names. llama.cpp needs the package gguf, and llama-bench on the path.
"""

import json
import os
import subprocess
from pathlib import Path

import keras_hub
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, TOKENS = "The three most important things about computers are", 32


def published(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text())


def in_keras_hub(dtype, xla):
    backbone = keras_hub.models.Backbone.from_preset(f"hf://{MODEL}", dtype="float32" if dtype == "int8" else dtype)
    model = keras_hub.models.Llama3CausalLM(backbone, preprocessor=None)
    if dtype == "int8":
        model.quantize("int8")
    model.compile(sampler="greedy", jit_compile=xla)
    vocabulary = published("tokenizer.json")["model"]["vocab"]
    prompt = [vocabulary[word] for word in PROMPT.replace(" ", " Ġ").split()]
    tokens = np.int32([prompt + [0] * TOKENS])
    inputs = {"token_ids": tokens, "padding_mask": np.arange(tokens.size)[None] < len(prompt)}
    return lambda: model.generate(inputs, stop_token_ids=None)["token_ids"]


def write_gguf(path, dtype):
    """The same shapes and types, with random weights: llama.cpp's speed does not depend on their values."""
    import gguf

    config = published("config.json")
    width, inner, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    narrow = width // config["num_attention_heads"] * config["num_key_value_heads"]
    block = {
        "attn_q": (width, width),
        "attn_k": (narrow, width),
        "attn_v": (narrow, width),
        "attn_output": (width, width),
    }
    block |= {
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
        "attn_norm": (width,),
        "ffn_norm": (width,),
    }
    shapes = {"token_embd": (words, width), "output_norm": (width,)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(config["num_hidden_layers"]) for name, shape in block.items()}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(words)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    for name, shape in shapes.items():
        kind = gguf.GGMLQuantizationType[
            {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0"}[dtype] if len(shape) == 2 else "F32"
        ]
        values = np.random.default_rng(0).standard_normal(shape, np.float32) * 0.02
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def in_llama_cpp(dtype):
    """The callable gives the seconds that llama-bench reports. They leave out the prompt, which KerasHub's include."""
    file = os.memfd_create("weights")  # It goes away with the process.
    path, cores = f"/dev/fd/{file}", len(os.sched_getaffinity(0))
    write_gguf(path, dtype)
    command = f"llama-bench -m {path} -p 0 -n {TOKENS} -t {cores} -r 1 -o json".split()
    return lambda: TOKENS / json.loads(subprocess.check_output(command, pass_fds=[file]))[0]["avg_ts"]
