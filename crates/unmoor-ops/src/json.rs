//! A NodeDef in protobuf's JSON, as Keras's TensorFlowOpLayer and TensorFlow.js store it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::Value;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{
    AttrEntry, AttrValue, ListValue, NameAttrList, NodeDef, TensorShapeProto,
};
use unmoor_model::Finding;

use crate::Result;

/// The name, op, inputs and attributes of a node. An attribute that holds a tensor is refused.
pub fn node_from_json(node_def: &Value) -> Result<NodeDef> {
    let Some(op) = node_def["op"].as_str() else {
        return Err(Finding::invalid("the node does not name its op"));
    };
    let mut attr = Vec::new();
    for (key, json) in node_def["attr"].as_object().into_iter().flatten() {
        match attribute(json) {
            Some(value) => attr.push(AttrEntry {
                key: key.clone(),
                value,
            }),
            // TensorFlow keeps its own notes under such names. They never change the result.
            None if key.starts_with('_') => {}
            None => {
                let cause = format!("the attribute '{key}' of {op} is not understood");
                return Err(Finding::unsupported(cause));
            }
        }
    }
    let inputs = node_def["input"].as_array().into_iter().flatten();
    Ok(NodeDef {
        name: node_def["name"].as_str().unwrap_or_default().to_owned(),
        op: op.to_owned(),
        input: inputs
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        attr,
    })
}

fn attribute(json: &Value) -> Option<AttrValue> {
    let (field, value) = json.as_object()?.iter().next()?;
    Some(match &**field {
        "s" => bytes(value)?.into(),
        "i" => int(value)?.into(),
        "f" => float(value)?.into(),
        "b" => value.as_bool()?.into(),
        "type" => DataType(data_type(value)?).into(),
        "shape" => shape(value)?.into(),
        "func" => function(value)?.into(),
        "list" => AttrValue {
            list: Some(list(value)?.into()),
            ..AttrValue::default()
        },
        _ => return None,
    })
}

fn list(json: &Value) -> Option<ListValue> {
    let mut list = ListValue::default();
    for (field, values) in json.as_object()? {
        for value in values.as_array()? {
            match &**field {
                "s" => list.s.push(bytes(value)?),
                "i" => list.i.push(int(value)?),
                "f" => list.f.push(float(value)?),
                "b" => list.b.push(value.as_bool()?),
                "type" => list.r#type.push(data_type(value)?),
                "shape" => list.shape.push(shape(value)?),
                "func" => list.func.push(function(value)?),
                _ => return None,
            }
        }
    }
    Some(list)
}

fn function(json: &Value) -> Option<NameAttrList> {
    let name = json["name"].as_str()?.to_owned();
    Some(NameAttrList { name })
}

fn bytes(json: &Value) -> Option<Bytes> {
    // Early TensorFlow.js lists the bytes.
    if let Some(numbers) = json.as_array() {
        let byte = |number: &Value| u8::try_from(number.as_u64()?).ok();
        return numbers.iter().map(byte).collect();
    }
    BASE64_STANDARD.decode(json.as_str()?).ok().map(Bytes::from)
}

/// Protobuf writes a 64-bit integer as a string.
fn int(json: &Value) -> Option<i64> {
    json.as_i64().or_else(|| json.as_str()?.parse().ok())
}

/// Protobuf writes `Infinity` and `NaN` as strings.
fn float(json: &Value) -> Option<f32> {
    let number = json.as_f64().or_else(|| json.as_str()?.parse().ok())?;
    Some(number as f32)
}

/// A type, by its name or its number.
pub fn data_type(json: &Value) -> Option<i32> {
    match json.as_str() {
        Some(name) => DataType::number(name),
        None => json.as_i64()?.try_into().ok(),
    }
}

/// A shape.
pub fn shape(json: &Value) -> Option<TensorShapeProto> {
    if json["unknownRank"] == true || json["unknown_rank"] == true {
        return Some(TensorShapeProto::of(None));
    }
    // A size of 0 is the default, so it is left out.
    let size = |dim: &Value| dim.get("size").map_or(Some(0), int);
    let dims = json["dim"].as_array().into_iter().flatten();
    let sizes = dims.map(size).collect::<Option<_>>()?;
    Some(TensorShapeProto::of(Some(sizes)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_attribute_is_read() {
        let cases = [
            (json!({"s": "TkhXQw=="}), AttrValue::from("NHWC")),
            (
                json!({"i": "-9007199254740993"}),
                (-9007199254740993_i64).into(),
            ),
            (json!({"f": 0.25}), 0.25_f32.into()),
            (json!({"f": "-Infinity"}), f32::NEG_INFINITY.into()),
            (json!({"b": true}), true.into()),
            (json!({"type": "DT_INT64"}), DataType(9).into()),
            (json!({"list": {"i": ["1", 2]}}), vec![1_i64, 2].into()),
            (
                json!({"shape": {"unknownRank": true}}),
                TensorShapeProto::of(None).into(),
            ),
            (
                json!({"shape": {"dim": [{"size": "-1"}, {}]}}),
                TensorShapeProto::of(Some(vec![-1, 0])).into(),
            ),
        ];
        for (json, expected) in cases {
            assert_eq!(attribute(&json), Some(expected), "{json}");
        }
    }

    #[test]
    fn an_attribute_that_cannot_be_read_is_refused() {
        for value in [json!({"i": "many"}), json!({"tensor": {}}), json!(3)] {
            let node = json!({"op": "Pack", "attr": {"axis": value}});
            let cause = node_from_json(&node).unwrap_err().cause;
            assert_eq!(cause, "the attribute 'axis' of Pack is not understood");
        }
    }
}
