//! From the path that a user gives to the model that it means. Formats are told by content.

mod every_model;

use std::collections::HashSet;
use std::path::Path;

pub(crate) use every_model::{Listed, every_model};
use unmoor_formats::{Entry, Location, unpack};
use unmoor_model::{Code, Finding, list_names};
use unmoor_options::Request;
use unmoor_tensorflow::{Found, models_in, recognise};

use crate::sources::{Collection, Source, baselines, bundle, keras, lite, onnx, pickled, web};

/// How many folders, archives and pickles deep a model may lie.
const MAX_DEPTH: usize = 8;
/// How many folders and files are searched for it.
const MAX_PLACES: usize = 500;

/// A model that was found. A TensorFlow graph is not read until it is known to be the only one.
enum Candidate {
    Graph(Found),
    Open(Box<dyn Source>),
}

impl Candidate {
    /// Its files as far as they are known, the main one first.
    fn files(&self) -> Vec<Location> {
        match self {
            Self::Graph(found) => vec![found.file.clone()],
            Self::Open(source) => source.files(),
        }
    }
}

/// The name by which `--select` takes a file.
fn path_in_archive(file: &Location) -> String {
    let archive = format!("{}/", file.outermost());
    file.to_string().replacen(&archive, "", 1)
}

/// Where the search starts for a path that a user gives.
pub(crate) fn start_at(path: &Path) -> Location {
    // From inside one of its folders, a SavedModel shows only in the whole path.
    let is_inside = std::env::current_dir()
        .is_ok_and(|here| here.ends_with("variables") || here.ends_with("assets"));
    if is_inside && let Ok(whole) = std::path::absolute(path) {
        return Location::on_disk(whole);
    }
    Location::on_disk(path)
}

pub(crate) fn open(start: Location, request: &Request) -> Result<Box<dyn Source>, Finding> {
    match open_one(&start, request) {
        Err(choices) if choices.code == Code::SeveralModels => Ok(Box::new(Collection {
            place: start,
            choices,
        })),
        opened => opened,
    }
}

fn open_one(start: &Location, request: &Request) -> Result<Box<dyn Source>, Finding> {
    let mut search = Search {
        request,
        places_left: MAX_PLACES,
    };
    let mut found = search.at(start, 0)?;
    drop_repeats(&mut found);
    // An ONNX file beside a model is no second model, so only the path itself may be one.
    if found.is_empty()
        && let Some(source) = onnx::open(start)?
    {
        return Ok(source);
    }
    if found.len() > 1 {
        found = vec![select(found, request).map_err(|finding| finding.at(start))?];
    }
    match found.pop().ok_or_else(|| not_a_model(start))? {
        Candidate::Graph(found) => Ok(Box::new(unmoor_tensorflow::Source::open(found)?)),
        Candidate::Open(source) => Ok(source),
    }
}

/// The one of several models that `--select` names by its file.
fn select(mut found: Vec<Candidate>, request: &Request) -> Result<Candidate, Finding> {
    let files: Vec<Location> = found
        .iter()
        .map(|candidate| candidate.files().swap_remove(0))
        .collect();
    if let Some(wanted) = request.select() {
        let is_meant = |&position: &usize| {
            let path = files[position].to_string();
            let path = Path::new(&path);
            path.ends_with(wanted) || path.with_extension("").ends_with(wanted)
        };
        if let [position] = Vec::from_iter((0..files.len()).filter(is_meant))[..] {
            return Ok(found.swap_remove(position));
        }
    }
    let cause = format!("this folder or archive holds {} models", found.len());
    // No path leads into an archive.
    let advice = if files.iter().all(|file| file.container().is_some()) {
        format!(
            "Pass --select with one of: {}.",
            list_names(files.iter().map(path_in_archive))
        )
    } else {
        format!("Pass one of: {}.", list_names(files))
    };
    Err(Finding::new(Code::SeveralModels, cause, advice))
}

/// An architecture and its weights are one model, though either file leads to it.
fn drop_repeats(found: &mut Vec<Candidate>) {
    let mut taken = HashSet::new();
    found.retain(|candidate| {
        let Candidate::Open(source) = candidate else {
            return true;
        };
        let files: Vec<_> = source.files().iter().map(Location::to_string).collect();
        let is_new = files.iter().any(|file| !taken.contains(file));
        taken.extend(files);
        is_new
    });
}

struct Search<'a> {
    request: &'a Request,
    places_left: usize,
}

impl Search<'_> {
    fn at(&mut self, place: &Location, depth: usize) -> Result<Vec<Candidate>, Finding> {
        if depth > MAX_DEPTH {
            return Ok(Vec::new());
        }
        // This comes before archives, since its labels are a zip at its end.
        if place.is_file()
            && let Some(source) = lite::open(place)?
        {
            return Ok(vec![Candidate::Open(source)]);
        }
        if place.is_file()
            && let Some(archive) = unpack(place, &place.read()?)?
        {
            let is_empty = !archive.is_file() && !archive.is_folder();
            return if is_empty {
                Ok(Vec::new())
            } else {
                self.at(&archive, depth + 1)
            };
        }
        if place.is_file() || place.is_folder() {
            for open in [bundle::open, web::open, keras::open, baselines::open] {
                if let Some(source) = open(place, self.request)? {
                    return Ok(vec![Candidate::Open(source)]);
                }
            }
        }
        if place.is_file()
            && let Some(payload) = pickled::payload(place, self.request, None)?
        {
            return self.at(&payload, depth + 1);
        }
        match recognise(place)? {
            Some(found) => Ok(vec![Candidate::Graph(found)]),
            None if place.is_folder() => self.in_folder(place, depth),
            None => Ok(place.read().map(|_| Vec::new())?),
        }
    }

    fn in_folder(&mut self, folder: &Location, depth: usize) -> Result<Vec<Candidate>, Finding> {
        let graphs = models_in(folder)?;
        if !graphs.is_empty() {
            return Ok(graphs.into_iter().map(Candidate::Graph).collect());
        }
        if let Some(saved_model) = saved_by_transformers(folder) {
            return self.at(&saved_model, depth + 1);
        }
        let mut entries = folder.list()?;
        entries.retain(|entry| !entry.name.starts_with('.'));
        let (versions, others): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .partition(|entry| version(entry).is_some());

        // What lies beside a model need not be one. Its fault is told only if nothing else is.
        let mut found = Vec::new();
        let mut first_fault = None;
        match self.in_latest(versions, depth) {
            Ok(latest) => found = latest,
            Err(fault) => first_fault = Some(fault),
        }
        if others.len() > self.places_left {
            if !found.is_empty() {
                return Ok(found);
            }
            let cause = "this folder holds too many files to search for a model";
            return Err(Finding::new(
                Code::NotAModel,
                cause,
                "Pass the model's own file or folder.",
            )
            .at(folder));
        }
        self.places_left -= others.len();
        for entry in others {
            match self.at(&entry.location, depth + 1) {
                Ok(mut more) => found.append(&mut more),
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
        match first_fault {
            Some(fault) if found.is_empty() => Err(fault),
            _ => Ok(found),
        }
    }

    /// What the highest of these numbered folders holds, of those that hold a model.
    fn in_latest(
        &mut self,
        mut versions: Vec<Entry>,
        depth: usize,
    ) -> Result<Vec<Candidate>, Finding> {
        versions.sort_unstable_by_key(version);
        for entry in versions.iter().rev().take(MAX_PLACES) {
            let found = self.at(&entry.location, depth + 1)?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }
}

/// The number of a folder that is named as TensorFlow Serving names versions.
fn version(entry: &Entry) -> Option<u64> {
    if entry.location.is_folder() {
        entry.name.parse().ok()
    } else {
        None
    }
}

/// The SavedModel that transformers' `save_pretrained(saved_model=True)` writes. The HDF5 files
/// beside it hold the same weights, and no graph.
fn saved_by_transformers(folder: &Location) -> Option<Location> {
    let has = |name| folder.child(name).is_some_and(|file| file.is_file());
    let has_weights = has("tf_model.h5") || has("tf_model.h5.index.json");
    if !has("config.json") || !has_weights {
        return None;
    }
    folder.child("saved_model").filter(Location::is_folder)
}

/// Says what a file is instead, where its first bytes tell.
fn not_a_model(place: &Location) -> Finding {
    const USUAL: &str = "Pass a SavedModel, a frozen graph, a checkpoint, a Keras file, a \
                         TensorFlow Lite or TensorFlow.js model, or a Stable Baselines agent.";
    const FETCH_AGAIN: &str = "Copy, download or export it again.";
    let bytes = place.read().ok();
    let (cause, advice) = match bytes.as_deref() {
        None => ("this folder holds no model", USUAL),
        Some([]) => ("the file is empty", FETCH_AGAIN),
        Some([b'P', b'K', ..] | [0x1f, 0x8b, ..]) => {
            ("this archive holds no model that unmoor reads", USUAL)
        }
        Some([8, 3..=20, ..]) => ("this looks like an ONNX file that is damaged", FETCH_AGAIN),
        Some(text) if text.trim_ascii_start().starts_with(b"<") => (
            "this is a web page or XML",
            "If you downloaded it, you may have saved the page that shows the file. Download \
                the raw file.",
        ),
        Some(_) => ("this file is not a model that unmoor reads", USUAL),
    };
    Finding::new(Code::NotAModel, cause, advice).at(place)
}
