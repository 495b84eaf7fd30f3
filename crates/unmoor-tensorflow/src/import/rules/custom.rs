//! Keeps a node as it is, for a runtime that has its op.

use std::rc::Rc;

use itertools::Itertools;
use prost::Message;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{AttrValue, ListValue, NodeDef, OpList};
use unmoor_graph::DType;
use unmoor_model::ops::{Attribute, Custom, Op};
use unmoor_model::{Code, Expr, Finding};

use crate::import::call::Call;
use crate::import::{Item, Outputs, Result};

pub fn keep<'b>(call: &Call<'_, '_, 'b>, domain: &str) -> Result<Outputs<'b>> {
    let b = call.builder();
    let inputs = call.inputs(0..call.input_count())?;
    let Some(outputs) = output_types(call, &inputs) else {
        let cause = "the file does not describe the outputs of this op, so it cannot be kept as a \
            custom op";
        return Err(Finding::unsupported(cause));
    };
    let custom = Custom {
        domain: domain.into(),
        name: call.op().into(),
        attributes: attributes(call.def),
        outputs,
    };
    let kept = b.emit_all(Op::Custom(Rc::new(custom)), &inputs);
    let cause = format!(
        "{} is kept as a custom op, in the domain {domain}",
        call.op()
    );
    let advice = "Register it with your runtime, or the model will not load.";
    for &output in &kept {
        b.warn(output, Finding::new(Code::CustomOp, &cause, advice));
    }
    Ok(kept.into_iter().map(Item::Value).collect_vec().into())
}

/// The types that the file's description of the op gives, or else one output of the likeliest type.
fn output_types(call: &Call, inputs: &[Expr]) -> Option<Vec<DType>> {
    let Some(types) = described_types(call) else {
        let names = ["out_type", "Tout", "dtype", "T"];
        return match names.iter().find_map(|name| call.data_type(name)) {
            Some(data_type) => Some(vec![data_type.plain()?]),
            None => Some(vec![inputs.first()?.dtype()]),
        };
    };
    // A function addresses outputs by the names of their arguments, which are not kept.
    if types.is_empty() || types.len() > 1 && !call.importer.is_at_top() {
        return None;
    }
    types.into_iter().map(DataType::plain).collect()
}

/// The types of a node's outputs, if the file describes its op.
fn described_types(call: &Call) -> Option<Vec<DataType>> {
    let meta_graphs = call.importer.source.meta_graphs.iter();
    let lists = meta_graphs.flat_map(|graph| &graph.meta_info_def.stripped_op_list);
    let lists = lists.filter_map(|bytes| OpList::decode(bytes.clone()).ok());
    let op = lists
        .flat_map(|list| list.op)
        .find(|op| op.name == call.op())?;
    let mut types = Vec::new();
    for argument in &op.output_arg {
        if !argument.number_attr.is_empty() {
            return None;
        }
        types.push(match call.def.attr(&argument.type_attr) {
            Some(value) => DataType(value.r#type?),
            None => DataType(argument.r#type),
        });
    }
    Some(types)
}

/// The attributes, without TensorFlow's own notes and the types.
fn attributes(node: &NodeDef) -> Vec<(String, Attribute)> {
    let public = node
        .attr
        .iter()
        .filter(|entry| !entry.key.starts_with(['_', 'T']));
    public
        .sorted_by_key(|entry| &entry.key)
        .filter_map(|entry| Some((entry.key.clone(), attribute(&entry.value)?)))
        .collect()
}

fn attribute(value: &AttrValue) -> Option<Attribute> {
    if let Some(int) = value.i.or(value.b.map(i64::from)) {
        Some(Attribute::Int(int))
    } else if let Some(float) = value.f {
        Some(Attribute::Float(float.into()))
    } else if let Some(text) = &value.s {
        Some(Attribute::Text(text.clone()))
    } else {
        value.list.as_deref().map(list_attribute)
    }
}

fn list_attribute(list: &ListValue) -> Attribute {
    if !list.f.is_empty() {
        Attribute::Floats(list.f.iter().map(|&float| float.into()).collect())
    } else if !list.s.is_empty() {
        Attribute::Texts(list.s.clone())
    } else {
        let truths = list.b.iter().map(|&truth| i64::from(truth));
        Attribute::Ints(list.i.iter().copied().chain(truths).collect())
    }
}
