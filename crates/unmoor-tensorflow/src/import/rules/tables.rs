//! Lookup tables, filled from constants, the checkpoint or an asset file before the model runs.

use itertools::Itertools;
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Expr, Finding};
use unmoor_ops::by_leading_axes;

use super::{Table, vocabulary};
use crate::import::call::Call;
use crate::import::{Handle, Item, Outputs, Result};

pub const RULES: Table = &[
    ("HashTable HashTableV2", create),
    ("MutableHashTable MutableHashTableV2", create),
    (
        "MutableHashTableOfTensors MutableHashTableOfTensorsV2",
        create,
    ),
    ("InitializeTable InitializeTableV2", fill),
    ("LookupTableImport LookupTableImportV2", fill),
    (
        "InitializeTableFromTextFile InitializeTableFromTextFileV2",
        fill_from_file,
    ),
    ("LookupTableFind LookupTableFindV2", find),
    ("LookupTableSize LookupTableSizeV2", size),
];

fn create<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    let key_type = call.dtype("key_dtype", DType::Str)?;
    let value_type = call.dtype("value_dtype", DType::I64)?;
    let handle = Handle {
        table_types: Some((key_type, value_type)),
        ..Handle::made_by(call.def)
    };
    Ok(Item::Handle(handle).into())
}

fn fill<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let table = call.handle(0)?;
    let content = Item::Table(call.input(1)?, call.input(2)?);
    call.importer.write(&table, content);
    Ok(Outputs::default())
}

fn fill_from_file<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let table = call.handle(0)?;
    call.importer.write(&table, vocabulary::read(call)?);
    Ok(Outputs::default())
}

fn size<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let table = call.importer.read(&call.handle(0)?);
    if let Some(refusal) = table.refusal() {
        return Ok(refusal.into());
    }
    let (keys, _) = entries(table)?;
    Ok(call.builder().int(keys.len() as i64).into())
}

fn find<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    let table = call.importer.read(&call.handle(0)?);
    if let Some(refusal) = table.refusal() {
        return Ok(refusal.into());
    }
    let (keys, values) = entries(table)?;
    let wanted = call.input(1)?;
    let default = call.input(2)?;
    // A key that is not in the table gets the position after the last, so one more row goes there.
    let positions = wanted.position_in(&keys);
    let row_shape = values.sizes(1, i64::MAX);
    let look_up = |last: Expr<'b>| {
        let last_row = last.broadcast(b.sizes(&[b.int(1), row_shape]));
        b.concat(&[values, last_row], 0).gather(positions, 0)
    };
    let ranks = default.rank().zip(values.rank());
    let is_one_default = ranks.is_some_and(|(own, rank)| own < rank);
    if is_one_default {
        return Ok(look_up(default).into());
    }
    let found = look_up(b.scalar(values.dtype(), 0.0));
    let is_found = by_leading_axes(positions.less(keys.len() as i64), found);
    Ok(is_found.select(found, default).into())
}

/// The distinct keys of a table, with their values. The last of equal keys counts.
fn entries(table: Item) -> Result<(Tensor, Expr)> {
    let not_fixed = || {
        let cause = "the table's keys must be strings or integers that are known before the model \
            runs";
        Finding::unsupported(cause)
    };
    let Item::Table(keys, values) = table else {
        return Err(not_fixed());
    };
    let keys = keys.flatten().constant().ok_or_else(not_fixed)?;
    let from_last = (0..keys.len()).rev();
    let distinct = if keys.dtype() == DType::Str {
        from_last.unique_by(|&at| &keys.strings()[at]).collect_vec()
    } else if keys.dtype().is_integer() {
        let numbers = keys.ints();
        from_last.unique_by(|&at| numbers[at]).collect_vec()
    } else {
        return Err(not_fixed());
    };
    if distinct.len() == keys.len() {
        return Ok((keys, values));
    }
    let positions = distinct.iter().map(|&at| at as i64).collect_vec();
    let values = values.gather(values.builder().ints(&positions), 0);
    Ok((keys.pick(&distinct), values))
}
