//! The nodes for which another runtime is known to give other numbers, without any error.

use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Cell, Op};
use unmoor_model::{Applied, Code, Finding, Model};

use super::Runtimes;
use super::recurrent::has_usual_activations;

const DEQUANTISE: &str = "To run it there, pass --dequantize.";

/// What a runtime gets wrong about a node, and the way out.
fn fault_of(applied: &Applied, runtimes: &Runtimes) -> Option<(&'static str, &'static str)> {
    let x = applied.inputs();
    let is_rounded = |at: usize| x[at].dequantised_from().is_some();
    let needs_loop = match &applied.node.op {
        Op::Rnn(rnn) => rnn.cell != Cell::Simple && !has_usual_activations(rnn),
        op => *op == Op::Loop,
    };
    Some(match applied.node.op {
        _ if needs_loop && runtimes.opencv => (
            "OpenCV often fails on such a loop, or gets it wrong, unless the number of steps is \
             fixed",
            "Give the sequence a fixed length with --inputs.",
        ),
        Op::Unary(_) if x[0].dtype() == DType::F64 => (
            "OpenCV gives wrong numbers for activations in float64",
            "To run it there, export the model in float32.",
        ),
        Op::Binary(Binary::Add) if (0..2).any(|at| is_rounded(at) && is_bias(applied, 1 - at)) => (
            "OpenCV gives wrong numbers where a constant is added to a quantised tensor",
            DEQUANTISE,
        ),
        Op::Quantise(_) if x[2].dtype().width() == 2 => (
            "OpenVINO does not limit numbers to the range of 16-bit quantisation",
            DEQUANTISE,
        ),
        Op::Fourier {
            one_sided: true, ..
        } => (
            "OpenVINO adds an extra axis to the Fourier transform of real numbers",
            "To run it there, pass --target openvino.",
        ),
        _ => return None,
    })
}

fn is_bias(applied: &Applied, position: usize) -> bool {
    let operand = applied.inputs()[position];
    operand.constant().is_some() || operand.quantised_weight().is_some()
}

pub(super) fn in_model(model: &Model, runtimes: &Runtimes) -> Vec<Finding> {
    let warn = |applied: Applied| {
        let (cause, way_out) = fault_of(&applied, runtimes)?;
        let advice = format!(
            "{way_out} onnxruntime computes it correctly: --target onnxruntime drops this warning."
        );
        Some(Finding::new(Code::NotPortable, cause, advice).at_node(&applied.node.origin))
    };
    let live = model.live();
    let nodes = live.nodes().map(|id| model.builder.applied(id));
    Finding::merge(nodes.filter_map(warn))
}
