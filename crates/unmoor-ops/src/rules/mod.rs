//! The table. Each family of ops has a file with its rules.

mod colour;
mod complex;
mod convolution;
mod counting;
mod ctc;
mod cudnn;
mod detection;
mod diagonals;
mod elementwise;
mod fused;
mod gradients;
mod identity;
mod indexing;
pub mod lists;
mod matrices;
mod normalisation;
mod positions;
mod quantisation;
mod ragged;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod segments;
mod shapes;
mod signal;
mod slicing;
mod solving;
mod space_to_batch;
mod sparse;
mod special;
mod strings;
mod variants;
mod warping;
mod xla;

use std::sync::LazyLock;

pub use elementwise::by_leading_axes;
pub use identity::IDENTITY_OPS;
pub use indexing::scatter_rows;
use rustc_hash::FxHashMap;
use unmoor_model::{Builder, Code, Finding};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::node::Node;
use crate::rule::{Rule, Table};

/// Each table, under the name of its family. A family may have several tables.
const FAMILIES: &[(&str, Table)] = &[
    ("Inputs and constants", identity::RULES),
    ("Lists", lists::RULES),
    ("Element by element", elementwise::RULES),
    ("Special functions", special::RULES),
    ("Reductions and searches", reductions::RULES),
    ("Reductions and searches", counting::RULES),
    ("Shapes", shapes::RULES),
    ("Slices and padding", slicing::RULES),
    ("Slices and padding", variants::OF_SLICING),
    ("Gathers, scatters and segments", indexing::RULES),
    ("Gathers, scatters and segments", segments::RULES),
    ("Gathers, scatters and segments", positions::RULES),
    ("Matrices", matrices::RULES),
    ("Matrices", diagonals::RULES),
    ("Matrices", solving::RULES),
    ("Matrices", variants::OF_MATRICES),
    ("Convolution and pooling", convolution::RULES),
    ("Convolution and pooling", space_to_batch::RULES),
    ("Convolution and pooling", variants::OF_CONVOLUTION),
    ("Normalisation and quantisation", normalisation::RULES),
    ("Normalisation and quantisation", quantisation::RULES),
    ("Fused", fused::RULES),
    ("Recurrence", recurrent::RULES),
    ("Recurrence", cudnn::RULES),
    ("Resizing", resize::RULES),
    ("Resizing", warping::RULES),
    ("Colour", colour::RULES),
    ("Detection", detection::RULES),
    ("Detection", ctc::RULES),
    ("Complex numbers", complex::RULES),
    ("Signals", signal::RULES),
    ("Sparse tensors", sparse::RULES),
    ("Ragged tensors", ragged::RULES),
    ("Strings", strings::RULES),
    ("Random numbers", random::RULES),
    ("Gradients", gradients::RULES),
    ("XLA", xla::RULES),
];

static BY_NAME: LazyLock<FxHashMap<&str, Rule>> = LazyLock::new(|| {
    let mut by_name = FxHashMap::default();
    for &(names, rule) in FAMILIES.iter().flat_map(|&(_, table)| table) {
        by_name.extend(names.split_whitespace().map(|name| (name, rule)));
    }
    by_name
});

/// The ops that convert, by family.
pub fn supported_ops() -> Vec<(&'static str, Vec<&'static str>)> {
    let mut families: Vec<(&str, Vec<&str>)> = Vec::new();
    for &(family, table) in FAMILIES {
        let ops = table.iter().flat_map(|(names, _)| names.split_whitespace());
        match families.iter_mut().find(|(name, _)| *name == family) {
            Some((_, known)) => known.extend(ops),
            None => families.push((family, ops.collect())),
        }
    }
    for (_, ops) in &mut families {
        ops.sort_unstable();
    }
    families
}

/// Whether the table has a rule for this op.
pub fn is_known(op: &str) -> bool {
    BY_NAME.contains_key(op)
}

/// What a node gives. An unknown op is refused, and so is an attribute that its rule did not read.
pub fn apply<'b>(builder: &'b Builder, node: &dyn Node<'b>) -> Result<Outputs<'b>> {
    let Some(&rule) = BY_NAME.get(node.op()) else {
        return Err(unknown_op(node.op()));
    };
    let call = Call::new(builder, node);
    let outputs = if complex::has_complex_input(&call) {
        complex::apply(&call, rule)?
    } else {
        rule.apply(&call)?
    };
    call.check_all_read()?;
    Ok(outputs)
}

/// The refusal of an op that has no rule, with the reason if we know one.
pub fn unknown_op(op: &str) -> Finding {
    let reason = match op {
        "PyFunc" | "PyFuncStateless" | "EagerPyFunc" => {
            let cause = format!("{op} calls Python code, which is not in the file");
            let advice = "Write the step in TensorFlow ops and export again, or leave it out with \
                --inputs or --outputs.";
            return Finding::new(Code::CustomCode, cause, advice);
        }
        "RegexReplace" => "rewrites strings, which no ONNX op can",
        _ if op.starts_with("StringToHashBucket") => {
            "hashes the bytes of a string, which no ONNX op can read"
        }
        _ => "is not supported",
    };
    Finding::unsupported(format!("{op} {reason}"))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    #[test]
    fn no_op_has_two_rules() {
        let ops = super::supported_ops().into_iter().flat_map(|(_, ops)| ops);
        assert_eq!(ops.duplicates().collect_vec(), [""; 0]);
    }
}
