//! Recurrent layers and their cells.

mod cells;
mod sequences;

use sequences::{bidirectional, layer};

use super::Formula::{Many, One};
use super::convolution::WINDOW;
use super::{Adjustment, Entry, Holds, Keras3, Mask, Replacement, Slots};

/// The option of a layer whose masked steps give its state. Others give their last output, which
/// is zeros until a step has counted.
pub const REPEATS_STATE: &str = "masked_steps_repeat_state";

/// The option of a layer of Keras 1 that keeps the weights of all gates together.
pub const JOINED_GATES: &str = "joined_gates";

const SEQUENCE: &[&str] = &[
    "return_sequences",
    "return_state",
    "go_backwards",
    "stateful",
    "unroll",
    "zero_output_for_mask",
];

const ANY_CELL: &[&str] = &[
    "activation",
    "use_bias",
    "dropout",
    "recurrent_dropout",
    "seed",
];
const GRU_OPTIONS: &[&str] = &["units", "recurrent_activation", "reset_after"];
const LSTM_OPTIONS: &[&str] = &["recurrent_activation", "unit_forget_bias"];

const LAYER: Entry = Entry {
    unread_options: &[JOINED_GATES],
    formula: Many(layer),
    mask: Mask::OfSequence,
    ..Entry::PLAIN
};

const CELL: Entry = Entry {
    weights: cell_weights,
    formula: One(|c| Err(c.unsupported("a cell is converted only inside an RNN layer"))),
    ..Entry::PLAIN
};

pub const ENTRIES: &[&Entry] = &[
    &SIMPLE,
    &GRU,
    &LSTM,
    &CUDNN_GRU,
    &CUDNN_LSTM,
    &CONVOLUTIONAL,
    &SIMPLE_CELL,
    &GRU_CELL,
    &LSTM_CELL,
    &BIDIRECTIONAL,
    &Entry {
        classes: &["RNN"],
        options: &[SEQUENCE],
        holds: Holds::Cell,
        ..LAYER
    },
    &Entry {
        classes: &["StackedRNNCells"],
        holds: Holds::Cells,
        weights: |_| {},
        ..CELL
    },
];

const SIMPLE: Entry = Entry {
    classes: &["SimpleRNN"],
    options: &[SEQUENCE, ANY_CELL, &["units"]],
    weights: layer_weights,
    can_always_train: true,
    ..LAYER
};

/// `GRU`.
pub const GRU: Entry = Entry {
    classes: &["GRU"],
    options: &[SEQUENCE, ANY_CELL, GRU_OPTIONS],
    weights: |slots| gated_weights(slots, &["z", "r", "h"]),
    can_always_train: true,
    keras_3: Keras3::Adjusted(Adjustment::StateResetAfter),
    ..LAYER
};

/// `LSTM`.
pub const LSTM: Entry = Entry {
    classes: &["LSTM"],
    options: &[SEQUENCE, ANY_CELL, LSTM_OPTIONS, &["units"]],
    weights: |slots| gated_weights(slots, &["i", "c", "f", "o"]),
    can_always_train: true,
    ..LAYER
};

const CUDNN_GRU: Entry = Entry {
    classes: &["CuDNNGRU"],
    weights: cell_weights,
    keras_3: Keras3::Replaced(Replacement::Gru),
    ..LAYER
};

const CUDNN_LSTM: Entry = Entry {
    classes: &["CuDNNLSTM"],
    weights: cell_weights,
    keras_3: Keras3::Replaced(Replacement::Lstm),
    ..LAYER
};

const CONVOLUTIONAL: Entry = Entry {
    classes: &["ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"],
    options: &[SEQUENCE, ANY_CELL, LSTM_OPTIONS, WINDOW, &["filters"]],
    weights: |slots| gated_weights(slots, &["i", "c", "f", "o"]),
    ..LAYER
};

const SIMPLE_CELL: Entry = Entry {
    classes: &["SimpleRNNCell"],
    options: &[ANY_CELL, &["units"]],
    ..CELL
};

const GRU_CELL: Entry = Entry {
    classes: &["GRUCell"],
    options: &[ANY_CELL, GRU_OPTIONS],
    keras_3: Keras3::Adjusted(Adjustment::StateResetAfter),
    ..CELL
};

const LSTM_CELL: Entry = Entry {
    classes: &["LSTMCell"],
    options: &[ANY_CELL, LSTM_OPTIONS, &["units"]],
    ..CELL
};

/// `Bidirectional`.
pub const BIDIRECTIONAL: Entry = Entry {
    classes: &["Bidirectional"],
    options: &[&["merge_mode"]],
    holds: Holds::Directions,
    formula: Many(bidirectional),
    ..LAYER
};

fn cell_weights(slots: &mut Slots) {
    slots.add("kernel");
    slots.add("recurrent_kernel");
    slots.add_unless_off("use_bias", "bias");
}

/// The weights of a layer that makes its own cell.
fn layer_weights(slots: &mut Slots) {
    slots.under_attribute("cell");
    cell_weights(slots);
}

/// Keras 1 kept each gate's weights apart, in this order.
fn gated_weights(slots: &mut Slots, gates: &[&str]) {
    if !slots.version.is_keras_1() || slots.layer.flag(JOINED_GATES, false) {
        return layer_weights(slots);
    }
    for gate in gates {
        slots.of_part(gate);
        cell_weights(slots);
    }
}
