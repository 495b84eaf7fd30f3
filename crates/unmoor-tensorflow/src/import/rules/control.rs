//! Calls, branches and loops.

use unmoor_formats::proto::tensorflow::NameAttrList;
use unmoor_model::Expr;

use super::Table;
use crate::import::call::{Call, missing};
use crate::import::control::LoopPart;
use crate::import::{Item, Outputs, Result};

pub const RULES: Table = &[
    ("PartitionedCall StatefulPartitionedCall", call_function),
    ("If StatelessIf", branch),
    ("Case StatelessCase", case),
    ("While StatelessWhile", while_loop),
    // The plan has made branches and loops of the rest. Within those they only pass their input on.
    ("Switch RefSwitch", switch),
    ("Enter Exit NextIteration LoopCond Merge", pass_on),
    (
        "RefEnter RefExit RefNextIteration RefMerge RefIdentity",
        pass_on,
    ),
];

fn call_function<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let function = call.function("f")?;
    Ok(call.importer.call(function, call.items.to_vec())?.into())
}

fn branch<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let importer = call.importer;
    let otherwise = call.function("else_branch")?;
    let then = call.function("then_branch")?;
    let results = importer.branch(call.item(0)?, &mut |is_taken| {
        let function = if is_taken { then } else { otherwise };
        importer.call(function, call.items[1..].to_vec())
    });
    Ok(results?.into())
}

fn case<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let index = call.input(0)?;
    Ok(choose_branch(call, index, &call.list("branches").func, 0)?.into())
}

/// Chooses among the branches from number `first` on, by halving. An index out of range takes the
/// last.
fn choose_branch<'b>(
    call: &Call<'_, '_, 'b>,
    index: Expr<'b>,
    branches: &[NameAttrList],
    first: i64,
) -> Result<Vec<Item<'b>>> {
    match branches {
        [] => return Err(missing("branches")),
        [only] => return call.importer.call(&only.name, call.items[1..].to_vec()),
        _ => {}
    }
    let (low, high) = branches.split_at(branches.len() / 2);
    let middle = first + low.len() as i64;
    let is_low = index.less(middle) & index.greater_equal(0);
    call.importer.branch(is_low.into(), &mut |is_low| {
        if is_low {
            choose_branch(call, index, low, first)
        } else {
            choose_branch(call, index, high, middle)
        }
    })
}

fn while_loop<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let importer = call.importer;
    let body = call.function("body")?;
    let test = call.function("cond")?;
    let results = importer.repeat(call.items.to_vec(), &mut |part, items| match part {
        LoopPart::Test => importer.call(test, items),
        LoopPart::Body => importer.call(body, items),
    });
    Ok(results?.into())
}

/// The first input. The ops for references pass a variable on, and the others its content.
fn passed_on<'b>(call: &Call<'_, '_, 'b>) -> Result<Item<'b>> {
    if call.op().starts_with("Ref") {
        call.item(0)
    } else {
        call.dereferenced(0)
    }
}

fn switch<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let item = passed_on(call)?;
    Ok(Outputs::named(vec![
        ("output_false", item.clone()),
        ("output_true", item),
    ]))
}

fn pass_on<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    Ok(passed_on(call)?.into())
}
