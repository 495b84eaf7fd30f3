//! Calls, branches and loops.

use unmoor_formats::proto::tensorflow::NameAttrList;
use unmoor_model::Expr;

use crate::import::{Call, Item, Result};

rules! {
    "PartitionedCall StatefulPartitionedCall" => |op| op.importer.call(op.function("f")?, op.items.clone())?,
    "If StatelessIf" => |op| {
        let sides = [op.function("else_branch")?, op.function("then_branch")?];
        op.importer.branch(op.item(0)?, |taken| op.importer.call(sides[usize::from(taken)], op.items[1..].to_vec()))?
    },
    "Case StatelessCase" => |op| case(op, op.input(0)?, &op.list("branches").func, 0)?,
    "While StatelessWhile" => |op| {
        let functions = [op.function("body")?, op.function("cond")?];
        op.importer.repeat(op.items.clone(), |is_test, items| op.importer.call(functions[usize::from(is_test)], items))?
    },
    // The plan has made branches and loops of these, so within them they only pass their input on.
    "Switch" => |op| [("output_false", op.data(0)?), ("output_true", op.data(0)?)],
    "RefSwitch" => |op| [("output_false", op.item(0)?), ("output_true", op.item(0)?)],
    "Enter Exit NextIteration LoopCond Merge" => |op| op.ignore_all().data(0)?,
    "RefEnter RefExit RefNextIteration RefMerge RefIdentity" => |op| op.ignore_all().item(0)?,
}

/// Chooses among the branches from number `first` on, by halving. An index out of range takes the last.
fn case<'b>(
    op: &Call<'_, '_, 'b>,
    index: Expr<'b>,
    branches: &[NameAttrList],
    first: i64,
) -> Result<Vec<Item<'b>>> {
    let (low, high) = branches.split_at(branches.len() / 2);
    let middle = first + low.len() as i64;
    match high {
        [] => Err(Call::missing("branches")),
        [only] if low.is_empty() => op.importer.call(&only.name, op.items[1..].to_vec()),
        _ => op.importer.branch(
            (index.less(middle) & index.greater_equal(0)).into(),
            |is_low| {
                if is_low {
                    case(op, index, low, first)
                } else {
                    case(op, index, high, middle)
                }
            },
        ),
    }
}
