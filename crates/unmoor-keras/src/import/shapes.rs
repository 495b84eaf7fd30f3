//! Checks the results of layers against the shapes that Keras recorded for them.

use itertools::Itertools;
use unmoor_model::{Code, Expr, Finding};

use crate::config::{CallId, Network, Node, Reference, Shape};
use crate::layers::Flow;

fn shape_of(x: Expr) -> Option<Shape> {
    Some(x.dims()?.iter().map(|dim| dim.known()).collect())
}

/// Whether a tensor has every size that was recorded for it.
fn is_as_recorded(actual: &Shape, recorded: &Shape) -> bool {
    let fits = |(actual, recorded): (_, &Option<i64>)| recorded.is_none() || actual == recorded;
    actual.len() == recorded.len() && actual.iter().zip(recorded).all(fits)
}

/// Whether two shapes cannot be those of one tensor.
fn contradict(one: &Shape, other: &Shape) -> bool {
    let differ = |sizes| matches!(sizes, (&Some(one), &Some(other)) if one != other);
    one.len() != other.len() || one.iter().zip(other).any(differ)
}

fn show(shape: &Shape) -> String {
    let size = |size: &Option<i64>| size.map_or("?".into(), |size| size.to_string());
    format!("[{}]", shape.iter().map(size).join(", "))
}

/// Whether a call is given what it was given when the shapes were recorded. With `--inputs`, or
/// inside another model, it may not be.
fn has_recorded_inputs(network: &Network, (at, position): CallId, node: &Node<Flow>) -> bool {
    let references = network.nodes[at][position].tensors();
    references.iter().zip(node.tensors()).all(|(tensor, flow)| {
        match (shape_of(flow.value), network.shapes.get(tensor)) {
            (Some(actual), Some(recorded)) => is_as_recorded(&actual, recorded),
            _ => false,
        }
    })
}

/// Warns of each output of a call that has another shape than the file records. It is no refusal,
/// since some layers of Keras declare a shape that they do not give.
pub fn check(network: &Network, call: CallId, node: &Node<Flow>, outputs: &[Flow], path: &str) {
    if network.shapes.is_empty() || !has_recorded_inputs(network, call, node) {
        return;
    }
    for (output, Flow { value, .. }) in outputs.iter().enumerate() {
        let tensor = Reference {
            layer: call.0,
            node: call.1,
            output,
        };
        if let (Some(actual), Some(recorded)) = (shape_of(*value), network.shapes.get(&tensor))
            && contradict(&actual, recorded)
        {
            let cause = format!(
                "the converted layer's result has the shape {}, but the file records {}",
                show(&actual),
                show(recorded)
            );
            let advice = "Compare the results with Keras's. If they differ, export a SavedModel \
                and convert that.";
            let warning = Finding::new(Code::UnexpectedShape, cause, advice).at(path);
            value.builder().warn(*value, warning);
        }
    }
}
