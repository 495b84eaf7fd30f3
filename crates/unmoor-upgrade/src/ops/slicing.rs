//! Calls that pick elements.

use itertools::izip;
use serde_json::json;
use unmoor_keras::config::{Argument, Reference};
use unmoor_ops::python::Value;

use super::{Op, to_json};
use crate::graph::Given;

/// What stands between the brackets of a subscript.
type Entry = Value<Reference>;

pub fn spell(op: &mut Op) -> Option<Given> {
    let entries = match op.call.name() {
        "__operators__.getitem" => op.call.get("slice_spec").items().to_vec(),
        "StridedSlice" | "strided_slice" => strided_entries(op)?,
        "Slice" => sized_entries(op)?,
        "Gather" | "GatherV2" | "gather" => return gather(op),
        _ => return None,
    };
    subscript(op, &entries)
}

pub fn subscript(op: &mut Op, entries: &[Entry]) -> Option<Given> {
    let [x] = op.first()?;
    let key = entries.iter().map(fixed_entry).collect::<Option<_>>()?;
    Some(op.plain("GetItem", [x, Argument::List(key)]))
}

/// Keras can infer the shape of a subscript only if no tensor is in it.
fn fixed_entry(entry: &Entry) -> Option<Given> {
    match entry {
        Value::Slice(bounds) => {
            let [start, stop, step] = bounds.each_ref().map(to_json);
            let bounds = [start?, stop?, step?].map(Argument::Plain);
            Some(Argument::Slice(Box::new(bounds)))
        }
        Value::None | Value::Ellipsis | Value::Int(_) => to_json(entry).map(Argument::Plain),
        _ => None,
    }
}

fn range(bounds: [Option<i64>; 3]) -> Entry {
    Value::Slice(Box::new(
        bounds.map(|bound| bound.map_or(Value::None, Value::from)),
    ))
}

fn strided_entries(op: &Op) -> Option<Vec<Entry>> {
    let begin = op.ints("begin")?;
    let strides = match op.call.get("strides") {
        Value::None => vec![1; begin.len()],
        given => given.as_ints()?,
    };
    let mut entries = Vec::new();
    for (at, start, stop, step) in izip!(0..63, begin, op.ints("end")?, strides) {
        let masks = [
            "begin_mask",
            "end_mask",
            "ellipsis_mask",
            "new_axis_mask",
            "shrink_axis_mask",
        ];
        let bits = masks.map(|name| op.int(name).map(|mask| mask >> at & 1 == 1));
        let [from_start, to_end, is_ellipsis, is_new, is_index] = bits;
        entries.push(if is_ellipsis? {
            Value::Ellipsis
        } else if is_new? {
            Value::None
        } else if is_index? {
            start.into()
        } else {
            range([
                (!from_start?).then_some(start),
                (!to_end?).then_some(stop),
                Some(step),
            ])
        });
    }
    Some(entries)
}

fn sized_entries(op: &Op) -> Option<Vec<Entry>> {
    let entry = |(start, size): (i64, i64)| {
        let stop = (size >= 0).then(|| start.saturating_add(size));
        range([Some(start), stop, None])
    };
    Some(
        izip!(op.ints("begin")?, op.ints("size")?)
            .map(entry)
            .collect(),
    )
}

fn gather(op: &mut Op) -> Option<Given> {
    let axis = match op.call.get("axis") {
        Value::None => 0,
        _ => op.int("axis")?,
    };
    Some(op.emit("Take", json!({"axis": axis}), op.first::<2>()?))
}
