"""Saves a small model of a library. Usage: KIND FOLDER"""

import json
import sys
from pathlib import Path

import numpy as np

TOKENS = np.array([[5, 9, 2, 7], [3, 1, 8, 0]], "int32")


def backbone(folder):
    import keras_hub

    model = keras_hub.models.BertBackbone(20, 2, 2, 8, 16, max_sequence_length=12)
    inputs = {"padding_mask": np.int32(TOKENS > 0), "segment_ids": TOKENS % 2, "token_ids": TOKENS}
    model.save(folder / "model.keras")
    outputs = model(inputs)
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "outputs.npz", *(np.asarray(outputs[key]) for key in sorted(outputs)))


def gpt2(folder):
    """A stand-in for the pretrained model of the guide, in a folder that has its name."""
    import transformers
    from transformers.models.gpt2.tokenization_gpt2 import bytes_to_unicode

    transformers.set_seed(1)
    sizes = {"vocab_size": 257, "n_positions": 32, "n_embd": 8, "n_layer": 1, "n_head": 2}
    ends = {"bos_token_id": 256, "eos_token_id": 256, "pad_token_id": 256}
    model = transformers.TFGPT2LMHeadModel(transformers.GPT2Config(**sizes, **ends, initializer_range=1.0))
    model.build_in_name_scope()
    model.save_pretrained(folder := folder / "distilbert/distilgpt2")
    pieces = [*bytes_to_unicode().values(), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({piece: number for number, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")


if __name__ == "__main__":
    {"backbone": backbone, "gpt2": gpt2}[sys.argv[1]](Path(sys.argv[2]))
