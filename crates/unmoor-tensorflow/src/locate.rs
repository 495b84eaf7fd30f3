//! Finds the file that holds the graph, from any file of a model or from its folder.

use itertools::Itertools;
use unmoor_formats::checkpoint::{is_table, prefix_of};
use unmoor_formats::proto::decode;
use unmoor_formats::proto::tensorflow::CheckpointState;
use unmoor_formats::{Entry, Location, Result};

use crate::sniff::{Format, sniff};

const SAVED_MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
/// The other files and the folders that lie beside those.
const SIDE_FILES: [&str; 2] = ["keras_metadata.pb", "fingerprint.pb"];
const SIDE_FOLDERS: [&str; 3] = ["variables", "assets", "assets.extra"];

/// The main file of a model.
#[derive(Clone)]
pub struct Found {
    /// What it holds.
    pub format: Format,
    /// Where it is.
    pub file: Location,
    /// The prefix of its checkpoint, if that is another one than the file's.
    pub(crate) weights: Option<String>,
    /// Whether the user left it to the folder to say which step is meant.
    pub(crate) is_from_folder: bool,
}

impl Found {
    pub(crate) fn new(format: Format, file: Location) -> Self {
        Self {
            format,
            file,
            weights: None,
            is_from_folder: false,
        }
    }

    fn by_content(file: &Location) -> Result<Option<Self>> {
        let format = sniff(&file.read()?);
        Ok(format.map(|format| Self::new(format, file.clone())))
    }

    /// A file whose name says what it is. If its content does not agree, reading it will tell why.
    fn by_name(folder: &Location, name: &str, format: Format) -> Option<Self> {
        let file = folder.child(name).filter(Location::is_file)?;
        Some(Self::new(format, file))
    }
}

/// What the file `checkpoint` in a folder says of the latest step.
pub(crate) enum Latest {
    /// There is no such file.
    Unstated,
    /// The prefix of a checkpoint that is there.
    Prefix(String),
    /// The file cannot be followed, for this reason.
    Unusable(String),
}

impl Latest {
    pub fn in_folder(folder: &Location) -> Self {
        let Some(file) = folder.child("checkpoint").filter(Location::is_file) else {
            return Self::Unstated;
        };
        let Ok(blob) = file.read() else {
            return Self::Unusable("cannot be read".to_owned());
        };
        // Old weights can themselves be saved under this name.
        if is_table(&blob) {
            return Self::Unstated;
        }
        let state: CheckpointState = decode(blob.bytes()).unwrap_or_default();
        // Only the last part counts: the rest may be a path on the author's disk.
        let path = state.model_checkpoint_path;
        let prefix = path.rsplit(['/', '\\']).next().unwrap_or_default();
        let entries = folder.list().unwrap_or_default();
        if path.is_empty() {
            Self::Unusable("is damaged".to_owned())
        } else if entries.iter().any(|entry| prefix_of(&entry.name) == prefix) {
            Self::Prefix(prefix.to_owned())
        } else {
            Self::Unusable(format!("names '{prefix}', which is not there"))
        }
    }
}

/// A prefix such as `model-100` as its series and its step.
pub(crate) fn split_step(prefix: &str) -> (&str, Option<u64>) {
    match prefix
        .rsplit_once('-')
        .map(|(series, step)| (series, step.parse()))
    {
        Some((series, Ok(step))) => (series, Some(step)),
        _ => (prefix, None),
    }
}

fn saved_model_in(folder: &Location) -> Option<Found> {
    SAVED_MODEL_FILES
        .iter()
        .find_map(|name| Found::by_name(folder, name, Format::SavedModel))
}

/// The checkpoint with this prefix. Its graph is its own meta graph, or else that of its series.
fn checkpoint(folder: &Location, prefix: &str) -> Result<Option<Found>> {
    if let Some(own) = Found::by_name(folder, &format!("{prefix}.meta"), Format::MetaGraph) {
        return Ok(Some(own));
    }
    let entries = folder.list()?;
    let is_weights = |entry: &&Entry| {
        let has_suffix = entry.name != prefix && !entry.name.to_lowercase().ends_with(".meta");
        let holds_weights = || entry.location.read().is_ok_and(|bytes| is_table(&bytes));
        prefix_of(&entry.name) == prefix && (has_suffix || holds_weights())
    };
    let Some(weights) = entries.iter().rfind(is_weights) else {
        return Ok(None);
    };
    let (series, _) = split_step(prefix);
    let is_graph_of_series = |entry: &&Entry| {
        entry.name.ends_with(".meta") && split_step(prefix_of(&entry.name)).0 == series
    };
    let mut found = match entries.iter().find(is_graph_of_series) {
        Some(graph) => Found::new(Format::MetaGraph, graph.location.clone()),
        None => Found::new(Format::Checkpoint, weights.location.clone()),
    };
    found.weights = Some(prefix.to_owned());
    Ok(Some(found))
}

/// The SavedModel that a file, a folder or a checkpoint's prefix is a part of.
fn owner(part: &Location) -> Option<Found> {
    let is_side_folder = |folder: &Location| SIDE_FOLDERS.contains(&&*folder.name().to_lowercase());
    let folder = part.parent();
    let name = part.name().to_lowercase();
    if is_side_folder(&folder) && (part.is_file() || name == "variables") {
        return saved_model_in(&folder.parent());
    }
    let is_beside = if part.is_folder() {
        is_side_folder(part)
    } else {
        let is_side_file = SAVED_MODEL_FILES
            .iter()
            .chain(&SIDE_FILES)
            .contains(&&*name);
        part.is_file() && (is_side_file || prefix_of(&name) == "variables")
    };
    if is_beside {
        saved_model_in(&folder)
    } else {
        None
    }
}

/// The model that a file belongs to, or that a checkpoint's prefix names.
pub fn recognise(file: &Location) -> Result<Option<Found>> {
    let folder = file.parent();
    let name = file.name();
    let own = if file.is_file() {
        Found::by_content(file)?
    } else {
        None
    };
    let holds_graph = own
        .as_ref()
        .is_some_and(|own| own.format != Format::Checkpoint);
    if holds_graph || !folder.is_folder() {
        return Ok(own);
    }
    if let Some(saved_model) = owner(file) {
        return Ok(Some(saved_model));
    }
    if name == "checkpoint" {
        match Latest::in_folder(&folder) {
            Latest::Prefix(prefix) => return checkpoint(&folder, &prefix),
            Latest::Unusable(_) => return Ok(models_in(&folder)?.into_iter().exactly_one().ok()),
            Latest::Unstated => {}
        }
    }
    if let Some(found) = checkpoint(&folder, prefix_of(&name))? {
        return Ok(Some(found));
    }
    Ok(own.map(|own| Found {
        weights: Some(name),
        ..own
    }))
}

/// The models that lie directly in a folder. Of a series of checkpoints, only the latest counts.
pub fn models_in(folder: &Location) -> Result<Vec<Found>> {
    if let Some(saved_model) = saved_model_in(folder) {
        return Ok(vec![saved_model]);
    }
    if let Latest::Prefix(prefix) = Latest::in_folder(folder)
        && let Some(latest) = checkpoint(folder, &prefix)?
        && latest.format == Format::MetaGraph
    {
        return Ok(vec![latest]);
    }
    let mut models = Vec::new();
    let mut first_fault = None;
    for entry in folder
        .list()?
        .iter()
        .filter(|entry| entry.location.is_file())
    {
        match Found::by_content(&entry.location) {
            Ok(Some(found)) => models.push(Found {
                is_from_folder: true,
                ..found
            }),
            Ok(None) => {}
            Err(fault) => first_fault = first_fault.or(Some(fault)),
        }
    }
    // A training folder holds the graph in several forms, of which the fullest counts.
    let Some(fullest) = models.iter().map(|model| model.format).min() else {
        return first_fault.map_or(Ok(Vec::new()), Err);
    };
    models.retain(|model| model.format == fullest);
    Ok(match last_of_series(&models) {
        Some(last) => vec![last.clone()],
        None => models,
    })
}

/// The model with the highest step, if all are steps of one series.
fn last_of_series(models: &[Found]) -> Option<&Found> {
    let names = models.iter().map(|model| model.file.name()).collect_vec();
    let splits = names.iter().map(|name| split_step(prefix_of(name)));
    let (series, steps): (Vec<_>, Vec<_>) = splits.unzip();
    if !series.iter().all_equal() || steps.contains(&None) {
        return None;
    }
    Some(&models[steps.iter().position_max()?])
}
