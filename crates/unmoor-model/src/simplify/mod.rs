//! Passes that help whatever the model is written as. Folding, sharing and dead code need none: the
//! builder and the rewriter see to them.

mod activations;
mod affine;
mod cells;
mod dequantise;
mod layer_norm;
mod loops;
mod recurrent;
mod spelled_recurrence;

pub use dequantise::{dequantise, spell_in_floats};
pub use spelled_recurrence::recurrence_as_loop;

use crate::Model;
use crate::ops::Op;

/// Tests switch the passes off in a debug build, to compare with and without them.
pub fn passes_are_off() -> bool {
    cfg!(debug_assertions) && std::env::var_os("UNMOOR_NO_PASSES").is_some()
}

/// Simplifies a model, keeping what it computes.
pub fn simplify(model: &mut Model) {
    if passes_are_off() {
        return;
    }
    // First, since a loop is only a recurrent layer once its activations are single ops.
    model.rewrite(|value, _| activations::fuse(value).or_else(|| layer_norm::fuse(value)));
    if model
        .live()
        .nodes()
        .any(|id| model.builder.applied(id).node.op == Op::Loop)
    {
        // Each of these shows what the next looks for.
        model.rewrite_nodes(&|node, _| loops::count_steps(node));
        model.rewrite_nodes(&loops::stack_lists);
        model.rewrite_nodes(&|node, _| recurrent::raise(node));
    }
}
