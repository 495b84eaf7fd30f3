"""Subclasses of Keras 3's layers that compute what Keras 2's did. Importing this registers them with Keras.

Each has the name of its base class, by which Keras finds its weights, and is registered as `unmoor>NAME`.
"""

from __future__ import annotations

import functools
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.src.backend import get_keras_mask, set_keras_mask


class _Merge:
    """A step counts if all inputs that have a mask count it, and masks change no value."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        masks = [each for each in mask or () if each is not None]
        # A symbolic mask would add ops to the graph, and so could change the order of its layers.
        if not masks or keras.backend.is_keras_tensor(masks[0]):
            return None
        if isinstance(self, keras.layers.Concatenate):
            return ops.all(ops.concatenate(list(map(_spread, inputs, mask)), self.axis), axis=-1)
        return functools.reduce(ops.logical_and, masks)

    def call(self, inputs: Any) -> Any:
        return super().call([ops.multiply(x, ops.ones((), x.dtype)) for x in inputs])  # type: ignore[misc]


def _spread(x: Any, mask: Any) -> Any:
    """A mask for each element."""
    everything = ops.ones_like(x, "bool")
    if mask is None:
        return everything
    return ops.logical_and(everything, mask if len(mask.shape) == len(x.shape) else ops.expand_dims(mask, -1))


class _Masking:
    """The same, but it adds no ops to the graph."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None if keras.backend.is_keras_tensor(inputs) else super().compute_mask(inputs, mask)  # type: ignore[misc]


class _DropsMask:
    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None

    def call(self, inputs: Any) -> Any:
        # A mask goes with the tensor, so the result must be a new one.
        outputs = super().call(inputs)  # type: ignore[misc]
        return ops.multiply(outputs, ops.ones((), outputs.dtype))


class _Softmax:
    """Masked logits are lowered, and the results are not zeroed."""

    def call(self: Any, inputs: Any, mask: Any = None) -> Any:
        is_of_steps = mask is not None and len(mask.shape) < len(inputs.shape)
        if is_of_steps and not self.keras_2.get("reads_masks_of_steps", True):
            mask = None
        if mask is not None and self.keras_2.get("reads_masks", True):
            lowest = -3e4 if keras.backend.standardize_dtype(inputs.dtype) == "float16" else -1e9
            inputs = inputs + (1 - ops.cast(mask, inputs.dtype)) * lowest
        return super().call(inputs)  # type: ignore[misc]


class _MultiHeadAttention:
    """It uses Keras 2's softmax, and leaves its inputs their masks."""

    def _build_attention(self: Any, rank: int) -> None:
        super()._build_attention(rank)  # type: ignore[misc]
        self._softmax = globals()["Softmax"](axis=self._softmax.axis, dtype=self.dtype_policy)

    def _compute_attention(
        self, query: Any, key: Any, value: Any, attention_mask: Any = None, training: Any = None, *_: Any
    ) -> Any:
        # Asking for the scores keeps Keras from its fused kernel.
        return super()._compute_attention(query, key, value, attention_mask, training, True)  # type: ignore[misc]

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = [*args, *(kwargs.get(name) for name in ("query", "value", "key"))]
        masks = [(x, get_keras_mask(x)) for x in tensors if x is not None]
        if not self.keras_2.get("reads_masks", True):
            for x, _ in masks:
                set_keras_mask(x, None)
        outputs = super().__call__(*args, **kwargs)  # type: ignore[misc]
        for x, mask in masks:
            set_keras_mask(x, mask)
        return outputs


class _Recurrent:
    """It reads the mask of its sequence even when it is given states."""

    def call(
        self: Any, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = None
    ) -> Any:
        mask = get_keras_mask(sequences) if mask is None else mask
        if not self.keras_2.get("zeroes_masked_steps", True):
            self.forward_layer.zero_output_for_mask = self.backward_layer.zero_output_for_mask = False
        first = None
        if self.keras_2.get("repeats_state") and mask is not None:
            state = keras.tree.flatten(self.states if initial_state is None else initial_state)[0]
            # A stateful layer is about to change its own.
            first = None if state is None else ops.copy(state)
        results = super().call(sequences, initial_state=initial_state, mask=mask, training=training)  # type: ignore[misc]
        if first is None:
            return results
        output, *others = results if self.return_state else [results]
        output = _from_state(self, output, first, keras.tree.flatten(mask)[0])
        return (output, *others) if self.return_state else output


def _from_state(layer: Any, output: Any, state: Any, mask: Any) -> Any:
    """Up to Keras 2.2.4, the masked steps before the first that counts gave the state, and not zeros."""
    counted = ops.cumsum(ops.cast(ops.flip(mask, 1) if layer.go_backwards else mask, "int32"), 1)
    if layer.return_sequences:
        state = ops.expand_dims(state, 1)
    else:
        counted = counted[:, -1]
    while len(counted.shape) < len(output.shape):
        counted = ops.expand_dims(counted, -1)
    return ops.where(counted > 0, output, state)


class _BatchNormalization:
    """Before TensorFlow 2, it normalised by the batch under `training=True` even when frozen."""

    def call(self: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if self.trainable or not self.keras_2.get("trains_when_frozen"):
            return super().call(inputs, training=training, mask=mask)  # type: ignore[misc]
        mean, variance = self._moments(inputs, mask)
        return ops.batch_normalization(inputs, mean, variance, self.axis, self.beta, self.gamma, self.epsilon)


class _UnitNormalization:
    """Before Keras 3.6, a vector counted as at least a millionth long."""

    def call(self: Any, inputs: Any) -> Any:
        return ops.normalize(inputs, self.axis, epsilon=1e-6)


class _UpSampling2D:
    """Bilinear, with TensorFlow 1's sampling."""

    def call(self: Any, inputs: Any) -> Any:
        first = 2 if self.data_format == "channels_first" else 1
        for axis, factor in enumerate(self.size, first):
            size = ops.shape(inputs)[axis]
            following = ops.take(inputs, ops.minimum(ops.arange(size) + 1, size - 1), axis)
            shares = ops.cast(ops.tile(np.arange(factor) / factor, [size]), inputs.dtype)
            low, high = ops.repeat(inputs, factor, axis), ops.repeat(following, factor, axis)
            inputs = low + (high - low) * ops.reshape(shares, [-1] + [1] * (3 - axis))
        return inputs


class _RandomCrop:
    """Outside training it scales the middle of the image."""

    def call(self: Any, data: Any, training: bool = False) -> Any:
        if training:
            return super().call(data, training=True)  # type: ignore[misc]
        return ops.image.resize(data, (self.height, self.width), crop_to_aspect_ratio=True)


def _define(name: str, *behaviours: type) -> None:
    parent = type(name, (*behaviours, getattr(keras.layers, name)), {})

    def initialise(self: Any, *args: Any, keras_2: dict[str, bool] | None = None, **kwargs: Any) -> None:
        parent.__init__(self, *args, **kwargs)  # type: ignore[misc]
        self.keras_2 = dict(keras_2 or {})

    def get_config(self: Any) -> dict[str, Any]:
        return {**parent.get_config(self), "keras_2": dict(self.keras_2)}  # type: ignore[attr-defined]

    # Keras reads from the signature which masks and flags to pass.
    @functools.wraps(parent.call)  # type: ignore[attr-defined]
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.keras_2.get("always_trains"):
            kwargs["training"] = True
        return parent.call(self, *args, **kwargs)  # type: ignore[attr-defined]

    members = {"__init__": initialise, "get_config": get_config, "call": call, "__module__": __name__}
    globals()[name] = keras.saving.register_keras_serializable("unmoor")(type(name, (parent,), members))


_BEHAVIOURS: dict[tuple[str, ...], list[type]] = {
    ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"): [_Merge],
    ("Identity", "Normalization", "ReLU", "Rescaling"): [_DropsMask],
    ("BatchNormalization",): [_BatchNormalization],
    ("Masking",): [_Masking],
    ("MultiHeadAttention",): [_MultiHeadAttention],
    ("RandomCrop",): [_RandomCrop],
    ("Softmax",): [_Softmax],
    ("UnitNormalization",): [_UnitNormalization],
    ("UpSampling2D",): [_UpSampling2D],
    ("Bidirectional", "GRU", "LSTM", "RNN", "SimpleRNN"): [_Recurrent],
    ("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"): [_Recurrent],
    ("AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise"): [],
    ("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"): [],
}
for _names, _behaviours in _BEHAVIOURS.items():
    for _name in _names:
        _define(_name, *_behaviours)
