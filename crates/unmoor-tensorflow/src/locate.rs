//! Finds the file that holds the graph, from any file of a model or from its folder.

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use unmoor_formats::checkpoint::{is_table, prefix_of};
use unmoor_formats::proto::tensorflow::CheckpointState;
use unmoor_formats::proto::{decode, first_text_field};
use unmoor_formats::{Entry, Location, Result};

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Meta graphs, with their weights in `variables` beside the file.
    SavedModel,
    /// One meta graph, with its weights in a checkpoint beside it.
    MetaGraph,
    /// A graph alone.
    GraphDef,
    /// Weights alone.
    Checkpoint,
}

/// The main file of a model.
#[derive(Clone)]
pub struct Found {
    /// What it holds.
    pub format: Format,
    /// Where it is.
    pub file: Location,
    /// The prefix of the checkpoint that the user pointed at, if that is another one than the file's.
    pub(crate) weights: Option<String>,
}

/// The number and the content of a message's first field, if that is length-delimited. The content may be cut.
fn first_field(mut bytes: &[u8]) -> Option<(u32, &[u8], &[u8])> {
    let (number, WireType::LengthDelimited) = decode_key(&mut bytes).ok()? else {
        return None;
    };
    let length = decode_varint(&mut bytes).ok()?.min(bytes.len() as u64);
    let (content, rest) = bytes.split_at(length as usize);
    Some((number, content, rest))
}

/// Whether the bytes begin as a node does: with a name, and then an op.
fn is_node(bytes: &[u8]) -> bool {
    let is_op = |(number, op, _): (u32, &[u8], &[u8])| {
        number == 2
            && op
                .iter()
                .all(|&b| b.is_ascii_alphanumeric() || b"_>".contains(&b))
    };
    matches!(first_field(bytes), Some((1, name, rest)) if !name.is_empty() && name.iter().all(u8::is_ascii_graphic) && (rest.is_empty() || first_field(rest).is_some_and(is_op)))
}

/// Tells the format by the first fields, so that a file which is cut short is still known for what it was.
fn sniff(bytes: &[u8]) -> Option<Format> {
    if let Some(field) = first_text_field(bytes) {
        return match field {
            b"saved_model_schema_version" | b"meta_graphs" => Some(Format::SavedModel),
            b"meta_info_def" | b"graph_def" => Some(Format::MetaGraph),
            b"node" | b"library" | b"versions" => Some(Format::GraphDef),
            _ => None,
        };
    }
    let is_meta_graph = |bytes| match first_field(bytes) {
        Some((1, info, rest)) => {
            let is_info = info.is_empty() || matches!(first_field(info), Some((1..=6, ..)));
            !is_node(info)
                && is_info
                && (matches!(first_field(rest), Some((2, ..)))
                    || rest.is_empty() && info.len() > 16)
        }
        Some((2, graph, _)) => matches!(first_field(graph), Some((1, node, _)) if is_node(node)),
        _ => false,
    };
    match first_field(bytes.strip_prefix(&[8, 1]).unwrap_or(bytes)) {
        _ if is_table(bytes) => Some(Format::Checkpoint),
        Some((2, meta_graph, _)) if is_meta_graph(meta_graph) || bytes.starts_with(&[8, 1]) => {
            Some(Format::SavedModel)
        }
        _ if bytes.starts_with(&[8]) => None,
        Some((1, node, _)) if is_node(node) => Some(Format::GraphDef),
        _ if is_meta_graph(bytes) => Some(Format::MetaGraph),
        // A graph with no nodes holds only its versions, and perhaps an empty library.
        Some((2 | 4, ..)) if bytes.len() < 32 => {
            unmoor_formats::proto::tensorflow::GraphDef::decode(bytes)
                .ok()
                .map(|_| Format::GraphDef)
        }
        _ => None,
    }
}

fn found(file: &Location) -> Result<Option<Found>> {
    Ok(sniff(&file.read()?).map(|format| Found {
        format,
        file: file.clone(),
        weights: None,
    }))
}

/// A file whose name says what it is. If its content does not agree, reading it will tell why.
fn named(folder: &Location, name: &str, format: Format) -> Option<Found> {
    folder
        .child(name)
        .filter(Location::is_file)
        .map(|file| Found {
            format,
            file,
            weights: None,
        })
}

fn saved_model_in(folder: &Location) -> Option<Found> {
    ["saved_model.pb", "saved_model.pbtxt"]
        .iter()
        .find_map(|name| named(folder, name, Format::SavedModel))
}

/// The last number in a name: a checkpoint's step.
fn step(name: &str) -> Option<u64> {
    name.rsplit_once('-')?.1.parse().ok()
}

/// The checkpoint with this prefix, with its own meta graph, or else the one that its series shares.
fn checkpoint(folder: &Location, prefix: &str) -> Result<Option<Found>> {
    let series = |prefix: &str| {
        prefix
            .rsplit_once('-')
            .filter(|_| step(prefix).is_some())
            .map_or(prefix, |(series, _)| series)
            .to_owned()
    };
    let entries = folder.list()?;
    let is_weights = |entry: &&Entry| {
        let is_part = entry.name != prefix && !entry.name.to_lowercase().ends_with(".meta");
        prefix_of(&entry.name) == prefix
            && (is_part || entry.location.read().is_ok_and(|bytes| is_table(&bytes)))
    };
    let own = named(folder, &format!("{prefix}.meta"), Format::MetaGraph);
    let Some(weights) = entries.iter().rfind(is_weights) else {
        return Ok(own);
    };
    let shared = entries.iter().find(|entry| {
        entry.name.ends_with(".meta") && series(prefix_of(&entry.name)) == series(prefix)
    });
    let shared = shared.map(|entry| (Format::MetaGraph, &entry.location));
    let (format, file) = shared.unwrap_or((Format::Checkpoint, &weights.location));
    Ok(own.or(Some(Found {
        format,
        file: file.clone(),
        weights: Some(prefix.to_owned()),
    })))
}

/// The prefix that a folder's `checkpoint` file names. Only its last part counts: the rest may be a path on the
/// author's disk.
pub(crate) fn latest_prefix(folder: &Location) -> Option<String> {
    let state: CheckpointState = decode(folder.child("checkpoint")?.read().ok()?.bytes()).ok()?;
    state
        .model_checkpoint_path
        .rsplit(['/', '\\'])
        .next()
        .map(str::to_owned)
}

/// The model that a file belongs to, or that a checkpoint's prefix names.
pub fn recognise(file: &Location) -> Result<Option<Found>> {
    let (folder, name) = (file.parent(), file.name());
    let own = if file.is_file() { found(file)? } else { None };
    if own
        .as_ref()
        .is_some_and(|own| own.format != Format::Checkpoint)
        || !folder.is_folder()
    {
        return Ok(own);
    }
    let is_part = |folder: &Location| {
        ["variables", "assets", "assets.extra"].contains(&&*folder.name().to_lowercase())
    };
    let is_side_file = [
        "saved_model.pb",
        "saved_model.pbtxt",
        "keras_metadata.pb",
        "fingerprint.pb",
    ]
    .contains(&&*name.to_lowercase());
    let owner = match folder {
        _ if is_part(&folder) && (file.is_file() || name == "variables") => {
            saved_model_in(&folder.parent())
        }
        _ if file.is_file() && is_side_file || file.is_folder() && is_part(file) => {
            saved_model_in(&folder)
        }
        _ => None,
    };
    match latest_prefix(&folder).filter(|_| name == "checkpoint") {
        _ if owner.is_some() => Ok(owner),
        Some(prefix) => checkpoint(&folder, &prefix),
        None => Ok(
            checkpoint(&folder, prefix_of(&name))?.or(own.map(|own| Found {
                weights: Some(name),
                ..own
            })),
        ),
    }
}

/// The models that lie directly in a folder. Of a series of checkpoints, only the latest counts.
pub fn models_in(folder: &Location) -> Result<Vec<Found>> {
    if let Some(saved_model) = saved_model_in(folder) {
        return Ok(vec![saved_model]);
    }
    let latest = latest_prefix(folder)
        .map(|prefix| checkpoint(folder, &prefix))
        .transpose()?
        .flatten();
    if let Some(latest) = latest
        .as_ref()
        .filter(|latest| latest.format == Format::MetaGraph)
    {
        return Ok(vec![latest.clone()]);
    }
    let files = folder
        .list()?
        .into_iter()
        .filter(|entry| entry.location.is_file())
        .map(|entry| found(&entry.location));
    let (readable, unreadable): (Vec<_>, Vec<_>) = files.partition(Result::is_ok);
    let mut models: Vec<Found> = readable.into_iter().flatten().flatten().collect();
    // A training folder holds the graph in several forms, and the fuller ones come first.
    let Some(best) = models.iter().map(|model| model.format as u8).min() else {
        return unreadable
            .into_iter()
            .find_map(Result::err)
            .map_or(Ok(Vec::new()), Err);
    };
    models.retain(|model| model.format as u8 == best);
    let steps: Option<Vec<_>> = models
        .iter()
        .map(|model| step(prefix_of(&model.file.name())))
        .collect();
    let series = |model: &Found| {
        prefix_of(&model.file.name())
            .rsplit_once('-')
            .map(|(series, _)| series.to_owned())
    };
    if let Some(steps) = steps.filter(|_| {
        models
            .iter()
            .all(|model| series(model) == series(&models[0]))
    }) {
        models = models
            .into_iter()
            .zip(steps)
            .max_by_key(|&(_, step)| step)
            .map(|(model, _)| model)
            .into_iter()
            .collect();
    }
    Ok(models)
}
