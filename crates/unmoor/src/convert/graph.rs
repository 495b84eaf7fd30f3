//! Writes a model as TensorFlow's formats.

use std::path::{Path, absolute};
use std::{fs, io};

use unmoor_formats::{Staged, StagedFolder, checkpoint};
use unmoor_model::{Code, Finding, Model, list_names};
use unmoor_options::Request;
use unmoor_tensorflow::export::{export, rename_unloadable_inputs};

use super::Written;
use crate::call::Refusal;
use crate::destination::{Destination, cannot_write};
use crate::open_model::OpenModel;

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

/// A SavedModel that is complete, and not yet in its place. Dropping it removes it.
pub(super) struct SavedModel {
    folder: StagedFolder,
    warnings: Vec<Finding>,
}

impl SavedModel {
    pub fn stage(model: &mut Model, output: &Destination) -> Result<Self, Refusal> {
        let at_output = |finding: Finding| finding.at(output.path().display());
        check_is_replaceable(output.path()).map_err(at_output)?;
        let mut warnings = model.take_warnings();
        warnings.extend(rename_unloadable_inputs(model));
        let graph = export(model).map_err(Refusal)?;
        let files = graph.into_saved_model().map_err(at_output)?;

        let mut folder = output.stage_folder()?;
        if !files.variables.is_empty() {
            checkpoint::write(&mut folder, "variables/variables", &files.variables)
                .map_err(cannot_write)?;
        }
        folder
            .write(GRAPH_FILES[0], &files.graph)
            .map_err(cannot_write)?;
        Ok(Self { folder, warnings })
    }

    pub fn commit(self, written: &mut Written) -> Result<(), Finding> {
        written.warnings.extend(self.warnings);
        self.folder.commit().map_err(cannot_write)
    }
}

/// The same for a frozen GraphDef.
pub(super) struct Frozen {
    destination: Destination,
    file: Staged,
    warnings: Vec<Finding>,
}

impl Frozen {
    pub fn stage(model: &mut Model, destination: Destination) -> Result<Self, Refusal> {
        let at_output = |finding: Finding| finding.at(destination.path().display());
        let graph = export(model).map_err(Refusal)?;
        let file = destination.stage(&graph.frozen().map_err(at_output)?)?;
        Ok(Self {
            destination,
            file,
            warnings: graph.renamed_tensors(),
        })
    }

    pub fn commit(self, written: &mut Written) -> Result<(), Finding> {
        written.warnings.extend(self.warnings);
        written.files.push(self.destination.path().to_owned());
        self.file.commit().map_err(cannot_write)
    }
}

/// Where to write a frozen graph beside the main output, if one is asked for.
pub(super) fn frozen_destination(
    model: &OpenModel,
    output: &Destination,
    request: &Request,
) -> Result<Option<Destination>, Finding> {
    let Some(path) = request.frozen_graph() else {
        return Ok(None);
    };
    if let (Ok(frozen), Ok(main)) = (absolute(path), absolute(output.path()))
        && frozen == main
    {
        let cause =
            "the frozen graph and the output have the same path, so one would replace the other";
        let advice = "Give --output_frozen_graph a path of its own.";
        return Err(Finding::new(Code::CannotWrite, cause, advice).at(path.display()));
    }
    Destination::new(path, model, request).map(Some)
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

/// The whole folder is replaced, so it must hold nothing, or a SavedModel and nothing else.
fn check_is_replaceable(output: &Path) -> Result<(), Finding> {
    let refuse = |cause: &str| {
        let advice = "Choose a new or empty folder as the output, or one that holds only a \
            SavedModel to replace.";
        Err(Finding::new(Code::CannotWrite, cause, advice))
    };
    if output.is_file() {
        return refuse("a SavedModel is a folder, but the output path is an existing file");
    }
    let mut names = match names_in(output) {
        Ok(names) => names,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return refuse(&error.to_string()),
    };
    if names.iter().any(|name| GRAPH_FILES.contains(&&**name)) {
        names.retain(|name| !GRAPH_FILES.contains(&&**name) && !OTHER_PARTS.contains(&&**name));
    }
    if names.is_empty() {
        return Ok(());
    }
    names.sort_unstable();
    let names = list_names(names);
    refuse(&format!(
        "the output folder holds files that are not part of a SavedModel: {names}"
    ))
}
