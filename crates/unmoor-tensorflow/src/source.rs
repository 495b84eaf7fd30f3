//! An opened TensorFlow model: its meta graphs and its weights.

use itertools::Itertools;
use unmoor_formats::Location;
use unmoor_formats::checkpoint::{Checkpoint, prefix_of};
use unmoor_formats::proto::decode;
use unmoor_formats::proto::tensorflow::{MetaGraphDef, SavedModel};
use unmoor_graph::Blob;
use unmoor_model::{Code, Finding, list_names};
use unmoor_options::Request;

use crate::locate::latest_prefix;
use crate::{Format, Found};

/// A TensorFlow model whose files are open.
pub struct Source {
    pub(crate) found: Found,
    pub(crate) blob: Blob,
    /// A bare graph is a meta graph with nothing else. A bare checkpoint has none.
    pub(crate) meta_graphs: Vec<MetaGraphDef>,
    pub(crate) checkpoint: Option<Checkpoint>,
}

impl Source {
    /// Reads the graph and the checkpoint's index. The weights stay in their files.
    pub fn open(found: Found) -> Result<Self, Finding> {
        let blob = found.file.read()?;
        let meta_graphs = match found.format {
            Format::SavedModel => decode::<SavedModel>(blob.bytes()).map(|model| model.meta_graphs),
            Format::MetaGraph => decode(blob.bytes()).map(|meta_graph| vec![meta_graph]),
            Format::GraphDef => decode(blob.bytes()).map(|graph_def| {
                vec![MetaGraphDef {
                    graph_def,
                    ..Default::default()
                }]
            }),
            Format::Checkpoint => Ok(Vec::new()),
        };
        let meta_graphs = match meta_graphs {
            Ok(none)
                if none.is_empty() && found.format != Format::Checkpoint || blob.is_empty() =>
            {
                Err("it holds no graph".to_owned())
            }
            decoded => decoded,
        };
        let cut_short = |cause| {
            unmoor_formats::Error::damaged(
                &found.file,
                format!("the file is cut short or corrupt: {cause}"),
            )
        };
        let meta_graphs = meta_graphs.map_err(cut_short)?;

        let checkpoint = checkpoint_of(&found)?;
        Ok(Self {
            found,
            blob,
            meta_graphs,
            checkpoint,
        })
    }

    /// What the main file holds.
    pub fn format(&self) -> Format {
        self.found.format
    }

    /// The files that were opened, the main one first.
    pub fn files(&self) -> impl Iterator<Item = &Location> {
        std::iter::once(&self.found.file).chain(
            self.checkpoint
                .iter()
                .flat_map(|checkpoint| &checkpoint.files),
        )
    }

    /// Checks the weights that were read so far against their checksums.
    pub fn verify(&self) -> Result<(), Finding> {
        Ok(self.checkpoint.iter().try_for_each(Checkpoint::verify)?)
    }

    /// The meta graph with the tags asked for, or else the only one or the one for serving.
    pub(crate) fn meta_graph(&self, request: &Request) -> Result<&MetaGraphDef, Finding> {
        let tags = match self.format() {
            Format::SavedModel => request.tags().as_deref(),
            _ => None,
        };
        let has = |wanted: &[String]| {
            self.meta_graphs.iter().find(|graph| {
                graph
                    .meta_info_def
                    .tags
                    .iter()
                    .sorted()
                    .eq(wanted.iter().sorted().dedup())
            })
        };
        let choices = || {
            list_names(
                self.meta_graphs
                    .iter()
                    .map(|graph| format!("'{}'", graph.meta_info_def.tags.join(","))),
            )
        };
        let advice = || format!("Pass --tag with one of: {}.", choices());
        let finding = match (tags, &self.meta_graphs[..]) {
            (_, []) => {
                let advice = "Put the .meta file beside it, or build the model in TensorFlow, restore it and export a SavedModel.";
                Finding::new(
                    Code::MissingGraph,
                    "this checkpoint holds weights, but no graph that uses them",
                    advice,
                )
            }
            (None, [only]) => return Ok(only),
            (None, _) => Finding::new(
                Code::SeveralChoices,
                "the model has several graphs, and none is tagged just 'serve'",
                advice(),
            ),
            (Some(tags), _) => Finding::new(
                Code::UnknownName,
                format!("no graph has the tags '{}'", tags.join(",")),
                advice(),
            ),
        };
        has(tags.unwrap_or(&["serve".to_owned()])).ok_or_else(|| finding.at(&self.found.file))
    }
}

fn checkpoint_of(found: &Found) -> unmoor_formats::Result<Option<Checkpoint>> {
    let (folder, name) = (found.file.parent(), found.file.name());
    let own = prefix_of(&name);
    match (found.format, &found.weights) {
        (Format::SavedModel, _) => folder
            .child("variables")
            .map_or(Ok(None), |folder| Checkpoint::open(&folder, "variables")),
        (Format::GraphDef, _) => Ok(None),
        (_, Some(prefix)) => Checkpoint::open(&folder, prefix),
        (Format::Checkpoint, None) => Checkpoint::open(&folder, own),
        (Format::MetaGraph, None) => {
            let beside = if own == name {
                None
            } else {
                Checkpoint::open(&folder, own)?
            };
            // A meta graph that was exported on its own, or renamed, goes with the folder's checkpoint.
            match sole_prefix(&folder, own).filter(|_| beside.is_none()) {
                Some(prefix) => Checkpoint::open(&folder, &prefix),
                None => Ok(beside),
            }
        }
    }
}

/// The prefix of the checkpoint that a meta graph without one of its own must mean. A graph that was saved at
/// one step never borrows the weights of another.
fn sole_prefix(folder: &Location, own: &str) -> Option<String> {
    let entries = folder.list().ok().filter(|_| {
        own.rsplit_once('-')
            .is_none_or(|(_, step)| step.parse::<u64>().is_err())
    })?;
    let has_graph = |prefix: &str| folder.child(&format!("{prefix}.meta")).is_some();
    let indexed = entries
        .iter()
        .filter_map(|entry| entry.name.strip_suffix(".index"))
        .exactly_one()
        .ok()
        .map(str::to_owned);
    latest_prefix(folder)
        .or(indexed)
        .filter(|prefix| !has_graph(prefix) || prefix.starts_with(own))
}
