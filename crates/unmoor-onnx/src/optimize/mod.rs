//! Makes the graph one that a person would have written for ONNX.

mod absorb;
mod activations;
mod layout;
mod products;
mod quantised;
mod recurrent;
mod reshapes;
#[cfg(test)]
mod tests;

use unmoor_model::Model;

pub fn optimize(model: &mut Model) {
    if unmoor_model::simplify::passes_are_off() {
        return;
    }
    // Before the transposes move, since it removes reshapes that would stop them.
    model.rewrite(|value, _| {
        products::unflatten_rows(value)
            .or_else(|| products::einsum_as_matmul(value))
            .or_else(|| products::einsum_as_batched_matmul(value))
    });
    model.rewrite_nodes(&|node, _| layout::sink_transposes(node));
    // After, since only then does a convolution stand next to its batch norm.
    model.rewrite(|value, uses| {
        let tidied =
            reshapes::tidy(value, uses).or_else(|| recurrent::join_directions(value, uses));
        tidied
            .or_else(|| products::permute_weights(value, uses))
            .or_else(|| quantised::join_bias(value, uses))
            .or_else(|| absorb::absorb(value, uses))
    });
    // Last, since it would hide scalings from the pass before.
    model.rewrite(|value, uses| {
        absorb::batch_norm(value, uses)
            .or_else(|| activations::prelu(value))
            .or_else(|| quantised::match_signs(value))
            .or_else(|| quantised::keep_factor_unrounded(value))
    });
}
