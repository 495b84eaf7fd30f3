//! Tells a file's format by its first fields, so that a file which is cut short is still known for
//! what it was.

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use unmoor_formats::checkpoint::is_table;
use unmoor_formats::proto::first_text_field;
use unmoor_formats::proto::tensorflow::GraphDef;

/// The field with which a SavedModel begins: a schema version of 1.
const SCHEMA_VERSION: [u8; 2] = [8, 1];

/// What a file holds. The fuller forms of a model come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// Meta graphs, with their weights in `variables` beside the file.
    SavedModel,
    /// One meta graph, with its weights in a checkpoint beside it.
    MetaGraph,
    /// A graph alone.
    GraphDef,
    /// A graph of TensorFlow.js, with its constants in shards beside the file.
    Web,
    /// Weights alone.
    Checkpoint,
}

/// A length-delimited field at the start of a message.
struct Field<'a> {
    number: u32,
    /// It may be cut short.
    content: &'a [u8],
    /// The rest of the message.
    rest: &'a [u8],
}

fn first_field(mut bytes: &[u8]) -> Option<Field<'_>> {
    let (number, WireType::LengthDelimited) = decode_key(&mut bytes).ok()? else {
        return None;
    };
    let length = decode_varint(&mut bytes).ok()?.min(bytes.len() as u64);
    let (content, rest) = bytes.split_at(length as usize);
    Some(Field {
        number,
        content,
        rest,
    })
}

/// The first field, if it has this number.
fn field(number: u32, bytes: &[u8]) -> Option<Field<'_>> {
    first_field(bytes).filter(|field| field.number == number)
}

/// Whether the bytes begin as a node does: with a name, and then an op.
fn is_node(bytes: &[u8]) -> bool {
    let Some(name) = field(1, bytes) else {
        return false;
    };
    if name.content.is_empty() || !name.content.iter().all(u8::is_ascii_graphic) {
        return false;
    }
    let is_op_letter = |byte: &u8| byte.is_ascii_alphanumeric() || b"_>".contains(byte);
    name.rest.is_empty()
        || field(2, name.rest).is_some_and(|op| op.content.iter().all(is_op_letter))
}

fn is_graph(bytes: &[u8]) -> bool {
    field(1, bytes).is_some_and(|node| is_node(node.content))
}

/// A graph with no nodes holds only its versions, and perhaps an empty library.
fn is_empty_graph(bytes: &[u8]) -> bool {
    let starts_so = first_field(bytes).is_some_and(|field| matches!(field.number, 2 | 4));
    starts_so && bytes.len() < 32 && GraphDef::decode(bytes).is_ok()
}

fn is_meta_graph(bytes: &[u8]) -> bool {
    let Some(info) = field(1, bytes) else {
        return field(2, bytes).is_some_and(|graph| is_graph(graph.content));
    };
    let has_known_field =
        first_field(info.content).is_some_and(|field| (1..=6).contains(&field.number));
    let is_info = !is_node(info.content) && (info.content.is_empty() || has_known_field);
    let is_cut_short = info.rest.is_empty() && info.content.len() > 16;
    is_info && (field(2, info.rest).is_some() || is_cut_short)
}

fn is_saved_model(bytes: &[u8]) -> bool {
    match bytes.strip_prefix(&SCHEMA_VERSION) {
        Some(rest) => field(2, rest).is_some(),
        None => field(2, bytes).is_some_and(|first| is_meta_graph(first.content)),
    }
}

/// The format of a file, if it is one of TensorFlow's.
pub fn sniff(bytes: &[u8]) -> Option<Format> {
    if let Some(name) = first_text_field(bytes) {
        return match name {
            b"saved_model_schema_version" | b"meta_graphs" => Some(Format::SavedModel),
            b"meta_info_def" | b"graph_def" => Some(Format::MetaGraph),
            b"node" | b"library" | b"versions" => Some(Format::GraphDef),
            _ => None,
        };
    }
    if is_table(bytes) {
        Some(Format::Checkpoint)
    } else if is_saved_model(bytes) {
        Some(Format::SavedModel)
    } else if is_graph(bytes) {
        Some(Format::GraphDef)
    } else if is_meta_graph(bytes) {
        Some(Format::MetaGraph)
    } else if is_empty_graph(bytes) {
        Some(Format::GraphDef)
    } else {
        None
    }
}
