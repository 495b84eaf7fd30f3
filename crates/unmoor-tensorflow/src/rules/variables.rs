//! Variables, and restoring them from the checkpoint.

use itertools::Itertools;
use unmoor_formats::checkpoint::{Bounds, Variable};
use unmoor_formats::proto::Constant;
use unmoor_model::ops::Reduction;
use unmoor_model::{Code, Expr, Finding};

use super::indexing::{gather, scatter_nd, scatter_rows};
use crate::import::{Call, Handle, Item, Outputs, Result};

/// The shared name of a resource that is shared with nothing.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

rules! {
    "Variable VariableV2" => |op| Item::Handle(handle(op, true)),
    "VarHandleOp" => |op| Item::Handle(handle(op, false)),
    "ReadVariableOp" => |op| op.importer.read(&op.handle(0)?),
    "VarIsInitializedOp IsVariableInitialized" => |op| op.b.truth(op.importer.read(&op.handle(0)?).refusal().is_none()),
    "VariableShape" => |op| value(op)?.shape().cast(op.dtype("out_type", unmoor_graph::DType::I32)?),
    "ResourceGather" => |op| gather(value(op)?, op.input(1)?, op.small("batch_dims", 0), op.small("batch_dims", 0))?,
    "ResourceGatherNd" => |op| value(op)?.gather_nd(op.input(1)?, 0),
    "Assign AssignVariableOp" => |op| {
        let assigned = match op.item(1)? {
            Item::Saved(saved) => restored(op, saved)?,
            _ => op.data(1)?,
        };
        assign(op, assigned)?
    },
    "AssignAdd AssignAddVariableOp" => |op| assign(op, value(op)? + op.input(1)?)?,
    "AssignSub AssignSubVariableOp" => |op| assign(op, value(op)? - op.input(1)?)?,
    "ScatterUpdate ResourceScatterUpdate" => |op| assign(op, scatter_rows(value(op)?, op.input(1)?, op.input(2)?, None))?,
    "ScatterAdd ResourceScatterAdd" => |op| assign(op, scatter_rows(value(op)?, op.input(1)?, op.input(2)?, Some(Reduction::Sum)))?,
    "ScatterNdUpdate ResourceScatterNdUpdate" => |op| assign(op, scatter_nd(value(op)?, op.input(1)?, op.input(2)?, None)?)?,
    "RestoreV2" => |op| {
        let (keys, slices) = (op.fixed_strings(1, "list of keys")?, op.fixed_strings(2, "list of slices")?);
        keys.iter().zip(&slices).map(|(key, slice)| restore(op, key, slice)).collect_vec()
    },
    "Restore RestoreSlice" => |op| {
        let slice = if op.ignore_all().kind() == "Restore" { Default::default() } else { op.fixed_strings(2, "slice")?.remove(0) };
        restore(op, &op.fixed_strings(1, "key")?[0], &slice)
    },
}

/// The handle that a node makes for its variable or table.
pub(super) fn handle(op: &Call, is_reference: bool) -> Handle {
    let shared = Some(op.ignore_all().text("shared_name", ""))
        .filter(|&name| !name.is_empty() && name != ANONYMOUS);
    Handle {
        name: shared.unwrap_or(&op.node.name).into(),
        is_reference,
        shape: op.shape("shape").map(Into::into),
        table_types: None,
    }
}

/// What the variable that is the first input holds.
fn value<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    match op.importer.read(&op.handle(0)?) {
        Item::Value(value) => Ok(value),
        _ => Err(Finding::unsupported(
            "the variable does not hold real numbers",
        )),
    }
}

fn assign<'b>(op: &Call<'_, '_, 'b>, item: impl Into<Item<'b>>) -> Result<Outputs<'b>> {
    let handle = op.handle(0)?;
    op.importer.write(&handle, item.into());
    Ok(Item::Handle(handle).into())
}

/// A saved tensor as its variable's content, if it has the variable's shape.
fn restored<'b>(op: &Call<'_, '_, 'b>, saved: Constant) -> Result<Item<'b>> {
    let (handle, shape) = (op.handle(0)?, saved.tensor.shape());
    let own = &shape[..shape.len() - usize::from(saved.complex)];
    // Old graphs wrote an unknown shape as that of a scalar.
    let fits = |declared: &[i64]| {
        declared.is_empty()
            || declared.len() == own.len()
                && declared
                    .iter()
                    .zip(own)
                    .all(|(&a, &b)| a < 0 || a == b as i64)
    };
    let Some(declared) = handle.shape.filter(|declared| !fits(declared)) else {
        return Ok(Item::Saved(saved));
    };
    let cause =
        format!("the checkpoint holds the shape {own:?}, and the variable has {declared:?}");
    let finding = Finding::new(
        Code::WeightsDoNotFit,
        cause,
        "Use the checkpoint that was saved with this graph.",
    );
    Ok(op.b.refuse(finding.at(handle.name)).into())
}

/// The bounds in a text such as `20 6 0,7:-`: the whole shape, and then a start and a length for each axis.
fn bounds(variable: &Variable, slice: &[u8]) -> Option<Bounds> {
    let Some(extents) = str::from_utf8(slice).ok()?.split_whitespace().last() else {
        return Some(variable.whole());
    };
    let range = |(extent, &size): (&str, &usize)| match extent.split_once(',') {
        Some((start, length)) => Some(
            start.parse().ok()?
                ..start
                    .parse::<usize>()
                    .ok()?
                    .checked_add(length.parse().ok()?)?,
        ),
        None => Some(0..size),
    };
    extents.split(':').zip(&variable.shape).map(range).collect()
}

fn restore<'b>(op: &Call<'_, '_, 'b>, key: &[u8], slice: &[u8]) -> Item<'b> {
    let key = String::from_utf8_lossy(key);
    let variable = op
        .importer
        .source
        .checkpoint
        .as_ref()
        .and_then(|checkpoint| checkpoint.variables.get(&*key));
    let unusable = |variable: &Variable| {
        let cause = format!(
            "the checkpoint's {} tensor of shape {:?} cannot fill this variable",
            variable.data_type, variable.shape
        );
        Finding::new(
            Code::MissingWeights,
            cause,
            "Use the checkpoint that was saved with this graph.",
        )
    };
    match variable.and_then(|variable| variable.read(&bounds(variable, slice)?)) {
        Some(constant) => Item::Saved(constant),
        None => {
            op.b.refuse(
                variable
                    .map_or_else(|| op.importer.missing_weights(), unusable)
                    .at(key),
            )
            .into()
        }
    }
}
