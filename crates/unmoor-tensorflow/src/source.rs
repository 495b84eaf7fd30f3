//! An opened TensorFlow model: its meta graphs and its weights.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_formats::checkpoint::{Checkpoint, prefix_of};
use unmoor_formats::proto::decode;
use unmoor_formats::proto::tensorflow::{MetaGraphDef, SavedModel};
use unmoor_formats::{Error, Location};
use unmoor_graph::{Blob, Tensor};
use unmoor_model::{Code, Finding, list_names};
use unmoor_options::Request;

use crate::locate::{Found, Latest, split_step};
use crate::sniff::{Format, sniff};

/// A TensorFlow model whose files are open.
pub struct Source {
    pub(crate) found: Found,
    pub(crate) blob: Blob,
    /// A bare graph is a meta graph with nothing else. A bare checkpoint has none.
    pub(crate) meta_graphs: Vec<MetaGraphDef>,
    pub(crate) checkpoint: Option<Checkpoint>,
    /// What the user should know of which weights were taken.
    pub(crate) warning: Option<Finding>,
    /// For TensorFlow.js, the files of the weights, and the value of each Const node by its name.
    pub(crate) shards: Vec<Location>,
    pub(crate) constants: FxHashMap<String, Tensor>,
}

impl Source {
    /// Reads the graph and the checkpoint's index. The weights stay in their files.
    pub fn open(mut found: Found) -> Result<Self, Finding> {
        let blob = found.file.read()?;
        let format_by_name = found.format;
        // People give a frozen graph the name `saved_model.pb`, since tools ask for that file.
        if format_by_name == Format::SavedModel
            && let Some(format @ (Format::GraphDef | Format::MetaGraph)) = sniff(&blob)
        {
            found.format = format;
        }
        let meta_graphs = meta_graphs(found.format, &blob).map_err(|cause| {
            Error::damaged(
                &found.file,
                format!("the file is cut short or corrupt: {cause}"),
            )
        })?;
        let (checkpoint, warning) = match format_by_name {
            Format::SavedModel => (variables_of_saved_model(&found.file.parent())?, None),
            Format::GraphDef | Format::Web => (None, None),
            Format::MetaGraph | Format::Checkpoint => checkpoint_of(&found)?,
        };
        Ok(Self {
            found,
            blob,
            meta_graphs,
            checkpoint,
            warning,
            shards: Vec::new(),
            constants: FxHashMap::default(),
        })
    }

    /// What the main file holds.
    pub fn format(&self) -> Format {
        self.found.format
    }

    /// The files that were opened, the main one first.
    pub fn files(&self) -> impl Iterator<Item = &Location> {
        let weights = self
            .checkpoint
            .iter()
            .flat_map(|checkpoint| &checkpoint.files);
        std::iter::once(&self.found.file)
            .chain(weights)
            .chain(&self.shards)
    }

    /// Checks the weights that were read so far against their checksums.
    pub fn verify(&self) -> Result<(), Finding> {
        Ok(self.checkpoint.iter().try_for_each(Checkpoint::verify)?)
    }

    /// The meta graph with the tags asked for, or else the only one or the one for serving.
    pub(crate) fn meta_graph(&self, request: &Request) -> Result<&MetaGraphDef, Finding> {
        let asked = match self.format() {
            Format::SavedModel => request.tags().as_deref(),
            _ => None,
        };
        match (asked, &self.meta_graphs[..]) {
            (_, []) => return Err(missing_graph().at(&self.found.file)),
            (None, [only]) => return Ok(only),
            _ => {}
        }
        let serving = ["serve".to_owned()];
        let wanted = asked.unwrap_or(&serving).iter().sorted().dedup();
        for graph in &self.meta_graphs {
            if graph.meta_info_def.tags.iter().sorted().eq(wanted.clone()) {
                return Ok(graph);
            }
        }

        let quoted = |graph: &MetaGraphDef| format!("'{}'", graph.meta_info_def.tags.join(","));
        let choices = list_names(self.meta_graphs.iter().map(quoted));
        let advice = format!("Pass --tag with one of: {choices}.");
        let finding = match asked {
            Some(tags) => {
                let cause = format!("no graph has the tags '{}'", tags.join(","));
                Finding::new(Code::UnknownName, cause, advice)
            }
            None => {
                let cause = "the model has several graphs, and none is tagged just 'serve'";
                Finding::new(Code::SeveralChoices, cause, advice)
            }
        };
        Err(finding.at(&self.found.file))
    }
}

fn missing_graph() -> Finding {
    let cause = "this checkpoint holds weights, but no graph that uses them";
    let advice = "Put the .meta file beside it, or build the model in TensorFlow, restore it and \
        export a SavedModel.";
    Finding::new(Code::MissingGraph, cause, advice)
}

fn meta_graphs(format: Format, blob: &Blob) -> Result<Vec<MetaGraphDef>, String> {
    let meta_graphs = match format {
        Format::SavedModel => decode::<SavedModel>(blob.bytes())?.meta_graphs,
        Format::MetaGraph => vec![decode(blob.bytes())?],
        Format::GraphDef => vec![MetaGraphDef {
            graph_def: decode(blob.bytes())?,
            ..MetaGraphDef::default()
        }],
        Format::Web | Format::Checkpoint => Vec::new(),
    };
    if blob.is_empty() || (meta_graphs.is_empty() && format != Format::Checkpoint) {
        return Err("it holds no graph".to_owned());
    }
    Ok(meta_graphs)
}

/// The weights lie in `variables`, or beside the graph if an upload has flattened the folder.
fn variables_of_saved_model(folder: &Location) -> Result<Option<Checkpoint>, Error> {
    if let Some(inner) = folder.child("variables").filter(Location::is_folder)
        && let Some(checkpoint) = Checkpoint::open(&inner, "variables")?
    {
        return Ok(Some(checkpoint));
    }
    match folder.child("variables.index") {
        Some(_) => Checkpoint::open(folder, "variables"),
        None => Ok(None),
    }
}

/// The checkpoint of a meta graph or of a file of weights. The warning says if it had to be chosen
/// without the folder's `checkpoint` file.
fn checkpoint_of(found: &Found) -> Result<(Option<Checkpoint>, Option<Finding>), Error> {
    let folder = found.file.parent();
    let name = found.file.name();
    let mut prefix = found.weights.clone().unwrap_or(prefix_of(&name).to_owned());
    let is_lone_graph = found.format == Format::MetaGraph && found.weights.is_none();
    let mut checkpoint = None;
    // A meta graph whose name has no suffix would be taken for its own weights.
    if !(is_lone_graph && prefix == name) {
        checkpoint = Checkpoint::open(&folder, &prefix)?;
    }
    let mut was_chosen = found.is_from_folder;
    if checkpoint.is_none()
        && is_lone_graph
        && let Some(other) = borrowed_prefix(&folder, &prefix)
    {
        checkpoint = Checkpoint::open(&folder, &other)?;
        prefix = other;
        was_chosen = true;
    }
    if was_chosen
        && checkpoint.is_some()
        && let Latest::Unusable(fault) = Latest::in_folder(&folder)
    {
        let cause =
            format!("the file 'checkpoint' {fault}, so the weights were taken from '{prefix}'");
        let advice =
            "To convert another training step, put its files in this folder and pass one of them.";
        let warning = Finding::new(Code::ChosenCheckpoint, cause, advice).at(&folder);
        return Ok((checkpoint, Some(warning)));
    }
    Ok((checkpoint, None))
}

/// The checkpoint that a meta graph must mean if it was exported on its own, or renamed. A graph
/// that was saved at one step never borrows the weights of another.
fn borrowed_prefix(folder: &Location, own: &str) -> Option<String> {
    if split_step(own).1.is_some() {
        return None;
    }
    let prefix = match Latest::in_folder(folder) {
        Latest::Prefix(prefix) => prefix,
        _ => {
            let entries = folder.list().ok()?;
            let indexed = entries
                .iter()
                .filter_map(|entry| entry.name.strip_suffix(".index"));
            indexed.exactly_one().ok()?.to_owned()
        }
    };
    let has_own_graph = folder.child(&format!("{prefix}.meta")).is_some();
    (!has_own_graph || prefix.starts_with(own)).then_some(prefix)
}
