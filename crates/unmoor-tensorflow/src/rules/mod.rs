//! What each TensorFlow op means, in the model's ops. One file for each family, each with a table of rules.

/// A table from op names, separated by spaces, to what the op gives.
macro_rules! rules {
    ($($names:literal => |$op:pat_param| $outputs:expr,)*) => {
        pub(super) const RULES: &[(&str, super::Rule)] = &[$(($names, |$op| Ok($crate::import::Outputs::from($outputs))),)*];
    };
}

mod colour;
mod complex;
mod control;
mod convolution;
mod detection;
mod elementwise;
mod examples;
mod indexing;
mod lists;
mod matrices;
mod normalisation;
mod ragged;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod shapes;
mod signal;
mod slicing;
mod sources;
mod sparse;
mod strings;
mod tables;
mod variables;

use std::rc::Rc;
use std::sync::LazyLock;

pub use convolution::Spaced;
use itertools::Itertools;
use rustc_hash::FxHashMap;
pub use sources::{decoded_names, decoded_outputs};
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::AttrValue;
use unmoor_model::ops::{Attribute, Custom, Op};
use unmoor_model::{Code, Finding};

use crate::import::{Call, Item, Outputs, Result};

type Rule = for<'b> fn(&Call<'_, '_, 'b>) -> Result<Outputs<'b>>;

const FAMILIES: &[(&str, &[(&str, Rule)])] = &[
    ("Inputs and constants", sources::RULES),
    ("Variables", variables::RULES),
    ("Control flow", control::RULES),
    ("Lists", lists::RULES),
    ("Element by element", elementwise::RULES),
    ("Reductions and searches", reductions::RULES),
    ("Shapes", shapes::RULES),
    ("Slices and padding", slicing::RULES),
    ("Gathers, scatters and segments", indexing::RULES),
    ("Matrices", matrices::RULES),
    ("Convolution and pooling", convolution::RULES),
    ("Normalisation and quantisation", normalisation::RULES),
    ("Recurrence", recurrent::RULES),
    ("Resizing", resize::RULES),
    ("Colour", colour::RULES),
    ("Detection", detection::RULES),
    ("Complex numbers", complex::RULES),
    ("Signals", signal::RULES),
    ("Sparse tensors", sparse::RULES),
    ("Ragged tensors", ragged::RULES),
    ("Strings", strings::RULES),
    ("Tables", tables::RULES),
    ("tf.Example", examples::RULES),
    ("Random numbers", random::RULES),
];

static BY_NAME: LazyLock<FxHashMap<&str, Rule>> = LazyLock::new(|| {
    let rules = FAMILIES.iter().flat_map(|(_, rules)| *rules);
    rules
        .flat_map(|&(names, rule)| names.split_whitespace().map(move |name| (name, rule)))
        .collect()
});

/// The TensorFlow ops that convert, by family.
pub fn supported_ops() -> Vec<(&'static str, Vec<&'static str>)> {
    let names = |rules: &[(&'static str, Rule)]| {
        rules
            .iter()
            .flat_map(|(names, _)| names.split_whitespace())
            .sorted()
            .collect()
    };
    FAMILIES
        .iter()
        .map(|&(family, rules)| (family, names(rules)))
        .collect()
}

pub fn is_known(op: &str) -> bool {
    BY_NAME.contains_key(op)
}

/// What a node gives.
pub fn apply<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let request = op.importer.request;
    if let Some((_, domain)) = request
        .custom_ops
        .iter()
        .find(|(name, _)| name == op.kind())
    {
        return keep(op, domain);
    }
    match (BY_NAME.get(op.kind()), &request.keep_unknown_ops) {
        (Some(&rule), _)
            if op
                .items
                .iter()
                .any(|item| matches!(item, Item::Complex(..))) =>
        {
            complex::apply(op, rule)
        }
        (Some(rule), _) => rule(op),
        _ if op.importer.library.contains(op.kind()) => Ok(op
            .importer
            .call(op.kind(), op.ignore_all().items.clone())?
            .into()),
        _ if decoded_outputs(op.node).is_some() => Err(op.importer.undecodable(op.node, op.kind())),
        (None, Some(domain)) => keep(op, domain),
        (None, None) => Err(refusal(op.kind())),
    }
}

fn refusal(op: &str) -> Finding {
    let cut = |cause: &str| Finding::unsupported(format!("{op} {cause}"));
    match op {
        "PyFunc" | "PyFuncStateless" | "EagerPyFunc" => {
            let advice = "Write the step in TensorFlow ops and export again, or cut it off with --inputs or --outputs.";
            Finding::new(
                Code::CustomCode,
                format!("{op} calls Python code, which is not in the file"),
                advice,
            )
        }
        "RegexReplace" => cut("rewrites strings, which no ONNX op can"),
        _ if op.starts_with("StringToHashBucket") => {
            cut("hashes the bytes of a string, which no ONNX op can read")
        }
        _ => cut("is not supported"),
    }
}

fn attribute(value: &AttrValue) -> Option<Attribute> {
    let list = value
        .list
        .as_deref()
        .map(|list| match (&list.f[..], &list.s[..]) {
            ([], []) => Attribute::Ints(
                list.i
                    .iter()
                    .copied()
                    .chain(list.b.iter().map(|&truth| truth.into()))
                    .collect(),
            ),
            ([], texts) => Attribute::Texts(texts.to_vec()),
            (floats, _) => Attribute::Floats(floats.iter().map(|&float| float.into()).collect()),
        });
    let int = value.i.or(value.b.map(i64::from)).map(Attribute::Int);
    int.or(value.f.map(|float| Attribute::Float(float.into())))
        .or(value.s.clone().map(Attribute::Text))
        .or(list)
}

/// Keeps a node as it is, for a runtime that has the op.
fn keep<'b>(op: &Call<'_, '_, 'b>, domain: &str) -> Result<Outputs<'b>> {
    let inputs = op.ignore_all().inputs(0..op.items.len())?;
    let names = op.importer.output_types(op.node);
    let guessed = || {
        ["out_type", "Tout", "dtype", "T"]
            .iter()
            .find_map(|name| op.data_type(name))
            .or(inputs.first().map(|x| x.dtype().into()))
    };
    let outputs = names
        .unwrap_or_else(|| guessed().into_iter().collect())
        .into_iter()
        .map(DataType::plain)
        .collect::<Option<Vec<_>>>();
    let outputs = outputs
        .filter(|outputs| outputs.len() == 1 || outputs.len() > 1 && op.importer.is_at_top());
    let outputs = outputs.ok_or_else(|| {
        Finding::unsupported("the file does not tell the outputs of this op, so it cannot be kept")
    })?;
    let public = op
        .node
        .attr
        .iter()
        .filter(|entry| !entry.key.starts_with(['_', 'T']))
        .sorted_by_key(|entry| &entry.key);
    let attributes = public
        .filter_map(|entry| Some((entry.key.clone(), attribute(&entry.value)?)))
        .collect();
    let kept = op.b.emit_all(
        Op::Custom(Rc::new(Custom {
            domain: domain.into(),
            name: op.kind().into(),
            attributes,
            outputs,
        })),
        &inputs,
    );
    let cause = format!("{} stays as it is, in the domain {domain}", op.kind());
    kept.iter().for_each(|&output| {
        op.b.warn(
            output,
            Finding::new(
                Code::CustomOp,
                &cause,
                "Register it with your runtime, or the model will not load.",
            ),
        )
    });
    Ok(kept.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_op_has_two_rules() {
        let repeated = supported_ops()
            .into_iter()
            .flat_map(|(_, ops)| ops)
            .duplicates()
            .collect_vec();
        assert_eq!(repeated, [""; 0]);
    }
}
