//! Lists all models under some paths.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use unmoor_formats::Location;
use unmoor_model::Code;
use unmoor_options::Request;

use super::{Candidate, MAX_PLACES, Search, drop_repeats, path_in_archive, saved_by_transformers};
use crate::call::{Refusal, check_not_cancelled};
use crate::sources::{baselines, bundle, keras};

/// A file with such a name counts as a model even if it is none, so that its damage is told.
const MODEL_EXTENSIONS: [&str; 5] = ["h5", "hdf5", "keras", "meta", "tflite"];

/// A model that can be opened on its own.
pub(crate) struct Listed {
    pub path: PathBuf,
    /// Its name in an archive that holds several.
    pub select: Option<String>,
    /// Its path below the one that was given.
    pub name: PathBuf,
    /// What it is read from.
    files: Vec<String>,
}

struct Walk<'a> {
    request: &'a Request,
    /// The canonical paths of the folders that are done, since links may lead in a circle.
    seen: HashSet<PathBuf>,
    models: Vec<Listed>,
}

/// The models in the order of their paths. The folder `skipped` is not searched, unless it is
/// given.
pub(crate) fn every_model(
    paths: &[PathBuf],
    skipped: Option<&Path>,
    request: &Request,
) -> Result<Vec<Listed>, Refusal> {
    let given = Vec::from_iter(paths.iter().filter_map(|path| path.canonicalize().ok()));
    let skipped = skipped.and_then(|folder| folder.canonicalize().ok());
    let mut walk = Walk {
        request,
        seen: skipped
            .into_iter()
            .filter(|folder| !given.contains(folder))
            .collect(),
        models: Vec::new(),
    };
    for path in paths {
        let start = walk.models.len();
        if path.is_dir() {
            walk.folder(path)?;
        } else {
            walk.file(path);
        }
        // Opening it will tell why it is no model.
        if walk.models.len() == start && !walk.has_covered(path) {
            walk.add(path, None, Vec::new());
        }
        for model in &mut walk.models[start..] {
            model.name = name_below(path, &model.path, paths.len() > 1);
        }
    }
    Ok(without_repeats(walk.models))
}

fn name_below(given: &Path, model: &Path, is_one_of_several: bool) -> PathBuf {
    let own_name = |path: &Path| {
        let whole = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        PathBuf::from(
            path.file_name()
                .or(whole.file_name())
                .unwrap_or("model".as_ref()),
        )
    };
    match model.strip_prefix(given) {
        Ok(below) if below.as_os_str().is_empty() => own_name(model),
        Ok(below) if is_one_of_several => own_name(given).join(below),
        Ok(below) => below.to_owned(),
        Err(_) => own_name(model),
    }
}

/// Several files lead to one model, and half of a model may be a part of a whole one.
fn without_repeats(models: Vec<Listed>) -> Vec<Listed> {
    let mut numbered = Vec::from_iter(models.into_iter().enumerate());
    numbered.sort_by_key(|(_, model)| Reverse(model.files.len()));
    let mut taken = HashSet::new();
    numbered.retain(|(_, model)| {
        let count = taken.len();
        taken.extend(model.files.iter().cloned());
        taken.len() > count
    });
    numbered.sort_by_key(|(number, _)| *number);
    numbered.into_iter().map(|(_, model)| model).collect()
}

impl Walk<'_> {
    fn add(&mut self, path: &Path, select: Option<String>, files: Vec<Location>) {
        let mut files = Vec::from_iter(files.iter().map(Location::to_string));
        if files.is_empty() {
            files.push(Location::on_disk(path).to_string());
        }
        self.models.push(Listed {
            path: path.to_owned(),
            select,
            name: PathBuf::new(),
            files,
        });
    }

    /// Whether an earlier path has led to models in this folder.
    fn has_covered(&self, path: &Path) -> bool {
        self.models.iter().any(|model| model.path.starts_with(path))
    }

    fn folder(&mut self, root: &Path) -> Result<(), Refusal> {
        let mut waiting = vec![root.to_owned()];
        while let Some(path) = waiting.pop() {
            check_not_cancelled()?;
            if !path.is_dir() {
                self.file(&path);
                continue;
            }
            if !self
                .seen
                .insert(path.canonicalize().unwrap_or_else(|_| path.clone()))
            {
                continue;
            }
            let folder = Location::on_disk(&path);
            let opens = [bundle::open, keras::open, baselines::open];
            let is_one_model = opens
                .iter()
                .any(|open| !matches!(open(&folder, self.request), Ok(None)));
            match folder.list() {
                Ok(entries) if !is_one_model && saved_by_transformers(&folder).is_none() => {
                    let shown = entries.iter().filter(|entry| !entry.name.starts_with('.'));
                    let mut paths =
                        Vec::from_iter(shown.filter_map(|entry| entry.location.disk_path()));
                    paths.sort_unstable();
                    waiting.extend(paths.into_iter().rev().map(Path::to_owned));
                }
                _ => self.add(&path, None, Vec::new()),
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) {
        let mut search = Search {
            request: self.request,
            places_left: MAX_PLACES,
        };
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_named_as_model = MODEL_EXTENSIONS.iter().any(|known| extension == *known);
        let mut found = match search.at(&Location::on_disk(path), 0) {
            Ok(found) => found,
            Err(fault) if fault.code == Code::NotAModel => Vec::new(),
            Err(_) => return self.add(path, None, Vec::new()),
        };
        drop_repeats(&mut found);
        if found.is_empty() && is_named_as_model {
            self.add(path, None, Vec::new());
        }
        for candidate in &found {
            let files = candidate.files();
            let select = (found.len() > 1).then(|| path_in_archive(&files[0]));
            let main = files[0].disk_path().map_or(path.to_owned(), Path::to_owned);
            let is_saved_model = matches!(candidate, Candidate::Graph(_))
                && main.file_stem().is_some_and(|stem| stem == "saved_model");
            match main.parent() {
                Some(folder) if is_saved_model && folder.is_dir() => {
                    self.add(folder, select, files)
                }
                _ => self.add(&main, select, files),
            }
        }
    }
}
