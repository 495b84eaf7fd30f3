//! Variables, and restoring them from the checkpoint.

use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use unmoor_formats::checkpoint::{Bounds, Variable};
use unmoor_graph::DType;
use unmoor_model::ops::Reduction;
use unmoor_model::{Code, Expr, Finding};
use unmoor_ops::{NamedCall, scatter_rows};

use super::Table;
use crate::import::call::Call;
use crate::import::state::USE_OWN_CHECKPOINT;
use crate::import::{Handle, Item, Outputs, Result};

pub const RULES: Table = &[
    ("Variable VariableV2 VarHandleOp", create),
    ("ReadVariableOp", read),
    ("VarIsInitializedOp IsVariableInitialized", is_initialised),
    ("VariableShape", shape),
    ("ResourceGather", gather),
    ("ResourceGatherNd", gather_nd),
    ("Assign AssignVariableOp", assign),
    ("AssignAdd AssignAddVariableOp", assign_add),
    ("AssignSub AssignSubVariableOp", assign_sub),
    ("ScatterUpdate ResourceScatterUpdate", scatter),
    ("ScatterAdd ResourceScatterAdd", scatter),
    ("ScatterNdUpdate ResourceScatterNdUpdate", scatter_nd),
    ("RestoreV2", restore_many),
    ("Restore RestoreSlice", restore_one),
];

/// What the variable that is the first input holds.
fn content<'b>(call: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    match call.importer.read(&call.handle(0)?) {
        Item::Value(value) => Ok(value),
        _ => Err(Finding::unsupported(
            "the variable does not hold real numbers",
        )),
    }
}

/// Writes to the variable that is the first input, and gives that variable.
fn write<'b>(call: &Call<'_, '_, 'b>, item: Item<'b>) -> Result<Outputs<'b>> {
    let handle = call.handle(0)?;
    call.importer.write(&handle, item);
    Ok(Item::Handle(handle).into())
}

fn create<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    Ok(Item::Handle(Handle::made_by(call.def)).into())
}

fn read<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    Ok(call.importer.read(&call.handle(0)?).into())
}

fn is_initialised<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let item = call.importer.read(&call.handle(0)?);
    Ok(call.builder().truth(item.refusal().is_none()).into())
}

fn shape<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let dtype = call.dtype("out_type", DType::I32)?;
    Ok(content(call)?.shape().cast(dtype).into())
}

fn gather<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    let batch_dims = call.small("batch_dims", 0);
    let operands = [content(call)?, call.input(1)?, b.int(batch_dims)];
    let gather = NamedCall::new(b, "GatherV2").inputs(&operands);
    Ok(gather.attr("batch_dims", batch_dims).single()?.into())
}

fn gather_nd<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    Ok(content(call)?.gather_nd(call.input(1)?, 0).into())
}

fn assign<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let item = match call.item(1)? {
        Item::Saved(saved) => call.importer.restored(&call.handle(0)?, saved),
        other => call.importer.dereferenced(other),
    };
    write(call, item)
}

fn assign_add<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    write(call, (content(call)? + call.input(1)?).into())
}

fn assign_sub<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    write(call, (content(call)? - call.input(1)?).into())
}

fn scatter<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let reduction = call.op().ends_with("Add").then_some(Reduction::Sum);
    let updated = scatter_rows(content(call)?, call.input(1)?, call.input(2)?, reduction);
    write(call, updated.into())
}

fn scatter_nd<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let operands = [content(call)?, call.input(1)?, call.input(2)?];
    let update = NamedCall::new(call.builder(), "TensorScatterUpdate").inputs(&operands);
    write(call, update.single()?.into())
}

fn restore_many<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let keys = call.fixed_strings(1, "list of keys")?;
    let slices = call.fixed_strings(2, "list of slices")?;
    let items = keys
        .iter()
        .zip(&slices)
        .map(|(key, slice)| restore(call, key, slice));
    Ok(items.collect_vec().into())
}

fn restore_one<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    let slice = match call.op() {
        "RestoreSlice" => call.fixed_string(2, "slice")?,
        _ => Bytes::new(),
    };
    Ok(restore(call, &call.fixed_string(1, "key")?, &slice).into())
}

/// One axis of a slice: `-` for all of it, or a start and a length.
fn extent(text: &str, size: usize) -> Option<Range<usize>> {
    let Some((start, length)) = text.split_once(',') else {
        return Some(0..size);
    };
    let start: usize = start.parse().ok()?;
    Some(start..start.checked_add(length.parse().ok()?)?)
}

/// The bounds in a text such as `20 6 0,7:-`: the whole shape, and then an extent for each axis.
fn bounds(variable: &Variable, slice: &[u8]) -> Option<Bounds> {
    let Some(extents) = str::from_utf8(slice).ok()?.split_whitespace().last() else {
        return Some(variable.whole());
    };
    let axes = extents.split(':').zip(&variable.shape);
    axes.map(|(text, &size)| extent(text, size)).collect()
}

fn restore<'b>(call: &Call<'_, '_, 'b>, key: &[u8], slice: &[u8]) -> Item<'b> {
    let key = String::from_utf8_lossy(key);
    let refuse = |finding: Finding| call.builder().refuse(finding.at(&key)).into();
    let checkpoint = call.importer.source.checkpoint.as_ref();
    let Some(variable) = checkpoint.and_then(|checkpoint| checkpoint.variables.get(&*key)) else {
        return refuse(call.importer.missing_weights());
    };
    if let Some(constant) = bounds(variable, slice).and_then(|bounds| variable.read(&bounds)) {
        return Item::Saved(constant);
    }
    let cause = format!(
        "the checkpoint's {} tensor of shape {:?} does not fit this variable",
        variable.data_type, variable.shape
    );
    refuse(Finding::new(
        Code::MissingWeights,
        cause,
        USE_OWN_CHECKPOINT,
    ))
}
