//! Where data comes from, and ops that only pass it on.

use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_graph::DType;
use unmoor_model::Finding;

use crate::import::{Call, Item};

rules! {
    "Const HostConst" => |op| {
        op.importer.constant(op.attr("value").and_then(|value| value.tensor.as_deref()).ok_or_else(|| Call::missing("value"))?)?
    },
    "Placeholder PlaceholderV2" => |op| op.importer.placeholder(op.ignore_all().node, 1),
    "PlaceholderWithDefault" => |op| op.ignore(&["shape"]).data(0)?,
    // The data that a pipeline would supply is an input.
    "IteratorGetNext QueueDequeueV2 QueueDequeueManyV2 QueueDequeueUpToV2" => |op| {
        let count = op.list("output_types").r#type.len() + op.list("component_types").r#type.len();
        op.importer.placeholder(op.ignore_all().node, count)
    },
    "IteratorV2 FIFOQueueV2" => |op| op.ignore_all().b.refuse(Finding::unsupported("an input pipeline is used for more than its data")),
    "Identity Snapshot StopGradient PreventGradient CheckNumerics CheckNumericsV2 Print DeepCopy GuaranteeConst" => |op| {
        match op.ignore_all().item(0)? {
            saved @ Item::Saved(_) => saved,
            _ => op.data(0)?,
        }
    },
    "IdentityN" => |op| (0..op.items.len()).map(|position| op.data(position)).collect::<Result<Vec<_>, _>>()?,
    // What these check or print has no bearing on the result.
    "NoOp Assert PrintV2 DisableCopyOnRead" => |op| _ = op.ignore_all(),
}

/// The types and shapes of what a node decodes, if it decodes a file.
pub fn decoded_outputs(node: &NodeDef) -> Option<Vec<(DataType, Option<Vec<i64>>)>> {
    let channels = node
        .attr("channels")
        .or(node.attr("desired_channels"))
        .and_then(|value| value.i)
        .filter(|&count| count > 0);
    let dtype = node
        .attr("dtype")
        .or(node.attr("out_type"))
        .and_then(|value| value.r#type)
        .map_or(DType::U8.into(), DataType);
    let animated = node.attr("expand_animations").and_then(|value| value.b) != Some(false);
    Some(match &*node.op {
        "DecodeWav" => vec![
            (DType::F32.into(), Some(vec![-1, channels.unwrap_or(-1)])),
            (DType::I32.into(), Some(Vec::new())),
        ],
        "DecodeImage" if animated => vec![(dtype, None)],
        "DecodeJpeg" | "DecodeAndCropJpeg" | "DecodePng" | "DecodeBmp" | "DecodeImage" => {
            vec![(dtype, Some(vec![-1, -1, channels.unwrap_or(-1)]))]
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
