//! What each op means. The numbers that rules read options by are the slots of LiteRT's schema.

mod activation;
mod arrays;
mod control;
mod custom;
mod detection;
mod layers;
mod mediapipe;
mod plain;
mod recurrent;
mod refused;

use std::collections::HashMap;
use std::sync::LazyLock;

use unmoor_formats::lite::Opcode;
use unmoor_model::{Expr, Finding};
use unmoor_ops::NamedCall;

use super::{Call, Item};
use crate::Result;

/// Rules, each under the names of its ops. Spaces separate the names.
type Table = &'static [(&'static str, Rule)];

/// The kind of value that an option has.
#[derive(Clone, Copy)]
enum Kind {
    Int,
    Float,
    Flag,
    Ints,
    /// The option says nothing that the tensors do not.
    Unread,
}

#[derive(Clone, Copy)]
enum Rule {
    /// This TensorFlow op, on the same inputs.
    Same(&'static str),
    /// The same, with an attribute for each option in the order of their slots.
    With(&'static str, &'static [(&'static str, Kind)]),
    /// The same, and then the activation that the first option names.
    Activated(&'static str),
    /// A formula of the first input.
    OfOne(for<'b> fn(Expr<'b>) -> Expr<'b>),
    /// A rule that gives one real tensor.
    Single(for<'a, 'f, 'b> fn(&Call<'a, 'f, 'b>) -> Result<Expr<'b>>),
    /// A rule that gives any number of outputs.
    Multiple(ManyOutputs),
    /// The same for an op that must run even if some of its inputs are refused.
    Control(ManyOutputs),
    /// It is not converted. The reason continues its name.
    Refused(&'static str),
}

type ManyOutputs = for<'a, 'f, 'b> fn(&Call<'a, 'f, 'b>) -> Result<Vec<Item<'b>>>;

const BUILTIN_TABLES: [Table; 7] = [
    activation::RULES,
    arrays::RULES,
    control::RULES,
    layers::RULES,
    plain::RULES,
    recurrent::RULES,
    refused::RULES,
];

static BUILTINS: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| {
    let mut by_name = HashMap::new();
    for &(names, rule) in BUILTIN_TABLES.into_iter().flatten() {
        by_name.extend(names.split_whitespace().map(|name| (name, rule)));
    }
    by_name
});

/// The outputs of a TensorFlow op.
fn outputs_of<'b>(call: NamedCall<'b>) -> Result<Vec<Item<'b>>> {
    Ok(call.apply()?.data().into_iter().map(Item::Data).collect())
}

fn items(values: Vec<Expr>) -> Vec<Item> {
    values.into_iter().map(Item::from).collect()
}

fn with_attributes<'b>(
    c: &Call<'_, '_, 'b>,
    op: &str,
    options: &[(&str, Kind)],
) -> Result<Vec<Item<'b>>> {
    let mut call = c.with_inputs(c.op(op))?;
    for (slot, &(name, kind)) in options.iter().enumerate() {
        c.ignore(&[slot]);
        call = match kind {
            Kind::Int => call.attr(name, c.int(slot)?),
            Kind::Float => call.attr(name, c.float(slot)? as f32),
            Kind::Flag => call.attr(name, c.flag(slot)?),
            Kind::Ints => call.attr(name, c.ints(slot)?),
            Kind::Unread => call,
        };
    }
    outputs_of(call)
}

/// What an op gives, before it is rounded to the types of its outputs.
pub fn apply<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    // Its scratch tensors have no data, which is not worth a refusal of its own.
    if let Some(finding) = custom::compiled(&c.name()) {
        return Ok(vec![c.b.refuse(finding).into()]);
    }
    let rule = match &c.operator.code {
        Opcode::Custom(name) => custom::rule(name)?,
        Opcode::Builtin(_) => match BUILTINS.get(&*c.name()) {
            Some(&rule) => rule,
            None => Rule::Refused("is newer than this version of unmoor"),
        },
    };
    let values = c.values();
    let is_blocked = values.iter().any(|value| value.is_refused());
    let results = match rule {
        Rule::Refused(reason) => {
            return Err(Finding::unsupported(format!("{} {reason}", c.name())));
        }
        Rule::Control(rule) => rule(c)?,
        _ if is_blocked => return Ok(vec![c.b.refuse_after(None, &values).into()]),
        Rule::Same(op) => with_attributes(c, op, &[])?,
        Rule::With(op, options) => with_attributes(c, op, options)?,
        Rule::Activated(op) => {
            // Sums of int16 may be taken by shifts, which round no differently.
            c.ignore(&[1]);
            let plain = c.with_inputs(c.op(op))?.single()?;
            vec![activation::fused(c, 0, plain)?.into()]
        }
        Rule::OfOne(formula) => vec![formula(c.input(0)?).into()],
        Rule::Single(rule) => vec![rule(c)?.into()],
        Rule::Multiple(rule) => rule(c)?,
    };
    c.check_all_read()?;
    Ok(results)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn each_builtin_has_one_rule() {
        let tables = BUILTIN_TABLES.into_iter().flatten();
        let ruled = tables.flat_map(|(names, _)| names.split_whitespace());
        let known = crate::opcodes::BUILTINS.iter().copied();
        assert_eq!(ruled.sorted().collect_vec(), known.sorted().collect_vec());
    }
}
