//! From the path that a user gives to the model that it means. Formats are told by content.

use unmoor_formats::{Location, unpack};
use unmoor_model::{Code, Finding, list_names};
use unmoor_tensorflow::{Found, Source, models_in, recognise};

/// How many folders and archives deep a model may lie.
const MAX_DEPTH: usize = 6;
/// How many folders are searched for it.
const MAX_FOLDERS: usize = 200;

pub(crate) fn open(path: &std::path::Path) -> Result<Source, Finding> {
    // A bare "variables.index" or "." must still know the folders around it.
    let is_bare =
        path.parent().is_none_or(|parent| parent.file_name().is_none()) || path.file_name().is_none();
    let in_part = std::env::current_dir()
        .is_ok_and(|folder| folder.ends_with("variables") || folder.ends_with("assets"));
    let start = Location::on_disk(
        std::path::absolute(path).ok().filter(|_| is_bare && in_part).unwrap_or(path.to_owned()),
    );
    let mut found = Search { folders_left: MAX_FOLDERS }.at(&start, 0)?;
    match found.len() {
        0 => Err(not_a_model(&start)),
        1 => Source::open(found.remove(0)),
        count => {
            let advice = format!("Pass one of: {}.", list_names(found.iter().map(|found| &found.file)));
            Err(Finding::new(Code::SeveralModels, format!("it holds {count} models"), advice).at(&start))
        }
    }
}

struct Search {
    folders_left: usize,
}

impl Search {
    fn at(&mut self, place: &Location, depth: usize) -> Result<Vec<Found>, Finding> {
        if depth > MAX_DEPTH {
            return Ok(Vec::new());
        }
        if place.is_file()
            && let Some(archive) = unpack(place, &place.read()?)?
        {
            return self.at(&archive, depth + 1);
        }
        match recognise(place)? {
            Some(found) => Ok(vec![found]),
            None if place.is_folder() => self.in_folder(place, depth),
            None => Ok(place.read().map(|_| Vec::new())?),
        }
    }

    fn in_folder(&mut self, folder: &Location, depth: usize) -> Result<Vec<Found>, Finding> {
        let (mut found, entries) = (models_in(folder)?, folder.list()?);
        if !found.is_empty() {
            return Ok(found);
        }
        let folders =
            entries.iter().filter(|entry| entry.location.is_folder() && !entry.name.starts_with('.'));
        let versions = folders.clone().filter_map(|entry| Some((entry.name.parse::<u64>().ok()?, entry)));
        if let Some((_, latest)) = versions.max_by_key(|&(version, _)| version) {
            return self.at(&latest.location, depth + 1);
        }
        if let [only] = &entries[..] {
            return self.at(&only.location, depth + 1);
        }
        for entry in folders {
            let too_many = || {
                Finding::new(
                    Code::NotAModel,
                    format!("it holds over {MAX_FOLDERS} folders"),
                    "Pass the model's own folder.",
                )
                .at(folder)
            };
            self.folders_left = self.folders_left.checked_sub(1).ok_or_else(too_many)?;
            found.append(&mut self.at(&entry.location, depth + 1)?);
        }
        Ok(found)
    }
}

/// Says what a file is instead, where its first bytes tell.
fn not_a_model(place: &Location) -> Finding {
    const USUAL: &str = "Pass a SavedModel, a frozen graph, or a checkpoint with its .meta file.";
    let bytes = place.read().ok();
    let (cause, advice) = match bytes.as_deref() {
        None => ("this folder holds no model", USUAL),
        Some([]) => ("the file is empty", "Copy, download or export it again."),
        Some([b'P', b'K', ..] | [0x1f, 0x8b, ..]) => ("this archive holds no model that unmoor reads", USUAL),
        Some([_, _, _, _, b'T', b'F', b'L', b'3', ..]) => {
            ("this is a TensorFlow Lite file", "Convert the model that it was made from.")
        }
        Some([0x89, b'H', b'D', b'F', ..]) => {
            ("this is an HDF5 file, as Keras writes", "Export the model as a SavedModel, and convert that.")
        }
        Some([8, 3..=20, ..]) => ("this looks like an ONNX file already", USUAL),
        Some(text) if text.trim_ascii_start().starts_with(b"<") => {
            ("this is a web page or XML", "If it was downloaded, fetch the raw file.")
        }
        Some(_) => ("this is no model that unmoor reads", USUAL),
    };
    Finding::new(Code::NotAModel, cause, advice).at(place)
}
