//! Lookup tables, filled from constants, the checkpoint or an asset file before the model runs.

use bytes::Bytes;
use itertools::Itertools;
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Expr, Finding};

use super::elementwise::by_leading_axes;
use super::variables::handle;
use crate::import::{Call, Handle, Item, Result};

rules! {
    "HashTable HashTableV2 MutableHashTable MutableHashTableV2 MutableHashTableOfTensors MutableHashTableOfTensorsV2" => |op| {
        let types = (op.dtype("key_dtype", DType::Str)?, op.dtype("value_dtype", DType::I64)?);
        Item::Handle(Handle { table_types: Some(types), ..handle(op, false) })
    },
    "InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2" => |op| {
        op.importer.write(&op.handle(0)?, Item::Table(op.input(1)?, op.input(2)?))
    },
    "InitializeTableFromTextFile InitializeTableFromTextFileV2" => |op| op.importer.write(&op.handle(0)?, from_text_file(op)?),
    "LookupTableFind LookupTableFindV2" => |op| match content(op)? {
        Ok((keys, values)) => find(&keys, values, op.input(1)?, op.input(2)?),
        Err(refusal) => refusal,
    },
    "LookupTableSize LookupTableSizeV2" => |op| content(op)?.map_or_else(|refusal| refusal, |(keys, _)| op.b.int(keys.len() as i64)),
}

/// The distinct keys of a table with their values, or the refusal that stands in its place.
fn content<'b>(op: &Call<'_, '_, 'b>) -> Result<std::result::Result<(Tensor, Expr<'b>), Expr<'b>>> {
    let table = op.importer.read(&op.handle(0)?);
    if let Some(refusal) = table.refusal() {
        return Ok(Err(refusal));
    }
    let varies = || {
        Finding::unsupported(
            "the table's keys must be strings or integers that are known before the model runs",
        )
    };
    let Item::Table(keys, values) = table else {
        return Err(varies());
    };
    let keys = keys
        .flatten()
        .constant()
        .filter(|keys| keys.dtype() == DType::Str || keys.dtype().is_integer())
        .ok_or_else(varies)?;
    // The last of equal keys counts.
    let distinct = match keys.dtype() {
        DType::Str => (0..keys.len())
            .rev()
            .unique_by(|&at| &keys.strings()[at])
            .collect_vec(),
        _ => keys
            .ints()
            .into_iter()
            .enumerate()
            .rev()
            .unique_by(|&(_, key)| key)
            .map(|(at, _)| at)
            .collect_vec(),
    };
    if distinct.len() == keys.len() {
        return Ok(Ok((keys, values)));
    }
    Ok(Ok((
        keys.pick(&distinct),
        values.gather(
            op.b.ints(&distinct.iter().map(|&at| at as i64).collect_vec()),
            0,
        ),
    )))
}

fn find<'b>(keys: &Tensor, values: Expr<'b>, wanted: Expr<'b>, default: Expr<'b>) -> Expr<'b> {
    let (b, positions, row) = (
        values.builder(),
        wanted.position_in(keys),
        values.sizes(1, i64::MAX),
    );
    let is_shared = default
        .rank()
        .zip(values.rank())
        .is_some_and(|(own, rank)| own < rank);
    let last = if is_shared {
        default
    } else {
        b.scalar(values.dtype(), 0.0)
    };
    let found = b
        .concat(&[values, last.broadcast(b.sizes(&[b.int(1), row]))], 0)
        .gather(positions, 0);
    if is_shared {
        found
    } else {
        by_leading_axes(positions.less(keys.len() as i64), found).select(found, default)
    }
}

/// Each line of the file is an entry. An index names a column, or with -1 the line's number, or with -2 all of it.
fn from_text_file<'b>(op: &Call<'_, '_, 'b>) -> Result<Item<'b>> {
    let path = String::from_utf8_lossy(&op.fixed_strings(1, "file's name")?[0]).into_owned();
    // The graph may hold the path on its author's disk. Only the model's own folder is searched.
    let (name, folder) = (
        path.rsplit(['/', '\\']).next().unwrap_or_default(),
        op.importer.source.found.file.parent(),
    );
    let file = folder
        .child(&format!("assets/{name}"))
        .or_else(|| folder.child(name))
        .ok_or_else(|| {
            Finding::new(
                Code::MissingWeights,
                format!("the vocabulary file '{name}' is missing"),
                "Put it in the model's assets folder.",
            )
        })?;
    let text = file.read()?.bytes();
    let lines = text
        .strip_suffix(b"\n")
        .unwrap_or(&text)
        .split(|&byte| byte == b'\n')
        .filter(|_| !text.is_empty());
    let limit = usize::try_from(op.int("vocab_size", -1)).ok();
    let lines = lines
        .take(limit.unwrap_or(usize::MAX))
        .map(|line| text.slice_ref(line.strip_suffix(b"\r").unwrap_or(line)))
        .collect_vec();
    let (delimiter, offset) = (
        op.text("delimiter", "\t").bytes().next(),
        op.int("offset", 0),
    );
    let damaged = |cause: String| Finding::from(unmoor_formats::Error::damaged(&file, cause));
    if limit.is_some_and(|limit| lines.len() < limit) {
        return Err(damaged(format!(
            "the vocabulary has only {} lines",
            lines.len()
        )));
    }

    let column = |name: &str, dtype: DType| {
        let index = op.int(name, -2);
        let field = |(number, line): (usize, &Bytes)| match index {
            _ if line.is_empty() => None,
            -1 => Some((number as i64).wrapping_add(offset).to_string().into()),
            ..0 => Some(line.clone()),
            _ => line
                .split(|&byte| Some(byte) == delimiter)
                .nth(index as usize)
                .map(|field| line.slice_ref(field)),
        };
        let fields = lines
            .iter()
            .enumerate()
            .map(|line| field(line).ok_or(line.0));
        let tensor = match dtype {
            DType::Str => fields.try_collect().map(Tensor::from_strings),
            _ if dtype.is_float() => {
                parsed(fields).map(|numbers: Vec<f64>| Tensor::from_floats(dtype, &numbers))
            }
            _ => parsed(fields).map(|numbers: Vec<i64>| Tensor::from_ints(dtype, numbers)),
        };
        tensor.map(|tensor| op.b.constant(tensor)).map_err(|line| {
            damaged(format!(
                "line {} has no {dtype} for {name} {index}",
                line + 1
            ))
        })
    };
    let (key_type, value_type) = op
        .handle(0)?
        .table_types
        .ok_or_else(|| Call::missing("key_dtype"))?;
    Ok(Item::Table(
        column("key_index", key_type)?,
        column("value_index", value_type)?,
    ))
}

/// The numbers in these fields, or the position of the first that has none.
fn parsed<T: std::str::FromStr>(
    fields: impl Iterator<Item = std::result::Result<Bytes, usize>>,
) -> std::result::Result<Vec<T>, usize> {
    fields
        .enumerate()
        .map(|(at, field)| {
            str::from_utf8(&field?)
                .ok()
                .and_then(|text| text.trim().parse().ok())
                .ok_or(at)
        })
        .collect()
}
