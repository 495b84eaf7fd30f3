//! Where data comes from, and ops that only pass it on.

use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_graph::DType;
use unmoor_model::Finding;

use super::Table;
use crate::import::call::{Call, missing};
use crate::import::{Item, Outputs, Result};
use crate::sniff::Format;

pub const RULES: Table = &[
    ("Const HostConst", constant),
    ("Placeholder PlaceholderV2", placeholder),
    ("PlaceholderWithDefault", default_value),
    (
        "IteratorGetNext QueueDequeueV2 QueueDequeueManyV2 QueueDequeueUpToV2",
        next_of_pipeline,
    ),
    ("IteratorV2 FIFOQueueV2", pipeline),
    // Here these also pass on what is no tensor, such as the handle of a variable.
    (unmoor_ops::IDENTITY_OPS, identity),
    ("IdentityN", identity_n),
    ("DisableCopyOnRead", |_| Ok(Outputs::default())),
];

fn constant<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&["value"]);
    let source = call.importer.source;
    if source.format() == Format::Web {
        return Ok(Item::constant(call.builder(), source.web_constant(call.def)?).into());
    }
    match call
        .def
        .attr("value")
        .and_then(|value| value.tensor.as_deref())
    {
        Some(tensor) => Ok(call.importer.constant(tensor)?.into()),
        None => Err(missing("value")),
    }
}

fn placeholder<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    Ok(call.importer.placeholder(call.def, 1))
}

fn default_value<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore(&["shape"]);
    Ok(call.dereferenced(0)?.into())
}

/// The data that an input pipeline would supply is an input of the model.
fn next_of_pipeline<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    let count = call.list("output_types").r#type.len() + call.list("component_types").r#type.len();
    Ok(call.importer.placeholder(call.def, count))
}

fn pipeline<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    let finding =
        Finding::unsupported("an input pipeline is used for more than supplying data to the model");
    Ok(call.builder().refuse(finding).into())
}

fn identity<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    call.ignore_all();
    match call.item(0)? {
        saved @ Item::Saved(_) => Ok(saved.into()),
        item => Ok(call.importer.dereferenced(item).into()),
    }
}

fn identity_n<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let items = call
        .items
        .iter()
        .map(|item| call.importer.dereferenced(item.clone()));
    Ok(items.collect::<Vec<_>>().into())
}

/// The types and shapes of what a node decodes, if it decodes a file.
pub fn decoded_outputs(node: &NodeDef) -> Option<Vec<(DataType, Option<Vec<i64>>)>> {
    let attr = |name, other_name| node.attr(name).or(node.attr(other_name));
    let channels = attr("channels", "desired_channels").and_then(|value| value.i);
    let channels = channels.filter(|&count| count > 0).unwrap_or(-1);
    let dtype = attr("dtype", "out_type").and_then(|value| value.r#type);
    let dtype = dtype.map_or(DType::U8.into(), DataType);
    let may_be_animated = node.attr("expand_animations").and_then(|value| value.b) != Some(false);
    Some(match &*node.op {
        "DecodeWav" => vec![
            (DType::F32.into(), Some(vec![-1, channels])),
            (DType::I32.into(), Some(Vec::new())),
        ],
        "DecodeImage" if may_be_animated => vec![(dtype, None)],
        "DecodeJpeg" | "DecodeAndCropJpeg" | "DecodePng" | "DecodeBmp" | "DecodeImage" => {
            vec![(dtype, Some(vec![-1, -1, channels]))]
        }
        "DecodeGif" | "DecodeWebP" | "DecodeRaw" | "DecodePaddedRaw" => vec![(dtype, None)],
        _ => return None,
    })
}

/// The names of a decoder's outputs, if it has several.
pub fn decoded_names(node: &NodeDef) -> &'static [&'static str] {
    if node.op == "DecodeWav" {
        &["audio", "sample_rate"]
    } else {
        &[]
    }
}
