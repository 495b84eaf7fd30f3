//! The ops that need the importer: inputs, variables, tables and control flow. All others are in
//! `unmoor-ops`.

mod control;
mod custom;
mod examples;
mod sources;
mod tables;
mod tensor_array;
mod variables;
mod vocabulary;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
pub use sources::{decoded_names, decoded_outputs};

use super::call::{Call, Node};
use super::{Outputs, Result};

type Rule = for<'b> fn(&Call<'_, '_, 'b>) -> Result<Outputs<'b>>;

/// Rules, each under the names of its ops. Spaces separate the names.
type Table = &'static [(&'static str, Rule)];

const FAMILIES: &[(&str, Table)] = &[
    ("Inputs and constants", sources::RULES),
    ("Variables", variables::RULES),
    ("Control flow", control::RULES),
    ("Lists", tensor_array::RULES),
    ("Tables", tables::RULES),
    ("tf.Example", examples::RULES),
];

static BY_NAME: LazyLock<FxHashMap<&str, Rule>> = LazyLock::new(|| {
    let mut by_name = FxHashMap::default();
    for &(names, rule) in FAMILIES.iter().flat_map(|&(_, table)| table) {
        by_name.extend(names.split_whitespace().map(|name| (name, rule)));
    }
    by_name
});

/// The TensorFlow ops that convert, by family.
pub fn supported_ops() -> Vec<(&'static str, Vec<&'static str>)> {
    let names = |table: Table| {
        table
            .iter()
            .flat_map(|(names, _)| names.split_whitespace())
            .collect()
    };
    let mut families: Vec<(&str, Vec<&str>)> = FAMILIES
        .iter()
        .map(|&(family, table)| (family, names(table)))
        .collect();
    for (family, ops) in unmoor_ops::supported_ops() {
        match families.iter_mut().find(|(name, _)| *name == family) {
            Some((_, known)) => known.extend(ops),
            None => families.push((family, ops)),
        }
    }
    for (_, ops) in &mut families {
        ops.sort_unstable();
        ops.dedup();
    }
    families
}

pub fn is_known(op: &str) -> bool {
    BY_NAME.contains_key(op) || unmoor_ops::is_known(op)
}

/// What a node gives.
pub fn apply<'b>(node: &Node<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let importer = node.importer;
    let request = importer.request;
    let op = &*node.def.op;
    let call = Call::new(node);
    // This option applies to every graph, even one with no unknown op.
    let domain_if_unknown = request.domain_of_unknown_ops();
    if let Some(domain) = request.custom_domain(op) {
        return custom::keep(&call, domain);
    }
    if let Some(rule) = BY_NAME.get(op) {
        let outputs = rule(&call)?;
        call.check_all_read()?;
        return Ok(outputs);
    }
    if unmoor_ops::is_known(op) {
        return Ok(unmoor_ops::apply(importer.b, node)?.into());
    }
    if importer.library.contains(op) {
        return Ok(importer.call(op, node.items.to_vec())?.into());
    }
    if decoded_outputs(node.def).is_some() {
        return Err(importer.undecodable(node.def, op));
    }
    match domain_if_unknown {
        Some(domain) => custom::keep(&call, domain),
        None => Err(unmoor_ops::unknown_op(op)),
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn only_the_identities_have_a_rule_here_and_in_the_stateless_table() {
        let tables = FAMILIES.iter().flat_map(|&(_, table)| table);
        let ops = tables
            .flat_map(|(names, _)| names.split_whitespace())
            .collect_vec();
        assert!(ops.iter().all_unique());
        let shared = ops.into_iter().filter(|op| unmoor_ops::is_known(op));
        let identities = unmoor_ops::IDENTITY_OPS
            .split_whitespace()
            .chain(["IdentityN"]);
        assert_eq!(shared.collect_vec(), identities.collect_vec());
    }
}
