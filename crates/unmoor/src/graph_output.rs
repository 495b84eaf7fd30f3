//! Writes a model as TensorFlow's formats.

use std::path::Path;
use std::{fs, io};

use unmoor_formats::{Staged, StagedFolder, checkpoint};
use unmoor_model::{Code, Finding, Model, list_names};
use unmoor_tensorflow::export::{SavedModelFiles, export, rename_unloadable_inputs};

use crate::convert::cannot_write;
use crate::error::Refusal;

const GRAPH_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
/// What else TensorFlow, Keras and file managers put in a SavedModel's folder.
const OTHER_PARTS: [&str; 7] = [
    "variables",
    "assets",
    "assets.extra",
    "debug",
    "fingerprint.pb",
    "keras_metadata.pb",
    ".DS_Store",
];

enum Written {
    File(Staged),
    Folder(StagedFolder),
}

/// Files that are complete, and not yet in their place. Dropping this removes them.
pub(crate) struct Pending {
    pub warnings: Vec<Finding>,
    written: Written,
}

impl Pending {
    pub fn commit(self) -> Result<(), Finding> {
        match self.written {
            Written::File(file) => file.commit(),
            Written::Folder(folder) => folder.commit(),
        }
        .map_err(cannot_write)
    }
}

/// Stages a SavedModel folder.
pub(crate) fn saved_model(model: &mut Model, output: &Path) -> Result<Pending, Refusal> {
    check_is_replaceable(output).map_err(|finding| finding.at(output.display()))?;
    let warnings = [model.take_warnings(), rename_unloadable_inputs(model)].concat();
    let files = export(model)
        .map_err(Refusal)?
        .into_saved_model()
        .map_err(|finding| finding.at(output.display()))?;
    Ok(Pending {
        warnings,
        written: Written::Folder(stage(files, output).map_err(cannot_write)?),
    })
}

fn stage(files: SavedModelFiles, output: &Path) -> unmoor_formats::Result<StagedFolder> {
    let mut folder = StagedFolder::new(output)?;
    if !files.variables.is_empty() {
        checkpoint::write(&mut folder, "variables/variables", &files.variables)?;
    }
    folder.write(GRAPH_FILES[0], &files.graph)?;
    Ok(folder)
}

/// Stages a frozen GraphDef.
pub(crate) fn frozen_graph(model: &mut Model, output: &Path) -> Result<Pending, Refusal> {
    let graph = export(model).map_err(Refusal)?;
    let pieces = graph
        .frozen()
        .map_err(|finding| finding.at(output.display()))?;
    let written = Written::File(Staged::write(output, &pieces).map_err(cannot_write)?);
    Ok(Pending {
        warnings: graph.renamed_tensors(),
        written,
    })
}

/// The whole folder is replaced, so it must hold nothing, or a SavedModel and nothing else.
fn check_is_replaceable(output: &Path) -> Result<(), Finding> {
    let refuse = |cause: &str| {
        Err(Finding::new(
            Code::CannotWrite,
            cause,
            "Name a new or empty folder, or one with a SavedModel to replace.",
        ))
    };
    let name =
        |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let mut names = match fs::read_dir(output)
        .and_then(|entries| entries.map(name).collect::<io::Result<Vec<_>>>())
    {
        Ok(names) => names,
        Err(_) if output.is_file() => {
            return refuse("a SavedModel is a folder, and this is a file");
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return refuse(&error.to_string()),
    };
    if names.iter().any(|name| GRAPH_FILES.contains(&&**name)) {
        names.retain(|name| !GRAPH_FILES.contains(&&**name) && !OTHER_PARTS.contains(&&**name));
    }
    names.sort_unstable();
    match names.is_empty() {
        true => Ok(()),
        false => refuse(&format!(
            "this folder holds what is no part of a SavedModel: {}",
            list_names(names)
        )),
    }
}
