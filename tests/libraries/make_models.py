"""Saves a small model of a library, with inputs and the library's outputs. Usage: KIND FOLDER"""

import sys
from pathlib import Path

import numpy as np

TOKENS = np.array([[5, 9, 2, 7], [3, 1, 8, 0]], "int32")


def backbone(folder):
    import keras_hub

    model = keras_hub.models.BertBackbone(20, 2, 2, 8, 16, 12)
    inputs = {"padding_mask": np.int32(TOKENS > 0), "segment_ids": TOKENS % 2, "token_ids": TOKENS}
    model.save(folder / "model.keras")
    outputs = model(inputs)
    return inputs, [outputs[key] for key in sorted(outputs)]


def saved_generation(folder, model, name, x):
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec(x.shape, x.dtype, name)])
    def generate(x):
        return {"tokens": model.generate(x, max_new_tokens=6, do_sample=False)}

    tokens = generate(x)["tokens"]
    assert len(np.unique(tokens[:, -6:])) > 1
    tf.saved_model.save(model, folder / "model", signatures={"serving_default": generate})
    return {name: x}, [tokens]


def gpt2(folder):
    import transformers

    transformers.set_seed(1)
    sizes = {"vocab_size": 20, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 2}
    ends = {"bos_token_id": 19, "eos_token_id": 19, "pad_token_id": 19}
    config = transformers.GPT2Config(**sizes, **ends, initializer_range=1.0)
    model = transformers.TFGPT2LMHeadModel(config)
    model.build()
    return saved_generation(folder, model, "input_ids", TOKENS)


if __name__ == "__main__":
    kind, folder = sys.argv[1], Path(sys.argv[2])
    inputs, outputs = {"backbone": backbone, "gpt2": gpt2}[kind](folder)
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "outputs.npz", *map(np.asarray, outputs))
