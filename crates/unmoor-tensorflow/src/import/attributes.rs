//! A node's attributes as text, for people.

use bytes::Bytes;
use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{AttrValue, ListValue, NodeDef, TensorShapeProto};

/// The most items of a list, or bytes of a text, that are spelt.
const MAX_SHOWN: usize = 256;

fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_SHOWN)]).into_owned()
}

fn bracketed(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.take(MAX_SHOWN).join(", "))
}

fn shape(shape: &TensorShapeProto) -> String {
    if shape.unknown_rank {
        return "any shape".into();
    }
    bracketed(shape.dim.iter().map(|dim| match dim.size {
        0.. => dim.size.to_string(),
        _ => "?".into(),
    }))
}

fn list(list: &ListValue) -> String {
    let items = list.s.iter().map(text);
    let items = items
        .chain(list.i.iter().map(i64::to_string))
        .chain(list.f.iter().map(f32::to_string))
        .chain(list.b.iter().map(bool::to_string))
        .chain(list.r#type.iter().map(|&code| DataType(code).to_string()))
        .chain(list.shape.iter().map(shape))
        .chain(list.func.iter().map(|function| function.name.clone()));
    bracketed(items)
}

fn value(value: &AttrValue) -> Option<String> {
    let spellings = [
        value.s.as_ref().map(text),
        value.i.map(|int| int.to_string()),
        value.f.map(|float| float.to_string()),
        value.b.map(|truth| truth.to_string()),
        value.r#type.map(|code| DataType(code).to_string()),
        value.shape.as_ref().map(shape),
        value.func.as_ref().map(|function| function.name.clone()),
        value.list.as_deref().map(list),
    ];
    spellings.into_iter().flatten().next()
}

/// The attributes by name, without TensorFlow's private ones and without tensors.
pub fn spelt(def: &NodeDef) -> Vec<(String, String)> {
    let is_public = |key: &str| !key.starts_with('_') && key != "config_proto";
    let public = def.attr.iter().filter(|entry| is_public(&entry.key));
    let spelt = public.filter_map(|entry| Some((entry.key.clone(), value(&entry.value)?)));
    spelt.sorted().collect()
}
